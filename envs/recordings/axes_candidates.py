"""The axis conventions that a CSV log could have, until its frames decide among them."""

from collections.abc import Callable
from typing import NamedTuple

from egoview.core.arrays import NDArray


class AxesCandidates(NamedTuple):
    """The conventions that fit a log's column names and its path.

    Attributes:
        names: Keys of `AXIS_CONVENTIONS`, the best fit first. "" is a convention without a name.
        has_default: Whether the first one applies if the frames show no measurable motion.
        requires_turn: Whether they give different motions even if the camera never turns.
    """

    names: tuple[str, ...]
    has_default: bool = False
    requires_turn: bool = False


class AxesHypotheses(NamedTuple):
    """The `candidates` of a log, and a function that returns its cameras (rows, 4, 4) in each."""

    candidates: AxesCandidates
    convert_poses: Callable[[str], NDArray]
