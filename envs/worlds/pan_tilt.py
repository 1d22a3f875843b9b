"""The world of pan-tilt recordings: a view set with one scene for each clip."""

from dataclasses import replace

import numpy as np

from egoview.core.arrays import Array, NDArray
from egoview.core.data.scene_index import SceneIndex
from egoview.core.data.scene_splits import assign_splits
from egoview.core.data.world import World
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.core.geometry.cameras import make_pan_tilt_cameras, wrap_degrees
from egoview.core.geometry.pose_conversion import convert_cameras_to_euler
from egoview.core.geometry.pose_layout import ROTATION_LAYOUT
from egoview.envs.formats.frame_cache import DEFAULT_FRAME_SIZES
from egoview.envs.recordings.discovery import DiscoveredRecordings
from egoview.envs.recordings.loading import load_recordings
from egoview.envs.worlds.registry import WorldRequest
from egoview.envs.worlds.view_sets import (
    GRID_SPACING,
    ViewSet,
    ViewSetEmbodiment,
    make_view_set_world,
)

CELL_DEGREES = 5.0
"""Of the frames in a square cell of this size, only the one nearest to its center is kept."""
MIN_BLIND_ARC = 60.0
"""An arc of this many degrees without any frame is taken to lie beyond the azimuth limits."""
MOTION_TOLERANCE = 1e-4
"""The translation and the roll below which a camera counts as only panning and tilting."""
YAW_PITCH_COLUMNS = slice(3, 5)


class PanTiltViewEmbodiment(ViewSetEmbodiment):
    """A camera that rotates in place. Azimuth is its pan to the right, and elevation its tilt."""

    def get_cameras(self, scene_indices: Array, poses: Array) -> Array:
        return make_pan_tilt_cameras(poses)


def load_world(request: WorldRequest) -> World:
    """Return the world of recordings whose logs have pan and tilt."""
    recordings = request.recordings
    assert recordings is not None
    _validate_pan_tilt_only(recordings)
    loaded = load_recordings(recordings, request.options, DEFAULT_FRAME_SIZES[0], crop=True)
    clips = loaded.clips
    posed_frames = np.flatnonzero(clips.posed)
    clip_indices = np.unique(clips.clip[posed_frames])
    for clip_index in np.setdiff1d(np.arange(len(clips)), clip_indices):
        clip_path = recordings.root / clips.names[clip_index]
        recordings.skip_file(clip_path, "has no log of its pan and tilt")

    frame_keys, poses = [], []
    clip_starts = np.searchsorted(clips.clip[posed_frames], clip_indices[1:])
    for frame_indices in np.split(posed_frames, clip_starts):
        angles = convert_cameras_to_euler(clips.cameras[frame_indices])[:, YAW_PITCH_COLUMNS]
        selected_indices, selected_poses = _subsample_poses(angles)
        frame_keys.append(loaded.frame_keys[frame_indices[selected_indices]])
        poses.append(selected_poses)
    view_set = ViewSet.from_scenes(loaded.frame_cache, frame_keys, poses)

    labels = clips.labels[clip_indices]
    groups = [loaded.group_ids[index] for index in clip_indices]
    predefined_splits = [loaded.predefined_splits[index] for index in clip_indices]
    scene_index = SceneIndex.create(
        [clips.names[index] for index in clip_indices],
        clips.classes,
        labels,
        view_set.scene_hashes,
        splits=assign_splits(groups, labels.tolist(), predefined_splits),
        linked_groups=groups,
        skipped=recordings.skipped,
        relations=clips.identity.relations,
        fingerprint_reader=view_set.create_fingerprints(recordings.root),
    )
    recording_hashes = [clips.hashes[index] for index in clip_indices]
    return make_view_set_world(
        scene_index, _make_embodiment(view_set), request.source, recording_hashes
    )


def _validate_pan_tilt_only(recordings: DiscoveredRecordings) -> None:
    logs = [recording.log for recording in recordings.recordings if recording.log]
    if not logs or not all(log.cameras is not None and _is_pan_tilt(log.cameras) for log in logs):
        raise DataError(
            f"{recordings.root}: holds recordings ({recordings.kind}), which open_clips reads. "
            "They make a world only if the camera does nothing but pan and tilt, and its log has "
            "both. To read the images as panoramas or views instead, pass "
            f"{format_option('kind')}."
        )


def _is_pan_tilt(cameras: NDArray) -> bool:
    has_no_roll = np.abs(cameras[:, 1, 0]).max() < MOTION_TOLERANCE
    return bool(has_no_roll and np.ptp(cameras[:, :3, 3], axis=0).max() < MOTION_TOLERANCE)


def _subsample_poses(poses: NDArray) -> tuple[NDArray, NDArray]:
    """Return the indices and the normalized values of one pose in each cell, row by row."""
    azimuth_column = ROTATION_LAYOUT.azimuth_column
    poses = poses.round(4) + 0.0  # Adding zero turns -0.0 into 0.0.
    poses[:, azimuth_column] %= 360
    cells = np.rint(poses / CELL_DEGREES)
    order = np.argsort(np.square(poses / CELL_DEGREES - cells).sum(axis=1), kind="stable")
    cells[:, azimuth_column] %= 360 / CELL_DEGREES
    selected_indices = order[np.unique(cells[order, ::-1], axis=0, return_index=True)[1]]
    return selected_indices, poses[selected_indices]


def _make_embodiment(view_set: ViewSet) -> ViewSetEmbodiment:
    embodiment = PanTiltViewEmbodiment.from_view_set(view_set)
    azimuth_range = _estimate_azimuth_range(view_set.poses[:, ROTATION_LAYOUT.azimuth_column])
    azimuth_span = np.ptp(azimuth_range) if azimuth_range else 360 - GRID_SPACING
    column_count, row_count = (
        max(round(span / GRID_SPACING) + 1, 2) if span > CELL_DEGREES else 1
        for span in (azimuth_span, np.ptp(embodiment.tilt_range))
    )
    return replace(
        embodiment,
        azimuth_range=azimuth_range,
        default_grid=(column_count, row_count),
        max_command=(float(GRID_SPACING), float(GRID_SPACING)),
    )


def _estimate_azimuth_range(azimuths: NDArray) -> tuple[float, float] | None:
    """Return the azimuth limits on either side of a blind arc, or None if there is no such arc."""
    azimuths = np.unique(azimuths)
    arcs = np.diff(azimuths, append=azimuths[0] + 360)
    if arcs.max() < max(MIN_BLIND_ARC, 1.5 * np.median(arcs)) and len(arcs) > 1:
        return None
    span = 360 - arcs.max()
    center = wrap_degrees(azimuths[arcs.argmax()] - span / 2)
    return round(float(center - span / 2), 4), round(float(center + span / 2), 4)
