"""Conversion of arguments and configs to JSON values."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np


@runtime_checkable
class HasTitle(Protocol):
    """A dataset with a display name, such as a `World` or `Clips`."""

    @property
    def title(self) -> str: ...


def describe_object(value: object) -> object:
    """Return a set as a sorted list, a dataset as its title, and any other object as a string."""
    if isinstance(value, set | frozenset):
        return to_json_value(sorted(value))
    return str(value.title if isinstance(value, HasTitle) else value)


def to_json_value(
    value: object, convert_object: Callable[[object], object] = describe_object
) -> Any:
    """Return `value` built only of dicts, lists, strings, numbers, booleans and None.

    Args:
        value: Any nesting of mappings, lists, tuples, NumPy arrays and scalars.
        convert_object: Returns the JSON value for an object of any other type.
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item, convert_object) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item, convert_object) for item in value]
    return convert_object(value)
