"""Conversion of logged poses to camera-to-world matrices in OpenCV's axes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.cameras import compute_relative_motion

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

type RowErrorFactory = Callable[[int, str], Exception]
"""Creates the exception for a row index and a description of its problem."""


class AxisConvention(NamedTuple):
    """A convention for the axes of a logged pose.

    Attributes:
        euler_order: The axes of yaw, pitch and roll, in SciPy's notation.
        camera_to_body: (3, 3) the camera's axes in the body's, as columns.
        east_north_up_to_world: (3, 3) east, north and up in the world's axes, as columns.
        yaw_sign: 1 if a positive yaw is to the right, and -1 if it is to the left.
        pitch_sign: 1 if a positive pitch is up, and -1 if it is down.
    """

    euler_order: str
    camera_to_body: NDArray
    east_north_up_to_world: NDArray
    yaw_sign: int
    pitch_sign: int


_NORTH_EAST_DOWN = AxisConvention(
    "ZYX",
    camera_to_body=np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]]),
    east_north_up_to_world=np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]),
    yaw_sign=1,
    pitch_sign=1,
)
AXIS_CONVENTIONS = {
    "camera": AxisConvention(
        "YXZ",
        camera_to_body=np.eye(3),
        east_north_up_to_world=np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
        yaw_sign=1,
        pitch_sign=1,
    ),
    "opengl": AxisConvention(
        "YXZ",
        camera_to_body=np.diag([1.0, -1, -1]),
        east_north_up_to_world=np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
        yaw_sign=-1,
        pitch_sign=1,
    ),
    "robot": AxisConvention(
        "ZYX",
        camera_to_body=np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]),
        east_north_up_to_world=np.eye(3),
        yaw_sign=-1,
        pitch_sign=-1,
    ),
    "ned": _NORTH_EAST_DOWN,
    "compass": _NORTH_EAST_DOWN,
}
"""A log in "compass" axes has the angles of "ned", but its x, y and z are east, north and up."""
ROTATION_TOLERANCE = 0.02
"""The allowed deviation of a quaternion from unit length, and of a matrix from orthonormality."""
MAX_MAGNITUDE = 1e30
"""Larger numbers in a file count as infinite, because float32 arithmetic would overflow."""


def import_rotation_class() -> "type[Rotation]":
    """Return SciPy's `Rotation`, which is slow to import and needed only for logs with poses."""
    from scipy.spatial.transform import Rotation

    return Rotation


def assemble_cameras(rotations: NDArray, positions: NDArray) -> NDArray:
    """Return cameras (N, 4, 4) from `rotations` (N, 3, 3) and `positions` (N, 3)."""
    cameras = np.tile(np.eye(4), (len(positions), 1, 1))
    cameras[:, :3, :3], cameras[:, :3, 3] = rotations, positions
    return cameras


def get_camera_to_body(axes: str) -> NDArray:
    """Return the pose (4, 4) of a camera that looks forward from a body with these axes."""
    return assemble_cameras(AXIS_CONVENTIONS[axes].camera_to_body, np.zeros((1, 3)))[0]


def convert_euler_to_cameras(positions: NDArray, angles: NDArray, axes: str) -> NDArray:
    """Return cameras (N, 4, 4) from `positions` (N, 3) and yaw, pitch, roll (N, 3) in radians."""
    convention = AXIS_CONVENTIONS[axes]
    rotations = import_rotation_class().from_euler(convention.euler_order, angles).as_matrix()
    return assemble_cameras(rotations @ convention.camera_to_body, positions)


def convert_quaternions_to_cameras(
    positions: NDArray, quaternions: NDArray, axes: str, make_error: RowErrorFactory
) -> NDArray:
    """Return cameras (N, 4, 4) from `positions` (N, 3) and unit `quaternions` (N, 4) as xyzw."""
    norms = np.linalg.norm(quaternions, axis=1)
    is_invalid = np.abs(norms - 1) > ROTATION_TOLERANCE
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise make_error(row, f"the quaternion must have length 1, got {norms[row]:.3g}")
    rotations = import_rotation_class().from_quat(quaternions).as_matrix()
    return assemble_cameras(rotations @ AXIS_CONVENTIONS[axes].camera_to_body, positions)


def convert_matrices_to_cameras(
    matrices: NDArray, make_error: RowErrorFactory, axes: str = "camera"
) -> NDArray:
    """Return cameras (N, 4, 4) from `matrices` (N, 3 or 4, 4).

    Rounding errors and any uniform scale are removed from the rotations.
    """
    is_finite = (np.abs(matrices) < MAX_MAGNITUDE).all(axis=(1, 2))
    if not is_finite.all():
        raise make_error(int(is_finite.argmin()), "the matrix must hold finite numbers")
    rotations = matrices[:, :3, :3]
    rotations = rotations / np.cbrt(np.abs(np.linalg.det(rotations))).clip(1e-12)[:, None, None]
    deviations = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max(axis=(1, 2))
    is_invalid = (deviations > ROTATION_TOLERANCE) | (np.linalg.det(rotations) < 0)
    if is_invalid.any():
        raise make_error(int(is_invalid.argmax()), "the matrix is not a rotation and a position")
    rotations = import_rotation_class().from_matrix(rotations).as_matrix()
    return assemble_cameras(rotations @ AXIS_CONVENTIONS[axes].camera_to_body, matrices[:, :3, 3])


def interpolate_cameras(cameras: NDArray, next_cameras: NDArray, fractions: NDArray) -> NDArray:
    """Return the cameras (N, 4, 4) at `fractions` (N,) of the way to `next_cameras`.

    Positions are interpolated linearly, and rotations spherically.
    """
    rotation_class = import_rotation_class()
    start = rotation_class.from_matrix(cameras[:, :3, :3])
    end = rotation_class.from_matrix(next_cameras[:, :3, :3])
    delta = rotation_class.from_rotvec((start.inv() * end).as_rotvec() * fractions[:, None])
    displacements = next_cameras[:, :3, 3] - cameras[:, :3, 3]
    positions = cameras[:, :3, 3] + fractions[:, None] * displacements
    return assemble_cameras((start * delta).as_matrix(), positions)


def convert_cameras_to_euler(cameras: NDArray) -> NDArray:
    """Return x, y, z, yaw, pitch, roll (N, 6), with the angles in degrees and "camera" axes."""
    motion = compute_relative_motion(np.eye(4)[None], cameras)
    return np.c_[motion[:, :3], np.degrees(motion[:, 3:])]
