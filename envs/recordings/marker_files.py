"""The names of the files that mark a dataset layout, for both the registry and the readers."""

MANIFEST_FILENAME = "egoview-recording.json"
CATALOG_FILENAME_PATTERN = r"catalog_\d+\.catalog"
RECORD_FILENAME_PATTERN = r"record_\d{1,15}\.json"
CAMERA_CHAIN_FILENAME = "camchain.yaml"
COLMAP_FILENAMES = ("images.txt", "images.bin")
NERF_FILENAME_PATTERN = r"transforms.*\.json"
BAG_SUFFIX_PATTERN = r"\.(?:bag(?:\.active)?|(?:mcap|db3)(?:\.zstd?)?)"
BAG_METADATA_FILENAME = "metadata.yaml"
