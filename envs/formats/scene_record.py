"""The description of one scene of a dataset, before any of its files is decoded."""

from dataclasses import dataclass, field
from pathlib import Path

from egoview.envs.formats.csv_manifest import ManifestRow


@dataclass
class SceneRecord:
    """A scene's files and metadata.

    Attributes:
        name: The scene's name.
        group_key: Scenes with the same key show the same object or location, and share a split.
        parent_names: The directories between the dataset root and the scene, outermost first.
        files: Paths relative to the dataset root.
        poses: In a view set, the (azimuth, elevation) in degrees for each of `files`.
        frame_indices: For each of `files`, the view's index in it, if files hold several views.
        manifest_rows: The rows of the CSV manifest that refer to the scene.
        label: The class name, or "" if the dataset gives none.
        split: "train", "val" or "test", or "" if the dataset gives none.
        group: The value of a manifest's or a log's group column, or "".
        group_reason: What the scenes with this `group_key` have in common, such as
            "instance subdirectory", or "" if no other scene has the key.
    """

    name: str
    group_key: str
    parent_names: tuple[str, ...] = ()
    files: list[Path] = field(default_factory=list)
    poses: list[tuple[float, float]] = field(default_factory=list)
    frame_indices: list[int] = field(default_factory=list)
    manifest_rows: list[ManifestRow] = field(default_factory=list)
    label: str = ""
    split: str = ""
    group: str = ""
    group_reason: str = ""
