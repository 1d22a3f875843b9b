"""The options that `pretrain` and `probe` share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from egoview.core.data.clips import Clips
    from egoview.envs.video.data_source import ClipSource
    from egoview.envs.worlds.options import WorldOrPath


@dataclass(frozen=True, kw_only=True)
class LabeledDataOptions:
    """A second dataset, with class labels.

    Attributes:
        labelled: The labeled dataset: a world, or an image folder with a subdirectory per class.
        labelled_kind: The type of the labeled dataset, instead of detecting it from the files:
            pictures, panoramas, meshes or views.
        labelled_split_by: "view" for a labeled multi-view dataset in which each class is one
            object.
    """

    labelled: "WorldOrPath | Clips | None" = None
    labelled_kind: str | None = None
    labelled_split_by: str | None = None

    def create_labeled_source(self, source: "ClipSource") -> "ClipSource | None":
        """Return the labeled dataset, which is `source` itself if both name the same data."""
        return source.create_labeled_source(
            self.labelled, self.labelled_kind, self.labelled_split_by
        )
