"""The bookkeeping that egoview's training loop and Stable-Baselines3's loop share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.runtime.memory_budget import warm_up_allocator
from egoview.core.runtime.progress import ProgressCallback, track_progress
from egoview.core.training.checkpoints import CheckpointManager, CheckpointState, LoopState
from egoview.core.training.clock import TrainingClock
from egoview.core.training.metric_logger import MetricLogger, TrainingHistory
from egoview.core.training.metric_scheduler import MetricScheduler
from egoview.core.training.optimization import ValidationFunction
from egoview.core.training.options import Budget

logger = get_logger(__name__)

LOG_COUNT = 100
"""The number of log entries in a whole run. The last step of each stage is logged as well."""
VALIDATION_COUNT = 20
"""The number of validations in a whole run. The last step of each stage is validated as well."""


class TrainingSession:
    """Connects a clock, a metric scheduler, a metric logger and a checkpoint manager.

    It continues from the metric logger's history. `start_training_session` creates one.
    """

    def __init__(
        self,
        clock: TrainingClock,
        scheduler: MetricScheduler,
        metric_logger: MetricLogger,
        checkpoints: CheckpointManager | None,
        update_progress: ProgressCallback,
        distributed: DistributedContext,
    ) -> None:
        self.clock = clock
        self._scheduler = scheduler
        self._metric_logger = metric_logger
        self._checkpoints = checkpoints
        self._update_progress = update_progress
        self._distributed = distributed
        self._status_text = ""
        self._continue_from(metric_logger.history)

    def _continue_from(self, history: TrainingHistory) -> None:
        self._metric_logger.restore_history(history)
        self.clock.reset(history.steps, history.seconds)
        self._last_checkpoint_seconds = history.seconds
        progress = self.clock.read_progress()
        self._scheduler.last_log_progress = progress
        self._scheduler.last_validation_progress = progress

    def record_step(
        self,
        stage_name: str,
        end_progress: float,
        metrics: Mapping[str, Tensor],
        validate: ValidationFunction | None,
        before_logging: Callable[[], None] | None = None,
    ) -> float:
        """Count an optimizer step, log if that is due, and return the fraction of the budget used.

        Args:
            stage_name: The name under which metrics are logged.
            end_progress: The fraction of the budget at which the stage ends.
            metrics: The step's scalar metrics.
            validate: Returns metrics on held-out data. It is called when validation is due.
            before_logging: Called before each log entry, which it can prevent by raising.
        """
        self._scheduler.accumulate(metrics)
        progress = self.clock.count_step()
        is_last_step = progress >= end_progress
        if is_last_step or self._scheduler.is_log_due(progress):
            if before_logging:
                before_logging()
            should_validate = is_last_step or self._scheduler.is_validation_due(progress)
            means = self._scheduler.collect_metrics(progress, validate if should_validate else None)
            self._metric_logger.write(self.clock.steps, self.clock.step_seconds, stage_name, means)
            self._status_text = f"{stage_name}, step {self.clock.steps:,}"
            if "loss" in means:
                self._status_text += f", loss {means['loss']:.3f}"
        self._update_progress(progress, self._status_text)
        return progress

    @property
    def is_checkpoint_due(self) -> bool:
        if self._checkpoints is None:
            return False
        elapsed_seconds = self.clock.step_seconds - self._last_checkpoint_seconds
        return elapsed_seconds >= self._checkpoints.interval_seconds

    def save_checkpoint(
        self,
        stage_name: str,
        module: nn.Module,
        optimizer_state: object,
        start_progress: float | None = None,
    ) -> None:
        """Write a checkpoint as of the last recorded step, if there is a checkpoint manager.

        `optimizer_state` is stored as "moments", and the stage's `start_progress` as "begin".
        """
        if self._checkpoints is None:
            return
        clock, scheduler = self.clock, self._scheduler
        self._last_checkpoint_seconds = clock.step_seconds
        loop_state = LoopState(
            stage=stage_name,
            history=(clock.steps, clock.step_seconds, self._metric_logger.history.entries),
            marks=(scheduler.last_log_progress, scheduler.last_validation_progress),
            moments=optimizer_state,
        )
        if start_progress is not None:
            loop_state["begin"] = start_progress
        self._checkpoints.save(module, loop_state)

    def restore_checkpoint(self, stage_name: str, module: nn.Module) -> CheckpointState | None:
        """Restore `module`, the clock and the log from the checkpoint to resume from, if any.

        If the returned state is of a later stage, this stage is complete, and the clock is at its
        end.
        """
        state = self._checkpoints.restore(stage_name, module) if self._checkpoints else None
        if state is None:
            return None
        history = TrainingHistory(*state["history"])
        if state["stage"] != stage_name:
            self._continue_from(history.truncate_after_stage(stage_name))
            return state
        self._continue_from(history)
        self._scheduler.last_log_progress, self._scheduler.last_validation_progress = state["marks"]
        if self._distributed.is_main_process:
            logger.info("Resuming %s after step %s.", stage_name, f"{history.steps:,}")
        return state


@contextmanager
def start_training_session(
    metric_logger: MetricLogger,
    budget: Budget,
    checkpoints: CheckpointManager | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Iterator[TrainingSession]:
    """Yield a session. All the time within the block counts toward `budget`.

    Afterwards, `metric_logger.history` has the total steps and seconds.
    """
    # Creating the first optimizer imports much of torch, which takes seconds. Do it off the clock.
    torch.optim.SGD([torch.zeros(1)])
    warm_up_allocator()
    with track_progress("Training", enabled=distributed.is_main_process) as update_progress:
        clock = TrainingClock(budget, distributed)
        scheduler = MetricScheduler(LOG_COUNT, VALIDATION_COUNT, distributed)
        yield TrainingSession(
            clock, scheduler, metric_logger, checkpoints, update_progress, distributed
        )
        entries = metric_logger.history.entries
        metric_logger.history = TrainingHistory(clock.steps, clock.read_seconds(), entries)
