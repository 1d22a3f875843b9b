"""Matplotlib helpers that all plots share."""

from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

PRIMARY_COLOR = "#d95f02"
SECONDARY_COLOR = "#0072b2"
GUIDE_COLOR = "#cccccc"
"""The color of reference lines and markers."""

type MetricCurves = dict[tuple[str, str], list[tuple[int, float]]]
"""The logged (step, value) points of each (stage, metric name)."""


def create_figure(panel_count: int, width: float, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """Return a figure of `width` x `height` inches, and its row of `panel_count` axes."""
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = list(figure.subplots(1, panel_count, squeeze=False)[0])
    hide_top_and_right_spines(axes)
    return figure, axes


def hide_top_and_right_spines(axes: Iterable[Axes]) -> None:
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)


def escape_label(name: str) -> str:
    """Return a user's `name` so that Matplotlib neither parses it as math nor hides it.

    Legends omit labels that start with an underscore.
    """
    escaped = name.replace("$", r"\$")
    return f" {escaped}" if name.startswith("_") else escaped
