"""Opening recordings by a file that lists them, or by the log of one of a dataset's splits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from egoview.core.errors import DataError
from egoview.envs.formats.manifest_search import LIST_SUFFIXES, find_split_siblings
from egoview.envs.formats.table_files import is_table_file, read_table_preview
from egoview.envs.formats.videos import VIDEO_SUFFIXES
from egoview.envs.recordings.clip_labels import find_listed_indices
from egoview.envs.recordings.discovered import DiscoveredRecordings


def find_listed_recordings(
    path: Path, search_directory: Callable[[Path], DiscoveredRecordings]
) -> DiscoveredRecordings | None:
    """Return the recordings of a file such as labels.csv or train.csv, or None if it has none.

    The file of a train split brings the recordings of the other splits, as it does for a world.
    """
    if not (is_table_file(path) or path.suffix.lower() in LIST_SUFFIXES) or not path.is_file():
        return None
    split_files = find_split_siblings(path)
    if len(split_files) < 2 and not _mentions_video(path):
        return None
    log_paths = split_files.keys() if split_files.get(path) == "train" else {path}
    with suppress(DataError):  # The caller reports a faulty file when it reads that file alone.
        discovered = search_directory(path.parent)
        recordings = [
            recording
            for recording in discovered.recordings
            if recording.log and recording.log.table.path in log_paths
        ]
        if recordings and len(log_paths) == 1:
            return None
        if discovered and not recordings:
            indices = find_listed_indices(path, discovered.recordings)
            recordings = [discovered.recordings[index] for index in indices]
        if recordings:
            return replace(discovered, path=path, recordings=recordings, files=[])
    return None


def _mentions_video(path: Path) -> bool:
    def has_video_suffix(text: str) -> bool:
        return any(suffix in text.lower() for suffix in VIDEO_SUFFIXES)

    return has_video_suffix(read_table_preview(path, has_video_suffix))
