"""Reproduce the agent accuracy tables in docs/results.md.

Usage: python benchmarks/accuracy.py TABLE... [--out runs/accuracy]

Runs that exist in --out are evaluated without retraining. five-glimpses needs the runs of
ModelNet10, and pretrained-motion-model needs those of chain-ModelNet10.
"""

import argparse
from pathlib import Path

import numpy as np
from timing import DATA_DIRECTORY, print_table

import egoview
from egoview.agents.evaluation.evaluator import evaluate_agent_groups
from egoview.agents.evaluation.statistics import compute_bootstrap_estimates
from egoview.scripts.experiments.run_groups import load_run_groups
from egoview.scripts.reporting.evaluation_tables import (
    build_evaluation_tables,
    format_evaluation_caption,
)
from egoview.scripts.reporting.table_format import format_with_interval

ABLATIONS = Path(__file__).with_name("ablations.py")
MODELNET = {"data": DATA_DIRECTORY / "ModelNet10", "minutes": 10}
ALL_POLICIES = {
    "agents": [
        *("planner", "lookahead", "lookahead-off", "infogain", "equivariant", "fixed-path"),
        *("sweep", "no-revisits", "random", "random-average", "one-view", "oracle", "all-views"),
    ],
    "seeds": 1,
}
FEW_SHOT = {
    "agents": ["lookahead", "lookahead-off"],
    "encoders": ["equisteady", "cnn", "drlim", "ssfa", "equiv"],
    "scenes_per_class": 10,
    "finetune": "all",
    "seeds": 1,
    "starts": 8,
}
DINO = "timm:vit_small_patch14_dinov2.lvd142m"
TABLES = {
    "ModelNet10": {**MODELNET, **ALL_POLICIES, "seeds": 3},
    "focus": {
        **MODELNET,
        "agents": ["planner", f"{ABLATIONS}:Focused", f"{ABLATIONS}:Unfocused", "lookahead"],
        "seeds": 1,
    },
    "room-panoramas": {**ALL_POLICIES, "data": "room-panoramas", "minutes": 1.5},
    "rooms": {**ALL_POLICIES, "data": "rooms", "minutes": 1.5, "starts": 8},
    "sun360-rooms": {
        **ALL_POLICIES,
        "data": DATA_DIRECTORY / "sun360-rooms",
        "encoders": [DINO],
        "steps": 500,
    },
    "eth80": {**ALL_POLICIES, "data": DATA_DIRECTORY / "eth80", "steps": 300, "folds": 2},
    "chain-ModelNet10": {**FEW_SHOT, "data": DATA_DIRECTORY / "ModelNet10", "minutes": 2},
    "chain-rooms": {**FEW_SHOT, "data": "rooms", "minutes": 1},
}
TABLES["augmented"] = {
    **TABLES["chain-rooms"],
    "agents": ["lookahead"],
    "encoders": ["equisteady", "cnn", "drlim", "ssfa"],  # equiv collapses.
    "augmentation": 2,
}


def evaluate_five_glimpses(output_directory):
    """Evaluate ModelNet10's three-glimpse runs with five glimpses."""
    names = "planner", "lookahead", "random"
    runs = [
        run
        for name in names
        for run in sorted(output_directory.glob(f"ModelNet10/runs/cnn/{name}/*"))
    ]
    groups = load_run_groups(runs, "auto")
    val, test = (egoview.open_world(MODELNET["data"], split) for split in ("val", "test"))
    val_evaluation = evaluate_agent_groups({"planner": groups["planner"]}, val, "val", glimpses=5)
    evaluation = evaluate_agent_groups(groups, test, "test", glimpses=5)
    summary = evaluation.summarize()
    curves = (
        result["policies"]["planner"]["stopping"]["curve"]
        for result in (val_evaluation.summarize(), summary)
    )
    points = [
        [
            f"{val_point['confidence']:.2f}",
            f"{100 * val_point['change']:+.2f}",
            f"{test_point['glimpses']:.2f}",
        ]
        + [f"{100 * test_point[key]:.2f}" for key in ("accuracy", "change")]
        for val_point, test_point in zip(*curves, strict=True)
    ]
    print_table(["Stopping threshold", "Change on val", "Glimpses", "Accuracy", "Change"], points)
    is_correct = {
        name: np.stack(
            [seed.is_correct[:, [glimpses - 1]] for seed in evaluation.episode_results[name]],
            axis=1,
        )
        for name, glimpses in (("planner", 2), ("random", 4))
    }
    planner, random = compute_bootstrap_estimates(
        is_correct, evaluation.primary_results.scenes
    ).values()
    difference = planner.subtract(random)
    print(
        "planner with 2 minus random with 4:",
        format_with_interval(*difference.mean, *difference.interval, "+"),
    )
    return summary


def compare_pretrained_motion_models(output_directory):
    """Run `equivariant` on frozen pretrained encoders, so that it uses their motion models."""
    runs = output_directory / "chain-ModelNet10/runs"
    encoders = {name: runs / name / "pretraining/seed-0" for name in ("equisteady", "equiv")}
    options = {"agents": ["equivariant", "random"], "seeds": 1, "steps": 1000, "starts": 8}
    return egoview.compare(
        MODELNET["data"],
        output_directory / "pretrained-motion-model",
        encoders=encoders,
        resume=True,
        **options,
    )


DERIVED_TABLES = {
    "five-glimpses": evaluate_five_glimpses,
    "pretrained-motion-model": compare_pretrained_motion_models,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=[*TABLES, *DERIVED_TABLES])
    parser.add_argument("--out", type=Path, default=Path("runs/accuracy"))
    arguments = parser.parse_args()
    for name in arguments.tables:
        if name in TABLES:
            # The ablation adds two agents to ModelNet10's first seed.
            output_directory = arguments.out / ("ModelNet10" if name == "focus" else name)
            summary = egoview.compare(out=output_directory, resume=True, **TABLES[name])
        else:
            summary = DERIVED_TABLES[name](arguments.out)
        print(f"\n{name}. {format_evaluation_caption(summary)}")
        for title, _, (header, *rows) in build_evaluation_tables(summary).values():
            print(f"\n{title}\n")
            print_table(header, rows)


if __name__ == "__main__":
    main()
