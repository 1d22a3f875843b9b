"""The default training algorithm: an optional stage on single views, and one on episodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from egoview.agents.agent import Agent
from egoview.agents.policies.base import Policy
from egoview.agents.recognizer import Recognizer
from egoview.agents.training.agent_loss import AgentLoss
from egoview.agents.training.data_module import AgentDataModule
from egoview.agents.training.episode_loss import EpisodeLoss
from egoview.agents.training.options import TrainOptions
from egoview.agents.training.stages import (
    AgentHyperparameters,
    StageContext,
    StageKey,
    StageSpec,
    compute_validation_metrics,
)
from egoview.agents.training.view_losses import (
    CANDIDATES_PER_VIEW,
    NeighborHintLoss,
    ViewLoss,
    WeightedViewLoss,
)
from egoview.core.runtime.devices import fork_seeded_rng
from egoview.core.runtime.distributed import DistributedContext
from egoview.core.training.loop import run_training_loop
from egoview.core.training.optimization import Stage
from egoview.core.training.options import Budget
from egoview.core.training.session import start_training_session
from egoview.representations.encoders.finetuning import (
    get_learning_rate_factors,
    has_trainable_parameters,
)
from egoview.representations.encoders.pretrained import PretrainedEncoder

# The stage names are stored in logs and checkpoints, and seed the stages' samplers.
VIEW_STAGE_NAME = "views"
EPISODE_STAGE_NAME = "episodes"

VIEW_STAGE_FRACTION = 0.7
"""The fraction of a budget of steps that is spent on single views."""
EPISODE_STAGE_MINUTES = 1.0
"""Of a budget of minutes, single views get all but this, within `VIEW_STAGE_FRACTION_RANGE`."""
VIEW_STAGE_FRACTION_RANGE = (0.6, 0.85)
VIEWS_PER_EPISODE = 4
"""The batch size divided by the number of episodes in a step, with a frozen encoder."""
END_TO_END_VIEWS_PER_EPISODE = 8
"""The same ratio with a trainable encoder."""
VIEW_LEARNING_RATE = 3e-3
EPISODE_LEARNING_RATE = 2e-3
DROPOUT_SCENE_COUNTS = (250, 2500)
DROPOUT_PROBABILITIES = (0.7, 0.3)
"""The dropout on frozen features at those scene counts, interpolated on a logarithmic scale."""
STANDARDIZATION_VIEW_COUNT = 512
ENCODING_SPEEDUP = 3
"""Roughly how many times faster views are encoded than trained on."""


class StagedTrainer:
    """The `PolicyTrainer` that minimizes the classification loss and `Policy.loss`."""

    def validate_options(self, options: TrainOptions, distributed: DistributedContext) -> None:
        """Accept all options."""

    def build_stage_specs(
        self, policy_class: type[Policy], options: TrainOptions, is_encoder_trainable: bool
    ) -> Sequence[StageSpec]:
        if is_encoder_trainable and options.recipe == "staged":
            return [
                ViewStageSpec(policy_class.recognizer_class, policy_class.focuses),
                EpisodeStageSpec(policy_class, is_first_stage=False),
            ]
        return [EpisodeStageSpec(policy_class, is_first_stage=True)]


@dataclass(frozen=True)
class ViewStageSpec:
    """Trains the encoder on single views, freezes it, and switches the data to its features."""

    recognizer_class: type[Recognizer]
    weights_viewpoints: bool

    @property
    def key(self) -> StageKey:
        return StageKey(
            VIEW_STAGE_NAME,
            recognizer_class=self.recognizer_class,
            weights_viewpoints=self.weights_viewpoints,
        )

    def run(self, agent: Agent, data: AgentDataModule, context: StageContext) -> AgentDataModule:
        _fit_standardization(agent, data)
        hyperparameters = context.hyperparameters

        def generate_stages() -> Iterator[Stage]:
            # Building the stage consumes random numbers, so it has to follow the loop's seeding of
            # each rank.
            yield build_view_stage(agent, data, hyperparameters, context.distributed.rank)

        with fork_seeded_rng(data.seed, agent.device):
            _run_loop(generate_stages(), agent.device, context)
            agent.encoder.requires_grad_(False)
            if data.augmentation.needs_images:
                return data
            # The session takes no steps, and only counts the encoding time toward the budget.
            with start_training_session(
                context.metric_logger, hyperparameters.budget, distributed=context.distributed
            ) as session:
                return _encode_views(agent, data, hyperparameters, session.clock.steps)


@dataclass(frozen=True)
class EpisodeStageSpec:
    """Trains the recognizer, the policy and any trainable encoder layers on whole episodes."""

    policy_class: type[Policy]
    is_first_stage: bool

    @property
    def key(self) -> StageKey:
        return StageKey(EPISODE_STAGE_NAME, self.policy_class)

    def run(self, agent: Agent, data: AgentDataModule, context: StageContext) -> AgentDataModule:
        if self.is_first_stage:
            _fit_standardization(agent, data)
        views_per_episode = END_TO_END_VIEWS_PER_EPISODE
        if not has_trainable_parameters(agent.encoder):
            views_per_episode = VIEWS_PER_EPISODE
            # A recognizer that has memorized its scenes leaves the policy no training signal.
            log_scene_count = np.log(len(data.train.task.labeled_scene_indices))
            dropout = np.interp(
                log_scene_count, np.log(DROPOUT_SCENE_COUNTS), DROPOUT_PROBABILITIES
            )
            agent.recogniser.set_dropout_probability(float(dropout))
        with fork_seeded_rng(data.seed + 1, agent.device):
            stage = _build_stage(
                agent,
                data,
                context.hyperparameters,
                context.distributed.rank,
                name=EPISODE_STAGE_NAME,
                loss_class=EpisodeLoss,
                batch_size=context.hyperparameters.batch_size // views_per_episode,
                learning_rate=EPISODE_LEARNING_RATE,
            )
            _run_loop([stage], agent.device, context)
        return data


def build_view_stage(
    agent: Agent, data: AgentDataModule, hyperparameters: AgentHyperparameters, rank: int = 0
) -> Stage:
    """Return the training loop's stage for single views."""
    loss_class: type[ViewLoss] = ViewLoss
    batch_size = hyperparameters.batch_size
    if data.train.task.motion_model.is_discrete:
        loss_class = NeighborHintLoss
        if agent.policy.focuses:
            loss_class = WeightedViewLoss
            batch_size *= CANDIDATES_PER_VIEW
    return _build_stage(
        agent,
        data,
        hyperparameters,
        rank,
        name=VIEW_STAGE_NAME,
        loss_class=loss_class,
        batch_size=batch_size,
        learning_rate=VIEW_LEARNING_RATE,
        end_progress=_compute_view_stage_fraction(hyperparameters.budget),
    )


