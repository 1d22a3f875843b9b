"""Discovering the recordings in a directory or a file, without decoding any frame.

Every dataset is searched, so each reader is imported only when there are files for it.
"""

import os
import re
from functools import cache, partial
from pathlib import Path

from egoview.core.data.class_names import get_natural_sort_key
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError, UsageError
from egoview.envs.formats.filesystem import list_files
from egoview.envs.formats.table_files import TABLE_SUFFIXES, is_table_file
from egoview.envs.formats.videos import VIDEO_SUFFIXES, is_video
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.image_lookup import is_image
from egoview.envs.recordings.marker_files import COLMAP_FILENAMES, MANIFEST_FILENAME
from egoview.envs.recordings.options import LogOptions, ParsedLogOptions, parse_log_options
from egoview.envs.recordings.readers import get_reader_index, import_reader
from egoview.envs.recordings.recording import VIDEO_KIND, Recording
from egoview.envs.recordings.unused_metadata import LAYOUT_FILENAME_PATTERN

__all__ = ["DiscoveredRecordings", "find_logged_recordings", "find_recordings"]

CONTAINER_FILENAME_PATTERN = re.compile(
    r".*\.(bag|active|mcap|db3|zstd|h5|hdf5)|metadata\.yaml", re.IGNORECASE
)
"""The marker files that hold their frames, and so say nothing about the files around them."""
VIDEO_LAYOUT_FILENAMES = (MANIFEST_FILENAME, "info.json")
"""The marker files of the layouts that consist of videos."""
LAYOUT_SUBDIRECTORY_PATTERN = re.compile(
    r"(/(cam\d+|image_\d+|meta|meta_data|colmap|sparse(/\d+)?))+$"
)
"""Matches the directories between a layout's own directory and its marker file."""


def find_logged_recordings(path: Path, options: LogOptions) -> DiscoveredRecordings:
    """Return the recordings at `path`, but only if any has a known layout or a motion log."""
    return find_recordings(path, options, require_log=True)


def find_recordings(
    path: Path, options: LogOptions, require_log: bool = False
) -> DiscoveredRecordings:
    """Return the recordings in known layouts, and the videos and image sequences outside them.

    With `require_log`, the result is empty unless there is a known layout or a motion log.

    Raises:
        DataError: There are recordings, and all of them are faulty.
        UsageError: All recordings need an extra that is not installed.
    """
    parsed_options = parse_log_options(options)
    discovered = DiscoveredRecordings(path)
    if not path.exists():
        return discovered
    if path.is_dir():
        relative_paths = list_files(path)
        # Most worlds have no such file, and skip the slower search.
        if require_log and not any(map(_may_indicate_log, relative_paths)):
            return discovered
        files = discovered.files = [path / relative_path for relative_path in relative_paths]
    else:
        from egoview.envs.recordings.listed_recordings import find_listed_recordings

        find_in_directory = partial(find_recordings, options=options, require_log=require_log)
        if listed := find_listed_recordings(path, find_in_directory):
            return listed
        files = _list_related_files(path)
    faulty_markers = _add_layout_recordings(discovered, files)
    container_error_count = 0 if faulty_markers else len(discovered.errors)
    if path.is_dir() or not discovered:
        from egoview.envs.recordings.generic_recordings import add_generic_recordings

        other_files = _exclude_layout_files(files, discovered.recordings)
        other_files = _exclude_faulty_layouts(other_files, faulty_markers)
        add_generic_recordings(discovered, other_files, parsed_options, require_log)
    if path.is_file() and get_reader_index(path.name) is None:
        _keep_recordings_of_file(discovered)
    # A world may have a faulty container among its files.
    has_errors = len(discovered.errors) > (container_error_count if require_log else 0)
    if has_errors and not discovered and not (require_log and find_recordings(path, options)):
        raise discovered.make_empty_error()
    discovered.recordings.sort(
        key=lambda recording: get_natural_sort_key(f"{recording.source_path} {recording.name}")
    )
    return discovered


def _may_indicate_log(relative_path: str) -> bool:
    filename = relative_path.rpartition("/")[2]
    is_marker = get_reader_index(filename) is not None
    return is_marker or filename.lower().endswith(TABLE_SUFFIXES + VIDEO_SUFFIXES)


def _list_related_files(path: Path) -> list[Path]:
    """Return a file, and the files that may be its log, its video or its frames."""
    from egoview.envs.recordings.column_mapping import infer_roles
    from egoview.envs.recordings.generic_recordings import read_log_header

    if not is_video(path) and not is_table_file(path):
        return [path]
    siblings = [file for file in sorted(path.parent.glob("[!.]*")) if file.is_file()]
    videos = list(filter(is_video, siblings))
    if is_video(path):
        logs = list(filter(is_table_file, siblings))
        named_logs = [file for file in logs if file.stem.lower().startswith(path.stem.lower())]
        if named_logs or len(videos) != 1:
            logs = named_logs
        return [*videos, *logs]
    if "file" in infer_roles(read_log_header(path, ParsedLogOptions()) or []):
        return [path, *videos]
    return [path, *videos, *filter(is_image, [*siblings, *path.parent.glob("[!.]*/[!.]*")])]


