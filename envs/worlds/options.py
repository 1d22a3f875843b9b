"""The options that every command and function that opens a dataset accepts."""

import os
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, cast

from egoview.envs.recordings.options import LogKeywords, LogOptions

if TYPE_CHECKING:
    from egoview.core.data.world import World

type WorldOrPath = "str | os.PathLike[str] | World"
"""A dataset's path, the name of a built-in world, or a world that is already open."""


class DataKeywords(LogKeywords, total=False):
    """The fields of `DataOptions` as keyword arguments."""

    kind: str | None
    split_by: str
    up: str | None
    count: int | None
    furniture: WorldOrPath | None


@dataclass(frozen=True, kw_only=True)
class DataOptions(LogOptions):
    """How to open a dataset. The values are validated when it is opened.

    Attributes:
        kind: The dataset type, instead of detecting it from the files: panoramas, meshes or views.
            Commands that read video also accept recordings.
        split_by: What the train/val/test split holds out: "scene", or "view" for a multi-view
            dataset in which each class is one object.
        up: The meshes' up axis, y or z. By default z for OFF and STL files, and otherwise y.
        count: The number of built-in rooms to generate, over all splits.
        furniture: A directory of meshes to furnish the built-in rooms with.
    """

    kind: str | None = None
    split_by: str = "scene"
    up: str | None = None
    count: int | None = None
    furniture: WorldOrPath | None = None

    def get_data_keywords(self) -> DataKeywords:
        """Return the data and log options that are neither None nor the default, as keywords."""
        values = vars(self)
        keywords = {
            option.name: values[option.name]
            for option in fields(DataOptions)
            if values[option.name] not in (None, option.default)
        }
        return cast(DataKeywords, keywords)
