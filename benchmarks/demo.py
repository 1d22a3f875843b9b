"""Time `egoview demo` as a new user runs it: in a new process, with an empty cache.

Usage: python benchmarks/demo.py [SEED...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time

from timing import print_table

from egoview.scripts.reporting.evaluation_tables import build_accuracy_table

for seed in sys.argv[1:] or ["0"]:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-m", "egoview", "demo", "--json", "--seed", seed],
            env={**os.environ, "EGOVIEW_CACHE": f"{directory}/cache", "HF_HUB_OFFLINE": "1"},
            cwd=directory,
            stdout=subprocess.PIPE,
            check=True,
        )
        print(f"\nSeed {seed}: {time.perf_counter() - start_time:.0f} s from start to finish\n")
    header, *rows = build_accuracy_table(json.loads(process.stdout)).rows
    print_table(header, rows)
