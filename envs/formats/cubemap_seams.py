"""Settling the arrangement of a cubemap's faces from the continuity of its twelve seams."""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError

EDGE_SAMPLE_COUNT = 64
MIN_IMPROVEMENT_RATIO = 0.6
"""Another arrangement must reduce the differences at the seams that it changes to this fraction."""
MAX_SEAM_RATIO = 0.5
"""The difference across a continuous seam, relative to that between unrelated edges."""
MAX_SEAM_STEP_RATIO = 3.0
"""Or else relative to the difference between adjacent rows in the faces."""
NOISE_LEVEL = 1.0
"""In intensity levels."""
TOP, RIGHT, BOTTOM, LEFT = range(4)
UP_FACE = 4
DOWN_FACE = 5


class Arrangement(NamedTuple):
    """The indices of the front, right, back and left faces, and two counterclockwise rotations."""

    sides: tuple[int, ...]
    up_quarter_turns: int
    down_quarter_turns: int


DEFAULT_ARRANGEMENT = Arrangement((0, 1, 2, 3), 0, 0)


def arrange_cube_faces(faces: NDArray, require_continuity: bool) -> NDArray:
    """Return RGB uint8 `faces` (6, S, S, 3), reordered and rotated to match at their seams.

    Engines differ in which side is "right", and in the rotation of the up and down faces. The
    first face stays in front, and the given arrangement is kept unless another is clearly better.

    Raises:
        DataError: `require_continuity` is true, and no arrangement is continuous.
    """
    edges = _sample_edges(faces, depth=0)
    # Edges run clockwise, so two that meet run in opposite directions.
    differences = np.abs(edges[:, :, None, None] - edges[:, :, ::-1]).mean(axis=(-2, -1))
    unrelated_difference = differences.mean()
    # Games leave the face that is never seen blank, and then its rotation does not matter.
    for face in (UP_FACE, DOWN_FACE):
        if np.ptp(faces[face], axis=(0, 1)).max() <= NOISE_LEVEL:
            differences[:, :, face] = 0
    seam_differences = {
        arrangement: np.array([differences[seam] for seam in _list_seams(arrangement)])
        for sides, up_turns, down_turns in product(permutations((1, 2, 3)), range(4), range(4))
        for arrangement in [Arrangement((0, *sides), up_turns, down_turns)]
    }
    best = min(seam_differences, key=lambda arrangement: seam_differences[arrangement].sum())
    if require_continuity:
        step = np.abs(edges - _sample_edges(faces, depth=1)).mean()
        tolerance = max(MAX_SEAM_RATIO * unrelated_difference, MAX_SEAM_STEP_RATIO * step)
        _validate_seams(seam_differences[best], tolerance + NOISE_LEVEL)
    elif not _is_clearly_better(best, differences):
        return faces
    up_face = np.rot90(faces[UP_FACE], best.up_quarter_turns)
    down_face = np.rot90(faces[DOWN_FACE], best.down_quarter_turns)
    return np.stack([*faces[list(best.sides)], up_face, down_face])


def _sample_edges(faces: NDArray, depth: int) -> NDArray:
    """Return float32 (6, 4, N, 3): clockwise from the top, the rows `depth` pixels in from each."""
    side = faces.shape[1]
    rows = [np.rot90(faces, turns, axes=(1, 2))[:, min(depth, side - 1)] for turns in range(4)]
    # The bins are symmetric, so that those of reversed edges coincide.
    bin_size = max(side // EDGE_SAMPLE_COUNT, 1)
    while side % bin_size:
        bin_size -= 1
    return np.stack(rows, axis=1).reshape(6, 4, -1, bin_size, 3).mean(axis=3, dtype=np.float32)


def _list_seams(arrangement: Arrangement) -> list[tuple[int, int, int, int]]:
    """Return the (face, edge, face, edge) of each seam: a side's right, top and bottom in turn."""
    sides, up_turns, down_turns = arrangement
    seams = []
    for index, face in enumerate(sides):
        seams += [
            (face, RIGHT, sides[(index + 1) % 4], LEFT),
            (face, TOP, UP_FACE, (BOTTOM - index + up_turns) % 4),
            (face, BOTTOM, DOWN_FACE, (TOP + index + down_turns) % 4),
        ]
    return seams


def _is_clearly_better(arrangement: Arrangement, differences: NDArray) -> bool:
    seams, default_seams = set(_list_seams(arrangement)), set(_list_seams(DEFAULT_ARRANGEMENT))
    difference = sum(differences[seam] + NOISE_LEVEL for seam in seams - default_seams)
    default_difference = sum(differences[seam] + NOISE_LEVEL for seam in default_seams - seams)
    return bool(difference < MIN_IMPROVEMENT_RATIO * default_difference)


def _validate_seams(seam_differences: NDArray, tolerance: float) -> None:
    """Raise `DataError` unless the sides meet each other, the up face and the down face."""
    side_difference, up_difference, down_difference = seam_differences.reshape(4, 3).T
    for description, difference in (
        ("side faces do not meet in any order", np.sort(side_difference)[-2:].mean()),
        ("up face does not meet the sides in any rotation", up_difference.mean()),
        ("down face does not meet the sides in any rotation", down_difference.mean()),
    ):
        if difference > tolerance:
            raise DataError(
                f"is part of a skybox whose {description}. To read the faces as they are, name "
                "them front, right, back, left, up and down"
            )
