"""`open_world`: from a path or a built-in name to one split of a world."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

import numpy as np

from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.scene_splits import SPLITS
from egoview.core.data.skipped_files import log_skipped_files
from egoview.core.data.world import World
from egoview.core.data.world_splits import select_world_split
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.validation import validate_choice, validate_int
from egoview.envs.formats.dataset_index import DatasetIndex, build_dataset_index
from egoview.envs.formats.dataset_kinds import WORLD_DATASET_KINDS
from egoview.envs.recordings.discovery import DiscoveredRecordings, find_logged_recordings
from egoview.envs.recordings.options import LogKeywords, create_log_options
from egoview.envs.recordings.spherical_recordings import skip_spherical_videos
from egoview.envs.worlds.options import DataOptions, WorldOrPath
from egoview.envs.worlds.registry import (
    ROOM_WORLD_NAMES,
    WORLD_TYPES,
    WorldRequest,
    accepts_room_options,
    detect_world_type,
    is_built_in,
    resolve_dataset_path,
)

if TYPE_CHECKING:
    import torch

logger = get_logger(__name__)

MAX_ROOM_COUNT = 10**6


def open_world(
    data: WorldOrPath,
    split: str = "all",
    *,
    kind: str | None = None,
    split_by: str = "scene",
    up: str | None = None,
    seed: int = 0,
    count: int | None = None,
    furniture: WorldOrPath | None = None,
    device: "str | torch.device | None" = None,
    **log: Unpack[LogKeywords],
) -> World:
    """Open a dataset or a built-in world.

    Args:
        data: A directory of panoramas, meshes, views of objects or pan-tilt recordings; one such
            file; a CSV file that lists them; or "toys", "rooms" or "room-panoramas". Pass a world
            that is already open to select a split of it.
        split: "train", "val", "test" or "all".
        kind: "panoramas", "meshes" or "views", instead of detecting it from the files.
        split_by: "scene", or "view" to split the views of each object in a multi-view dataset.
        up: The meshes' up axis, "y" or "z". By default z for OFF and STL files, and otherwise y.
        seed: Selects the scenes that a built-in world generates.
        count: The number of rooms to generate, over all splits.
        furniture: A directory of meshes to furnish the rooms with.
        device: A torch device, such as "cuda". `render` then takes and returns tensors on it, and
            so do the vector environments that use this world.
        **log: How to read the logs of pan-tilt recordings, as in `open_clips`.

    Returns:
        The scenes of `split`. Unreadable files are skipped, and listed in `world.skipped`.

    Raises:
        DataError: No file can be used, or the split is empty.
        UsageError: An argument is invalid, or does not apply to this dataset.
    """
    validate_choice("split", split, SPLITS)
    if (count is not None or furniture is not None) and not accepts_room_options(data):
        name = data.title if isinstance(data, World) else data
        raise UsageError(
            f"count and furniture are for {' and '.join(ROOM_WORLD_NAMES)}, not for {name}"
        )
    if isinstance(data, World):
        return select_world_split(data if device is None else data.to(device), split)
    if not isinstance(data, str | os.PathLike):
        raise UsageError(
            f"data must be a path, a built-in name or a World, got {type(data).__name__}"
        )
    validate_choice("split_by", split_by, ("scene", "view"))
    create_log_options(**log)  # Rejects unknown keywords and invalid values.
    options = DataOptions(
        kind=kind, split_by=split_by, up=up, count=count, furniture=furniture, **log
    )
    if is_built_in(data):
        request = _make_built_in_request(str(data), options, seed)
    else:
        request = _make_dataset_request(data, options, log)
    world = detect_world_type(request).load_world(request)
    log_skipped_files(world.skipped, world.title)
    if split_by == "view":
        if world.view_splitter is None:
            raise UsageError(
                f"{format_option('split_by', 'view')} needs a view set, "
                f"but {data} holds {world.kind}"
            )
        world = world.with_splits(np.full(len(world), "all"))
    elif split == "all" and request.dataset_index and request.dataset_index.excluded_split:
        world = world.select(np.flatnonzero(world.splits != request.dataset_index.excluded_split))
    return select_world_split(world.to(device), split)


def _make_built_in_request(name: str, options: DataOptions, seed: int) -> WorldRequest:
    if Path(name).is_dir():
        logger.warning(f"Using the built-in {name}. For the directory of that name, pass ./{name}")
    seed = validate_int("seed", seed, minimum=0)
    source: DatasetSource = {"data": name, "seed": seed}
    room_count, furniture = 0, None
    if default_count := WORLD_TYPES[name].default_room_count:
        count = default_count if options.count is None else options.count
        room_count = source["count"] = validate_int("count", count, maximum=MAX_ROOM_COUNT)
    if options.furniture is not None:
        furniture = open_world(options.furniture, up=options.up)
        if not furniture.has_faces:
            raise UsageError(
                f"furniture must be meshes, but {furniture.title} holds {furniture.kind}"
            )
        source |= {"furniture": furniture.title, "up": furniture.source.get("up")}
    source["split_by"] = options.split_by
    return WorldRequest(
        source=source,
        options=options,
        built_in_name=name,
        seed=seed,
        room_count=room_count,
        furniture=furniture,
    )


def _make_dataset_request(
    data: str | os.PathLike[str], options: DataOptions, log_keywords: LogKeywords
) -> WorldRequest:
    if options.kind is not None:
        validate_choice("kind", options.kind, WORLD_DATASET_KINDS)
    if options.up is not None:
        validate_choice("up", options.up, ("y", "z"))
    path = resolve_dataset_path(data)
    source: DatasetSource = {"data": str(path), "kind": options.kind, "up": options.up}
    source |= cast(DatasetSource, {name: value for name, value in log_keywords.items() if value})
    source["split_by"] = options.split_by
    contents = _scan_dataset(path, options)
    if isinstance(contents, DiscoveredRecordings):
        return WorldRequest(source=source, options=options, recordings=contents)
    if options.columns:
        logger.warning(
            f"{format_option('columns')} is for logs. "
            "A CSV file that lists scenes has the columns file and label."
        )
    return WorldRequest(source=source, options=options, dataset_index=contents)


def _scan_dataset(path: Path, options: DataOptions) -> DatasetIndex | DiscoveredRecordings:
    """Return the scenes or the recordings at `path`.

    Recordings with a log take precedence over panoramas, because video frames are often 2:1 too.
    """
    recordings = find_logged_recordings(path, options) if options.kind in (None, "views") else None
    if recordings and options.kind is None:
        recordings = skip_spherical_videos(recordings)
    if recordings and (
        recordings.has_pan_tilt_log or (recordings.has_robot_dataset and options.kind is None)
    ):
        return recordings
    try:
        dataset_index = build_dataset_index(path, options.kind)
    except DataError:
        if not recordings:
            raise
        return recordings
    return recordings if recordings and dataset_index.kind == "panoramas" else dataset_index
