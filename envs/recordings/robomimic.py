"""Reading the demonstrations of a robomimic HDF5 file, also in LIBERO's variant."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import get_natural_sort_key
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_truncated_list
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE
from egoview.core.validation import require_extra
from egoview.envs.formats.container_cache import ContainerIndex, load_container_index
from egoview.envs.formats.images import MAX_DEFLATE_RATIO, MAX_IMAGE_PIXELS
from egoview.envs.formats.videos import MAX_FRAME_COUNT, NANOSECONDS_PER_SECOND
from egoview.envs.recordings.recording import BinaryTable, MotionLog, Recording
from egoview.envs.recordings.robosuite_poses import compute_wrist_cameras
from egoview.envs.recordings.target_commands import is_tracked

if TYPE_CHECKING:
    import h5py

ROBOMIMIC_KIND = "robomimic"
ROBOMIMIC_INDEX_VERSION = 2
"""Increment this when a change alters the index or the frames, to invalidate existing caches."""
DEMO_NAME_PATTERN = re.compile(r"demo_?\d+")
MEASUREMENT_KEY_PATTERN = re.compile("depth|seg|mask|normal|point|pcd|xyz|voxel", re.IGNORECASE)
SPLITS_BY_MASK = {"train": "train", "valid": "val", "val": "val", "test": "test"}
DEFAULT_CONTROL_FREQUENCY = 20
"""The default of robosuite, in hertz."""
MAX_CONTROL_FREQUENCY = 10**6
MIN_CONTROL_FREQUENCY = 10**-2
MAX_ACTION_COUNT = 1024
MAX_BLOCK_BYTES = 2**26
"""The size of the blocks of frames that are read at once."""
MAX_SPARSE_BYTES = 2**26
"""An array up to this size is read whatever its compression ratio."""


class _DemoCamera(NamedTuple):
    """One camera of a demonstration. The indices refer to `ContainerIndex.arrays`."""

    demo_name: str
    image_key: str
    frame_count: int
    split: str
    action_index: int | None
    camera_index: int | None


@dataclass(frozen=True)
class RobomimicStream:
    """The `FrameStream` of an image array (T, H, W, C) or (T, C, H, W)."""

    path: Path
    array_name: str
    frequency: float
    is_upside_down: bool

    @property
    def key(self) -> str:
        return f"{self.array_name} {ROBOMIMIC_INDEX_VERSION}"

    def estimate_memory(self) -> float:
        return 2 * MAX_BLOCK_BYTES

    def read_frames(self) -> Iterator[tuple[NDArray, int]]:
        with _open_hdf5(self.path) as file:
            images = file[self.array_name]
            times = _compute_times(len(images), self.frequency).tolist()
            is_unit_range = images.dtype.kind == "f" and all(
                block.max() <= 1 for block in _read_blocks(images)
            )
            frames = (frame for block in _read_blocks(images) for frame in block)
            for frame, time in zip(frames, times, strict=True):
                image = frame if frame.shape[2] in (1, 3, 4) else np.moveaxis(frame, 0, 2)
                if image.dtype != np.uint8:
                    scaled = np.nan_to_num(image).clip(0, 255) * (255 if is_unit_range else 1)
                    image = scaled.round().astype(np.uint8)
                image = image[::-1] if self.is_upside_down else image
                yield np.broadcast_to(image[..., :3], (*image.shape[:2], 3)), time


def read_robomimic_file(path: Path) -> Iterator[Recording | SkippedFile]:
    """Yield a recording for each demonstration and camera, or nothing if the layout is another."""
    version = f"{ROBOMIMIC_KIND} {ROBOMIMIC_INDEX_VERSION}"
    metadata, arrays = load_container_index(path, version, _scan_file)
    if metadata is None:
        return
    entries, problems, declared_frequency, is_upside_down, has_targets = metadata
    frequency = declared_frequency or DEFAULT_CONTROL_FREQUENCY
    yield from (SkippedFile(str(path), problem) for problem in problems)
    file_notes = []
    if is_upside_down:
        file_notes.append("The images are stored bottom row first, as in OpenGL, and are flipped.")
    if has_targets:
        file_notes.append("The commands are position targets, so pretraining uses their changes.")
    if not declared_frequency:
        file_notes.append(f"env_args has no control_freq, so {frequency} Hz is assumed.")
    for entry in map(_DemoCamera._make, entries):
        table = BinaryTable(path, entry.frame_count, f"{entry.demo_name} step")
        log = MotionLog(table, _compute_times(entry.frame_count, frequency))
        notes = list(file_notes)
        if entry.action_index is not None:
            # No action follows an extra last observation.
            actions = arrays[entry.action_index]
            actions = np.pad(actions, ((0, entry.frame_count - len(actions)), (0, 0)))
            log.commands = {f"action_{index}": values for index, values in enumerate(actions.T)}
            log.target_command_names = frozenset(log.commands if has_targets else ())
        if entry.camera_index is not None:
            log.cameras = arrays[entry.camera_index]
            notes.append("Poses are the end effector's, moved to the camera that it carries.")
        array_name = f"data/{entry.demo_name}/obs/{entry.image_key}"
        yield Recording(
            ROBOMIMIC_KIND,
            path.with_suffix(""),
            [path],
            log=log if log.commands or log.cameras is not None else None,
            name=entry.demo_name,
            split=entry.split,
            stream=RobomimicStream(path, array_name, frequency, is_upside_down),
            camera=entry.image_key,
            notes=tuple(notes),
        )


def _compute_times(frame_count: int, frequency: float) -> NDArray:
    return np.rint(np.arange(frame_count) * (NANOSECONDS_PER_SECOND / frequency)).astype(np.int64)


def _read_blocks(images: "h5py.Dataset") -> Iterator[NDArray]:
    block_length = max(MAX_BLOCK_BYTES * len(images) // images.nbytes, 1)
    return (images[start : start + block_length] for start in range(0, len(images), block_length))


@contextmanager
def _open_hdf5(path: Path) -> Iterator["h5py.File"]:
    require_extra("hdf5", "h5py", "reading an HDF5 file")
    import h5py

    with _convert_errors(), h5py.File(path, "r", locking=False) as file:
        yield file


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except DataError, UsageError:
        raise
    except Exception as error:  # h5py maps the errors of HDF5 to many built-in exception types.
        raise DataError(f"cannot be read as HDF5 ({error})") from None


def _scan_file(path: Path) -> ContainerIndex:
    with _open_hdf5(path) as file:
        data = file.get("data")
        names = list(data) if hasattr(data, "keys") else []
        demo_names = sorted(filter(DEMO_NAME_PATTERN.fullmatch, names), key=get_natural_sort_key)
        if not demo_names:
            return ContainerIndex(None, [])
        settings = _read_environment_settings(data)
        splits = _read_splits(file)
        entries: list[_DemoCamera] = []
        arrays: list[NDArray] = []
        problems = []
        for name in demo_names:
            try:
                with _convert_errors():
                    entries += _scan_demo(data[name], name, splits.get(name, ""), settings, arrays)
            except DataError as error:
                problems.append(f"{name} {error}")
        if not entries:
            raise DataError(f"is a robomimic file without a usable demonstration: {problems[0]}")
        first_demo = data[entries[0].demo_name]
        is_upside_down = _is_upside_down(data, first_demo["obs"])
        has_targets = _has_absolute_actions(first_demo)
    frequency = settings.get("control_freq")
    if not isinstance(frequency, int | float) or not (
        MIN_CONTROL_FREQUENCY <= frequency <= MAX_CONTROL_FREQUENCY
    ):
        frequency = None
    return ContainerIndex([entries, problems, frequency, is_upside_down, has_targets], arrays)


def _decode_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read_environment_settings(data: "h5py.Group") -> dict[str, Any]:
    """Return the `env_kwargs` in the attribute `env_args`, which may be missing."""
    try:
        return dict(json.loads(_decode_text(data.attrs["env_args"]))["env_kwargs"])
    except KeyError, TypeError, ValueError:
        return {}


def _read_splits(file: "h5py.File") -> dict[str, str]:
    """Return the split of each demonstration that a mask lists. A held-out split wins."""
    return {
        _decode_text(demo_name): split
        for mask_name, split in SPLITS_BY_MASK.items()
        if f"mask/{mask_name}" in file
        for demo_name in _read_array(file[f"mask/{mask_name}"])
    }


def _is_upside_down(data: "h5py.Group", observations: "h5py.Group") -> bool:
    """Return whether images keep robosuite's row order, as LIBERO's do and robomimic's do not."""
    if "macros_image_convention" in data.attrs:
        return _decode_text(data.attrs["macros_image_convention"]) == "opengl"
    return "agentview_rgb" in observations and "ee_states" in observations


