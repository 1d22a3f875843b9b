"""Turning the posed images of a reconstruction, which have no order and no scale, into clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import get_natural_sort_key
from egoview.envs.formats.csv_reader import CsvTable
from egoview.envs.recordings.camera_tracks import find_image_tracks
from egoview.envs.recordings.recording import BinaryTable, MotionLog, Recording
from egoview.envs.recordings.timestamps import parse_filename_numbers, parse_filename_times


class PosedImages(NamedTuple):
    """N images of one scene.

    Attributes:
        table: The rows that list them, for error messages.
        files: The images.
        cameras: (N, 4, 4) camera-to-world matrices.
        camera_ids: The id of each image's intrinsics, or empty if the format has none.
        splits: The split of each image or "", or empty if the format has none.
    """

    table: CsvTable | BinaryTable
    files: list[Path]
    cameras: NDArray
    camera_ids: Sequence[int] = ()
    splits: Sequence[str] = ()


def create_posed_recordings(kind: str, source_path: Path, images: PosedImages) -> list[Recording]:
    """Return a recording for each track and split, with its images in the order of their names."""
    order = sorted(
        range(len(images.files)), key=lambda index: get_natural_sort_key(str(images.files[index]))
    )
    tracks = find_image_tracks(
        [images.files[index] for index in order],
        [images.camera_ids[index] for index in order] if images.camera_ids else (),
    )
    recordings = []
    for track_name, positions in tracks.indices_by_name.items():
        indices_by_split: dict[str, list[int]] = {}
        for index in (order[position] for position in positions):
            split = images.splits[index] if images.splits else ""
            indices_by_split.setdefault(split, []).append(index)
        for split, indices in indices_by_split.items():
            recording = _create_recording(kind, source_path, images, indices)
            name_parts = ["" if tracks.are_cameras else track_name, split]
            recording.name = "/".join(dict.fromkeys(filter(None, name_parts)))
            recording.camera = track_name if tracks.are_cameras else ""
            recording.split = split
            if len(tracks.indices_by_name) > 1 and not split:
                recording.group_key = str(source_path)
            recordings.append(recording)
    return recordings


def _create_recording(
    kind: str, source_path: Path, images: PosedImages, indices: list[int]
) -> Recording:
    files = [images.files[index] for index in indices]
    return Recording(
        kind,
        source_path,
        files,
        times=_keep_if_increasing(parse_filename_times(files)),
        frame_numbers=_keep_if_increasing(parse_filename_numbers(files)),
        log=MotionLog(images.table, frames=np.arange(len(files)), cameras=images.cameras[indices]),
        is_metric=False,
    )


def _keep_if_increasing(values: NDArray | None) -> NDArray | None:
    return values if values is not None and (np.diff(values) > 0).all() else None
