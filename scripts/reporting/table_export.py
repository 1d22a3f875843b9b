"""Exports an evaluation's metrics as JSON, CSV and LaTeX."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from egoview.agents.evaluation.summary import EvaluationSummary
from egoview.core.formatting import escape_csv_cell
from egoview.scripts.reporting.evaluation_tables import (
    build_evaluation_tables,
    format_evaluation_caption,
)

RESULTS_JSON_FILENAME = "results.json"
LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    **dict.fromkeys(map(chr, [*range(32), 127]), " "),
}


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` to a new file, escaping text that a spreadsheet would run as a formula."""
    with path.open("x", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file).writerows(
            [escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )


def write_results_json(output_directory: Path, summary: Mapping[str, object]) -> None:
    (output_directory / RESULTS_JSON_FILENAME).write_text(json.dumps(summary, indent=1) + "\n")


def _iterate_accuracy_rows(summary: EvaluationSummary) -> Iterator[list[object]]:
    yield [
        *("policy", "bound", "glimpses", "accuracy", "low", "high"),
        *("first_leads_by", "lead_low", "lead_high", "error", "log_loss"),
    ]
    for name, policy in summary["policies"].items():
        difference, calibration = summary["differences"].get(name), policy["calibration"]
        for index, accuracy in enumerate(policy["accuracy"]):
            row = [name, policy["bound"], index + 1, accuracy, *policy["interval"][index]]
            if difference:
                row += [difference["difference"][index], *difference["interval"][index]]
            else:
                row += [None, None, None]
            if calibration:
                row += [calibration["error"][index], calibration["log_loss"][index]]
            else:
                row += [None, None]
            yield row


def _iterate_class_rows(summary: EvaluationSummary) -> Iterator[list[object]]:
    yield ["policy", "class", "accuracy"]
    for name, policy in summary["policies"].items():
        for class_name, accuracy in policy["per_class"].items():
            yield [name, class_name, accuracy]


def _iterate_stopping_rows(summary: EvaluationSummary) -> Iterator[list[object]]:
    yield ["policy", "confidence", "glimpses", "accuracy"]
    for name, policy in summary["policies"].items():
        if policy["stopping"]:
            for point in policy["stopping"]["curve"]:
                yield [name, point["confidence"], point["glimpses"], point["accuracy"]]


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text` literally, without joining two hyphens into a dash."""
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(LATEX_ESCAPES)))


def format_latex_tables(summary: EvaluationSummary) -> str:
    """Return the evaluation's tables as `booktabs` tables."""
    lines = [r"% Needs \usepackage{booktabs}."]
    for title, note, rows in build_evaluation_tables(summary).values():
        header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in rows)
        caption = escape_latex(f"{title}. {format_evaluation_caption(summary)} {note}")
        column_alignments = "l" + "r" * (len(rows[0]) - 1)
        lines += [
            r"\begin{table*}",
            r"\centering\footnotesize",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{column_alignments}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{table*}", ""),
        ]
    return "\n".join(lines)


def export_tables(output_directory: Path, summary: EvaluationSummary) -> None:
    """Write results.json, results.tex, results.csv, classes.csv and stopping.csv."""
    write_results_json(output_directory, summary)
    (output_directory / "results.tex").write_text(format_latex_tables(summary), "utf-8", "replace")
    write_csv(output_directory / "results.csv", _iterate_accuracy_rows(summary))
    write_csv(output_directory / "classes.csv", _iterate_class_rows(summary))
    write_csv(output_directory / "stopping.csv", _iterate_stopping_rows(summary))
