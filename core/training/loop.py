"""The training loop, which agents and pretraining share."""

from collections.abc import Iterable, Mapping
from functools import partial

import torch

from egoview.core.runtime.devices import use_mixed_precision
from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.training.checkpoints import CheckpointManager, CheckpointState
from egoview.core.training.metric_logger import MetricLogger
from egoview.core.training.optimization import Stage, StageOptimizer
from egoview.core.training.options import Budget
from egoview.core.training.session import TrainingSession, start_training_session

RANK_SEED_OFFSET = 1_000_003


def run_training_loop(
    stages: Iterable[Stage],
    budget: Budget,
    device: torch.device,
    metric_logger: MetricLogger,
    checkpoints: CheckpointManager | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> None:
    """Train the stages in order, each until its fraction of the budget is used.

    To resume, call this with the same stages again. Those before the checkpoint's take no steps.

    Args:
        stages: It may be a generator. The time that it takes to yield a stage counts as training.
        budget: The limit for the whole run, including what `metric_logger.history` has used.
        device: The device to which each stage's module is moved.
        metric_logger: Receives the learning curves. Afterwards, its `history` has the totals.
        checkpoints: Saves and restores checkpoints. With None, there are none.
        distributed: The processes that train together.

    Raises:
        TrainingError: The loss or the gradient became NaN or infinite.
    """
    if not distributed.is_main_process:  # Each rank needs its own dropout, jitter and actions.
        torch.manual_seed((torch.initial_seed() + distributed.rank * RANK_SEED_OFFSET) % 2**63)
    with (
        start_training_session(metric_logger, budget, checkpoints, distributed) as session,
        torch.cuda.device(device if device.type == "cuda" else -1),
    ):
        for stage in stages:
            resume_state = session.restore_checkpoint(stage.name, stage.module.to(device))
            if resume_state is None or resume_state["stage"] == stage.name:
                _train_stage(stage, device, session, resume_state, distributed)
            distributed.broadcast_buffers(stage.module.eval())


def _train_stage(
    stage: Stage,
    device: torch.device,
    session: TrainingSession,
    resume_state: CheckpointState | None,
    distributed: DistributedContext,
) -> None:
    optimizer_states = resume_state["moments"] if resume_state else ()
    optimizer = StageOptimizer(stage, device, optimizer_states, distributed)
    validate = partial(_validate_stage, stage, device) if stage.validate else None
    clock = session.clock
    progress = clock.read_progress()
    start_progress = resume_state["begin"] if resume_state else progress
    stage_length = max(stage.end_progress - start_progress, 1e-9)
    # A budget of minutes gives every stage at least one step, however slow the machine is.
    while progress < stage.end_progress or (
        progress == start_progress and clock.steps != clock.budget.steps
    ):
        metrics = optimizer.run_step(clock.steps, (progress - start_progress) / stage_length)
        progress = session.record_step(
            stage.name, stage.end_progress, metrics, validate, optimizer.check_finite
        )
        if session.is_checkpoint_due or progress >= stage.end_progress:
            optimizer.check_finite()
            session.save_checkpoint(
                stage.name, stage.module, optimizer.get_optimizer_states(), start_progress
            )
    optimizer.graph_runner = None  # Break the reference cycle, which would hold GPU memory.


def _validate_stage(stage: Stage, device: torch.device) -> Mapping[str, float]:
    stage.module.eval()
    with use_mixed_precision(device):
        return stage.validate() if stage.validate else {}
