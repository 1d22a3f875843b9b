"""The CUDA collision kernel, with one thread per body."""

from numba import cuda
from torch import Tensor

from egoview.core.arrays import NDArray, ceil_divide
from egoview.envs.rendering.collision_map import move_body
from egoview.envs.rendering.cuda import launch

THREAD_COUNT = 64


@launch.compile_cuda_kernel
def _move_kernel(
    buffer: NDArray, map_offsets: NDArray, poses: NDArray, moves: NDArray, next_poses: NDArray
) -> None:
    index = cuda.grid(1)
    if index < len(poses):
        move_body(buffer, map_offsets, poses, moves, next_poses, index)


def launch_move(buffer: Tensor, map_offsets: Tensor, poses: Tensor, moves: Tensor) -> Tensor:
    """Return the next poses, float64 (N, 4). See `move_with_collisions` for the arguments."""
    poses, moves = poses.double(), moves.double()
    next_poses = poses.new_empty(poses.shape)
    grid_size = (ceil_divide(len(poses), THREAD_COUNT),)
    arguments = buffer, map_offsets, poses, moves, next_poses
    launch.launch_kernel(_move_kernel, grid_size, THREAD_COUNT, *arguments)
    return next_poses
