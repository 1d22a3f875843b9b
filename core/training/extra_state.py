"""Stores what a module's `get_extra_state` returns as tensors and JSON, which load without pickle.

A value that is not a tensor becomes the entry "NAME:json", which describes its structure, and an
entry "NAME:0", "NAME:1" and so on for each of its tensors and NumPy values.
"""

import io
import json
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egoview.core.errors import UsageError

STRUCTURE_SUFFIX = ":json"
SCALAR_TYPES = (type(None), bool, int, float, str)
SEQUENCE_TYPES = {cls.__name__: cls for cls in (list, tuple, set, frozenset, torch.Size)}
MAPPING_TYPES = {cls.__name__: cls for cls in (dict, OrderedDict, Counter)}
TORCH_DTYPES = {str(item): item for item in vars(torch).values() if type(item) is torch.dtype}


def flatten_extra_states(state_dict: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return `state_dict` with only tensors as its values.

    Raises:
        UsageError: A value has a type that cannot be stored.
    """
    tensors = {}
    for name, value in state_dict.items():
        if isinstance(value, Tensor):
            tensors[name] = value
            continue
        leaves: list[Tensor] = []
        structure = json.dumps(_encode_value(value, name, leaves))
        tensors[name + STRUCTURE_SUFFIX] = _convert_to_tensor(structure.encode())
        tensors |= {f"{name}:{index}": leaf for index, leaf in enumerate(leaves)}
    return tensors


def unflatten_extra_states(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `flatten_extra_states`, or raise `RuntimeError` as `load_state_dict` does."""
    state_dict = dict(tensors)
    for key in tensors:
        if key.endswith(STRUCTURE_SUFFIX):
            name = key.removesuffix(STRUCTURE_SUFFIX)
            try:
                structure = json.loads(state_dict.pop(key).numpy().tobytes())
                state_dict[name] = _decode_value(structure, name, state_dict)
            except ValueError, LookupError, TypeError, EOFError:
                raise RuntimeError(f"{name} is corrupt") from None
    return state_dict


def _convert_to_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def _encode_value(value: Any, path: str, leaves: list[Tensor]) -> Any:
    """Return `value` as a JSON scalar or `[kind, contents]`, and append its arrays to `leaves`."""
    kind = type(value).__name__
    if type(value) in SCALAR_TYPES:
        return value
    if type(value) in SEQUENCE_TYPES.values():
        items = enumerate(value)
        return [kind, [_encode_value(item, f"{path}[{index}]", leaves) for index, item in items]]
    if type(value) in MAPPING_TYPES.values():
        pairs = [
            [_encode_value(part, f"{path}[{key!r}]", leaves) for part in (key, item)]
            for key, item in value.items()
        ]
        return [kind, pairs]
    if type(value) in (complex, torch.dtype, torch.device):
        return [kind, str(value)]
    if type(value) in (bytes, bytearray):
        leaves.append(_convert_to_tensor(value))
    elif isinstance(value, Tensor):
        kind = "tensor"
        leaves.append(value)
    elif (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        kind = "array" if type(value) is np.ndarray else "scalar"
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        leaves.append(_convert_to_tensor(buffer.getvalue()))
    else:
        actual = "an array of Python objects" if type(value) is np.ndarray else f"a {kind}"
        raise UsageError(
            f"{path} is {actual}, which cannot be saved. get_extra_state may return tensors, NumPy "
            "arrays and scalars, numbers, strings, None, and lists, tuples, sets and dicts of them."
        )
    return [kind, len(leaves) - 1]


def _decode_value(structure: Any, name: str, state_dict: dict[str, Any]) -> Any:
    """Return the value that `structure` describes, and remove its arrays from `state_dict`."""
    if not isinstance(structure, list):
        return structure
    kind, contents = structure
    if kind in SEQUENCE_TYPES:
        return SEQUENCE_TYPES[kind]([_decode_value(item, name, state_dict) for item in contents])
    if kind in MAPPING_TYPES:
        pairs = [[_decode_value(part, name, state_dict) for part in pair] for pair in contents]
        return MAPPING_TYPES[kind](dict(pairs))
    if isinstance(contents, str):
        parsers: dict[str, Any] = {
            "complex": complex,
            "dtype": TORCH_DTYPES.__getitem__,
            "device": torch.device,
        }
        return parsers[kind](contents)
    leaf = state_dict.pop(f"{name}:{contents}")
    if kind == "tensor":
        return leaf
    data = leaf.numpy().tobytes()
    if kind in ("bytes", "bytearray"):
        return data if kind == "bytes" else bytearray(data)
    array = np.load(io.BytesIO(data), allow_pickle=False)
    return array if kind == "array" else array[()]
