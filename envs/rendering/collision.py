"""Moves a batch of bodies through rooms, stopping each at its first collision."""

import numpy as np

from egoview.core.arrays import Array, NDArray
from egoview.core.jit import compile_kernel
from egoview.envs.rendering.collision_map import move_body


@compile_kernel
def _move_kernel(buffer: NDArray, map_offsets: NDArray, poses: NDArray, moves: NDArray) -> NDArray:
    next_poses = np.empty((len(poses), 4))
    for index in range(len(poses)):
        move_body(buffer, map_offsets, poses, moves, next_poses, index)
    return next_poses


def move_with_collisions(buffer: Array, map_offsets: Array, poses: Array, moves: Array) -> Array:
    """Turn and tilt N bodies, then step each until it collides.

    A body that starts outside free space first moves to the nearest spawn point. NumPy arrays are
    processed on the CPU, and CUDA tensors on the GPU.

    Args:
        buffer: A float32 array that contains collision maps.
        map_offsets: int64 (N,) offset of each body's collision map in `buffer`.
        poses: (N, 4) x and z in meters, and azimuth and elevation in degrees.
        moves: (N, 3) step in meters, and turn and tilt in degrees.

    Returns:
        The next poses, float64 (N, 4).
    """
    if not isinstance(buffer, np.ndarray):
        from egoview.envs.rendering.cuda.collision import launch_move

        return launch_move(buffer, map_offsets, poses, moves)
    poses, moves = np.ascontiguousarray(poses, float), np.ascontiguousarray(moves, float)
    return _move_kernel(buffer, map_offsets, poses, moves)
