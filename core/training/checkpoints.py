"""`checkpoint.pt`: the state from which a job resumes exactly, even in the middle of a stage.

torch is imported inside the functions, because the command line imports this module at start-up.
"""

import io
import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from egoview.core.errors import DataError
from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.training.metric_logger import LogEntry
from egoview.core.training.run_config import RUN_FORMAT, Job, require_supported_format
from egoview.core.training.run_directory import build_weights_error, write_atomically

if TYPE_CHECKING:
    from torch import Tensor, nn

CHECKPOINT_FILENAME = "checkpoint.pt"


class RankState(TypedDict):
    """The state that differs between processes.

    Attributes:
        extras: The `_extra_state` entries of the module's flattened state dict.
        random: The state of torch's CPU generator.
        gpu: The state of the CUDA generator, if CUDA is in use.
    """

    extras: dict[str, Any]
    random: "Tensor"
    gpu: "Tensor | None"


class LoopState(TypedDict):
    """The state of the training loop. The keys are a stored format.

    Attributes:
        stage: The name of the stage.
        history: The fields of `TrainingHistory`.
        marks: The progress at the last log entry, and at the last validation.
        moments: The state of the optimizers.
        begin: The progress at which the stage started.
    """

    stage: str
    history: tuple[int, float, tuple[LogEntry, ...]]
    marks: tuple[float, float]
    moments: Any
    begin: NotRequired[float]


class CheckpointState(LoopState):
    """The loop's state, with the module's state dict and the `RankState` of each process."""

    weights: dict[str, Any]
    ranks: list[RankState]


def read_checkpoint(path: Path) -> tuple[Job, CheckpointState]:
    """Return a checkpoint's job and state. It is loaded with `weights_only`, so it runs no code.

    Raises:
        DataError: The file is corrupt, or is of a later format.
    """
    import torch

    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        require_supported_format(path, checkpoint["format"])
        return checkpoint["job"], checkpoint["state"]
    except RuntimeError, pickle.UnpicklingError, EOFError, LookupError, TypeError, OSError:
        raise DataError(f"{path}: is corrupt. Delete it to restart the job.") from None


class CheckpointManager:
    """Saves a job's checkpoints, and restores the one that an interrupted attempt left.

    Args:
        directory: The run directory.
        job: The job's description, which each checkpoint stores.
        interval_seconds: The training time after which another checkpoint is due.
        resume_state: The state to resume from, or None to start from the beginning.
        distributed: The processes that run the job. All call `save`, and rank 0 writes.
    """

    def __init__(
        self,
        directory: Path,
        job: Job,
        interval_seconds: float,
        resume_state: CheckpointState | None = None,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.directory = directory
        self.job = job
        self.interval_seconds = interval_seconds
        self._resume_state = resume_state
        self._distributed = distributed

    @property
    def resume_stage(self) -> str | None:
        """The stage of the checkpoint to resume from, until that stage has restored it."""
        return self._resume_state["stage"] if self._resume_state else None

    def save(self, module: "nn.Module", loop_state: LoopState) -> None:
        """Write a checkpoint of `module`, `loop_state` and every rank's random state.

        Raises:
            UsageError: A `get_extra_state` method returned a value that cannot be stored.
        """
        import torch

        from egoview.core.training.extra_state import flatten_extra_states

        weights = flatten_extra_states(module.state_dict())
        rank_state = RankState(
            extras={name: item for name, item in weights.items() if "_extra_state" in name},
            random=torch.get_rng_state(),
            gpu=torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        )
        rank_states = self._distributed.all_gather_object(_move_to_cpu(rank_state))
        if not self._distributed.is_main_process:
            return
        state = _move_to_cpu({**loop_state, "weights": weights, "ranks": rank_states})
        buffer = io.BytesIO()
        torch.save({"format": RUN_FORMAT, "job": self.job, "state": state}, buffer)
        write_atomically(self.directory / CHECKPOINT_FILENAME, buffer.getvalue())

    def restore(self, stage_name: str, module: "nn.Module") -> CheckpointState | None:
        """Load the state to resume from into `module`, and return it, or None if there is none.

        If the state is of this stage, the random generators are restored too, and later calls
        return None. Otherwise it is of a later stage, and `module` takes the weights they share.

        Raises:
            DataError: The stored weights do not match `module`.
        """
        import torch

        from egoview.core.training.extra_state import unflatten_extra_states

        state = self._resume_state
        if state is None:
            return None
        rank_state = state["ranks"][self._distributed.rank]
        is_same_stage = state["stage"] == stage_name
        try:
            weights, extras = map(unflatten_extra_states, (state["weights"], rank_state["extras"]))
            module.load_state_dict(weights | extras, strict=is_same_stage)
        except RuntimeError as error:
            raise build_weights_error(self.directory / CHECKPOINT_FILENAME, error) from None
        if is_same_stage:
            self._resume_state = None
            torch.set_rng_state(rank_state["random"])
            if rank_state["gpu"] is not None and torch.cuda.is_initialized():
                torch.cuda.set_rng_state(rank_state["gpu"])
        return state


def _move_to_cpu(value: Any) -> Any:
    """Move nested tensors to the CPU. A pickled GPU tensor would be restored on the same GPU."""
    from torch import Tensor

    if isinstance(value, dict):
        return {name: _move_to_cpu(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_move_to_cpu(item) for item in value]
    return value.cpu() if isinstance(value, Tensor) else value
