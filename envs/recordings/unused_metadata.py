"""Naming the logs, tables and metadata files that lie among recordings and are not used."""

import re

from egoview.envs.formats.unused_files import DESCRIPTIONS_BY_SUFFIX, describe_unused_metadata
from egoview.envs.recordings.discovered import DiscoveredRecordings

LAYOUT_FILENAME_PATTERN = re.compile(
    r"(calib.*|times|timestamps.*|\d{2}|\d{10})\.txt|tracklet_labels\.xml"  # KITTI
    r"|(rgb|depth|accelerometer|groundtruth|associat.*)\.txt"  # TUM RGB-D
    r"|data\.csv|(sensor|body)\.yaml"  # EuRoC
    r"|(cameras|images|points3D|rigs|frames)\.txt|database\.db",  # COLMAP
    re.IGNORECASE,
)
"""The standard files of the dataset layouts, which are not worth a warning."""


def skip_unused_metadata(discovered: DiscoveredRecordings) -> None:
    """Add the logs, tables and metadata files that nothing accounts for to `discovered.skipped`."""
    files = [file for file in discovered.files if file.suffix.lower() in DESCRIPTIONS_BY_SUFFIX]
    if not files:
        return
    used_paths = discovered.used_files | {
        discovered.root / item.file for item in discovered.skipped
    }
    for recording in discovered.recordings:
        used_paths.update(recording.related_paths)
        if recording.log:
            used_paths.add(recording.log.table.path)
        if recording.stream:
            used_paths.update(recording.files)
    if not all(recording.is_generic for recording in discovered.recordings):
        files = [file for file in files if not LAYOUT_FILENAME_PATTERN.fullmatch(file.name)]
    unused_files = [
        file.relative_to(discovered.root)
        for file in files
        if file not in used_paths and used_paths.isdisjoint(file.parents)
    ]
    discovered.skipped += describe_unused_metadata(discovered.root, unused_files)
