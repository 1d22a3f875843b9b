import csv
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest
from PIL import Image

import egoview
from egoview.core.training.run_directory import Run

QUICK_OPTIONS = {"size": 8, "grid": "8x1", "steps": 8, "starts": 2}
AGENTS = ["planner", "random", "sweep", "oracle"]
MARKUP_NAME = r"=1+1 & \input{x} 50% $a_b$"
"""A row name that a spreadsheet, LaTeX and Matplotlib would each interpret unless it is escaped."""


class Comparison(NamedTuple):
    output_directory: Path
    summary: dict


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def comparison(hint_panorama_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("comparison")
    episode_paths = [output_directory / f"episodes.{suffix}" for suffix in ("csv", "GIF", "mp4")]
    summary = egoview.compare(
        hint_panorama_directory,
        output_directory,
        agents=AGENTS,
        seeds=2,
        episodes=episode_paths,
        **QUICK_OPTIONS,
    )
    return Comparison(output_directory, summary)


def test_compare_exports_same_metrics_in_every_format(comparison):
    output_directory, summary = comparison
    assert json.loads((output_directory / "results.json").read_text()) == summary
    assert list(summary["policies"]) == AGENTS
    glimpse_rows = read_csv_rows(output_directory / "episodes.csv")
    latex = (output_directory / "results.tex").read_text()
    assert len(glimpse_rows) == len(AGENTS) * 2 * summary["episodes"] * 3
    for result_row in read_csv_rows(output_directory / "results.csv"):
        policy = summary["policies"][result_row["policy"]]
        is_correct = [
            row["answer"] == row["label"]
            for row in glimpse_rows
            if (row["policy"], row["glimpse"]) == (result_row["policy"], result_row["glimpses"])
        ]
        expected_accuracy = np.mean(is_correct)
        assert float(result_row["accuracy"]) == policy["accuracy"][int(result_row["glimpses"]) - 1]
        assert float(result_row["accuracy"]) == pytest.approx(expected_accuracy)
        assert f"{100 * expected_accuracy:.1f}" in latex
        assert [(run["seed"], run["steps"]) for run in policy["training"]] == [(0, 8), (1, 8)]
    assert "oracle (upper bound)" in latex
    assert "oracle (upper bound)" in (output_directory / "report.html").read_text()
    initial_states = {
        (row["episode"], row["scene"], row["azimuth"])
        for row in glimpse_rows
        if row["glimpse"] == "1"
    }
    assert len(initial_states) == summary["episodes"]
    assert (output_directory / "stopping.pdf").read_bytes().startswith(b"%PDF")
    with av.open(str(output_directory / "episodes.mp4")) as video:
        assert len([*video.decode()]) == 12 * 3
    assert Image.open(output_directory / "episodes.GIF").n_frames == 12 * 3


def test_compare_groups_finished_runs_by_seed(
    run_cli, comparison, hint_panorama_directory, tmp_path
):
    runs_directory = comparison.output_directory / "runs" / "cnn"
    runs = [run for name in AGENTS[:2] for run in sorted((runs_directory / name).iterdir())]
    stdout = run_cli(
        "compare", hint_panorama_directory, "--out", tmp_path, "--starts", 2, "--runs", *runs
    )
    summary = json.loads((tmp_path / "results.json").read_text())
    expected_policies = {name: comparison.summary["policies"][name] for name in AGENTS[:2]}
    assert summary["policies"] == expected_policies
    assert "planner minus policy" in stdout


def test_compare_resume_keeps_finished_runs_and_rejects_changed_options(
    comparison, hint_panorama_directory, tmp_path, monkeypatch
):
    output_directory = shutil.copytree(comparison.output_directory, tmp_path / "out")

    def run_compare(**options):
        return egoview.compare(hint_panorama_directory, output_directory, **options)

    weights_path = output_directory / "runs/cnn/planner/seed-0/weights.safetensors"
    modification_time = weights_path.stat().st_mtime_ns
    (output_directory / "runs/cnn/sweep/seed-1/config.json").unlink()
    with pytest.raises(ValueError, match="never overwritten"):
        run_compare(agents=AGENTS, seeds=2, **QUICK_OPTIONS)
    with pytest.raises(ValueError, match=r"different steps \(8\)"):
        run_compare(agents=AGENTS, resume=True, **QUICK_OPTIONS | {"steps": 9})
    with pytest.raises(ValueError, match="different agent sweep"):
        run_compare(agents={"sweep": "one-view"}, resume=True, **QUICK_OPTIONS)
    with pytest.raises(ValueError, match="never overwritten"):
        run_compare(runs=[weights_path.parent], resume=True)
    # The sweep must reuse the random agent's recognizer, so no training may run.
    monkeypatch.delattr("egoview.agents.training.staged_trainer.EpisodeStageSpec.run")
    summary = run_compare(agents=AGENTS, seeds=2, resume=True, **QUICK_OPTIONS)
    assert summary["pairs"] == comparison.summary["pairs"]
    assert weights_path.stat().st_mtime_ns == modification_time


def test_compare_opens_dataset_with_options_of_run(run_cli, room_world, tmp_path):
    run = egoview.train("rooms", tmp_path / "run", count=30, steps=2, size=8)
    summary = run_cli("compare", "rooms", "--runs", run, "--out", tmp_path / "out", "--json")
    assert summary["scenes"] == (room_world.splits == "test").sum()


def test_compare_folds_evaluate_every_scene_without_leakage(view_set_directory, tmp_path):
    summary = egoview.compare(
        view_set_directory, tmp_path, agents=["random"], seeds=1, folds=2, steps=2, size=8
    )
    assert (summary["split"], summary["scenes"], summary["left_out"]) == ("2 folds", 10, 0)
    first_hashes, second_hashes = (
        Run.open(directory).training_hashes for directory in tmp_path.glob("runs/cnn/random/*")
    )
    assert first_hashes and second_hashes
    assert not first_hashes & second_hashes


def test_compare_pretraining_uses_part_of_budget_and_no_labels(hint_panorama_directory, tmp_path):
    options = {"agents": ["random"], "seeds": 1, "scenes_per_class": 2, **QUICK_OPTIONS}
    summary = egoview.compare(
        hint_panorama_directory, tmp_path, encoders=["drlim", "cnn"], **options
    )
    assert list(summary["policies"]) == ["random on drlim", "random on cnn"]
    configs = [
        Run.open(tmp_path / "runs" / name / "seed-0").config
        for name in ("drlim/pretraining", "drlim/random", "cnn/random")
    ]
    assert [config["training"]["steps"] for config in configs] == [6, 2, 8]
    encoder_config, agent_config, scratch_config = configs
    assert agent_config["training"]["pretraining_seconds"] == encoder_config["training"]["seconds"]
    assert agent_config["seen"]["training"] == scratch_config["seen"]["training"]
    assert len(agent_config["seen"]["training"]) == 6
    assert len(agent_config["seen"]["pretraining"]) == 66


def test_compare_escapes_row_names_and_matches_classes_by_name(
    trained_run, hint_panorama_directory, tmp_path
):
    dataset = shutil.copytree(
        hint_panorama_directory, tmp_path / "data", ignore=shutil.ignore_patterns("blue")
    )
    (dataset / "red").rename(dataset / "RED")
    summary = egoview.compare(dataset, tmp_path / "out", runs={MARKUP_NAME: trained_run}, starts=8)
    original_summary = egoview.evaluate(egoview.load_agent(trained_run), starts=8)
    expected_accuracy = original_summary["policies"]["agent"]["per_class"]["red"]
    accuracy = summary["policies"][MARKUP_NAME]["per_class"]["RED"]
    assert accuracy == pytest.approx(expected_accuracy, abs=0.3)
    assert read_csv_rows(tmp_path / "out" / "classes.csv")[0]["policy"] == f"'{MARKUP_NAME}"
    expected_latex = r"=1+1 \& \textbackslash{}input\{x\} 50\% \$a\_b\$"
    assert expected_latex in (tmp_path / "out" / "results.tex").read_text()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"agents": ["random", "clever"]}, "no agent 'clever'"),
        ({"agents": ["random", "random"]}, "different names"),
        ({"encoders": ["cnn", "nothing"]}, "no encoder 'nothing'"),
        ({"encoders": ["supervised"]}, "needs labels"),
        ({"folds": 1}, "folds must be"),
        ({"seeds": 0}, "seeds must be"),
        ({"confidence": 90}, "confidence must be"),
        ({"episodes": ["episodes.avi"]}, ".csv, .gif, .mp4"),
        ({"color": 1}, "no option color"),
        ({"agent": "random"}, "no option agent"),
        ({"encoder": "hog"}, "for agents that are not runs"),
    ],
)
def test_compare_rejects_invalid_options_before_training(
    hint_panorama_directory, tmp_path, options, expected_message
):
    with pytest.raises(ValueError, match=expected_message):
        egoview.compare(hint_panorama_directory, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_compare_passes_augmentation_to_pretraining_and_batch_to_training(
    hint_panorama_directory, tmp_path
):
    options = {"agents": "random", "encoders": "drlim", "seeds": 1, "steps": 8, "size": 8}
    egoview.compare(
        hint_panorama_directory, tmp_path, augmentation=0.7, batch=16, starts=1, **options
    )
    pretraining_record, training_record = (
        Run.open(tmp_path / "runs" / "drlim" / name / "seed-0").config["training"]
        for name in ("pretraining", "random")
    )
    assert (pretraining_record["augmentation"], training_record["batch"]) == (0.7, 16)


def test_compare_explains_pretraining_error(hint_panorama_directory, tmp_path):
    expected_message = r"pretraining with drlim failed: augmentation .* run pretrain separately"
    with pytest.raises(ValueError, match=expected_message):
        egoview.compare(
            hint_panorama_directory, tmp_path, encoders="drlim", augmentation=9, **QUICK_OPTIONS
        )
