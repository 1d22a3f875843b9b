"""Reporting the logs, tables and metadata files of a dataset that nothing has read."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from egoview.core.data.skipped_files import SkippedFile
from egoview.envs.formats.table_files import TABLE_SUFFIXES

OTHER_TABLE_SUFFIXES = (".parquet", ".feather", ".arrow", ".numbers", ".sqlite", ".db")
LOG_SUFFIXES = (".log", ".bag", ".mcap", ".db3", ".gpx", ".nmea", ".srt", ".ulg", ".tlog")
METADATA_SUFFIXES = (".txt", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".xml", ".mat", ".pkl")
ARRAY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")
DESCRIPTIONS_BY_SUFFIX = {
    **dict.fromkeys((*TABLE_SUFFIXES, *OTHER_TABLE_SUFFIXES), "a table"),
    **dict.fromkeys(LOG_SUFFIXES, "a log"),
    **dict.fromkeys(METADATA_SUFFIXES, "a metadata file"),
    **dict.fromkeys(ARRAY_SUFFIXES, "an array file"),
}
REPORTED_SUFFIXES = tuple(DESCRIPTIONS_BY_SUFFIX)
IRRELEVANT_STEM_PATTERN = re.compile(
    r"(read_?me|licen[cs]e|copying|copyright|notice|citation|changelog|credits|authors|thumbs)"
    r"(?![a-z]).*",
    re.IGNORECASE,
)
MAX_FILES_PER_DIRECTORY = 20
"""More files with one suffix, such as one for each image, are reported in a single entry."""


def describe_unused_metadata(root: Path, files: Iterable[Path]) -> list[SkippedFile]:
    """Return entries for the logs, tables and metadata files among `files`, except documentation.

    Args:
        root: The dataset directory.
        files: The files that were neither used nor skipped, relative to `root`.
    """
    files_by_location = defaultdict(list)
    for file in files:
        suffix = file.suffix.lower()
        if suffix in DESCRIPTIONS_BY_SUFFIX and not IRRELEVANT_STEM_PATTERN.fullmatch(file.stem):
            files_by_location[file.parts[:-1], suffix].append(file)
    entries = []
    for (_, suffix), similar_files in files_by_location.items():
        reason = f"is {DESCRIPTIONS_BY_SUFFIX[suffix]} that is not used"
        if len(similar_files) > MAX_FILES_PER_DIRECTORY:
            reason += f", like {len(similar_files) - 1:,} more {suffix} files beside it"
            del similar_files[1:]
        entries += [
            SkippedFile(file.as_posix(), reason)
            for file in similar_files
            if (root / file).is_file()
        ]
    return entries
