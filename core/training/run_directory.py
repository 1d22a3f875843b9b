"""Run directories. The config is JSON and the weights are safetensors, so loading runs no code."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from egoview.core.arrays import NDArray
from egoview.core.data.seen_data import RunOrigin, SeenContent, SeenData
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_option
from egoview.core.hashing import compute_hash
from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.serialization import to_json_value
from egoview.core.training.run_config import (
    RUN_FORMAT,
    HashOnlyRunRecord,
    Job,
    RunConfig,
    RunDescription,
    SeenRecord,
    migrate_config,
    require_supported_format,
)
from egoview.core.validation import PathLike

if TYPE_CHECKING:
    from torch import nn

CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "weights.safetensors"
FINGERPRINTS_FILENAME = "fingerprints.safetensors"
"""Has an array named "phase/kind" for each kind of data seen. Earlier releases lack it."""
JOB_FILENAME = "job.json"
"""Exists while the run is unfinished."""
LOCK_FILENAME = "job.lock"
"""Is locked while a job writes to the directory."""
PARTIAL_SUFFIX = ".partial"
"""Marks a file that is being written."""
SEED_DEPENDENT_KEYS = ("seed", "steps", "seconds", "pretraining_seconds", "device")
"""The keys of config["training"] that may differ between repetitions of one experiment."""
MAX_CAUSE_LENGTH = 300


def validate_output_path(
    output_path: PathLike, data_path: PathLike | None = None, *, resume: bool = False
) -> Path:
    """Return `output_path` with `~` expanded, after checking that it is safe to write to.

    Args:
        output_path: A path that does not exist, or an empty directory.
        data_path: The input dataset. Ignored if relative, as the name of a built-in world is.
        resume: Allow a non-empty directory. `acquire_run_directory` validates its contents.

    Raises:
        UsageError: `output_path` is a broken symlink, is in use, or is inside `data_path`.
    """
    path = Path(output_path).expanduser()
    if path.is_symlink() and not path.exists():
        raise UsageError(f"output path {path} is a broken symlink. Choose another path.")
    if path.exists() and (not path.is_dir() or (not resume and any(path.iterdir()))):
        advice = "Choose another path"
        if (path / JOB_FILENAME).exists():
            advice += f", or pass {format_option('resume', True)} to resume its unfinished job"
        raise UsageError(
            f"output path {path} exists and is not an empty directory, and is never overwritten. "
            f"{advice}."
        )
    dataset_path = Path(data_path or "")
    if dataset_path.is_absolute() and path.resolve().is_relative_to(dataset_path.resolve()):
        raise UsageError(f"output path {path} must be outside the dataset directory {data_path}")
    return path


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file, so that a crash or a full disk leaves either the old or the new contents."""
    partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial_path.unlink(missing_ok=True)


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, `name-2`, `name-3` and so on that does not exist."""
    candidate = path
    number = 1
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def build_weights_error(path: Path, error: Exception) -> DataError:
    """Return the error for stored weights that could not be loaded into a module."""
    cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
    return DataError(f"{path}: does not fit the network ({cause})")


@dataclass(frozen=True)
class Run:
    """A finished run. It is accepted wherever the path of its directory is.

    Attributes:
        path: The run directory.
        config: The contents of its config.json.
    """

    path: Path
    config: RunConfig

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def training_hashes(self) -> frozenset[str]:
        """The content hashes of all the data that the run was trained or pretrained on."""
        hashes = self.config["seen"]
        return frozenset([*hashes.get("training", ()), *hashes["pretraining"]])

    def load_seen_data(self) -> SeenData:
        """Return the hashes and fingerprints of all the data that the run has seen."""
        from safetensors import SafetensorError
        from safetensors.numpy import load

        try:
            arrays = load((self.path / FINGERPRINTS_FILENAME).read_bytes())
        except OSError, SafetensorError:
            arrays = None

        def get_fingerprints(prefix: str) -> dict[str, NDArray]:
            names = [name for name in arrays or () if name.startswith(prefix)]
            return {name.removeprefix(prefix): arrays[name] for name in names} if arrays else {}

        training = SeenContent(self.training_hashes, get_fingerprints("training/"))
        validation_hashes = frozenset(self.config["seen"].get("validation", ()))
        data_path = self.config["data"]["source"].get("data")
        origins = [RunOrigin(str(self.path), data_path, training, arrays is not None)]
        for record in self.config["seen"].get("hash_only_runs", ()):
            content = SeenContent(frozenset(record["hashes"]))
            origins.append(RunOrigin(record["run"], record["data"], content, False))
        return SeenData(
            training,
            SeenContent(validation_hashes, get_fingerprints("validation/")),
            tuple(origins),
        )

    @property
    def config_hash(self) -> str:
        """A hash of the settings, which is equal for runs that differ only in their seed."""
        config = self.config
        settings = {
            key: value
            for key, value in config["training"].items()
            if value and key not in SEED_DEPENDENT_KEYS
        }
        sections = [config.get(key) for key in ("agent", "data", "labelled", "environment")]
        return compute_hash(config["encoder"]["name"], settings, *sections)

    @property
    def image_size(self) -> tuple[int, int]:
        """The (height, width) of the encoder's input. A custom encoder's is the environment's."""
        height, width = self.config["encoder"].get("size") or self.config["environment"]["size"]
        return height, width

    @classmethod
    def open(cls, directory: PathLike) -> Self:
        """Read the config of the run in `directory`.

        Raises:
            DataError: `directory` holds no finished run, or one of a later format.
        """
        path = Path(directory).expanduser()
        for filename in (CONFIG_FILENAME, WEIGHTS_FILENAME):
            if not (path / filename).is_file():
                cause = f"it has no {filename}" if path.is_dir() else "there is no such directory"
                if (path / JOB_FILENAME).exists():
                    cause += f"; {format_option('resume', True)} continues its job"
                raise DataError(f"{path}: is not a finished run ({cause})")
        try:
            config = json.loads((path / CONFIG_FILENAME).read_bytes())
            require_supported_format(path, int(config["format"]))
            return cls(path, migrate_config(config))
        except DataError:
            raise
        except ValueError, KeyError, TypeError, AttributeError:
            message = f"{path / CONFIG_FILENAME}: is not the configuration of a run"
            raise DataError(message) from None

    def load_weights(self, module: "nn.Module", prefix: str = "") -> None:
        """Load into `module` the stored weights whose names start with `prefix`.

        Raises:
            DataError: The file is corrupt, or its weights do not match `module`.
        """
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        from egoview.core.training.extra_state import unflatten_extra_states

        weights_path = self.path / WEIGHTS_FILENAME
        try:
            state_dict = {
                name.removeprefix(prefix): tensor
                for name, tensor in load_file(weights_path).items()
                if name.startswith(prefix)
            }
            module.load_state_dict(unflatten_extra_states(state_dict))
        except (SafetensorError, RuntimeError) as error:
            raise build_weights_error(weights_path, error) from None