def _build_stage(
    agent: Agent,
    data: AgentDataModule,
    hyperparameters: AgentHyperparameters,
    rank: int,
    *,
    name: str,
    loss_class: type[AgentLoss],
    batch_size: int,
    learning_rate: float,
    end_progress: float = 1.0,
) -> Stage:
    finetuning_factors = get_learning_rate_factors(agent.encoder)
    return Stage(
        name,
        loss_class(agent, data.train, data.augmentation),
        data.create_sampler(data.train, batch_size, name, rank),
        end_progress=end_progress,
        learning_rate=learning_rate * hyperparameters.rate_factor,
        learning_rate_factors=finetuning_factors,
        validate=partial(
            compute_validation_metrics, agent, data, loss_class, hyperparameters.budget
        ),
        muon_module=None if finetuning_factors else agent.encoder,
        is_on_device=data.train.view_cache.is_on_device,
    )


def _run_loop(stages: Iterable[Stage], device: torch.device, context: StageContext) -> None:
    run_training_loop(
        stages,
        context.hyperparameters.budget,
        device,
        context.metric_logger,
        context.checkpoints,
        context.distributed,
    )


def _compute_view_stage_fraction(budget: Budget) -> float:
    if budget.minutes is None:
        return VIEW_STAGE_FRACTION
    return float(np.clip(1 - EPISODE_STAGE_MINUTES / budget.minutes, *VIEW_STAGE_FRACTION_RANGE))


def _fit_standardization(agent: Agent, data: AgentDataModule) -> None:
    """Standardize the features of a frozen or pretrained encoder, which can have any scale."""
    encoder = agent.encoder
    if has_trainable_parameters(encoder) and not isinstance(encoder, PretrainedEncoder):
        return
    sampler = data.create_sampler(data.train, STANDARDIZATION_VIEW_COUNT, "statistics")
    views = data.train.view_cache.get_views(*sampler.sample(0))
    features = views if data.train.holds_features else agent.create_frozen_encoder()(views)
    agent.recogniser.fit_standardization(torch.as_tensor(features))


def _encode_views(
    agent: Agent, data: AgentDataModule, hyperparameters: AgentHyperparameters, step_count: int
) -> AgentDataModule:
    """Return `data` with the features of the encoder that `step_count` steps have trained."""
    renders_on_host = agent.device.type != "cpu" and not data.train.view_cache.is_on_device
    data = data.with_features(agent.create_frozen_encoder())
    if hyperparameters.budget.minutes is None or not data.train.task.motion_model.is_discrete:
        return data
    # Encoding every view could use up a short budget. As many views as the remaining time could
    # train on take only 1 / ENCODING_SPEEDUP of that time to encode.
    view_stage_fraction = _compute_view_stage_fraction(hyperparameters.budget)
    view_count = step_count * hyperparameters.batch_size * (1 / view_stage_fraction - 1)
    if renders_on_host:  # A GPU that waits for the CPU's images encodes no faster than it trains.
        view_count /= ENCODING_SPEEDUP
    data = data.limit_train_views(view_count)
    data.train.view_cache.fill(data.train.task.labeled_scene_indices)
    return data
