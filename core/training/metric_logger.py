"""A run's learning curves, written as CSV and as TensorBoard events."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from egoview.core.formatting import escape_csv_cell
from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext

METRICS_FILENAME = "metrics.csv"
LogEntry = tuple[int, float, str, Mapping[str, float]]
"""(step, seconds, stage name, metrics). A plain tuple, so that `weights_only` can load it."""


class TrainingHistory(NamedTuple):
    """The steps and seconds that training has taken so far, and the entries that it has logged."""

    steps: int = 0
    seconds: float = 0.0
    entries: tuple[LogEntry, ...] = ()

    def truncate_after_stage(self, stage_name: str) -> "TrainingHistory":
        """Return the history as of the end of a stage, whose last step is always logged."""
        for index in reversed(range(len(self.entries))):
            step, seconds, entry_stage_name, _ = self.entries[index]
            if entry_stage_name == stage_name:
                return TrainingHistory(step, seconds, self.entries[: index + 1])
        return TrainingHistory()


class MetricLogger:
    """Writes metrics to TensorBoard, and to metrics.csv with one row for each value.

    Args:
        directory: The run directory.
        distributed: Every rank keeps the history, and only rank 0 writes files.

    Attributes:
        history: Everything logged so far.
    """

    def __init__(self, directory: Path, distributed: DistributedContext = SINGLE_PROCESS) -> None:
        self.history = TrainingHistory()
        self._writes_files = distributed.is_main_process
        if not self._writes_files:
            return
        from torch.utils.tensorboard import SummaryWriter

        directory.mkdir(parents=True, exist_ok=True)
        self._csv_file = (directory / METRICS_FILENAME).open("x", newline="", encoding="utf-8")
        self._csv_writer = csv.writer(self._csv_file)
        self._csv_writer.writerow(["step", "seconds", "stage", "metric", "value"])
        self._summary_writer = SummaryWriter(str(directory))

    def write(
        self, step: int, seconds: float, stage_name: str, metrics: Mapping[str, float]
    ) -> None:
        """Log one entry."""
        entries = (*self.history.entries, (step, seconds, stage_name, metrics))
        self.history = TrainingHistory(step, seconds, entries)
        if not self._writes_files:
            return
        for name, value in metrics.items():
            row = [step, f"{seconds:.2f}", stage_name, escape_csv_cell(name), f"{value:.6g}"]
            self._csv_writer.writerow(row)
            self._summary_writer.add_scalar(f"{stage_name}/{name}", value, step)
        self._csv_file.flush()

    def restore_history(self, history: TrainingHistory) -> None:
        """Adopt `history`, which extends the current one, and write its additional entries."""
        for entry in history.entries[len(self.history.entries) :]:
            self.write(*entry)
        self.history = history

    def close(self) -> None:
        if self._writes_files:
            self._csv_file.close()
            self._summary_writer.close()


def read_log_entries(directory: Path) -> tuple[LogEntry, ...]:
    """Return one entry, with a single metric, for each row of a run's metrics.csv."""
    path = directory / METRICS_FILENAME
    if not path.is_file():
        return ()
    entries = []
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            metrics = {row["metric"]: float(row["value"])}
            entries.append((int(row["step"]), float(row["seconds"]), row["stage"], metrics))
    return tuple(entries)


def read_metrics(directory: Path) -> dict[tuple[str, str], list[tuple[int, float]]]:
    """Return a run's (step, value) points for each (stage name, metric name)."""
    curves = defaultdict(list)
    for step, _, stage_name, metrics in read_log_entries(directory):
        for name, value in metrics.items():
            curves[stage_name, name].append((step, value))
    return dict(curves)
