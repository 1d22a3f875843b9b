"""Runs Stable-Baselines3's PPO loop with egoview's budget, log and checkpoints."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from egoview.agents.agent import Agent
from egoview.agents.policies.ppo import HIDDEN_SIZE, PPOActor, RecurrentPPOActor
from egoview.agents.sb3.extractor import GlimpseExtractor
from egoview.agents.training.data_module import AgentDataModule
from egoview.agents.training.episode_loss import EpisodeLoss
from egoview.agents.training.stages import StageContext, compute_validation_metrics
from egoview.core.arrays import to_numpy
from egoview.core.runtime.devices import fork_seeded_rng, supports_fused_optimizers
from egoview.core.training.optimization import compute_learning_rate_factor, restore_optimizer_state
from egoview.core.training.session import start_training_session
from egoview.envs.adapters.gymnasium_envs import RecognitionVectorEnv
from egoview.envs.adapters.sb3_vec_env import SimulatorVecEnv
from egoview.representations.encoders.finetuning import has_trainable_parameters
from egoview.representations.loading import EncoderLike, is_built_in_name

SCENE_SAMPLE_COUNT = 2**18
"""The size of the class-balanced sample of scenes from which the environments start episodes."""

# These four were tuned on ModelNet10's validation split.
ENVIRONMENT_COUNT = 256
"""A rollout is one episode in each environment."""
EPISODES_PER_BATCH = 64
LEARNING_RATE = 2e-3
PPO_HYPERPARAMETERS: dict[str, Any] = {
    "n_epochs": 2,
    "gamma": 0.6,
    "gae_lambda": 0.8,
    "ent_coef": 0.3,
}


class _BudgetExhaustedError(Exception):
    """Ends training between two minibatches of an update.

    Stable-Baselines3 calls no callback there, and finishing the update would exceed the budget.
    """


def run_ppo_loop(
    stage_name: str,
    agent: Agent,
    data: AgentDataModule,
    context: StageContext,
    encoder_option: EncoderLike,
) -> None:
    """Train `agent` in place until the budget is used. Each minibatch counts as one step.

    If `encoder_option` names a built-in network, the encoder is untrained, and Stable-Baselines3
    initializes it again.
    """
    budget = context.hyperparameters.budget
    peak_learning_rate = LEARNING_RATE * context.hyperparameters.rate_factor
    validate = partial(compute_validation_metrics, agent, data, EpisodeLoss, budget)
    with _fork_global_rngs(agent.device):
        env = _create_environment(agent, data, stage_name)
        model = _create_model(agent, env, encoder_option, _derive_seed(data.seed))
        _adopt_networks(agent, model)
        optimizer = model.policy.optimizer
        rollout_size = ENVIRONMENT_COUNT * model.n_steps
        with (
            start_training_session(context.metric_logger, budget, context.checkpoints) as session,
            suppress(_BudgetExhaustedError),
        ):

            def set_learning_rate(*_: object) -> None:
                factor = compute_learning_rate_factor(session.clock.read_progress())
                optimizer.param_groups[0]["lr"] = peak_learning_rate * factor

            def record_step(*_: object) -> None:
                final_accuracy = torch.tensor(model.rollout_buffer.rewards[-1].mean())
                metrics = {"accuracy": final_accuracy}
                if session.record_step(stage_name, 1, metrics, validate) >= 1:
                    raise _BudgetExhaustedError

            optimizer.register_step_pre_hook(set_learning_rate)
            optimizer.register_step_post_hook(record_step)
            if checkpoint := session.restore_checkpoint(stage_name, model.policy):
                restore_optimizer_state(optimizer, checkpoint["moments"])
            # Every rollout resets the environments with a seed that depends only on the step
            # count, so a checkpoint needs no environment state.
            while True:
                model.set_random_seed(_derive_seed([data.seed, session.clock.steps]))
                # Stable-Baselines3 handles log_interval=None, but annotates it as int.
                model.learn(rollout_size, log_interval=None)  # type: ignore[arg-type]
                if session.is_checkpoint_due:
                    optimizer_state = optimizer.state_dict()["state"]
                    session.save_checkpoint(stage_name, model.policy, optimizer_state)


@contextmanager
def _fork_global_rngs(device: torch.device) -> Iterator[None]:
    """Restore the generators of Python, NumPy and torch on exit. Stable-Baselines3 seeds them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        with fork_seeded_rng(0, device):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _derive_seed(entropy: int | Sequence[int]) -> int:
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def _create_environment(agent: Agent, data: AgentDataModule, stream_name: str) -> SimulatorVecEnv:
    view_cache = data.train.view_cache
    vector_env = RecognitionVectorEnv(
        ENVIRONMENT_COUNT,
        view_cache.world.to(None),
        encoder=None if has_trainable_parameters(agent.encoder) else agent.encoder,
        history=not isinstance(agent.recogniser, RecurrentPPOActor),
        **asdict(agent.settings) | {"reward": "each"},
    )
    if not view_cache.is_on_device:  # Stable-Baselines3 needs observations on the host.
        vector_env.simulator.use_view_cache(view_cache)
    # As for the other agents, every class is equally likely.
    initial_states = data.create_sampler(data.train, SCENE_SAMPLE_COUNT, stream_name).sample(0)
    vector_env.simulator.set_start_scenes(to_numpy(initial_states.scenes))
    return SimulatorVecEnv(vector_env)


def _create_model(
    agent: Agent, env: SimulatorVecEnv, encoder_option: EncoderLike, seed: int
) -> PPO | RecurrentPPO:
    extractor_kwargs = {}
    if has_trainable_parameters(agent.encoder):
        is_new = is_built_in_name(encoder_option)
        extractor_kwargs["encoder"] = encoder_option if is_new else agent.encoder
    policy_kwargs = {
        "features_extractor_class": GlimpseExtractor,
        "features_extractor_kwargs": extractor_kwargs,
        "net_arch": [HIDDEN_SIZE],
        "activation_fn": torch.nn.ReLU,
        "optimizer_kwargs": {"eps": 1e-5, "fused": supports_fused_optimizers(agent.device)},
    }
    algorithm: type[PPO | RecurrentPPO] = PPO
    policy_name = "MultiInputPolicy"
    if isinstance(agent.recogniser, RecurrentPPOActor):
        algorithm, policy_name = RecurrentPPO, "MultiInputLstmPolicy"
        policy_kwargs["lstm_hidden_size"] = HIDDEN_SIZE
    model = algorithm(
        policy_name,
        env,
        n_steps=agent.settings.glimpses,
        batch_size=EPISODES_PER_BATCH * agent.settings.glimpses,
        policy_kwargs=policy_kwargs,
        seed=seed,
        device=agent.device,
        **PPO_HYPERPARAMETERS,
    )
    model.set_logger(Logger(None, []))
    return model


def _adopt_networks(agent: Agent, model: PPO | RecurrentPPO) -> None:
    """Replace the agent's networks with the model's, so that training the model trains both."""
    actor = agent.recogniser
    assert isinstance(actor, PPOActor)
    model_policy: Any = model.policy
    actor.mlp = model_policy.mlp_extractor.policy_net
    actor.action_net = model_policy.action_net
    if isinstance(actor, RecurrentPPOActor):
        actor.lstm = model_policy.lstm_actor
    if has_trainable_parameters(agent.encoder):
        agent.encoder = model_policy.features_extractor.encoder
