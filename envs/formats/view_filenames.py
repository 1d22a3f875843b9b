"""Parsing object names and viewpoints from image file names, as in ETH-80, COIL and MVCNN."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ETH80_PATTERN = re.compile(r"(.+)-(\d{3})-(\d{3})")
"""The groups are the object name, the polar angle and the azimuth."""

# In each of these, the groups are the object name and the view number.
COIL_PATTERN = re.compile(r"(.+)__(\d+)")
MVCNN_PATTERN = re.compile(
    r"(.*?)(?:\.(?:obj|off))?(?:[._](?:white)?shaded)?(?:^|[._])v(?:iew)?_?(\d+)", re.IGNORECASE
)
NUMBERED_OBJECT_PATTERN = re.compile(r"(.*\d)[._-](\d{1,3})")
EPISODE_NAME_PATTERN = re.compile(
    r"(ep|episode|demo|traj|trajectory|rollout|run|seq|sequence)[._ -]?\d+", re.IGNORECASE
)
"""The name of a recording, whose numbered files are frames and not views of an object."""
TRAILING_NUMBER_PATTERN = re.compile(r"(.*?)[._ -]*(\d+)")

MVCNN_ELEVATION = 30.0


class ParsedViewName(NamedTuple):
    """An object's name, or "" if only its directory names it, and (azimuth, elevation) degrees."""

    object_name: str
    pose: tuple[float, float]


def is_mask_file(path: Path) -> bool:
    """Return whether an image is named like a segmentation mask."""
    return path.parent.name.lower() in ("maps", "masks") or path.stem.lower().endswith("-map")


def parse_view_filenames(
    paths: Sequence[Path], assume_views: bool = False
) -> dict[Path, ParsedViewName]:
    """Return the views among `paths`, by the first naming convention that most of them follow.

    Most image directories are numbered, so a bare number is a view number only if `assume_views`.
    """
    views = _parse_eth80_filenames(paths)
    if 2 * len(views) > len(paths):
        return views
    patterns = [COIL_PATTERN, MVCNN_PATTERN, NUMBERED_OBJECT_PATTERN]
    if assume_views:
        patterns.append(TRAILING_NUMBER_PATTERN)
    for pattern in patterns:
        matches = {path: match for path in paths if (match := pattern.fullmatch(path.stem))}
        if 2 * len(matches) <= len(paths):
            continue
        numbers_by_object: dict[tuple[Path, str], set[int]] = defaultdict(set)
        for path, match in matches.items():
            numbers_by_object[path.parent, match[1]].add(int(match[2]))
        object_counts = Counter(map(frozenset, numbers_by_object.values()))
        typical_numbers = object_counts.most_common(1)[0][0]
        starts_too_high = pattern is NUMBERED_OBJECT_PATTERN and min(typical_numbers) > 1
        are_episodes = pattern is NUMBERED_OBJECT_PATTERN and all(
            EPISODE_NAME_PATTERN.fullmatch(name) for _, name in numbers_by_object
        )
        if not assume_views and (len(typical_numbers) < 2 or starts_too_high or are_episodes):
            continue
        azimuths_by_number_set = _infer_azimuths_by_number_set(object_counts)
        azimuths_by_object = {
            object_key: azimuths_by_number_set[frozenset(numbers)]
            for object_key, numbers in numbers_by_object.items()
        }
        elevation = MVCNN_ELEVATION if pattern in (MVCNN_PATTERN, NUMBERED_OBJECT_PATTERN) else 0.0
        views = {}
        for path, match in matches.items():
            azimuth = azimuths_by_object[path.parent, match[1]][int(match[2])]
            views[path] = ParsedViewName(match[1], (azimuth, elevation))
        return views
    return {}


def _parse_eth80_filenames(paths: Sequence[Path]) -> dict[Path, ParsedViewName]:
    return {
        path: ParsedViewName(match[1], (int(match[3]) % 360.0, 90.0 - int(match[2])))
        for path in paths
        if (match := ETH80_PATTERN.fullmatch(path.stem)) and int(match[2]) <= 180
    }


def _infer_azimuths_by_number_set(
    object_counts: Counter[frozenset[int]],
) -> dict[frozenset[int], dict[int, float]]:
    """Return the azimuth of each view number, for each set of numbers that some objects have.

    If several objects have the same prefix of all the numbers, their turntable had fewer steps.
    Any other object with fewer numbers is only missing some views.
    """
    all_numbers = sorted(set().union(*object_counts))
    azimuths = {}
    for numbers, object_count in object_counts.items():
        is_full_rotation = object_count > 1 and numbers == set(all_numbers[: len(numbers)])
        azimuths[numbers] = _infer_azimuths(sorted(numbers) if is_full_rotation else all_numbers)
    return azimuths


def _infer_azimuths(numbers: list[int]) -> dict[int, float]:
    """Return the azimuth in degrees of each of the sorted view `numbers`.

    Multiples of five are degrees, as in COIL-100. Other numbers count equal steps of a rotation.
    """
    if math.gcd(*numbers) % 5 == 0 and numbers[-1] <= 360:
        return {number: number % 360.0 for number in numbers}
    step = math.gcd(*(number - numbers[0] for number in numbers)) or 1
    period = numbers[-1] - numbers[0] + step
    return {number: 360 * (number - numbers[0]) / period for number in numbers}
