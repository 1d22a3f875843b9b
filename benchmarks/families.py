"""Compare every encoder and pretraining method, after one minute of training each.

    EGOVIEW_DATA=... python benchmarks/families.py [--minutes 1] [--only ROW...] [--out DIRECTORY]

Runs are single-threaded, one per core. Results that exist in --out are reused. Inference
throughput is measured last, on all cores.
"""

import argparse
import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import DATA_DIRECTORY, measure_throughputs, print_table

import egoview
from egoview.core.runtime.devices import fork_seeded_rng
from egoview.core.runtime.thread_pool import get_cpu_count
from egoview.core.training.frozen_encoder import FrozenEncoder
from egoview.representations.encoders.provenance import get_encoder_provenance
from egoview.representations.objectives.registry import resolve_method
from egoview.representations.training.pretraining import create_initial_encoder
from egoview.scripts.reporting.table_format import format_number, format_percent

DATASETS = {
    "ModelNet10": {"data": DATA_DIRECTORY / "ModelNet10", "size": 32},
    "scene15": {"data": DATA_DIRECTORY / "scene15", "size": 64, "kind": "pictures"},
    "toys": {"data": "toys", "size": 32},
}
HANDCRAFTED = ["pixels", "color-histogram", "color-invariant", "hog", "gabor"]
METHODS = """pca sift-pyramid sparse-coding psd deconv rbm dbm autoencoder stacked-autoencoder
unrolled denoising transforming context mae parts sfa temporal drlim ssfa equiv equiv+drlim
equisteady mlp lenet alexnet vit dpm supervised""".split()  # noqa: SIM905
NETWORKS = ("mlp", "lenet", "alexnet", "vit")
ROW_TITLES = {
    "unrolled": "`autoencoder` from `rbm`",
    **{row: f"`equisteady` on `{row}`" for row in NETWORKS},
    **{row: f"`{row}`, from all the labels" for row in ("dpm", "supervised")},
}
AGENT_STEPS = 600
RHO_FRAME_COUNT = 6000


def get_method_and_encoder(row, directory):
    """Return a row's pretraining method and initial encoder."""
    if row == "unrolled":
        return "autoencoder", directory / "rbm"
    return ("equisteady", row) if row in NETWORKS else (row, None)


def is_applicable(row, dataset_name):
    """Return False for a video method on photographs."""
    objective = (
        None if row in HANDCRAFTED else resolve_method(get_method_and_encoder(row, Path())[0])
    )
    return dataset_name != "scene15" or objective is None or objective.sample in (None, "frame")


def get_or_pretrain_encoder(row, dataset_name, output_directory, minutes):
    if row in HANDCRAFTED:
        return row
    run, (method, encoder) = (
        output_directory / dataset_name / row,
        get_method_and_encoder(row, output_directory / dataset_name),
    )
    if not (run / "config.json").exists():
        shutil.rmtree(run, ignore_errors=True)
        options = {"method": method, "encoder": encoder, "minutes": minutes, "report": False}
        egoview.pretrain(out=run, **DATASETS[dataset_name], **options)
    return run


def compute_metrics(row, dataset_name, output_directory, minutes):
    """Return one row's metrics on one dataset, cached in a JSON file."""
    metrics_path, data = output_directory / dataset_name / f"{row}.json", DATASETS[dataset_name]
    if metrics_path.exists():
        return json.loads(metrics_path.read_text())
    encoders, metrics = (
        {"trained": get_or_pretrain_encoder(row, dataset_name, output_directory, minutes)},
        {},
    )
    if row not in HANDCRAFTED:
        trained = egoview.load_encoder(encoders["trained"])
        metrics["seconds"] = get_encoder_provenance(trained).training_seconds
        if dataset_name != "toys":
            with fork_seeded_rng(0):
                arguments = (
                    *get_method_and_encoder(row, output_directory / dataset_name),
                    trained.input_size,
                    None,
                    trained.classes,
                )
                encoders["untrained"] = create_initial_encoder(*arguments)
    options = {"frames": RHO_FRAME_COUNT, "draws": 1} if dataset_name == "toys" else {"frames": 100}
    metrics |= egoview.probe(encoders, **data, **options, report=False)["encoders"]
    if dataset_name == "toys":
        shutil.rmtree(directory := output_directory / "agents" / row, ignore_errors=True)
        agent = egoview.train(
            "toys", directory, encoder=encoders["trained"], size=32, steps=AGENT_STEPS
        )
        metrics["agent"] = egoview.evaluate(agent, starts=8)["policies"]["agent"]["accuracy"][-1]
    metrics_path.parent.mkdir(parents=True, exist_ok=True)
    metrics_path.write_text(json.dumps(metrics))
    return metrics


def format_accuracy(metrics):
    if metrics is None:
        return "-"
    initial = (
        f" ({format_percent(metrics['untrained']['accuracy'])})" if "untrained" in metrics else ""
    )
    return format_percent(metrics["trained"]["accuracy"]) + initial


def format_row(row, cells, images, output_directory):
    toys = cells[row, "toys"]
    rho, shuffled_rho = toys["trained"]["rho"]["atomic"], toys["trained"]["rho_shuffled"]
    frozen = FrozenEncoder(
        egoview.load_encoder(get_or_pretrain_encoder(row, "toys", output_directory, 0)), (32, 32)
    )
    return [
        ROW_TITLES.get(row, f"`{row}`"),
        *(
            format_accuracy(cells.get((row, dataset_name)))
            for dataset_name in ("ModelNet10", "scene15")
        ),
        f"{format_number(rho)} ({format_number(shuffled_rho)})",
        format_percent(toys["agent"]),
        round(toys["seconds"]) if "seconds" in toys else "-",
        float(f"{measure_throughputs({row: lambda: len(frozen(images))}, round_count=3)[row]:.2g}"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument(
        "--only", nargs="+", choices=HANDCRAFTED + METHODS, default=HANDCRAFTED + METHODS
    )
    parser.add_argument("--out", type=Path, default=Path("runs/families"))
    arguments = parser.parse_args()
    if not DATASETS["scene15"]["data"].is_dir():
        parser.error("set EGOVIEW_DATA to the directory that holds ModelNet10 and scene15")
    rows, cpu_count = arguments.only, get_cpu_count()
    jobs = [
        (row, dataset_name)
        for row in rows
        for dataset_name in DATASETS
        if is_applicable(row, dataset_name)
    ]
    dependent_jobs = [job for job in jobs if job[0] == "unrolled"]
    initial_jobs = [job for job in jobs if job not in dependent_jobs] + [
        ("rbm", dataset_name) for _, dataset_name in dependent_jobs
    ]
    output_directory, cells = arguments.out / f"{arguments.minutes:g}-minutes", {}
    images = egoview.open_clips("toys", "test", size=32).frames[:1024]
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "EGOVIEW_THREADS"), "1")
    with ProcessPoolExecutor(cpu_count, multiprocessing.get_context("spawn")) as pool:
        for job_group in (dict.fromkeys(initial_jobs), dependent_jobs):
            futures = {
                job: pool.submit(compute_metrics, *job, output_directory, arguments.minutes)
                for job in job_group
            }
            cells |= {job: future.result() for job, future in futures.items()}
    print_table(
        ["", "ModelNet10", "`scene15`", "Rho", "Agent", "Seconds", "Images/s"],
        (format_row(row, cells, images, output_directory) for row in rows),
    )


if __name__ == "__main__":
    main()
