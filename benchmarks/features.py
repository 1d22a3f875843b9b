"""Pretrain with every method on the same network and images, and probe each encoder on test.

Usage: python benchmarks/features.py TABLE [--only NAME...] [--train] [--out runs/features]

Runs that exist in --out are neither retrained nor probed again, so several processes can divide
the runs with --only and --train.
"""

import argparse
import json
import statistics
from collections import defaultdict
from itertools import chain, product
from pathlib import Path

from timing import DATA_DIRECTORY, print_table

import egoview
from egoview.core.training.run_directory import Run
from egoview.representations.objectives.registry import resolve_method
from egoview.scripts.reporting.table_format import format_number, format_percent

LIGHTLY = Path(__file__).with_name("lightly_methods.py")
STEPS = 2500
SHORT_STEPS = 500
LABELS_ONLY_STEPS = 400
LABELS_PER_CLASS = 6
MODELNET = {"data": DATA_DIRECTORY / "ModelNet10"}
KITTI = {"data": DATA_DIRECTORY / "kitti-odometry", "hold_out": "09"}
ROOMS = {"data": "rooms"}
FEW_SHOT_SUPERVISED = {
    "method": "supervised",
    "labels_per_class": LABELS_PER_CLASS,
    "steps": LABELS_ONLY_STEPS,
}
EquiSteady = resolve_method("equisteady")


def make_method_options(*methods, steps=STEPS):
    return {name: {"method": name, "steps": steps} for name in methods}


def remove_loss_term(term):
    class Ablated(EquiSteady):
        def forward(self, batch):
            return {name: loss for name, loss in super().forward(batch).items() if name != term}

    return Ablated


class NoCrops(EquiSteady):
    def __init__(self, encoder, video):
        super().__init__(encoder, video)
        self.crops.requires_grad_(False)


class EqualParts(EquiSteady):
    equivariant_norm = 1.0


ABLATIONS = {
    "equisteady": EquiSteady,
    "no invariant loss": remove_loss_term("invariant"),
    "no equivariant loss": remove_loss_term("equivariant"),
    "no decorrelation": remove_loss_term("decorrelation"),
    "without crop parameters": NoCrops,
    "parts of equal norm": EqualParts,
}
VIDEO_METHODS = "drlim", "ssfa", "equiv", "equisteady"
TABLES = {
    "ModelNet10": (
        MODELNET,
        {
            "supervised": {**FEW_SHOT_SUPERVISED, "augmentation": 1},
            **make_method_options("sfa", "temporal", "drlim", "ssfa", "equiv", "equiv+drlim"),
            "SimCLR": {"method": f"{LIGHTLY}:SimCLR", "steps": STEPS, "augmentation": 1},
            "VICReg": {"method": f"{LIGHTLY}:VICReg", "steps": STEPS, "augmentation": 1},
            **make_method_options("equisteady"),
        },
        (0, 1, 2),
    ),
    "ten-minutes": (MODELNET, {"equisteady": {"minutes": 10}}, (0,)),
    "rooms": (
        ROOMS,
        {"supervised": FEW_SHOT_SUPERVISED, **make_method_options(*VIDEO_METHODS)},
        (0,),
    ),
    "kitti": (
        KITTI,
        {
            "supervised": {
                **FEW_SHOT_SUPERVISED,
                "labelled": DATA_DIRECTORY / "scene15",
                "augmentation": 4,
            },
            **make_method_options(*VIDEO_METHODS, steps=SHORT_STEPS),
        },
        (0,),
    ),
    "ablation": (
        MODELNET,
        {
            name: {"method": objective, "steps": SHORT_STEPS}
            for name, objective in ABLATIONS.items()
        },
        (0,),
    ),
}
COLUMNS = {
    "Linear": lambda metrics: metrics["accuracy"],
    "1-NN": lambda metrics: metrics["nearest_neighbour"],
    "Rho": lambda metrics: metrics["rho"]["atomic"],
    "Composite rho": lambda metrics: metrics["rho"]["composite"],
    "Shuffled rho": lambda metrics: metrics["rho_shuffled"],
    "Retrieval": lambda metrics: metrics["retrieval"],
    "Completion": lambda metrics: metrics["completion_rank"],
    "Copy baseline": lambda metrics: metrics["copy_rank"],
    "Effective rank": lambda metrics: metrics["effective_rank"],
}


def get_or_pretrain_run(run_directory, **options):
    if not (run_directory / "config.json").exists():
        egoview.pretrain(out=run_directory, report=False, **options)
    return run_directory


def format_cell(column, seeds):
    """Format the mean over seeds, followed by each seed's value for the linear probe."""
    values = [COLUMNS[column](metrics) for metrics in seeds]
    if None in values:
        return "-"
    mean = statistics.mean(values)
    if column in ("Rho", "Composite rho", "Shuffled rho", "Effective rank"):
        return format_number(mean, 0 if column == "Effective rank" else 2)
    per_seed = (
        f" ({', '.join(map(format_percent, values))})"
        if column == "Linear" and len(values) > 1
        else ""
    )
    return format_percent(mean) + per_seed


def get_or_probe_runs(runs, results_path, **options):
    """Return the probe results stored in `results_path`, after probing the runs that it lacks."""
    results = json.loads(results_path.read_text()) if results_path.exists() else {"encoders": {}}
    if new_runs := {run.name: run for run in runs if run.name not in results["encoders"]}:
        stored_encoders, results = (
            results["encoders"],
            egoview.probe(new_runs, report=False, **options),
        )
        results["encoders"] |= stored_encoders
        results_path.write_text(json.dumps(results))
    return results


def print_report(runs, results):
    table = {name: [metrics] for name, metrics in results["controls"].items()}
    notes = [f"{results['frames']:,} frames of {results['split']}. Chance: {results['chance']}."]
    for name, seeds in runs.items():
        table[name] = seed_metrics = [results["encoders"][run.name] for run in seeds]
        for part in seed_metrics[0]["parts"]:
            table[f"{name}, {part} part"] = [metrics["parts"][part] for metrics in seed_metrics]
        if seed_metrics[0]["own_classifier"]:
            scores = [
                format_percent(metrics["own_classifier"]["accuracy"]) for metrics in seed_metrics
            ]
            notes.append(f"The classifier of {name} itself: {', '.join(scores)}.")
        training_records = [Run.open(run).config["training"] for run in seeds]
        costs = [(record["steps"], record["seconds"]) for record in training_records]
        notes.append(f"{name}: {costs} steps and seconds.")
    rows = [[name, *(format_cell(column, table[name]) for column in COLUMNS)] for name in table]
    print_table(["", *COLUMNS], rows)
    print("", *notes, results["motions"], sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--only", nargs="+", help="rows, as NAME or NAME-SEED")
    parser.add_argument("--train", action="store_true", help="do not probe")
    parser.add_argument("--out", type=Path, default=Path("runs/features"))
    arguments = parser.parse_args()
    data, methods, seeds = TABLES[arguments.table]
    directory, runs = arguments.out / arguments.table, defaultdict(list)
    for (name, options), seed in product(methods.items(), seeds):
        if not arguments.only or {name, f"{name}-{seed}"} & set(arguments.only):
            runs[name].append(
                get_or_pretrain_run(directory / f"{name}-{seed}", seed=seed, **data, **options)
            )
    if not arguments.train:
        split = "val" if arguments.table == "ablation" else "test"
        print_report(
            runs,
            get_or_probe_runs(chain(*runs.values()), directory / "probe.json", split=split, **data),
        )


if __name__ == "__main__":
    main()
