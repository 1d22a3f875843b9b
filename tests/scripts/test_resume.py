"""Resuming interrupted jobs."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import egoview
from egoview.core.training.metric_logger import read_log_entries
from egoview.core.training.resume import describe_job
from egoview.core.training.session import TrainingSession

TRAIN_OPTIONS = {"size": 8, "grid": "8x1", "window": "5x1", "steps": 10, "batch": 16}
PRETRAIN_OPTIONS = {"size": 8, "length": 6, "steps": 9, "batch": 24, "report": False}


@pytest.fixture(autouse=True)
def fast_training(monkeypatch):
    """Write a checkpoint after every step, and skip most of the validation and the report."""
    for target, value in {
        "core.training.resume.CHECKPOINT_INTERVAL_SECONDS": 0,
        "core.training.session.VALIDATION_COUNT": 3,
        "scripts.commands.train._write_validation_report": lambda *_: None,
        "agents.training.policy_fitting.CALIBRATION_EPISODE_COUNT": 1,
    }.items():
        monkeypatch.setattr(f"egoview.{target}", value)


@pytest.fixture
def dataset(hint_panorama_directory):
    return hint_panorama_directory


@contextmanager
def record_steps(interrupt_step=None):
    """Yield a list that gains an item for each step. Step `interrupt_step` raises Ctrl-C."""
    steps, original_record_step = [], TrainingSession.record_step

    def record_step(*arguments, **keywords):
        steps.append(None)
        if len(steps) == interrupt_step:
            raise KeyboardInterrupt
        return original_record_step(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingSession, "record_step", record_step)
        yield steps


def interrupt_command(step, command, *arguments, **options):
    with record_steps(step), pytest.raises(KeyboardInterrupt):
        command(*arguments, **options)


def assert_same_run(expected_directory, actual_directory):
    directories = expected_directory, actual_directory
    weights = (load_file(directory / "weights.safetensors") for directory in directories)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    expected_log, actual_log = (
        [(step, stage, *metrics) for step, _, stage, metrics in read_log_entries(directory)]
        for directory in directories
    )
    assert actual_log == expected_log
    assert len(list(actual_directory.glob("events.*"))) == 1
    suffixes = {path.suffix for path in actual_directory.iterdir()}
    assert suffixes.isdisjoint({".pt", ".lock", ".partial"})


@pytest.mark.parametrize(
    ("command_name", "options", "interrupt_steps"),
    [
        # Within the view stage, at its end, and within the episode stage.
        ("train", TRAIN_OPTIONS, (4, 5, 2)),
        ("train", TRAIN_OPTIONS | {"agent": "random", "light_jitter": 0.2}, (9,)),
        ("train", TRAIN_OPTIONS | {"agent": "lookahead", "recipe": "end-to-end"}, (5,)),
        ("pretrain", PRETRAIN_OPTIONS | {"labels_per_class": 2}, (5,)),
        ("pretrain", PRETRAIN_OPTIONS | {"method": "dbm"}, (4, 3, 3)),
        ("pretrain", PRETRAIN_OPTIONS | {"method": "deconv"}, (5,)),
    ],
)
def test_resumed_run_equals_uninterrupted_run(
    command_name, options, interrupt_steps, dataset, tmp_path
):
    command = getattr(egoview, command_name)
    command(dataset, tmp_path / "expected", **options)
    for step in interrupt_steps:
        interrupt_command(step, command, dataset, tmp_path / "resumed", resume=True, **options)
    with record_steps() as steps:
        command(dataset, tmp_path / "resumed", resume=True, **options)
    assert len(steps) == options["steps"] - sum(interrupt_steps) + len(interrupt_steps)
    assert_same_run(tmp_path / "expected", tmp_path / "resumed")


def test_ppo_resumes_from_last_rollout(dataset, column_mean_encoder, tmp_path):
    options = TRAIN_OPTIONS | {"agent": "recurrent-ppo", "batch": None, "steps": 20}
    options["encoder"] = column_mean_encoder
    egoview.train(dataset, tmp_path / "expected", **options)
    interrupt_command(12, egoview.train, dataset, tmp_path / "resumed", **options)
    with record_steps() as steps:
        egoview.train(dataset, tmp_path / "resumed", resume=True, **options)
    assert len(steps) == 12
    assert_same_run(tmp_path / "expected", tmp_path / "resumed")


def test_compare_resumes_within_run_that_reused_cached_stage(dataset, tmp_path):
    agents = ["lookahead", "random", "lookahead-off"]
    options = TRAIN_OPTIONS | {"agents": agents, "seeds": 1, "starts": 1}
    expected = egoview.compare(dataset, tmp_path / "expected", **options)
    interrupt_command(12, egoview.compare, dataset, tmp_path / "resumed", **options)
    assert (tmp_path / "resumed/runs/cnn/random/seed-0/checkpoint.pt").exists()
    actual = egoview.compare(dataset, tmp_path / "resumed", resume=True, **options)
    assert actual["pairs"] == expected["pairs"]
    for agent in agents:
        run_path = f"runs/cnn/{agent}/seed-0"
        assert_same_run(tmp_path / "expected" / run_path, tmp_path / "resumed" / run_path)


def test_minutes_budget_resumes_from_elapsed_time(dataset, tmp_path, monkeypatch):
    fake_time = SimpleNamespace(perf_counter=count().__next__)
    monkeypatch.setattr("egoview.core.training.clock.time", fake_time)
    options = PRETRAIN_OPTIONS | {"steps": None, "minutes": 1}
    interrupt_command(40, egoview.pretrain, dataset, tmp_path, **options)
    with record_steps() as steps:
        egoview.pretrain(dataset, tmp_path, resume=True, **options)
    assert 5 < len(steps) < 22


def test_job_started_before_an_option_existed_resumes(dataset, tmp_path):
    interrupt_command(3, egoview.train, dataset, tmp_path, **TRAIN_OPTIONS)
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    stored_keys = {"stage", "history", "marks", "weights", "ranks", "moments", "begin"}
    assert set(checkpoint["state"]) == stored_keys
    assert checkpoint["job"].pop("fps") is None
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    (tmp_path / "job.json").write_text(json.dumps(checkpoint["job"]))
    with record_steps() as steps:
        egoview.train(dataset, tmp_path, resume=True, **TRAIN_OPTIONS)
    assert len(steps) == 8


HANG_AFTER_CHECKPOINT = """
import json, sys, time, egoview
from egoview.core.training import resume
from egoview.core.training.checkpoints import CheckpointManager

