"""Measure process start-up times, also relative to `import torch`.

    python benchmarks/startup_time.py [MESHES]

The default dataset is ModelNet10. Each program runs once first, which fills the caches and
compiles the kernels. The timed rounds are interleaved, and the median is reported.
"""

import compileall
import os
import statistics
import subprocess
import sys
import time
from importlib import import_module

from timing import ROUND_COUNT, find_dataset, print_table


def time_process(arguments):
    """Return the wall-clock and CPU seconds of a Python process."""
    start_time, start_cpu_time = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time, sum(os.times()[2:4]) - start_cpu_time


def main():
    data = find_dataset("ModelNet10")
    open_code = f"import egoview; world = egoview.open_world({str(data)!r})"
    programs = {
        "`import torch`": ["-c", "import torch"],
        "`import gymnasium`": ["-c", "import gymnasium"],
        "`import egoview`": ["-c", "import egoview"],
        "`egoview train --help`": ["-m", "egoview", "train", "--help"],
        f"Open {data.name} again": ["-c", open_code],
        "Open it and render a view": ["-c", f"{open_code}; world.render([0], [(0, 0)])"],
    }
    # Compile bytecode as pip does on installation, in case PYTHONDONTWRITEBYTECODE is set.
    for package in ("agents", "core", "envs", "representations", "scripts"):
        compileall.compile_dir(import_module(f"egoview.{package}").__path__[0], quiet=1)
    for arguments in programs.values():
        time_process(arguments)
    rounds = [
        [time_process(arguments) for arguments in programs.values()] for _ in range(ROUND_COUNT)
    ]
    medians = [
        [statistics.median(values) for values in zip(*samples, strict=True)]
        for samples in zip(*rounds, strict=True)
    ]
    rows: list[list[object]] = [[name] for name in programs]
    for row, program_medians in zip(rows, medians, strict=True):
        for seconds, torch_seconds in zip(program_medians, medians[0], strict=True):
            row += f"{seconds:.2f}", f"{seconds / torch_seconds:.2f}"
    print_table(["Process", "Seconds", "Relative", "CPU seconds", "Relative"], rows)


if __name__ == "__main__":
    main()
