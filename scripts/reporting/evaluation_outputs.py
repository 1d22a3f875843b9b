"""Writes the output directory of `evaluate` and `compare`."""

from pathlib import Path

from matplotlib import rc_context

from egoview.agents.evaluation.results import Evaluation
from egoview.scripts.reporting import evaluation_report
from egoview.scripts.reporting.comparison_plots import plot_comparisons
from egoview.scripts.reporting.summaries import REPORT_FILENAME, ReportedEvaluationSummary
from egoview.scripts.reporting.table_export import RESULTS_JSON_FILENAME, export_tables

OUTPUT_FILENAMES = (
    REPORT_FILENAME,
    RESULTS_JSON_FILENAME,
    "results.csv",
    "results.tex",
    "classes.csv",
    "stopping.csv",
    "accuracy.pdf",
    "stopping.pdf",
    "calibration.pdf",
)
TRUETYPE_PDF_FONTS = 42
"""Matplotlib's `pdf.fonttype` for TrueType. Many conferences reject the default, Type 3 fonts."""


def write_evaluation_outputs(
    output_directory: Path, evaluation: Evaluation
) -> ReportedEvaluationSummary:
    """Write the report, the tables and the plots of `evaluation`, and return its summary."""
    output_directory.mkdir(parents=True, exist_ok=True)
    report_path = output_directory / REPORT_FILENAME
    summary: ReportedEvaluationSummary = {**evaluation.summarize(), "report": str(report_path)}
    export_tables(output_directory, summary)
    evaluation_report.write_report(report_path, evaluation, summary)
    with rc_context({"pdf.fonttype": TRUETYPE_PDF_FONTS}):
        for name, figure in plot_comparisons(summary).items():
            figure.savefig(output_directory / f"{name}.pdf")
    return summary