def _has_absolute_actions(demo: "h5py.Group") -> bool:
    """Return whether the end effector tracks the actions. `env_args` may not say so."""
    actions = _read_actions(demo)
    if actions is None or "obs/robot0_eef_pos" not in demo:
        return False
    positions = _read_array(demo["obs/robot0_eef_pos"])[: len(actions)].astype(float)
    return positions.shape == actions[:, :3].shape and is_tracked(actions[:, :3], positions)


def _validate_storage(array: "h5py.Dataset") -> None:
    # HDF5 returns fill values for chunks that were never written, so any shape can be declared.
    max_bytes = max(MAX_DEFLATE_RATIO * array.id.get_storage_size(), MAX_SPARSE_BYTES)
    if array.nbytes > max_bytes and not array.is_virtual:
        raise DataError(f"declares the shape {array.shape} for {array.name}, but lacks the data")


def _read_array(array: "h5py.Dataset") -> NDArray:
    _validate_storage(array)
    return np.asarray(array)


def _is_image_array(key: str, array: "h5py.Dataset") -> bool:
    shape = list(getattr(array, "shape", None) or ())
    if len(shape) != 4 or not all(shape) or MEASUREMENT_KEY_PATTERN.search(key):
        return False
    has_channels = shape[3] in (1, 3, 4) or shape[1] in (1, 3)
    is_named_image = re.search("image|rgb", key, re.IGNORECASE) and array.dtype.kind in "iuf"
    return has_channels and bool(array.dtype == np.uint8 or is_named_image)


