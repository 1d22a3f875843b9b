"""`run_stages` with and without a stage cache, and the options of each training algorithm."""

import time

import pytest
import torch
from safetensors.torch import load_file

import egoview
from egoview.agents.training import staged_trainer
from egoview.agents.training.options import TrainOptions
from egoview.agents.training.staged_trainer import EpisodeStageSpec, ViewStageSpec
from egoview.agents.training.trainer import Trainer
from egoview.core.training.metric_logger import read_log_entries

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def executed_stage_names(monkeypatch):
    """The names of the stages that run, in order."""
    names = []
    for spec_class in (ViewStageSpec, EpisodeStageSpec):

        def run_and_record(spec, *arguments, run=spec_class.run):
            names.append(spec.key.stage_name)
            return run(spec, *arguments)

        monkeypatch.setattr(spec_class, "run", run_and_record)
    return names


def test_stage_cache_gives_same_weights_as_separate_training(
    hint_panorama_directory, executed_stage_names, tmp_path
):
    trainer = Trainer(egoview.open_world(hint_panorama_directory), TrainOptions(steps=12, size=8))
    stage_cache = {}
    for name, expected_stage_names in {
        "planner": ["views", "episodes"],
        "lookahead": ["views", "episodes"],  # It does not weight the viewpoints as planner does.
        "sweep": ["episodes"],
        "lookahead-off": ["episodes"],
        "random": [],
    }.items():
        executed_stage_names.clear()
        agent = trainer.train_agent(name, tmp_path / name, stage_cache=stage_cache)
        assert executed_stage_names == expected_stage_names
        assert agent.run.config["training"]["steps"] == 12

    for name in ("sweep", "lookahead-off"):
        separate_run = egoview.train(
            hint_panorama_directory, tmp_path / f"{name} separate", agent=name, size=8, steps=12
        )
        expected = load_file(separate_run.path / "weights.safetensors")
        actual = load_file(tmp_path / name / "weights.safetensors")
        # Features are encoded in different batches, which some processors round differently.
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def test_trainer_without_stage_cache_reuses_nothing(
    hint_panorama_directory, executed_stage_names, tmp_path
):
    trainer = Trainer(egoview.open_world(hint_panorama_directory), TrainOptions(steps=4, size=8))
    for name in ("random", "sweep"):
        trainer.train_agent(name, tmp_path / name)
    assert executed_stage_names == ["views", "episodes"] * 2


@pytest.mark.parametrize(
    "options",
    [{"recipe": "both"}, {"batch": 4}, {"light_jitter": -1}, {"scenes_per_class": 0}, {"steps": 0}],
)
def test_train_options_reject_invalid_value(options):
    (name,) = options
    with pytest.raises(ValueError, match=f"{name} must be"):
        TrainOptions(**options)


@pytest.mark.parametrize(("name", "value"), [("batch", 16), ("pose_jitter", 2.5)])
def test_ppo_rejects_unsupported_option(hint_panorama_directory, tmp_path, name, value):
    with pytest.raises(ValueError, match=f"Remove {name}={value}"):
        egoview.train(hint_panorama_directory, tmp_path, agent="ppo", size=8, **{name: value})


def test_minutes_budget_counts_feature_encoding_time(
    hint_panorama_directory, tmp_path, monkeypatch
):
    encoding_seconds = 1.0
    encode_views = staged_trainer._encode_views

    def encode_views_slowly(*arguments):
        time.sleep(encoding_seconds)
        return encode_views(*arguments)

    monkeypatch.setattr(staged_trainer, "_encode_views", encode_views_slowly)
    run = egoview.train(hint_panorama_directory, tmp_path, size=8, minutes=0.01)
    end_seconds = {stage: seconds for _, seconds, stage, _ in read_log_entries(run.path)}
    assert end_seconds["episodes"] - end_seconds["views"] >= encoding_seconds - 0.01
