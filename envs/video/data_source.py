"""Opens the dataset of `pretrain` or `probe` as clips of any split and size, each only once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clip_splits import select_clip_split
from egoview.core.data.clips import Clips
from egoview.core.data.frames import Frames
from egoview.core.data.scene_splits import get_single_split
from egoview.core.data.world import World
from egoview.core.errors import DataError, EmptySplitError, UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.logging_setup import get_logger
from egoview.envs.formats.dataset_kinds import IMAGE_FOLDER_KIND
from egoview.envs.formats.filesystem import to_absolute_path
from egoview.envs.formats.images import resize_image
from egoview.envs.recordings.options import LogKeywords, create_log_options
from egoview.envs.recordings.type_detection import is_image_folder
from egoview.envs.video.loading import is_dataset_path, open_clips
from egoview.envs.video.options import ClipOptions, OpenClipsKwargs
from egoview.envs.worlds.options import WorldOrPath

logger = get_logger(__name__)


def get_stored_options(data_config: Mapping[str, Any]) -> OpenClipsKwargs:
    """Return the options with which a run's dataset was opened, from its `config["data"]`.

    If the run was given a dataset that was already open, only its "source" records them.
    """
    option_names = {"seed", *(option.name for option in fields(ClipOptions))}
    source_options = {
        name: value
        for name, value in data_config.get("source", {}).items()
        if name in option_names and (value or value is False)
    }
    return source_options | data_config.get("options", {})


def get_dataset_name(data: WorldOrPath | Clips) -> str | None:
    """Return the absolute path or built-in name that runs record, or None for an open dataset."""
    if is_dataset_path(data):
        return str(to_absolute_path(data))
    return data if isinstance(data, str) else None


@dataclass
class ClipSource:
    """A dataset that opens as clips, and memoizes each split at each size.

    Attributes:
        data: Recordings, a world, an image folder with one directory per class, or open clips.
        options: Keywords for `open_clips`. An image folder's `kind` is added if it is detected.
        reassign_splits: Ignore the dataset's splits, and assign new ones.
        error_suffix: Appended to the message of a `DataError`.
    """

    data: WorldOrPath | Clips
    options: OpenClipsKwargs = field(default_factory=OpenClipsKwargs)
    reassign_splits: bool = False
    error_suffix: str = ""

    def __post_init__(self) -> None:
        self._clips_by_split_and_size: dict[tuple[str, tuple[int, int]], Clips] = {}
        if "kind" not in self.options and self._detect_image_folder():
            self.options = {**self.options, "kind": IMAGE_FOLDER_KIND}

    @property
    def path(self) -> str | None:
        """The dataset's absolute path or built-in name, or None if it is in memory only."""
        if isinstance(self.data, Clips | World):
            return self.data.source.get("data")
        return get_dataset_name(self.data)

    @property
    def single_split(self) -> str | None:
        """The split's name, if `data` is already open and holds only one split."""
        if self.reassign_splits or not isinstance(self.data, Clips | World):
            return None
        return get_single_split(self.data.splits)

    def with_new_splits(self) -> Self:
        """Return a source that divides this one's `single_split` into train, val and test."""
        logger.warning(f"The labeled data holds only {self.single_split}, so it is split again.")
        return replace(self, reassign_splits=True)

    def create_labeled_source(
        self, labeled: WorldOrPath | Clips | None, kind: str | None, split_by: str | None
    ) -> "ClipSource | None":
        """Return the source for a command's `labelled`, `labelled_kind` and `labelled_split_by`.

        If `labeled` is this dataset, the result is this source, so that both have the same splits.
        """
        options = OpenClipsKwargs()
        if kind:
            options["kind"] = kind
        if split_by:
            options["split_by"] = split_by
        kind_option = format_option("labelled_kind")
        split_option = format_option("labelled_split_by")
        if labeled is None:
            if options:
                raise UsageError(
                    f"{kind_option} and {split_option} need {format_option('labelled')}"
                )
            return None
        name = get_dataset_name(labeled)
        if labeled is self.data or (name and name == get_dataset_name(self.data)):
            return self
        error_suffix = (
            f" (This is the labeled data, which has separate options: {kind_option}, such as "
            f"pictures, and {split_option}.)"
        )
        return ClipSource(labeled, options, error_suffix=error_suffix)

    def open_split(self, split: str, size: tuple[int, int]) -> Clips:
        """Return the clips of `split`, with frames of `size` (height, width)."""
        if (split, size) not in self._clips_by_split_and_size:
            clips = _resize_clips(self._load_split(split, size), size)
            self._clips_by_split_and_size[split, size] = clips
        return self._clips_by_split_and_size[split, size]

    def try_open_split(self, split: str, size: tuple[int, int]) -> Clips | None:
        """Return `open_split(split, size)`, or None if the split is empty."""
        try:
            return self.open_split(split, size)
        except EmptySplitError:
            return None

    def _detect_image_folder(self) -> bool:
        if not is_dataset_path(self.data):
            return False
        path = to_absolute_path(self.data)
        log_keywords = {
            name: value
            for name, value in self.options.items()
            if name in LogKeywords.__optional_keys__
        }
        log_options = create_log_options(**cast(LogKeywords, log_keywords))
        # `open_clips` reports a missing path.
        return path.exists() and is_image_folder(path, log_options)

    def _load_split(self, split: str, size: tuple[int, int]) -> Clips:
        opened_split = "all" if self.reassign_splits else split
        try:
            if isinstance(self.data, Clips):
                clips = open_clips(self.data, opened_split, **self.options)
            else:
                clips = open_clips(self.data, opened_split, size=size, **self.options)
        except DataError as error:
            raise type(error)(f"{error}{self.error_suffix}") from None
        if not self.reassign_splits:
            return clips
        return select_clip_split(clips.replace(splits=np.full_like(clips.splits, "all")), split)


def _resize_clips(clips: Clips, size: tuple[int, int]) -> Clips:
    if clips.frames.shape[1:3] == size:
        return clips
    resize_frames = partial(_resize_frames, clips.frames, size)
    return clips.replace(frames=Frames.from_cached_function(resize_frames, len(clips.frames), size))


def _resize_frames(frames: Frames, size: tuple[int, int], frame_indices: NDArray) -> NDArray:
    return np.stack([resize_image(frame, size) for frame in frames.select(frame_indices)])
