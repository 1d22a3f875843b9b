"""The readers of Donkey Car tubs: catalogs of JSON lines (v2), and one JSON file per frame (v1)."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from egoview.core.data.class_names import get_natural_sort_key
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE
from egoview.envs.formats.filesystem import read_bytes
from egoview.envs.formats.images import IMAGE_SUFFIXES
from egoview.envs.formats.text_files import read_json, read_text, read_text_preview
from egoview.envs.recordings.image_lookup import ImageLocator
from egoview.envs.recordings.marker_files import CATALOG_FILENAME_PATTERN, RECORD_FILENAME_PATTERN
from egoview.envs.recordings.recording import DONKEY_KIND, BinaryTable, MotionLog, Recording

TIME_KEYS = ("_timestamp_ms", "milliseconds")
MAX_MILLISECONDS = 4e12
PILOT_MODES = {"angle": ("local", "local_angle"), "throttle": ("local",)}
"""The values of user/mode in which the autopilot, and not the user, gives each command."""
COMMAND_KEYS = {"steering": "angle", "throttle": "throttle"}


class _Record(NamedTuple):
    """One frame: its image for each camera, and its commands, which are NaN where unknown."""

    number: int
    session: str
    milliseconds: float
    images: dict[str, str]
    commands: list[float]


def read_tub(marker_path: Path) -> list[Recording | SkippedFile]:
    """Return each session of the v2 tub with this manifest or catalog, without deleted frames."""
    directory = marker_path.parent
    catalog_paths = _list_matching_files(directory, CATALOG_FILENAME_PATTERN)
    if not catalog_paths:
        return []
    deleted_numbers = _read_deleted_numbers(directory / "manifest.json")
    records: list[_Record] = []
    skipped = []
    for path in catalog_paths:
        for line_number, line in enumerate(_read_lines(path), 1):
            if not line.strip():
                continue
            try:
                records.append(_parse_record(line, len(records)))
            except DataError as error:
                skipped.append(SkippedFile(str(path), f"line {line_number}: {error}"))
    records = [record for record in records if record.number not in deleted_numbers]
    image_directory = directory / "images" if (directory / "images").is_dir() else directory
    related_paths = (*catalog_paths, directory / "manifest.json")
    return _create_recordings(records, skipped, image_directory, related_paths)


def read_legacy_tub(record_path: Path) -> list[Recording | SkippedFile]:
    """Return the v1 tub that has this `record_N.json`, without the frames in `exclude.json`."""
    if "image_array" not in read_text_preview(record_path):
        return []
    directory = record_path.parent
    record_paths = _list_matching_files(directory, RECORD_FILENAME_PATTERN)
    exclude_path = directory / "exclude.json"
    excluded_numbers = set()
    if exclude_path.is_file():
        excluded_numbers = _parse_numbers(read_json(exclude_path), exclude_path)
    records, skipped = [], []
    for path in record_paths:
        number = int(path.stem.rpartition("_")[2])
        if number in excluded_numbers:
            continue
        try:
            records.append(_parse_record(read_text(path), number))
        except DataError as error:
            skipped.append(SkippedFile(str(path), str(error).removeprefix(f"{path}: ")))
    related_paths = (*record_paths, exclude_path, directory / "meta.json")
    return _create_recordings(records, skipped, directory, related_paths)


def _list_matching_files(directory: Path, pattern: str) -> list[Path]:
    paths = [path for path in directory.iterdir() if re.fullmatch(pattern, path.name, re.I)]
    return sorted(paths, key=lambda path: get_natural_sort_key(path.name))


def _read_lines(path: Path) -> list[bytes]:
    """Return a catalog's lines undecoded, so that a corrupt line does not affect the others."""
    try:
        return read_bytes(path).splitlines()
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _read_deleted_numbers(path: Path) -> set[int]:
    """Return "deleted_indexes", which is on the last of the manifest's five lines."""
    if not path.exists():
        return set()
    lines = read_text(path).strip().split("\n")
    try:
        deleted_numbers = json.loads(lines[-1])["deleted_indexes"]
    except ValueError, KeyError, TypeError, RecursionError:
        raise DataError(
            f"{path}, line {len(lines)}: expected a Donkey Car tub's deleted_indexes"
        ) from None
    return _parse_numbers(deleted_numbers, path)


