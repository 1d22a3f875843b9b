"""The format of the hashes by which a run records its training data, to detect leakage.

An entry is either the content hash of a scene, image or clip, or "hash:first:last" for a range of
frames in a clip. Worlds and clips read each other's entries.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

FRAME_RANGE_PATTERN = re.compile(r"(.+):(\d+):(\d+)")


def format_frame_range(clip_hash: str, first_frame: int, last_frame: int) -> str:
    """Return the entry for an inclusive range of frames in a clip."""
    return f"{clip_hash}:{first_frame}:{last_frame}"


def parse_frame_ranges(training_hashes: Iterable[str]) -> dict[str, list[tuple[int, int]]]:
    """Return the inclusive frame ranges among `training_hashes`, by clip hash."""
    frame_ranges = defaultdict(list)
    for entry in training_hashes:
        if match := FRAME_RANGE_PATTERN.fullmatch(entry):
            frame_ranges[match[1]].append((int(match[2]), int(match[3])))
    return dict(frame_ranges)
