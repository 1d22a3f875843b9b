"""Measure how long `planner` takes to match RecurrentPPO's 10-minute accuracy on ModelNet10.

Usage: python benchmarks/time_to_accuracy.py

Each budget is a separate run with a full learning rate schedule. Finished runs are reused.
"""

import tempfile
from pathlib import Path

from timing import find_dataset, print_table

import egoview
from egoview.scripts.reporting.table_format import format_with_interval

OUTPUT_DIRECTORY = Path("runs/time-to-accuracy")
BUDGETS = [("recurrent-ppo", 600), *(("planner", seconds) for seconds in (5, 10, 20, 30))]

world, runs = egoview.open_world(find_dataset("ModelNet10")), {}
for agent, seconds in BUDGETS:
    name = f"{agent}-{seconds}"
    runs[name] = OUTPUT_DIRECTORY / name
    if not (runs[name] / "config.json").exists():
        egoview.train(world, runs[name], agent=agent, minutes=seconds / 60)
with tempfile.TemporaryDirectory() as directory:
    result = egoview.compare(world, directory, runs=runs)
rows, baseline = [], next(iter(runs))
for name, metrics in result["policies"].items():
    (training,), gain = metrics["training"], result["pairs"][name].get(baseline)
    accuracy_text = format_with_interval(metrics["accuracy"][-1], metrics["interval"][-1])
    gain_text = format_with_interval(gain["difference"], gain["interval"], "+") if gain else ""
    speedup = result["policies"][baseline]["training"][0]["seconds"] / training["seconds"]
    rows.append(
        [
            name,
            f"{training['seconds']:.1f}",
            training["steps"],
            accuracy_text,
            gain_text,
            f"{speedup:.0f}x",
        ]
    )
print_table(["Run", "Seconds", "Steps", "3 glimpses", "Gain", "Speedup"], rows)