def _scan_demo(
    demo: "h5py.Group", name: str, split: str, settings: dict[str, Any], arrays: list[NDArray]
) -> list[_DemoCamera]:
    """Return the cameras of a demonstration, and append its actions and poses to `arrays`."""
    observations = dict(demo["obs"]) if "obs" in demo else {}
    images_by_key = {
        key: array for key, array in observations.items() if _is_image_array(key, array)
    }
    if not images_by_key:
        raise DataError(
            f"has no images in obs, which has {format_truncated_list(observations) or 'nothing'}. "
            "Use the image version of the dataset, or render one with robomimic's "
            "dataset_states_to_obs.py --camera_names"
        )
    actions = _read_actions(demo)
    action_index = None
    if actions is not None:
        action_index = len(arrays)
        arrays.append(actions)

    def read_observation(key: str) -> NDArray | None:
        return _read_array(observations[key]).astype(float) if key in observations else None

    model_xml = _decode_text(demo.attrs.get("model_file", ""))
    entries = []
    for key, images in images_by_key.items():
        frame_count = len(images)
        if frame_count > MAX_FRAME_COUNT or math.prod(images.shape[1:]) > MAX_IMAGE_PIXELS:
            raise DataError(
                f"has {key} of shape {images.shape}; "
                f"the limit is {MAX_FRAME_COUNT:,} frames of {MAX_IMAGE_PIXELS:,} values"
            )
        _validate_storage(images)
        # Some files also store the observation that follows the last action.
        if actions is not None and frame_count - len(actions) not in (0, 1):
            raise DataError(f"has {len(actions):,} actions, but {frame_count:,} frames of {key}")
        cameras = compute_wrist_cameras(key, read_observation, model_xml, settings.get("robots"))
        camera_index = None
        if cameras is not None and len(cameras) == frame_count:
            camera_index = len(arrays)
            arrays.append(cameras)
        entries.append(_DemoCamera(name, key, frame_count, split, action_index, camera_index))
    return entries


def _read_actions(demo: "h5py.Group") -> NDArray | None:
    """Return the finite actions (T, K), or None if the demonstration has none."""
    if "actions" not in demo:
        return None
    actions = _read_array(demo["actions"]).astype(float)
    if actions.ndim not in (1, 2) or not 0 < actions.size <= MAX_ACTION_COUNT * len(actions):
        raise DataError(f"has actions of shape {actions.shape}, expected (steps, dimensions)")
    if not (np.abs(actions) < MAX_MAGNITUDE).all():
        raise DataError("has actions that are not finite")
    return actions.reshape(len(actions), -1)
