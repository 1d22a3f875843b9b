"""Arithmetic on 3D vectors, stored as tuples of scalars or of SIMD vectors."""

from numpy import float32

from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.portable_ops import Varying

Vector3 = tuple[Varying, Varying, Varying]
Matrix3 = tuple[Vector3, Vector3, Vector3]

# Python float literals would promote a kernel's arithmetic to float64.
ZERO = float32(0)
ONE = float32(1)


@inline_in_kernels
def dot(a: Vector3, b: Vector3) -> Varying:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_in_kernels
def cross(a: Vector3, b: Vector3) -> Vector3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_in_kernels
def add(a: Vector3, b: Vector3) -> Vector3:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline_in_kernels
def subtract(a: Vector3, b: Vector3) -> Vector3:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline_in_kernels
def multiply(a: Vector3, b: Vector3) -> Vector3:
    """Return the elementwise product."""
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline_in_kernels
def scale(vector: Vector3, factor: Varying) -> Vector3:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@inline_in_kernels
def rotate(rotation: Matrix3, vector: Vector3) -> Vector3:
    """Return `rotation @ vector`, where `rotation` is a tuple of rows."""
    return dot(rotation[0], vector), dot(rotation[1], vector), dot(rotation[2], vector)


@inline_in_kernels
def clamp(value: Varying, minimum: Varying, maximum: Varying) -> Varying:
    return min(max(value, minimum), maximum)
