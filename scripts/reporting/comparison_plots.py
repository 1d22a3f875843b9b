"""Plots that compare policies, for the HTML report and as PDF figures for a paper."""

from collections.abc import Iterator
from itertools import cycle
from typing import TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from egoview.agents.evaluation.summary import EvaluationSummary, PolicySummary
from egoview.scripts.reporting.evaluation_tables import format_policy_name
from egoview.scripts.reporting.plot_utils import (
    GUIDE_COLOR,
    PRIMARY_COLOR,
    SECONDARY_COLOR,
    create_figure,
    escape_label,
)

POLICY_COLORS = (
    *(PRIMARY_COLOR, SECONDARY_COLOR, "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#5e3c99"),
    *("#777777", "#222222", "#b5bd22", "#9e0142"),
)
POLICY_MARKERS = "os^DvP<X>*h"
UPPER_BOUND_COLOR = "#222222"
MAX_INTERVAL_BANDS = 4
"""With more policies than this, only the first one's confidence interval is drawn."""
MIN_BIN_FRACTION = 0.005
"""A confidence bin with a smaller fraction of the predictions is too noisy to draw."""


class LineStyle(TypedDict):
    """The keywords of `Axes.plot` that identify a policy in every plot."""

    label: str
    color: str
    linestyle: str
    linewidth: float
    marker: str
    markersize: float
    zorder: int


def _iterate_styled_policies(
    summary: EvaluationSummary,
) -> Iterator[tuple[PolicySummary, LineStyle]]:
    styled_policies = zip(summary["policies"].items(), cycle(POLICY_COLORS), cycle(POLICY_MARKERS))
    for index, ((name, policy), color, marker) in enumerate(styled_policies):
        style = LineStyle(
            label=escape_label(format_policy_name(name, summary)),
            color=UPPER_BOUND_COLOR if policy["bound"] else color,
            linestyle=":" if policy["bound"] else "-",
            linewidth=1.3,
            marker=marker,
            markersize=4,
            zorder=4 if index == 0 else 3,
        )
        yield policy, style


def _create_accuracy_axes(summary: EvaluationSummary, xlabel: str) -> tuple[Figure, Axes]:
    legend_height = 0.23 * len(summary["policies"]) + 0.4
    figure, (axis,) = create_figure(1, 6.5, max(3.4, legend_height))
    axis.set(xlabel=xlabel, ylabel="accuracy (%)")
    return figure, axis


def _plot_accuracy(summary: EvaluationSummary) -> Figure:
    figure, axis = _create_accuracy_axes(summary, "number of glimpses")
    for index, (policy, style) in enumerate(_iterate_styled_policies(summary)):
        glimpse_counts = np.arange(len(policy["accuracy"])) + 1
        axis.plot(glimpse_counts, 100 * np.array(policy["accuracy"]), **style)
        if index == 0 or len(summary["policies"]) <= MAX_INTERVAL_BANDS:
            low, high = 100 * np.array(policy["interval"]).T
            axis.fill_between(glimpse_counts, low, high, color=style["color"], alpha=0.13, lw=0)
    axis.xaxis.set_major_locator(
        MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )
    return figure


def _plot_early_stopping(summary: EvaluationSummary) -> Figure:
    figure, axis = _create_accuracy_axes(summary, "mean number of glimpses with early stopping")
    for policy, style in _iterate_styled_policies(summary):
        if policy["stopping"]:
            curve = policy["stopping"]["curve"]
            glimpse_counts = [point["glimpses"] for point in curve]
            axis.plot(glimpse_counts, [100 * point["accuracy"] for point in curve], **style)
    return figure


def _plot_reliability_diagram(summary: EvaluationSummary) -> Figure:
    figure, axis = _create_accuracy_axes(summary, "confidence of the final prediction (%)")
    for policy, style in _iterate_styled_policies(summary):
        if policy["calibration"]:
            confidences, accuracies, fractions = np.array(policy["calibration"]["bins"]).T
            is_visible = fractions >= MIN_BIN_FRACTION
            axis.plot(100 * confidences[is_visible], 100 * accuracies[is_visible], **style)
    axis.axline((100, 100), slope=1, color=GUIDE_COLOR, zorder=0)
    return figure


def plot_comparisons(summary: EvaluationSummary) -> dict[str, Figure]:
    """Return the "accuracy" plot, and "calibration" and "stopping" if a policy has beliefs."""
    policies = summary["policies"].values()
    figures = {"accuracy": _plot_accuracy(summary)}
    if any(policy["calibration"] for policy in policies):
        figures["calibration"] = _plot_reliability_diagram(summary)
        if any(len(policy["accuracy"]) > 1 for policy in policies):
            figures["stopping"] = _plot_early_stopping(summary)
    for figure in figures.values():
        figure.legend(frameon=False, loc="outside right upper", fontsize=9)
    return figures
