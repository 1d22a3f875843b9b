"""Transfer pretrained features to scene15, with 6 labels per class.

Usage: python benchmarks/transfer.py [--train NAME...] [--out runs/features]

Every row uses the same label draws. `supervised` trains from scratch on each draw, as does
`rooms, jointly`, which adds video. The others are pretrained once and probed linearly.
"""

import argparse
from pathlib import Path

import numpy as np
from features import (
    FEW_SHOT_SUPERVISED,
    KITTI,
    LABELS_PER_CLASS,
    ROOMS,
    SHORT_STEPS,
    get_or_pretrain_run,
)
from scipy import stats
from timing import DATA_DIRECTORY, print_table

import egoview
from egoview.scripts.reporting.table_format import format_percent

SCENE15 = DATA_DIRECTORY / "scene15"
DRAWS = 10
JOINT_DRAWS = 3
STRONG_AUGMENTATION = {"augmentation": 4}
PRETRAINED_ONCE = {
    "kitti": {**KITTI, "steps": SHORT_STEPS},
    "robot-car": {"data": DATA_DIRECTORY / "robot-car", "steps": SHORT_STEPS},
    "rooms": {**ROOMS, "steps": SHORT_STEPS, "augmentation": 2},
    **{
        f"cifar10, {10 * count:,} labels": {
            **FEW_SHOT_SUPERVISED,
            "data": DATA_DIRECTORY / "cifar10",
            "labels_per_class": count,
            "steps": SHORT_STEPS,
        }
        for count in (10, 100, 400)
    },
}
TRAINED_PER_DRAW = {
    "supervised": ({**FEW_SHOT_SUPERVISED, "data": SCENE15, **STRONG_AUGMENTATION}, DRAWS),
    "rooms, jointly": (
        {
            **ROOMS,
            "labelled": SCENE15,
            "labels_per_class": LABELS_PER_CLASS,
            "steps": SHORT_STEPS,
            **STRONG_AUGMENTATION,
        },
        JOINT_DRAWS,
    ),
}


def format_row(name, scores, baseline):
    """Return a table row. `scores` and `baseline` have top-1 and top-5 accuracy for each draw."""
    scores = np.array(scores)
    cells = [name, len(scores)]
    for values, baseline_values in zip(scores.T, np.array(baseline)[: len(scores)].T, strict=True):
        gains = values - baseline_values
        half_width = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        gain_text = (
            f"{100 * gains.mean():+.1f} ± {format_percent(half_width)}" if gains.any() else ""
        )
        cells += [
            format_percent(values.mean()),
            gain_text,
            f"{values.mean() / baseline_values.mean():.2f}x",
        ]
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", nargs="+", help="name prefixes of the rows to train")
    parser.add_argument("--out", type=Path, default=Path("runs/features"))
    arguments = parser.parse_args()
    runs = {}
    jobs = {name: (options, 1) for name, options in PRETRAINED_ONCE.items()} | TRAINED_PER_DRAW
    for name, (options, draws) in jobs.items():
        if not arguments.train or name.startswith(tuple(arguments.train)):
            directory = arguments.out / "transfer" / name
            runs[name] = [
                get_or_pretrain_run(directory / str(seed), seed=seed, **options)
                for seed in range(draws)
            ]
    if arguments.train:
        return
    all_runs = [run for row_runs in runs.values() for run in row_runs]
    results = egoview.probe(
        all_runs, SCENE15, labels_per_class=LABELS_PER_CLASS, draws=DRAWS, report=False
    )
    metrics_by_row = {name: [results["encoders"][str(run)] for run in runs[name]] for name in runs}
    scores = {
        name: [list(metrics["own_classifier"].values()) for metrics in metrics_by_row[name]]
        for name in TRAINED_PER_DRAW
    }
    for name, metrics in (
        results["controls"] | {name: metrics_by_row[name][0] for name in PRETRAINED_ONCE}
    ).items():
        scores[name] = list(zip(metrics["accuracy_draws"], metrics["top5_draws"], strict=True))
    header = ["", "Draws", "Top-1", "Gain", "Ratio", "Top-5", "Gain", "Ratio"]
    print_table(header, [format_row(name, scores[name], scores["supervised"]) for name in scores])


if __name__ == "__main__":
    main()
