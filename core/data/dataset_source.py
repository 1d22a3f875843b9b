"""The record of how a dataset was opened."""

from collections.abc import Mapping, Sequence
from typing import TypedDict


class DatasetSource(TypedDict, total=False):
    """The arguments with which `open_world` or `open_clips` opens the same data again.

    Runs and recordings store it as JSON. It is empty for data from arrays or from a function. The
    keys are the keywords of those functions, except for the following.

    Attributes:
        data: The absolute path of the dataset, or the name of a built-in world.
        version: The version of the built-in world in which clips were rendered.
        out: The directory that `record` wrote the clips to.
    """

    data: str
    kind: str | None
    up: str | None
    seed: int
    count: int
    furniture: str
    split_by: str

    # How recordings and their logs are read.
    columns: str | Mapping[str, str | int] | None
    units: str | Mapping[str, str] | None
    axes: str | None
    lag: float | None
    fps: float | None
    start: float | str | None
    camera: str | None

    # Only clips have these.
    version: int | None
    size: list[int]
    fov: float
    crop: bool
    hold_out: str | Sequence[str]
    out: str
