"""A bag's tree of coordinate frames, and the composition of its transforms over time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.pose_conversion import (
    MAX_MAGNITUDE,
    ROTATION_TOLERANCE,
    assemble_cameras,
    import_rotation_class,
    interpolate_cameras,
)
from egoview.envs.recordings.bag_clocks import (
    CameraClock,
    find_neighbors,
    get_ascending_indices,
    get_sample_times,
)
from egoview.envs.recordings.bag_index import Series, SeriesKey, is_static_tf


@dataclass(frozen=True)
class Transform:
    """The pose of `key.child_frame` in `key.frame` at N times. If it is constant, N is 1.

    Attributes:
        key: Its topic and its frames.
        times: (N,) ascending int64 nanoseconds.
        values: (N, 7) x, y, z, qx, qy, qz, qw.
    """

    key: SeriesKey
    times: NDArray
    values: NDArray

    @property
    def is_constant(self) -> bool:
        """Whether it holds at all times."""
        return len(self.times) == 1

    @cached_property
    def matrices(self) -> NDArray:
        """(N, 4, 4) child-to-parent matrices."""
        rotations = import_rotation_class().from_quat(self.values[:, 3:]).as_matrix()
        return assemble_cameras(rotations, self.values[:, :3])

    def interpolate_matrices(self, times: NDArray) -> NDArray:
        """Return the matrices (T, 4, 4) at covered `times`, or (1, 4, 4) if it is constant."""
        if self.is_constant or np.array_equal(times, self.times):
            return self.matrices
        neighbors = find_neighbors(self.times, times)
        start_times, end_times = self.times[neighbors]
        fractions = (times - start_times) / (end_times - start_times)
        start_matrices, end_matrices = self.matrices[neighbors]
        return interpolate_cameras(start_matrices, end_matrices, fractions)


def create_transform(series: Series, clock: CameraClock) -> Transform | None:
    """Return the valid poses of a series in time order, or None if it has none."""
    is_valid = (np.abs(series.values) < MAX_MAGNITUDE).all(axis=1)
    norms = np.linalg.norm(np.where(is_valid[:, None], series.values[:, 3:], 0), axis=1)
    times = get_sample_times(series, clock)
    indices = get_ascending_indices(times, np.abs(norms - 1) <= ROTATION_TOLERANCE)
    if len(indices) == 0:
        return None
    # ROS 1 repeats its static transforms on /tf.
    if is_static_tf(series.key) or not np.ptp(series.values[indices], axis=0).any():
        indices = indices[-1:]
    return Transform(series.key, times[indices], series.values[indices])


class TransformTree:
    """The transforms of tf. A frame with several parents keeps the one with the most samples."""

    def __init__(self, transforms: Iterable[Transform]) -> None:
        self.transforms_by_child = {
            transform.key.child_frame: transform
            for transform in sorted(transforms, key=lambda transform: len(transform.times))
        }

    def get_chain(self, frame: str) -> list[Transform]:
        """Return the transforms from `frame` up to the root of its tree."""
        chain: dict[str, Transform] = {}
        while frame in self.transforms_by_child and frame not in chain:
            chain[frame] = self.transforms_by_child[frame]
            frame = chain[frame].key.frame
        return list(chain.values())

    def get_ancestors(self, frame: str) -> list[str]:
        """Return `frame`, its parent, and so on up to the root."""
        return [frame, *(transform.key.frame for transform in self.get_chain(frame))]


def compose_chain(chain: Sequence[Transform], times: NDArray) -> NDArray:
    """Return the poses (T or 1, 4, 4) of the first transform's child in the last one's parent."""
    poses = np.eye(4)[None]
    for transform in chain:
        poses = transform.interpolate_matrices(times) @ poses
    return poses
