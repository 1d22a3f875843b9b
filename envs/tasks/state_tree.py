"""Operations on a batched state: a nested named tuple of arrays that share their first axis."""

from collections.abc import Callable
from typing import Any

from egoview.core.arrays import Array, get_array_namespace


def map_state[StateT](function: Callable[[Array], Array], state: StateT) -> StateT:
    """Return `state` with `function` applied to each of its arrays."""
    fields: Any = state
    return type(fields)(
        *(
            map_state(function, field) if isinstance(field, tuple) else function(field)
            for field in fields
        )
    )


def select_rows[StateT](state: StateT, rows: Array) -> StateT:
    """Return `state` with the first axis of each array indexed by `rows`."""
    return map_state(lambda array: array[rows], state)


def merge_states[StateT](mask: Array, if_true: StateT, if_false: StateT) -> StateT:
    """Return the rows of `if_true` where bool `mask` (N,) is True, and of `if_false` elsewhere."""
    where = get_array_namespace(mask).where

    def merge_nodes(true_node: Any, false_node: Any) -> Any:
        if isinstance(true_node, tuple):
            return type(true_node)(*map(merge_nodes, true_node, false_node, strict=True))
        trailing_axes = (None,) * (true_node.ndim - 1)
        return where(mask[(..., *trailing_axes)], true_node, false_node)

    return merge_nodes(if_true, if_false)
