"""The registry of the readers of dataset layouts and container files."""

import re
from importlib import import_module

from egoview.envs.recordings import marker_files
from egoview.envs.recordings.recording import RecordingReader

LAYOUT_READERS = {
    re.escape(marker_files.MANIFEST_FILENAME): "manifest.read_recording_manifest",
    r"info\.json": "lerobot.read_lerobot_dataset",
    rf"manifest\.json|{marker_files.CATALOG_FILENAME_PATTERN}": "donkey.read_tub",
    marker_files.RECORD_FILENAME_PATTERN: "donkey.read_legacy_tub",
    r"times\.txt": "kitti.read_odometry_sequence",
    r"000000\.(?:png|jpe?g)": "kitti.read_untimed_odometry_sequence",
    r"timestamps\.txt": "kitti.read_raw_drive",
    r"rgb\.txt": "tum.read_tum_sequence",
    r"groundtruth\.txt": "tum.read_unlisted_tum_sequence",
    r"data\.csv": "euroc.read_euroc_sequence",
    re.escape(marker_files.CAMERA_CHAIN_FILENAME): "euroc.read_dso_sequence",
    r"images\.txt": "colmap.read_colmap_model",
    marker_files.NERF_FILENAME_PATTERN: "nerf.read_nerf_transforms",
    r"images\.bin": "colmap.read_colmap_model",
    rf".+{marker_files.BAG_SUFFIX_PATTERN}": "bags.read_bag",
    re.escape(marker_files.BAG_METADATA_FILENAME): "bags.read_bag_directory",
    r".+\.(?:hdf5|h5)": "robomimic.read_robomimic_file",
}
"""The "module.function" that reads each layout, keyed by a regex for its marker file's name.

The regexes have no groups. A reader returns nothing if the file only happens to have that name. If
two layouts describe the same frames, the earlier one is used.
"""
MARKER_FILENAME_PATTERN = re.compile(
    "|".join(f"({pattern})" for pattern in LAYOUT_READERS), re.IGNORECASE
)


def get_reader_index(filename: str) -> int | None:
    """Return the index in `LAYOUT_READERS` of the reader of a marker file, or None for others."""
    match = MARKER_FILENAME_PATTERN.fullmatch(filename)
    return match.lastindex - 1 if match and match.lastindex else None


def import_reader(reader_index: int) -> RecordingReader:
    """Return the reader at `reader_index` in `LAYOUT_READERS`, importing only its own module."""
    module_name, function_name = list(LAYOUT_READERS.values())[reader_index].split(".")
    return getattr(import_module(f"{__package__}.{module_name}"), function_name)
