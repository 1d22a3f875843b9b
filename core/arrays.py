"""Array type aliases, and functions that accept both NumPy arrays and torch tensors."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array

type NDArray = np.ndarray[Any, Any]
type Array = Any
"""A NumPy array or a torch tensor. `get_array_namespace` returns the functions for it."""


def get_array_namespace(array: Array) -> Any:
    """Return the array API namespace of `array`."""
    # The type check is several times faster than `array_namespace`.
    return np if type(array) is np.ndarray else array_namespace(array)


def to_numpy(array: Any) -> NDArray:
    """Return a tensor on any device, or any array-like value, as a NumPy array."""
    if type(array) is np.ndarray:
        return array
    return np.asarray(array.detach().cpu() if is_torch_array(array) else array)


def convert_like(array: Array, reference: Array) -> Array:
    """Return `array` in the array library of `reference`, and on its device."""
    if type(reference) is np.ndarray:
        return to_numpy(array)
    from egoview.core.tensors import copy_to_device

    return copy_to_device(array, reference.device)


def copy_array(array: Array) -> Array:
    """Return a copy of a NumPy array or a tensor."""
    return array.copy() if isinstance(array, np.ndarray) else array.clone()


def ceil_divide(dividend: Any, divisor: Any) -> Any:
    """Return the quotient of integers or integer arrays, rounded up. `divisor` is positive."""
    return (dividend + divisor - 1) // divisor