def _keep_recordings_of_file(discovered: DiscoveredRecordings) -> None:
    """Keep the recordings that have `discovered.path` as their video or as their log."""
    path = discovered.path
    discovered.recordings = [
        recording
        for recording in discovered.recordings
        if path in recording.files or (recording.log and recording.log.table.path == path)
    ]


def _add_layout_recordings(discovered: DiscoveredRecordings, files: list[Path]) -> list[Path]:
    """Add the recordings of each marker file, and return the faulty markers, except containers."""
    markers = [
        (index, file) for file in files if (index := get_reader_index(file.name)) is not None
    ]
    used_frames: set[object] = set()
    described_files: set[Path] = set()
    faulty_layouts = set()
    faulty_markers = []
    superseded_models = {}
    if any(file.name.lower() in COLMAP_FILENAMES for _, file in markers):
        from egoview.envs.recordings.reconstructions import find_superseded_models

        superseded_models = find_superseded_models(file for _, file in markers)
    for reader_index, marker_file in sorted(markers):
        if marker_file in superseded_models:
            if reason := superseded_models[marker_file]:
                discovered.skip_file(marker_file, reason)
            continue
        if marker_file in described_files or (reader_index, marker_file.parent) in faulty_layouts:
            continue
        try:
            results = list(import_reader(reader_index)(marker_file))
        except (DataError, UsageError) as error:
            discovered.skip_error(marker_file, error)
            if not CONTAINER_FILENAME_PATTERN.fullmatch(marker_file.name):
                faulty_layouts.add((reader_index, marker_file.parent))
                faulty_markers.append(marker_file)
            continue
        if results:
            discovered.used_files.add(marker_file)
        for result in results:
            if isinstance(result, SkippedFile):
                path = Path(result.file)
                discovered.skip_error(path, DataError(f"{path}: {result.reason}"))
            elif used_frames.isdisjoint(frame_ids := _list_frame_ids(result)):
                discovered.recordings.append(result)
                used_frames.update(frame_ids)
                described_files.update(result.related_paths, result.files if result.stream else ())
            else:
                discovered.skip_file(marker_file, "describes the same images as another file")
    return faulty_markers


def _exclude_faulty_layouts(files: list[Path], marker_files: list[Path]) -> list[Path]:
    """Return the files without those of faulty layouts, which would be read without their logs."""
    for marker_file in marker_files:
        directory = Path(LAYOUT_SUBDIRECTORY_PATTERN.sub("", marker_file.parent.as_posix()))
        has_own_videos = marker_file.name.lower() in VIDEO_LAYOUT_FILENAMES
        prefix = f"{directory}{os.sep}"
        files = [
            file
            for file in files
            if not str(file).startswith(prefix)
            or not (
                has_own_videos or is_image(file) or LAYOUT_FILENAME_PATTERN.fullmatch(file.name)
            )
        ]
    return files


def _list_frame_ids(recording: Recording) -> list[object]:
    """Return values that two recordings share only if they have frames in common."""
    if recording.is_image_sequence:
        return list(recording.files)
    stream_key = recording.stream.key if recording.stream else ""
    start_time = None if recording.selected_times is None else int(recording.selected_times[0])
    return [(file, stream_key, start_time) for file in recording.files]


def _exclude_layout_files(files: list[Path], recordings: list[Recording]) -> list[Path]:
    """Return the files that are neither those of `record` nor in a dataset layout's directory.

    The other files in such a directory are depth maps, other cameras and the like.
    """
    if not recordings:
        return files
    video_stems = set()
    layout_paths = set[Path]().union(*{item.related_paths for item in recordings})
    for recording in recordings:
        path = recording.source_path
        if recording.kind == VIDEO_KIND:
            video_stems.add(path)
        elif recording.is_image_sequence:
            layout_paths.add(path if path.is_dir() else path.parent)
    # Strings are much faster to compare than the parents of paths.
    excluded_paths = set(map(str, layout_paths))

    @cache
    def is_excluded(path: str) -> bool:
        parent = os.path.dirname(path)  # noqa: PTH120
        return path in excluded_paths or (parent != path and is_excluded(parent))

    files = [file for file in files if not is_excluded(str(file))]
    return [file for file in files if not video_stems or file.with_suffix("") not in video_stems]