def save_run(
    directory: Path,
    description: RunDescription,
    weights: Mapping[str, object],
    job: Job | None,
    distributed: DistributedContext = SINGLE_PROCESS,
    *,
    seen_data: SeenData,
) -> Run:
    """Write a run's files on rank 0, and return the run on every rank."""
    from egoview.core.training.extra_state import flatten_extra_states

    tensors = flatten_extra_states(weights)
    hash_only_runs: list[HashOnlyRunRecord] = [
        {"run": origin.run_path, "data": origin.data_path, "hashes": sorted(origin.content.hashes)}
        for origin in seen_data.origins
        if not origin.has_fingerprints
    ]
    if hash_only_runs:
        seen_record: SeenRecord = {**description["seen"], "hash_only_runs": hash_only_runs}
        description = {**description, "seen": seen_record}

    def write_files() -> Run:
        from importlib.metadata import version

        from safetensors.numpy import save as save_arrays
        from safetensors.torch import save

        directory.mkdir(parents=True, exist_ok=True)
        # safetensors refuses tensors that share memory.
        copies = {
            name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()
        }
        write_atomically(directory / WEIGHTS_FILENAME, save(copies))
        phases = {"training": seen_data.training, "validation": seen_data.validation}
        fingerprints = {
            f"{phase}/{kind}": vectors
            for phase, content in phases.items()
            for kind, vectors in content.fingerprints.items()
        }
        write_atomically(directory / FINGERPRINTS_FILENAME, save_arrays(fingerprints))
        config = {
            "format": RUN_FORMAT,
            "egoview": version("egoview"),
            **description,
            "job": job,
            "world_size": distributed.world_size,
        }
        # The config is written last, so a directory that has one is complete.
        config_text = json.dumps(to_json_value(config), indent=1)
        write_atomically(directory / CONFIG_FILENAME, f"{config_text}\n".encode())
        return Run.open(directory)

    return distributed.run_on_main_process(write_files)
