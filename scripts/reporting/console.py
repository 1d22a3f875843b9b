"""Prints each command's summary to standard output, as text and tables."""

import io
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import cast

from rich.console import Console
from rich.table import Table

from egoview.core.cache.cleanup import CacheReport
from egoview.core.formatting import format_count, format_truncated_list
from egoview.scripts.reporting.evaluation_tables import (
    build_evaluation_tables,
    format_evaluation_caption,
)
from egoview.scripts.reporting.probe_tables import build_probe_tables, format_probe_caption
from egoview.scripts.reporting.summaries import (
    ClipsSummary,
    DatasetSummary,
    RecordingSummary,
    ReportedEvaluationSummary,
    ReportedProbeSummary,
    RunSummary,
    WorldSummary,
)
from egoview.scripts.reporting.table_format import TextTable

MAX_LIST_LENGTH = 40
PARAGRAPH_WIDTH = 80
UNLIMITED_WIDTH = 1000
"""A console width at which Rich truncates no cell. A narrow terminal wraps the lines instead."""


def _create_console(width: int | None = None) -> Console:
    """Return a console that prints file and class names literally, never as markup."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)


def _create_table(*headers: str) -> Table:
    """Return a borderless table whose columns after the first are right-aligned."""
    table = Table(*headers, box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _wrap_paragraph(text: str) -> str:
    return textwrap.fill(text, PARAGRAPH_WIDTH, break_on_hyphens=False)


def _print_tables(caption: str, text_tables: Iterable[TextTable], report_path: str | None) -> None:
    console = _create_console(UNLIMITED_WIDTH)
    console.print(caption)
    for title, note, (header, *rows) in text_tables:
        table = _create_table(*header)
        for row in rows:
            table.add_row(*row)
        console.print(f"\n{title}")
        console.print(table)
        console.print(_wrap_paragraph(note))
    if report_path:
        console.print(f"\nReport: {report_path}")


def print_evaluation(summary: ReportedEvaluationSummary) -> None:
    tables = build_evaluation_tables(summary).values()
    _print_tables(format_evaluation_caption(summary), tables, summary["report"])


def print_probe(summary: ReportedProbeSummary) -> None:
    _print_tables(format_probe_caption(summary), build_probe_tables(summary), summary["report"])


def _describe_clips(summary: ClipsSummary) -> list[str]:
    totals = [format_count(summary["clips"], "clip"), format_count(summary["frames"], "frame")]
    if summary["seconds"]:
        minutes, seconds = divmod(round(summary["seconds"]), 60)
        totals.append(f"{minutes} min {seconds} s")
    totals.append(format_count(summary["gaps"], "gap"))
    lines = [f"Recordings ({summary['kind']}): {', '.join(totals)}"]
    if len(cameras := summary.get("cameras", ())) > 1:
        lines.append(
            f"Camera: {summary['camera']} (all: {', '.join(cameras)}; choose with --camera)"
        )
    if summary["posed"]:
        scale_note = "" if summary["metric"] else ", with no metric scale"
        lines.append(f"Poses: for {format_count(summary['posed'], 'frame')}{scale_note}")
    if summary["commands"]:
        frame_count = format_count(summary["commanded"], "frame")
        command_names = format_truncated_list(summary["commands"], 8)
        lines.append(f"Motor commands: {command_names}, for {frame_count}")
    if not summary["posed"] and not summary["commands"]:
        lines.append("There are no poses and no motor commands.")
    if summary.get("columns"):
        roles = ", ".join(f"{role}={name}" for role, name in summary["columns"].items())
        unused_note = f". Not used: {', '.join(summary['unused'])}" if summary["unused"] else ""
        lines.append(f"Columns: {roles}{unused_note}")
    if summary["turning"]:
        lines.append(_wrap_paragraph(summary["turning"]["verdict"]))
    return [*lines, *summary.get("notes", ())]


def _describe_world(summary: WorldSummary) -> list[str]:
    totals = [
        format_count(summary["scenes"], "scene"),
        format_count(len(summary["classes"]), "class", "es"),
    ]
    if summary["unlabelled"]:
        totals.append(f"{summary['unlabelled']:,} unlabeled")
    azimuth_count, elevation_count = summary["grid"]
    lines = [
        f"{summary['kind'].capitalize()}: {', '.join(totals)}",
        f"Default grid: {azimuth_count}x{elevation_count} (azimuths x elevations)",
    ]
    if len(summary["classes"]) < 2:
        lines.append(
            "Training an agent requires at least two classes: use a directory for each class, or "
            "a CSV file with the columns file and label."
        )
    return lines


def _print_split_counts(console: Console, summary: DatasetSummary) -> None:
    table = _create_table("class", *summary["splits"])
    class_rows = list(summary["per_class"].items())[:MAX_LIST_LENGTH]
    for name, counts in [*class_rows, ("(all)", summary["splits"])]:
        table.add_row(name, *(f"{count:,}" for count in counts.values()))
    console.print(table)
    if "twin" in summary["splits"]:
        console.print("twin: duplicates and relatives of held-out scenes, excluded from train.")
    if "gap" in summary["splits"]:
        console.print("gap: unused frames that separate the splits in time.")


def _print_grouping(console: Console, summary: DatasetSummary) -> None:
    for entry in summary["grouping"]:
        console.print(
            f"Kept in one split by {entry['reason']}: {entry['scenes']:,} in "
            f"{format_count(entry['groups'], 'group')}, such as "
            f"{format_truncated_list(entry['examples'][0], 3)}"
        )
    if not summary["grouping"]:
        console.print("Grouping: no related scenes were found.")


def print_dataset(summary: WorldSummary | ClipsSummary) -> None:
    console = _create_console()
    if "clips" in summary:
        lines = [*_describe_clips(cast(ClipsSummary, summary)), "\nFrames per split:"]
    else:
        lines = [*_describe_world(summary), "\nScenes per split:"]
    console.print("\n".join(lines))
    _print_split_counts(console, summary)
    _print_grouping(console, summary)
    console.print(f"Skipped files: {len(summary['skipped']):,}")
    for skipped_file in summary["skipped"][:MAX_LIST_LENGTH]:
        console.print(f"  {skipped_file['file']}: {skipped_file['reason']}")
    if max(len(summary["skipped"]), len(summary["classes"])) > MAX_LIST_LENGTH:
        console.print(f"Lists are truncated to {MAX_LIST_LENGTH} rows. --json prints all rows.")
    console.print(f"Preview image: {summary['sheet']}")


def print_training(summary: RunSummary) -> None:
    arguments = [summary["run"]]
    for role, plugin_name in summary["own_code"].items():
        arguments += [f"--{role}", plugin_name]
    _create_console().print(
        f"Trained for {format_count(summary['steps'], 'step')} in {summary['seconds']:.0f} s. "
        f"To evaluate on the test split: egoview evaluate {shlex.join(arguments)}"
    )


def print_pretraining(summary: RunSummary) -> None:
    encoder = shlex.quote("::".join([summary["run"], *summary["own_code"].values()]))
    _create_console().print(
        f"Pretrained for {format_count(summary['steps'], 'step')} in {summary['seconds']:.0f} s.\n"
        f"To evaluate the features on the test split: egoview probe {encoder}\n"
        f"To train an agent on them: egoview train DATA --encoder {encoder} --out RUN"
    )


def print_recording(summary: RecordingSummary) -> None:
    _create_console().print(
        f"Wrote {format_count(summary['clips'], 'clip')} ({summary['frames']:,} frames) to "
        f"{summary['out']}. Each clip is an MP4 file with a CSV log of its poses and motor "
        "commands. pretrain, probe, inspect and open_clips read the directory."
    )


def _format_byte_count(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.1f} MB"


def print_caches(report: CacheReport) -> None:
    """Print a row for each combination of cache kind, state and dataset."""
    console, caches = _create_console(UNLIMITED_WIDTH), report["caches"]
    console.print(f"Cache directory: {report['folder']}")
    if not caches:
        console.print("Found no caches.")
        return
    byte_counts: Counter[tuple[str, str, str]] = Counter()
    for cache in caches:
        state = "cleared" if cache["cleared"] else "in use" if cache["in_use"] else ""
        byte_counts[cache["kind"], state, ", ".join(cache["data"])] += cache["bytes"]
    table = _create_table("kind", "size")
    table.add_column("state")
    table.add_column("dataset")
    for (kind, state, datasets), byte_count in byte_counts.most_common():
        table.add_row(kind, _format_byte_count(byte_count), state, datasets)
    console.print(table)
    remaining_size = _format_byte_count(report["bytes"])
    if report["cleared_bytes"] is None:
        console.print(f"{remaining_size} in total. --clear deletes the caches that are not in use.")
        return
    console.print(f"Cleared {_format_byte_count(report['cleared_bytes'])}.")
    if any(cache["in_use"] for cache in caches):
        console.print(f"Kept {remaining_size} that a running program has in use.")
