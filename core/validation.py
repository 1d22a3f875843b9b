"""Validators of user-supplied arguments. Each raises `UsageError` for an invalid value."""

import math
import os
from collections.abc import Collection
from importlib.util import find_spec
from numbers import Integral, Real

from egoview.core.errors import UsageError

PathLike = str | os.PathLike[str]
Size = int | tuple[int, int]
"""An image size in pixels: the side of a square, or (height, width)."""
MAX_IMAGE_SIZE = 4096


def validate_int(name: str, value: object, minimum: int = 1, maximum: int = 2**62) -> int:
    """Return `value` as an int, after checking that it is in [minimum, maximum]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    if int(value) > maximum:
        raise UsageError(f"{name} must be at most {maximum:,}, got {int(value):,}")
    return int(value)


def validate_positive_float(name: str, value: object, allow_zero: bool = False) -> float:
    """Return `value` as a float, after checking that it is finite and positive."""
    if isinstance(value, Real) and 0 <= float(value) < math.inf and (allow_zero or value != 0):
        return float(value)
    lower_bound = "of at least 0" if allow_zero else "greater than 0"
    raise UsageError(f"{name} must be a finite number {lower_bound}, got {value!r}")


def validate_fraction(name: str, value: object) -> float:
    """Return `value` as a float, after checking that it is in [0, 1]."""
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise UsageError(f"{name} must be a number from 0 to 1, got {value!r}")
    return float(value)


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Check that `value` is one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def validate_image_size(size: Size) -> tuple[int, int]:
    """Return `size` as (height, width), each from 1 to `MAX_IMAGE_SIZE` pixels."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise UsageError(f"size must be an integer or (height, width), got {size!r}")
    height = validate_int("size", sides[0], maximum=MAX_IMAGE_SIZE)
    width = validate_int("size", sides[1], maximum=MAX_IMAGE_SIZE)
    return height, width


def validate_fov(fov: float) -> float:
    """Return the horizontal field of view as a float, after checking that it is in [0.1, 180)."""
    if not isinstance(fov, Real) or not 0.1 <= float(fov) < 180:
        raise UsageError(f"fov must be at least 0.1 and below 180 degrees, got {fov!r}")
    return float(fov)


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Check that `module` is installed. The error names the package `extra` that provides it."""
    if find_spec(module) is None:
        raise UsageError(f"{purpose} needs {module}. Install egoview with its extra: .[{extra}]")
