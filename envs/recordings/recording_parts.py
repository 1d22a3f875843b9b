"""Recognizing the files or directories into which one continuous recording was divided."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from egoview.core.data.class_names import get_label_key

PART_PATTERN = re.compile(
    r"(.*?)[ ._(-]*(?<![a-z])(?:part|pt|seg|segment|chunk|chapter|piece)[ ._-]*"
    r"(?:\d+|(?<![a-z])[a-z](?![a-z]))(?:[ ._-]*of[ ._-]*\d+)?\)?(.*)"
    r"|(.*?)[ ._(-]+\d+[ ._-]*of[ ._-]*\d+\)?()"
)
"""The groups are the text before and after a part number, as in drive1_part2 or drive (1 of 3)."""
DRIVE_WORDS = "drive|run|session|trip|route|ride|flight|lap|seq|sequence|take|recording|mission"
DRIVE_NAME_PATTERN = re.compile(rf"(?:{DRIVE_WORDS})[ ._-]*\d[\d ._t-]*")
CHAPTER_PATTERNS = (
    re.compile(r"(?:gopr|g[hxlps]\d\d)(\d{4})"),  # GoPro: GOPR0042 or GH010042, then GH020042.
    re.compile(r"(dji_\d{4})(?:_\d{3})?"),
    re.compile(r"(.+)--\d{1,3}"),  # The segments of an openpilot route.
    re.compile(rf"(.*(?<![a-z])(?:{DRIVE_WORDS})[ ._-]*\d+)(?:[ ._-]+\d{{1,3}}|[ ._-]?[a-z])?"),
)
"""The group is what the names of a recording's parts have in common."""


def find_recording_parts(source_paths: Sequence[Path]) -> list[list[int]]:
    """Return the indices of the parts of each recording that has several."""
    indices_by_recording = defaultdict(list)
    for index, path in enumerate(source_paths):
        key = tuple(_remove_part_number(get_label_key(name)) for name in path.parts)
        indices_by_recording[key].append(index)
    return [
        indices
        for indices in indices_by_recording.values()
        if len({source_paths[index] for index in indices}) > 1
    ]


def is_drive_name(name: str) -> bool:
    """Return whether a directory is named like one recording session, such as drive_03."""
    return DRIVE_NAME_PATTERN.fullmatch(get_label_key(name)) is not None


def is_bare_part_name(name: str) -> bool:
    """Return whether `name` is only a part number, so that its directory names the recording."""
    return not _remove_part_number(get_label_key(name))


def _remove_part_number(name: str) -> str:
    if match := PART_PATTERN.fullmatch(name):
        return "".join(filter(None, match.groups()))
    for pattern in CHAPTER_PATTERNS:
        if match := pattern.fullmatch(name):
            return match[1]
    return name
