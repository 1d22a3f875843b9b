"""Grouping numbered or timestamped image files into sequences of frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import get_natural_sort_key, normalize_name
from egoview.core.data.frames import compute_median_interval
from egoview.envs.recordings.recording import FRAMES_KIND, Recording
from egoview.envs.recordings.timestamps import parse_filename_numbers, parse_filename_times


def find_image_sequences(image_files: Sequence[Path]) -> list[Recording]:
    """Return a recording for each set of images in a directory whose names differ in digits."""
    files_by_template = defaultdict(list)
    for file in image_files:
        template = re.sub(r"\d+", "#", normalize_name(file.stem))
        files_by_template[file.parent, template].append(file)
    groups = {key: files for key, files in files_by_template.items() if len(files) > 1}
    group_counts = Counter(directory for directory, _ in groups)
    recordings = []
    for (directory, template), files in groups.items():
        # A name such as walk2_017 has a number for the clip, and then one for the frame.
        files_by_prefix = defaultdict(list)
        for file in files:
            files_by_prefix[re.sub(r"[._ -]*\d+\D*$", "", file.stem)].append(file)
        if 1 < len(files_by_prefix) <= len(files) / 2 and parse_filename_times(files) is None:
            # Several cameras show one scene, so their clips share a split.
            group_key = str(directory) if "cam" in template else ""
            for prefix, clip_files in files_by_prefix.items():
                recordings.append(_create_sequence(directory / prefix, clip_files, group_key))
        else:
            name = template.replace("#", "").strip("._- ") if group_counts[directory] > 1 else ""
            recordings.append(_create_sequence(directory / name, files, str(directory)))
    return sorted(
        filter(None, recordings),
        key=lambda recording: get_natural_sort_key(str(recording.source_path)),
    )


def _create_sequence(source_path: Path, files: list[Path], group_key: str) -> Recording | None:
    """Return the files ordered by the times or else the numbers in their names, if any."""
    times = parse_filename_times(files)
    sort_keys = parse_filename_numbers(files) if times is None else times
    if sort_keys is None:
        return None
    order = np.argsort(sort_keys, kind="stable")
    files = [files[index] for index in order]
    if times is not None:
        return Recording(FRAMES_KIND, source_path, files, times[order], group_key=group_key)
    files, numbers = _insert_missing_frames(files, sort_keys[order])
    return Recording(FRAMES_KIND, source_path, files, frame_numbers=numbers, group_key=group_key)


def _insert_missing_frames(files: list[Path], numbers: NDArray) -> tuple[list[Path], NDArray]:
    """Return `files` and their `numbers`, with the expected files where even numbering skips."""
    if len(numbers) < 2:
        return files, numbers
    step = int(np.gcd.reduce(np.diff(numbers)))
    if step != compute_median_interval(numbers) or np.ptp(numbers) > 2 * step * len(numbers):
        return files, numbers
    first_file = files[0]
    *_, digits = (
        match for match in re.finditer(r"\d+", first_file.stem) if int(match[0]) == numbers[0]
    )
    prefix = first_file.stem[: digits.start()]
    suffix = first_file.stem[digits.end() :]
    width = len(digits[0])
    files_by_number = dict(zip(numbers.tolist(), files, strict=True))
    all_numbers = np.arange(numbers[0], numbers[-1] + 1, step)
    all_files = [
        files_by_number.get(number) or first_file.with_stem(f"{prefix}{number:0{width}}{suffix}")
        for number in all_numbers.tolist()
    ]
    return all_files, all_numbers
