"""Training an agent as a list of stage specifications, with optional reuse of finished stages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import nn

from egoview.agents.agent import Agent
from egoview.agents.policies.base import Policy
from egoview.agents.recognizer import Recognizer
from egoview.agents.training.agent_loss import AgentLoss
from egoview.agents.training.data_module import AgentDataModule
from egoview.agents.training.options import TrainOptions
from egoview.core.runtime.distributed import DistributedContext
from egoview.core.training.checkpoints import CheckpointManager
from egoview.core.training.metric_logger import MetricLogger, TrainingHistory
from egoview.core.training.options import Budget

MAX_VALIDATION_EPISODE_COUNT = 2048
VALIDATION_EPISODES_PER_STEP = 4
VALIDATION_EPISODES_PER_MINUTE = 512
"""This and the previous limit scale with the budget, so that a short run is spent on training."""


@dataclass(frozen=True)
class AgentHyperparameters:
    """The values of `TrainOptions` that every stage needs, with their defaults resolved.

    Attributes:
        budget: The limit for all the stages together.
        batch_size: The number of single views in a step of each process.
        rate_factor: A multiplier of the learning rates.
    """

    budget: Budget
    batch_size: int
    rate_factor: float


@dataclass(frozen=True, kw_only=True)
class StageContext:
    """What the stages of one run share.

    Attributes:
        data: The data that the first stage starts with.
        build_agent: Returns a new agent with this run's policy, on the given encoder or, for None,
            on the initial one.
        hyperparameters: The budget, the batch size and the learning rate factor.
        metric_logger: The run's log. Each stage continues from its history.
        checkpoints: The run's checkpoints, if it can be resumed.
        distributed: The processes that train together.
    """

    data: AgentDataModule
    build_agent: Callable[[nn.Module | None], Agent]
    hyperparameters: AgentHyperparameters
    metric_logger: MetricLogger
    checkpoints: CheckpointManager | None
    distributed: DistributedContext


@dataclass(frozen=True)
class StageKey:
    """All that a stage's result depends on, besides the world and the options of its `Trainer`.

    Attributes:
        stage_name: The name of the stage in logs and checkpoints.
        policy_class: The policy that the stage trains, or None if it trains none.
        recognizer_class: For a stage that trains no policy, the recognizer that it trains.
        weights_viewpoints: For such a stage, whether it samples the easy viewpoints more often.
    """

    stage_name: str
    policy_class: type[Policy] | None = None
    recognizer_class: type[Recognizer] | None = None
    weights_viewpoints: bool = False


@dataclass(frozen=True)
class StageResult:
    """An agent at the end of a stage, the data for the next stage, and the run's log so far."""

    agent: Agent
    data: AgentDataModule
    history: TrainingHistory


type StageCache = dict[StageKey, StageResult]
"""Finished stages. One cache is valid for one `Trainer`."""


class StageSpec(Protocol):
    """One stage of an agent's training."""

    @property
    def key(self) -> StageKey:
        """Equal for two specifications that would give the same result."""

    def run(self, agent: Agent, data: AgentDataModule, context: StageContext) -> AgentDataModule:
        """Train `agent` in place, and return the data for whatever follows."""


class PolicyTrainer(Protocol):
    """An algorithm that trains agents."""

    def validate_options(self, options: TrainOptions, distributed: DistributedContext) -> None:
        """Raise `UsageError` if the algorithm cannot run with these options and processes."""

    def build_stage_specs(
        self, policy_class: type[Policy], options: TrainOptions, is_encoder_trainable: bool
    ) -> Sequence[StageSpec]:
        """Return the stages that train an agent with `policy_class`, in order."""


def run_stages(
    specs: Sequence[StageSpec], context: StageContext, stage_cache: StageCache | None = None
) -> StageResult:
    """Train a new agent through `specs`, and return the result of the last one.

    Args:
        specs: The stages, in order. To resume from a checkpoint, all of them run again, and those
            before the checkpoint's take no steps.
        context: The data, the budget, the log and the checkpoints.
        stage_cache: If given, training starts after the last stage that it holds, and adds the
            others to it. A cached stage counts toward the budget as if it had run again, so the
            agent is the same as without a cache.
    """
    resume_stage_name = context.checkpoints.resume_stage if context.checkpoints else None
    cached_count = _count_cached_stages(specs, stage_cache or {}, resume_stage_name is not None)
    if stage_cache is None or cached_count == 0:
        agent, data = context.build_agent(None), context.data
    else:
        cached = stage_cache[specs[cached_count - 1].key]
        context.metric_logger.restore_history(cached.history)
        if cached_count == len(specs):
            return cached
        agent, data = _fork_agent(cached.agent, context), cached.data

    for index in range(cached_count, len(specs)):
        data = specs[index].run(agent, data, context)
        later_stage_names = [spec.key.stage_name for spec in specs[index + 1 :]]
        # A later stage's checkpoint no longer has the weights that this stage ended with.
        if stage_cache is not None and resume_stage_name not in later_stage_names:
            snapshot = _fork_agent(agent, context) if later_stage_names else agent
            history = context.metric_logger.history
            stage_cache[specs[index].key] = StageResult(snapshot, data, history)
    return StageResult(agent, data, context.metric_logger.history)


def _count_cached_stages(
    specs: Sequence[StageSpec], stage_cache: StageCache, is_resuming: bool
) -> int:
    """Return the number of stages up to and including the last one that can be reused."""
    counts = [index + 1 for index, spec in enumerate(specs) if spec.key in stage_cache]
    cached_count = max(counts, default=0)
    # A checkpoint continues the stages of its own run, so only a finished agent can replace it.
    return 0 if is_resuming and cached_count < len(specs) else cached_count


def _fork_agent(agent: Agent, context: StageContext) -> Agent:
    """Return an agent with a new policy, a copy of the recognizer, and the same encoder.

    So every stage but the last must leave the policy untrained and the encoder frozen.
    """
    forked_agent = context.build_agent(agent.encoder)
    forked_agent.recogniser.load_state_dict(agent.recogniser.state_dict())
    return forked_agent


def compute_validation_metrics(
    agent: Agent, data: AgentDataModule, loss_class: type[AgentLoss], budget: Budget
) -> dict[str, float]:
    """Return the accuracy and the cross-entropy on the validation split, if there is one."""
    if data.val is None:
        return {}
    loss_module = loss_class(agent, data.val, data.augmentation).eval()
    max_episode_count = min(
        VALIDATION_EPISODES_PER_STEP * (budget.steps or math.inf),
        VALIDATION_EPISODES_PER_MINUTE * (budget.minutes or math.inf),
        MAX_VALIDATION_EPISODE_COUNT,
    )
    episode_count = data.val.limit_episode_count(int(max_episode_count))
    losses = [loss_module(batch) for batch in data.iterate_batches(data.val, episode_count, "val")]
    return {
        "val_accuracy": float(np.mean([loss.metrics["accuracy"].item() for loss in losses])),
        "val_class": float(np.mean([loss.terms["class"].item() for loss in losses])),
    }
