"""Jobs: a command's description, the lock on its output directory, and the checks on resuming."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any

from egoview.core.errors import UsageError
from egoview.core.formatting import format_option, format_truncated_list
from egoview.core.hashing import compute_hash
from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.runtime.plugins import is_plugin
from egoview.core.serialization import to_json_value
from egoview.core.training.checkpoints import (
    CHECKPOINT_FILENAME,
    CheckpointManager,
    CheckpointState,
    read_checkpoint,
)
from egoview.core.training.metric_logger import METRICS_FILENAME
from egoview.core.training.run_config import Job
from egoview.core.training.run_directory import (
    CONFIG_FILENAME,
    FINGERPRINTS_FILENAME,
    JOB_FILENAME,
    LOCK_FILENAME,
    PARTIAL_SUFFIX,
    WEIGHTS_FILENAME,
    Run,
    write_atomically,
)

logger = get_logger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 15.0
IGNORED_ARGUMENTS = ("data", "labelled", "furniture", "out", "device", "report", "resume")
"""Arguments that may differ between machines, or between a job and its resumption."""
COMPONENT_ARGUMENTS = ("agent", "encoder", "method")
"""Arguments that can name code or a run, and so are stored as hashes of its contents."""
REGENERATED_FILE_PATTERNS = (
    METRICS_FILENAME,
    "events.out.tfevents.*",
    CONFIG_FILENAME,
    FINGERPRINTS_FILENAME,
    WEIGHTS_FILENAME,
    "report.html",
    f"*{PARTIAL_SUFFIX}",
)
"""The files of an interrupted job that are deleted on resuming, because it writes them again."""


def compute_component_hash(component: object) -> str | None:
    """Return a hash of the name of an agent, encoder or method, or None if it is an object.

    For a plugin, the hash covers the file's source instead of its path; for a run, its config.
    """
    if not isinstance(component, str | os.PathLike):
        return None
    parts: list[object] = []
    for name in os.fspath(component).split("::"):
        if is_plugin(name):
            filename, _, attribute = name.rpartition(":")
        else:
            filename, attribute = f"{name}/{CONFIG_FILENAME}", ""
        path = Path(filename).expanduser()
        parts += [path.read_bytes(), attribute] if path.is_file() else [name]
    return compute_hash(*parts)


def describe_job(arguments: Mapping[str, Any], data_hash: object) -> Job:
    """Return the JSON description of a command's `arguments` and of its dataset's hash."""
    relevant = {name: value for name, value in arguments.items() if name not in IGNORED_ARGUMENTS}
    job = _normalize_json(to_json_value(relevant, _describe_argument))
    for name in COMPONENT_ARGUMENTS:
        if name in job:
            job[name] = compute_component_hash(arguments[name]) or job[name]
    return job | {"data": data_hash}


def _describe_argument(value: Any) -> object:
    """Return a JSON value that identifies a class, function or module across processes."""
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "tolist"):
        return value.tolist()
    # Trainable weights are left out: they may be initialized anew, and the checkpoint has them.
    parameters = value.parameters() if hasattr(value, "state_dict") else ()
    frozen_weights = [
        parameter.detach().float().cpu().numpy()
        for parameter in parameters
        if not parameter.requires_grad
    ]
    wrapped = getattr(value, "function", value)  # An encoder made by `from_function` has one.
    return compute_hash(getattr(wrapped, "__name__", type(wrapped).__name__), *frozen_weights)


def _normalize_json(value: Any) -> Any:
    """Drop the ignored arguments at every depth, and write 1.0 as 1 so that both hash equally."""
    if isinstance(value, dict):
        return {
            name: _normalize_json(item)
            for name, item in value.items()
            if name not in IGNORED_ARGUMENTS
        }
    if isinstance(value, list):
        return [_normalize_json(item) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if value % 1 else int(float(value))
    return value


def require_same_arguments(
    description: object,
    stored: Mapping[str, Any],
    current: Mapping[str, Any],
    *,
    also_changed: Iterable[str] = (),
) -> None:
    """Raise `UsageError` unless a resumed job has the arguments with which it was started.

    Args:
        description: Names the job in the message, usually by its directory.
        stored: The arguments at the start. A missing key counts as None, so that a job that was
            started before an option existed resumes with that option's default.
        current: The arguments now, as JSON values. Only these keys are compared.
        also_changed: The names of other differences that the caller has found.
    """
    hashed_arguments = (*COMPONENT_ARGUMENTS, "data")
    changes = [
        name if name in hashed_arguments else f"{name} ({stored.get(name)})"
        for name, value in current.items()
        if value != stored.get(name)
    ]
    changes += also_changed
    if changes:
        raise UsageError(
            f"{description} cannot be resumed, because it was started with different "
            f"{', '.join(changes)}. Pass the same values again, or choose another "
            f"{format_option('out')} directory."
        )


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock out other jobs. Created directories that stay empty are removed.

    Raises:
        UsageError: Another job holds the lock.
    """
    from filelock import FileLock, Timeout

    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILENAME).acquire(blocking=False)
    except Timeout:
        raise _build_conflict_error(f"another job is writing to {directory}") from None
    try:
        with lock:
            try:
                yield
            finally:
                # Windows cannot delete an open file, but there filelock deletes it on release.
                with suppress(OSError):
                    (directory / LOCK_FILENAME).unlink()
    finally:
        for path in created_directories:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def acquire_run_directory(
    directory: Path, job: Job, resume: bool, distributed: DistributedContext = SINGLE_PROCESS
) -> Iterator[CheckpointManager | Run]:
    """Lock a run directory for a job, and delete its checkpoint if the block succeeds.

    Args:
        directory: The output directory.
        job: The result of `describe_job`, which must be equal on all ranks.
        resume: Accept a directory that holds this job, finished or not.
        distributed: The processes that run the job. Rank 0 holds the lock.

    Yields:
        The job's checkpoint manager, or its `Run` if it had finished already.

    Raises:
        UsageError: The directory is in use or holds something else, or the ranks' jobs differ.
        TrainingError: Another rank stopped during the block.
    """
    with distributed.detect_peer_failure(), ExitStack() as stack:
        _require_same_job_on_all_ranks(job, distributed)
        job = job | {"world_size": distributed.world_size}
        if distributed.is_main_process:
            stack.enter_context(lock_directory(directory))
        previous = distributed.run_on_main_process(lambda: _prepare_job(directory, job, resume))
        if distributed.is_main_process:
            stack.enter_context(_clean_up_job(directory))
        if isinstance(previous, Run):
            yield previous
        else:
            yield CheckpointManager(
                directory, job, CHECKPOINT_INTERVAL_SECONDS, previous, distributed
            )