original_save = CheckpointManager.save
CheckpointManager.save = lambda *arguments: original_save(*arguments) or time.sleep(600)
# Only the end of the first stage then writes a checkpoint, however slow the machine is.
resume.CHECKPOINT_INTERVAL_SECONDS = 600
egoview.train(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_job_releases_directory_lock(signal_number, dataset, tmp_path):
    arguments = [dataset, tmp_path, json.dumps(TRAIN_OPTIONS)]
    with subprocess.Popen([sys.executable, "-c", HANG_AFTER_CHECKPOINT, *arguments]) as process:
        try:
            while not (tmp_path / "checkpoint.pt").exists() and process.poll() is None:
                time.sleep(0.05)
            with pytest.raises(egoview.EgoviewError, match="another job is writing"):
                egoview.train(dataset, tmp_path, resume=True, **TRAIN_OPTIONS)
        finally:
            process.send_signal(signal_number)
    with pytest.raises(egoview.EgoviewError, match="pass resume=True"):
        egoview.train(dataset, tmp_path, **TRAIN_OPTIONS)
    with record_steps() as steps:
        run = egoview.train(dataset, tmp_path, resume=True, **TRAIN_OPTIONS)
    assert run.config["training"]["steps"] == 10
    assert len(steps) == 3


def test_full_disk_leaves_last_checkpoint_intact(dataset, tmp_path, monkeypatch):
    sync_counter = count()

    def fail_after_five_syncs(descriptor):
        if next(sync_counter) >= 5:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    egoview.pretrain(dataset, tmp_path / "expected", **PRETRAIN_OPTIONS)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*checkpoint\.pt"):
        patch.setattr(os, "fsync", fail_after_five_syncs)
        egoview.pretrain(dataset, tmp_path / "resumed", **PRETRAIN_OPTIONS)
    with record_steps() as steps:
        egoview.pretrain(dataset, tmp_path / "resumed", resume=True, **PRETRAIN_OPTIONS)
    assert len(steps) == 5
    assert_same_run(tmp_path / "expected", tmp_path / "resumed")


def test_resume_rejects_different_job_or_bad_checkpoint_without_changing_files(
    dataset, write_noise_image, tmp_path
):
    run_directory = tmp_path / "run"
    moved_dataset = shutil.copytree(dataset, tmp_path / "moved")

    def resume_job(data=moved_dataset, **overrides):
        return egoview.train(data, run_directory, resume=True, **TRAIN_OPTIONS | overrides)

    def read_files():
        return {path: path.read_bytes() for path in run_directory.iterdir()}

    interrupt_command(3, egoview.train, dataset, run_directory, **TRAIN_OPTIONS)
    original_files = read_files()
    for name, value in {"seed": 1, "encoder": "mlp"}.items():
        with pytest.raises(egoview.EgoviewError, match=f"different {name}"):
            resume_job(**{name: value})
    modified_dataset = shutil.copytree(dataset, tmp_path / "modified")
    for index in range(10):
        write_noise_image(modified_dataset / "red" / f"{index}.png", (32, 64))
    with pytest.raises(egoview.EgoviewError, match="different data"):
        resume_job(modified_dataset)
    assert read_files() == original_files

    checkpoint_path = run_directory / "checkpoint.pt"
    torch.save(torch.load(checkpoint_path) | {"format": 99}, checkpoint_path)
    with pytest.raises(egoview.DataError, match="Upgrade egoview"):
        resume_job()
    checkpoint_path.write_bytes(original_files[checkpoint_path][:1000])
    with pytest.raises(egoview.DataError, match="is corrupt"):
        resume_job()
    checkpoint_path.unlink()
    with record_steps() as steps:
        assert resume_job().config == resume_job().config
    assert len(steps) == TRAIN_OPTIONS["steps"]
    with pytest.raises(egoview.EgoviewError, match="different steps"):
        resume_job(steps=11)


def test_resume_leaves_unrelated_directory_unchanged(dataset, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(egoview.EgoviewError, match="no run to resume"):
        egoview.train(dataset, tmp_path, resume=True, **TRAIN_OPTIONS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_describe_job_hashes_frozen_weights_and_plugin_source(tmp_path):
    def describe_encoder(encoder):
        return describe_job({"encoder": encoder, "out": tmp_path}, "data")

    first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    assert describe_encoder(first) == describe_encoder(second)
    first.requires_grad_(False)
    second.requires_grad_(False)
    assert describe_encoder(first) != describe_encoder(second)
    plugin_path = tmp_path / "mine.py"
    plugin_path.write_text("A = 1")
    original_job = describe_encoder(f"{plugin_path}:A")
    plugin_path.write_text("A = 2")
    assert describe_encoder(f"{plugin_path}:A") != original_job
