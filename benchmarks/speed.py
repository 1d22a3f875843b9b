"""Print the throughput of every feature and API against another library or a hardware limit.

    xvfb-run -a python benchmarks/speed.py [--only PART...]

Each part runs in its own process. A part whose baseline or dataset is missing is reported.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

from timing import print_comparisons

PARTS = ("panorama", "mesh", "video", "thread", "step", "sb3", "training", "descriptor", "data")


def run_part(part):
    return list(import_module(f"{part}_speed").run_benchmark())


def run_parts(parts, failures):
    for part in parts:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                yield from process.submit(run_part, part).result()
            except (Exception, SystemExit) as error:
                failures.append(f"{part} was not measured: {error!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    failures = []
    print_comparisons(run_parts(parser.parse_args().only, failures))
    sys.exit("\n".join(failures) or None)