def _parse_numbers(values: object, path: Path) -> set[int]:
    if not isinstance(values, list) or not all(isinstance(value, int) for value in values):
        raise DataError(f"{path}: the deleted records must be a list of integers")
    return set(values)


def _parse_record(text: str | bytes, default_number: int) -> _Record:
    try:
        fields = json.loads(text)
    except ValueError, RecursionError:
        raise DataError("is not valid JSON") from None
    if not isinstance(fields, dict):
        raise DataError("is not a JSON object")
    images = {
        key: value
        for key, value in fields.items()
        if isinstance(value, str) and value.lower().endswith(IMAGE_SUFFIXES)
    }
    if not images:
        raise DataError("names no image file")
    number = fields.get("_index", default_number)
    if not isinstance(number, int) or not 0 <= number < 2**53:
        raise DataError(f"_index must be a non-negative integer, got {number!r}")
    time_key = next((key for key in TIME_KEYS if key in fields), "")
    milliseconds = _get_number(fields, time_key)
    if abs(milliseconds) > MAX_MILLISECONDS:
        raise DataError(f"{time_key} must be a time in milliseconds, got {milliseconds:g}")
    commands = []
    for key in COMMAND_KEYS.values():
        is_pilot = fields.get("user/mode") in PILOT_MODES[key] and f"pilot/{key}" in fields
        commands.append(_get_number(fields, f"pilot/{key}" if is_pilot else f"user/{key}"))
    return _Record(number, str(fields.get("_session_id", "")), milliseconds, images, commands)


def _get_number(fields: Mapping[str, Any], key: str) -> float:
    """Return a field as a number, or NaN if it is absent or null."""
    value = fields.get(key)
    if value is None:
        return math.nan
    if not isinstance(value, int | float) or not abs(value) < MAX_MAGNITUDE:
        raise DataError(f"{key} must be a finite number, got {value!r}")
    return float(value)


def _create_recordings(
    records: list[_Record],
    skipped: list[SkippedFile],
    image_directory: Path,
    related_paths: tuple[Path, ...],
) -> list[Recording | SkippedFile]:
    """Return a recording for each session and camera. The first related path names the log."""
    log_path = related_paths[0]
    if not records and skipped:
        raise DataError(f"{skipped[0].file}, {skipped[0].reason}")
    if not records:
        raise DataError(f"{log_path}: this Donkey Car tub has no records that are not deleted")
    sessions = list(_split_sessions(records))
    locator = ImageLocator(image_directory)
    recordings = []
    for name, session in sessions:
        for camera in dict.fromkeys(key for record in session for key in record.images):
            camera_records = [record for record in session if camera in record.images]
            log = _create_log(camera_records, log_path)
            recordings.append(
                Recording(
                    DONKEY_KIND,
                    log_path.parent,
                    locator.resolve_paths([record.images[camera] for record in camera_records]),
                    times=log.times,
                    frame_numbers=np.array([record.number for record in camera_records]),
                    log=log,
                    name=name if len(sessions) > 1 else "",
                    group_key=f"{log_path.parent} {session[0].session}",
                    camera=camera,
                    related_paths=related_paths,
                )
            )
    return [*recordings, *skipped]


def _split_sessions(records: list[_Record]) -> Iterator[tuple[str, list[_Record]]]:
    """Yield the name and the records of each run in which the clock and the index advance."""
    starts = [
        index
        for index, (previous, record) in enumerate(pairwise(records), 1)
        if record.session != previous.session
        or record.milliseconds < previous.milliseconds
        or record.number <= previous.number
    ]
    used_names = set()
    for start, end in pairwise([0, *starts, len(records)]):
        name = records[start].session
        if not name or name in used_names:
            name = f"{name or 'record'}_{start}"
        used_names.add(name)
        yield name, records[start:end]


def _create_log(records: list[_Record], path: Path) -> MotionLog:
    milliseconds = np.array([record.milliseconds for record in records])
    times = None
    if np.isfinite(milliseconds).all():
        times = np.rint(milliseconds * 1000).astype(np.int64) * 1000
    columns = np.array([record.commands for record in records]).T
    commands = {
        name: values
        for name, values in zip(COMMAND_KEYS, columns, strict=True)
        if np.isfinite(values).any()
    }
    table = BinaryTable(path, len(records), "record")
    return MotionLog(table, times, np.arange(len(records)), commands=commands)
