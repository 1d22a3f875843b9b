"""Operations that compile to 16 SIMD lanes on a CPU, and to one thread's scalars on a GPU.

Each function's body is the scalar form, which CUDA kernels compile and Numba's CUDA simulator runs
as plain Python. CPU kernels call the `simd` intrinsic that its decorator names instead.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload
from numpy import float32, int32, uint32

from egoview.core.arrays import NDArray
from egoview.envs.rendering import simd

Varying = Any
"""One value per lane: a SIMD vector on a CPU, or a scalar."""


def _register_overloads(cpu_operation: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that compiles a function as `cpu_operation`, or as itself for CUDA."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        # `_nrt=False` turns off reference counting, so that passing an array costs nothing.
        options = {"strict": False, "jit_options": {"forceinline": True, "_nrt": False}}
        overload(function, target="cpu", **options)(
            lambda *_: lambda *arguments: cpu_operation(*arguments)
        )
        overload(function, target="cuda", **options)(lambda *_: function)
        return function

    return register


@_register_overloads(simd.load_scalar)
def load_scalar(array: NDArray, index: int) -> Any:
    """Return the scalar `array[index]`, common to all lanes. `index` must not be negative."""
    return array[uint32(index)]


@_register_overloads(simd.load)
def load(array: NDArray, start: int) -> Varying:
    """Return `array[start + lane]` in each lane."""
    return array[uint32(start)]


@_register_overloads(simd.store)
def store(array: NDArray, start: int, value: Varying) -> None:
    """Assign `array[start + lane] = value` in each lane."""
    array[uint32(start)] = value


@_register_overloads(simd.gather)
def gather(array: NDArray, index: Varying) -> Varying:
    """Return `array[index]`, with a separate `index` in each lane."""
    return array[uint32(index)]


@_register_overloads(simd.broadcast)
def broadcast(value: Any) -> Varying:
    """Return the scalar `value` in every lane."""
    return value


@_register_overloads(simd.where)
def where(mask: Varying, if_true: Varying, if_false: Varying) -> Varying:
    return if_true if mask else if_false


@_register_overloads(simd.to_bitmask)
def to_bitmask(mask: Varying) -> int:
    """Return an integer in which bit `i` is lane `i` of `mask`. It is zero if no lane is true."""
    return 1 if mask else 0


@_register_overloads(simd.to_float32)
def to_float32(value: Varying) -> Varying:
    return float32(value)


@_register_overloads(simd.to_int32)
def to_int32(value: Varying) -> Varying:
    return int32(value)


@_register_overloads(simd.sign_extend_int16)
def sign_extend_int16(value: Varying) -> Varying:
    """Return the signed integer in the low 16 bits of `value`."""
    return int32(value << 16) >> 16


@_register_overloads(simd.bitcast_to_int32)
def bitcast_to_int32(value: Varying) -> Varying:
    """Return the bits of a float32 as an int32."""
    return np.float32(value).view(np.int32)


@_register_overloads(simd.floor)
def floor(value: Varying) -> Varying:
    return float32(math.floor(value))


@_register_overloads(simd.sqrt)
def sqrt(value: Varying) -> Varying:
    return float32(math.sqrt(value))


@_register_overloads(simd.truncate_to_uint32)
def truncate_to_uint32(value: Varying) -> Varying:
    """Return the low 32 bits of an integer. Numba widens scalar arithmetic to 64 bits."""
    return uint32(value)
