"""Keeping 360-degree video out of the recordings, since it opens as a world of panoramas."""

from dataclasses import replace
from pathlib import Path

from egoview.core.formatting import format_option
from egoview.envs.formats.dataset_index import DatasetIndex
from egoview.envs.formats.panorama_captures import CAPTURE_REASON
from egoview.envs.formats.spherical_videos import find_spherical_videos, is_spherical_video_name
from egoview.envs.formats.videos import is_video
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.recording import VIDEO_KIND


def skip_spherical_videos(discovered: DiscoveredRecordings) -> DiscoveredRecordings:
    """Return `discovered` without its 360-degree videos, or nothing if they are half or more."""
    videos = [
        recording.files[0]
        for recording in discovered.recordings
        if recording.kind == VIDEO_KIND and recording.is_generic
    ]
    spherical_videos = set(find_spherical_videos(discovered.root, videos, kind=None))
    if not spherical_videos:
        return discovered
    recordings = [item for item in discovered.recordings if item.files[0] not in spherical_videos]
    if 2 * len(recordings) <= len(discovered.recordings):
        return DiscoveredRecordings(discovered.path)
    remaining = replace(
        discovered,
        recordings=recordings,
        skipped=list(discovered.skipped),
        used_files=discovered.used_files | spherical_videos,
    )
    for file in sorted(spherical_videos):
        remaining.skip_file(
            file,
            "is a 360-degree video, unlike the other recordings; open it with "
            f"{format_option('kind', 'panoramas')}",
        )
    return remaining


def is_spherical_dataset(index: DatasetIndex) -> bool | None:
    """Return whether an index of panoramas is evidently one, or None if that is not evident.

    It is false if most of the dataset's videos are ordinary recordings.
    """
    videos = list(filter(is_spherical_video_name, index.files))
    if videos:
        other_count = sum(is_video(Path(skipped.file)) for skipped in index.skipped)
        return len(index.scenes) >= other_count
    if any(scene.group_reason == CAPTURE_REASON for scene in index.scenes):
        return True
    return None