@contextmanager
def _clean_up_job(directory: Path) -> Iterator[None]:
    """Delete job.json and the checkpoint afterwards, unless the job left something to resume."""
    has_succeeded = False
    try:
        yield
        has_succeeded = True
    except KeyboardInterrupt, OSError:
        if (directory / CHECKPOINT_FILENAME).exists():
            logger.warning(
                "%s has a checkpoint. To continue from it, repeat the command with %s.",
                directory,
                format_option("resume", True),
            )
        raise
    finally:
        if has_succeeded or _list_filenames(directory) == {JOB_FILENAME}:
            for filename in (CHECKPOINT_FILENAME, JOB_FILENAME):
                (directory / filename).unlink(missing_ok=True)


def _require_same_job_on_all_ranks(job: Job, distributed: DistributedContext) -> None:
    if not distributed.is_distributed:
        return
    rank_jobs = distributed.all_gather_object(job)
    differing = [name for name in job if any(other.get(name) != job[name] for other in rank_jobs)]
    if differing:
        raise UsageError(
            "under torchrun all processes train one network, so they need the same dataset and "
            f"arguments, but they differ in: {', '.join(differing)}"
        )


def _prepare_job(directory: Path, job: Job, resume: bool) -> Run | CheckpointState | None:
    """Return the finished run, or else write job.json and return any state to resume from."""
    filenames = _list_filenames(directory)
    if filenames and not resume:
        raise _build_conflict_error(f"{directory} has just been written by another job")
    has_checkpoint = CHECKPOINT_FILENAME in filenames
    if CONFIG_FILENAME in filenames and not has_checkpoint:
        run = Run.open(directory)
        if run.config["job"] is None:
            raise _build_conflict_error(f"the finished run {directory} is never overwritten")
        require_same_arguments(f"the finished run {directory}", run.config["job"], job)
        return run
    if JOB_FILENAME in filenames:
        require_same_arguments(directory, json.loads((directory / JOB_FILENAME).read_bytes()), job)
    elif filenames and not has_checkpoint:
        contents = format_truncated_list(sorted(filenames))
        raise UsageError(f"{directory} contains {contents}, and no run to resume")
    state = None
    if has_checkpoint:
        checkpoint_job, state = read_checkpoint(directory / CHECKPOINT_FILENAME)
        require_same_arguments(directory, checkpoint_job, job)
    write_atomically(directory / JOB_FILENAME, json.dumps(job).encode())
    for pattern in REGENERATED_FILE_PATTERNS:
        for path in directory.glob(pattern):
            path.unlink()
    return state


def _list_filenames(directory: Path) -> set[str]:
    """Return the names in `directory`, without the lock and partly written files."""
    filenames = {path.name for path in directory.iterdir() if path.suffix != PARTIAL_SUFFIX}
    return filenames - {LOCK_FILENAME}


def _build_conflict_error(cause: str) -> UsageError:
    return UsageError(f"{cause}. Choose another {format_option('out')} directory.")
