"""Formats a probe's metrics as text tables."""

import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

from egoview.core.formatting import format_count, format_option
from egoview.representations.evaluation.results import EncoderSummary, FeatureMetrics
from egoview.scripts.reporting.summaries import ProbeSummary
from egoview.scripts.reporting.table_format import (
    MIN_RELIABLE_SAMPLE_SIZE,
    MISSING_VALUE,
    TextTable,
    format_number,
    format_percent,
)

PART_INDENT = "  "
"""Starts the name of a row for a part of an encoder's features. features.html tests for it."""


class ProbeRow(NamedTuple):
    """An encoder, a part of its features, or a control."""

    name: str
    metrics: FeatureMetrics
    classifier_accuracy: float | None = None


type ColumnFormatters = dict[str, Callable[[ProbeRow], str]]


def format_probe_caption(summary: ProbeSummary) -> str:
    """Return the sentences that state what was evaluated, and which metrics are missing."""
    split_note = ", split by view" if summary["split_by"] == "view" else ""
    caption = f"Evaluated on {summary['frames']:,} frames of {summary['split']}{split_note}."
    if summary["left_out"]:
        caption += f" Excluded {format_count(summary['left_out'], 'frame')} seen in training."
    if summary["clips"] < MIN_RELIABLE_SAMPLE_SIZE:
        clip_count = format_count(summary["clips"], "clip")
        caption += f" With only {clip_count}, the results are only indicative."
    if not summary["draws"]:
        option = format_option("labelled", "DATA")
        caption += f"\nFew-shot accuracy requires labels: pass {option}."
    if not summary["motions"]["atomic"]:
        caption += "\nEquivariance requires poses or motor commands, with recurring ego-motions."
    return caption


def label_controls(summary: ProbeSummary) -> dict[str, EncoderSummary]:
    """Return the metrics of the controls under their names in tables and plots."""
    return {f"control: {name}": metrics for name, metrics in summary["controls"].items()}


def _list_rows(summary: ProbeSummary) -> list[ProbeRow]:
    rows = []
    for name, metrics in [*summary["encoders"].items(), *label_controls(summary).items()]:
        classifier = metrics["own_classifier"]
        rows.append(ProbeRow(name, metrics, classifier["accuracy"] if classifier else None))
        if len(metrics["parts"]) > 1:
            for part_name, part_metrics in metrics["parts"].items():
                rows.append(ProbeRow(f"{PART_INDENT}{part_name} part", part_metrics))
    return rows


def _build_table(
    title: str, note: str, columns: Mapping[str, Callable[[ProbeRow], str]], rows: list[ProbeRow]
) -> TextTable:
    cells = [[row.name, *(format_cell(row) for format_cell in columns.values())] for row in rows]
    return TextTable(title, note, [["encoder", *columns], *cells])


def _format_mean_and_std(fractions: list[float] | None) -> str:
    if not fractions:
        return MISSING_VALUE
    text = format_percent(statistics.mean(fractions))
    if len(fractions) > 1:
        text += f" ± {format_percent(statistics.stdev(fractions))}"
    return text


def _build_few_shot_table(summary: ProbeSummary, rows: list[ProbeRow]) -> TextTable:
    columns: ColumnFormatters = {
        "linear probe": lambda row: _format_mean_and_std(row.metrics["accuracy_draws"])
    }
    if len(summary["classes"]) > 5:
        columns["linear probe, top-5"] = lambda row: format_percent(row.metrics["top5"])
    columns["nearest neighbor"] = lambda row: format_percent(row.metrics["nearest_neighbour"])
    note = (
        f"Mean ± standard deviation over {format_count(summary['draws'], 'random draw')} of the "
        f"labeled images. Chance is {format_percent(summary['chance']['accuracy'])}%."
    )
    if any(row.classifier_accuracy is not None for row in rows):
        columns["trained classifier"] = lambda row: format_percent(row.classifier_accuracy)
        note += (
            " An encoder with a trained classifier has also learned from that classifier's labels "
            "during pretraining."
        )
    label_count = format_count(summary["labels_per_class"] or 0, "label")
    return _build_table(f"Few-shot accuracy (%), {label_count} per class", note, columns, rows)


def _build_equivariance_table(summary: ProbeSummary, rows: list[ProbeRow]) -> TextTable:
    columns: ColumnFormatters = {
        "rho, atomic": lambda row: format_number(row.metrics["rho"]["atomic"]),
        "rho, composite": lambda row: format_number(row.metrics["rho"]["composite"]),
        "rho, shuffled": lambda row: format_number(row.metrics["rho_shuffled"]),
        "retrieval (%)": lambda row: format_percent(row.metrics["retrieval"]),
    }
    note = (
        "An affine map, fitted on other scenes, predicts the features after an ego-motion. Rho is "
        "its error relative to the change in the features. Lower is better, but noise scores about "
        "0.7, so rho is meaningful only below its value for shuffled frame pairs. Retrieval is how "
        "often the predicted features find the correct view of the same scene. Chance is "
        f"{format_percent(summary['chance']['retrieval'])}%, and a prediction that stays near the "
        "first frame scores below chance."
    )
    return _build_table("Equivariance to ego-motion", note, columns, rows)


def _build_invariance_table(rows: list[ProbeRow]) -> TextTable:
    columns: ColumnFormatters = {
        "light": lambda row: format_number(row.metrics["invariance"]["light"]),
        "shift": lambda row: format_number(row.metrics["invariance"]["shift"]),
        "viewpoint": lambda row: format_number(row.metrics["invariance"]["viewpoint"]),
    }
    note = (
        "The transformations are dimming, a shift by 1/8 of the image size, and a later frame of "
        "the clip. 1 means that the features do not change, 0 that they change as much as between "
        "unrelated images, and a negative value that they change more."
    )
    return _build_table("Invariance", note, columns, rows)


def _build_rank_table(summary: ProbeSummary, rows: list[ProbeRow]) -> TextTable:
    rank_columns: ColumnFormatters = {
        "effective rank": lambda row: format_number(row.metrics["effective_rank"], 1),
        "dimensions": lambda row: str(row.metrics["dim"]),
    }
    rank_note = "The effective rank is the number of dimensions along which the features vary."
    if not summary["chance"]["completion_rank"]:
        return _build_table("Effective rank", rank_note, rank_columns, rows)
    columns: ColumnFormatters = {
        "completion rank (%)": lambda row: format_percent(row.metrics["completion_rank"]),
        "copy baseline (%)": lambda row: format_percent(row.metrics["copy_rank"]),
        **rank_columns,
    }
    note = (
        "The features of two frames are extrapolated to a third. The completion rank is the "
        "percentage of candidates that are closer to the prediction than the true third frame. "
        f"Lower is better, and chance is 50%. The baseline copies the second frame. {rank_note}"
    )
    return _build_table("Sequence completion and effective rank", note, columns, rows)


def build_probe_tables(summary: ProbeSummary) -> list[TextTable]:
    """Return a table for each group of metrics that the data supports."""
    rows = _list_rows(summary)
    tables = []
    if summary["draws"]:
        tables.append(_build_few_shot_table(summary, rows))
    if summary["motions"]["atomic"]:
        tables.append(_build_equivariance_table(summary, rows))
    return [*tables, _build_invariance_table(rows), _build_rank_table(summary, rows)]
