"""The options with which commands open or generate clips."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, TypedDict, cast

from egoview.envs.recordings.options import LogKeywords
from egoview.envs.worlds.options import DataOptions, WorldOrPath

if TYPE_CHECKING:
    import torch

DEFAULT_CLIP_LENGTH = 48


class WorldKeywords(TypedDict, total=False):
    """The keywords that `open_clips` passes on to `open_world`."""

    split_by: str
    up: str | None
    count: int | None
    furniture: WorldOrPath | None
    device: "str | torch.device | None"


class OpenClipsKwargs(LogKeywords, WorldKeywords, total=False):
    """The keywords of `open_clips`, except `size`."""

    kind: str | None
    crop: bool
    hold_out: str | Sequence[str]
    length: int
    fov: float
    seed: int


@dataclass(frozen=True, kw_only=True)
class ClipCameraOptions(DataOptions):
    """How to open a world, and the camera that renders clips in it.

    Attributes:
        fov: The horizontal field of view of clips rendered in a world, in degrees. By default 60.
    """

    fov: float | None = None


@dataclass(frozen=True, kw_only=True)
class ClipOptions(ClipCameraOptions):
    """How to open a dataset as clips. None means that an option was not given.

    Attributes:
        length: The number of frames in each clip rendered in a world. By default 48.
        hold_out: The names of the recordings to put in the test split, such as 09.
        crop: Whether recorded frames of another aspect ratio are center-cropped, which is the
            default, or resized without cropping.
    """

    # None instead of "scene", so that `probe` can fall back to the value that a run stored.
    split_by: str | None = None  # type: ignore[assignment]
    length: int | None = None
    hold_out: str | Sequence[str] | None = None
    crop: bool | None = None

    def get_given_kwargs(self) -> OpenClipsKwargs:
        """Return this class's fields that are not None, without a subclass's, for `open_clips`."""
        values = {option.name: getattr(self, option.name) for option in fields(ClipOptions)}
        return cast(
            OpenClipsKwargs, {name: value for name, value in values.items() if value is not None}
        )
