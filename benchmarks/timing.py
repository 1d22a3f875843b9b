"""Shared benchmark code: dataset paths, interleaved throughput measurement and Markdown tables."""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

DATA_DIRECTORY = Path(os.environ.get("EGOVIEW_DATA", ""))
ROUND_COUNT = 7
ROUND_SECONDS = 0.4
type Workload = Callable[[], int]
"""Does some work, and returns the number of items that it processed."""


class Comparison(NamedTuple):
    """The throughput of egoview through one API, and of a baseline, in items per second."""

    benchmark: str
    api: str
    throughput: float
    baseline: str
    baseline_throughput: float


def print_table(header: list[str], rows: Iterable[list[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def print_comparisons(comparisons: Iterable[Comparison]) -> None:
    print_table(
        ["Benchmark", "API", "egoview (items/s)", "Baseline", "Baseline (items/s)", "Ratio"],
        (
            [*row, f"{float(f'{row.throughput / row.baseline_throughput:.3g}'):g}"]
            for row in comparisons
        ),
    )


def find_dataset(name: str) -> Path:
    """Return the path given on the command line, or the dataset `name` in `EGOVIEW_DATA`."""
    if len(sys.argv) > 1 and not sys.argv[1].startswith("-"):
        return Path(sys.argv[1])
    if not (DATA_DIRECTORY / name).is_dir():
        sys.exit(f"Set EGOVIEW_DATA to the directory that contains {name}, or pass a path.")
    return DATA_DIRECTORY / name


def measure_throughputs[Key: Hashable](
    workloads: dict[Key, Workload], round_count: int = ROUND_COUNT
) -> dict[Key, float]:
    """Return each workload's median items per second, after one warm-up call.

    Rounds are interleaved, so that background load slows all the workloads equally.
    """
    samples: dict[Key, list[float]] = {name: [] for name in workloads}
    for workload in workloads.values():
        workload()
    for _ in range(round_count):
        for name, workload in workloads.items():
            item_count, start_time = 0, time.perf_counter()
            while (elapsed_seconds := time.perf_counter() - start_time) < ROUND_SECONDS:
                item_count += workload()
            samples[name].append(item_count / elapsed_seconds)
    return {name: statistics.median(values) for name, values in samples.items()}


def run_worker(create_workload, connection):
    workload = create_workload()
    while connection.recv():
        connection.send(workload())


class MultiprocessWorkload:
    """Runs the workload that `create_workload` returns in several processes at once."""

    def __init__(self, create_workload, process_count):
        context = multiprocessing.get_context("spawn")
        self.connections = []
        for _ in range(process_count):
            parent_end, child_end = context.Pipe()
            arguments = create_workload, child_end
            context.Process(target=run_worker, args=arguments, daemon=True).start()
            child_end.close()
            self.connections.append(parent_end)

    def __call__(self):
        for connection in self.connections:
            connection.send(True)
        return sum(connection.recv() for connection in self.connections)

    def close(self):
        for connection in self.connections:
            connection.send(False)
