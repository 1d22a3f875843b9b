"""Training an agent into a run directory, and loading it again."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import egoview
from egoview.agents.training.augmentation import GlimpseAugmentation
from egoview.agents.training.data_module import SplitData
from egoview.agents.training.episode_loss import EpisodeLoss
from egoview.agents.training.initial_states import InitialStates
from egoview.envs.sensors.view_cache_factory import open_view_cache
from egoview.envs.tasks.recognition import RecognitionTask

pytestmark = pytest.mark.usefixtures("no_reports")
ENV_ID = "egoview/PanoramaRecognition-v0"
PLUGIN_SOURCE = """
import torch, egoview
class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.LazyLinear(6), torch.nn.BatchNorm1d(6))

class TurnRight(egoview.Policy):
    def forward(self, memory, belief, moves, mask):
        return (moves[:, 0] - moves[:, 1].abs()).expand(mask.shape)
"""


def load_weights(run):
    return load_file(run.path / "weights.safetensors")


def test_train_is_deterministic_per_seed_and_preserves_global_rng(
    trained_run, hint_panorama_directory, tmp_path
):
    rng_state = torch.get_rng_state()
    seed_zero_weights = load_weights(trained_run)
    for seed in (0, 1):
        run = egoview.train(
            hint_panorama_directory, tmp_path / str(seed), steps=40, size=8, grid="8x3", seed=seed
        )
        weights = load_weights(run)
        is_identical = all(torch.equal(weights[key], seed_zero_weights[key]) for key in weights)
        assert is_identical == (seed == 0)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_run_config_records_settings_and_training_hashes(trained_run, hint_panorama_directory):
    config = json.loads((trained_run.path / "config.json").read_text())
    assert (config["format"], config["classes"]) == (1, ["blue", "green", "red"])
    assert (config["environment"]["grid"], config["training"]["steps"]) == ([8, 3], 40)
    assert config["moves"] == egoview.load_agent(trained_run).moves.tolist()
    train_world = egoview.open_world(hint_panorama_directory, "train")
    assert set(config["seen"]["training"]) == set(train_world.hashes)


@pytest.mark.parametrize("defect", ["newer format", "config", "weights", "missing weights"])
def test_load_agent_rejects_corrupt_or_newer_run(trained_run, tmp_path, defect):
    run_directory = shutil.copytree(trained_run, tmp_path / "copy")
    if defect == "newer format":
        (run_directory / "config.json").write_text(json.dumps({**trained_run.config, "format": 2}))
    elif defect == "missing weights":
        (run_directory / "weights.safetensors").unlink()
    else:
        next(run_directory.glob(f"{defect}.*")).write_text("corrupt")
    with pytest.raises(egoview.DataError, match="copy"):
        egoview.load_agent(run_directory)


def test_predict_matches_training_rollout(trained_run, hint_panorama_directory):
    agent = egoview.load_agent(trained_run)
    world = egoview.open_world(hint_panorama_directory, "val")
    task = RecognitionTask(world, agent.settings)
    split = SplitData(task, open_view_cache(world, agent.settings, task.motion_model))
    initial_states = InitialStates(np.arange(6), 4 * np.arange(6))
    rollout = (
        EpisodeLoss(agent, split, GlimpseAugmentation()).eval().collect_rollout(initial_states)
    )
    env = gym.make(ENV_ID, world=world, size=8, grid="8x3")
    temperatures = agent.calibration.temperatures
    state = None
    for episode, (scene, location) in enumerate(zip(*initial_states, strict=True)):
        pose = task.motion_model.get_poses(location)
        observation, _ = env.reset(options={"scene": scene, "pose": pose})
        for logits, temperature in zip(rollout.logits[:, episode], temperatures, strict=True):
            action, state = agent.predict(observation, state)
            expected_belief = (logits / temperature).softmax(0)
            np.testing.assert_allclose(agent.belief(state), expected_belief, atol=1e-4)
            assert env.unwrapped.action_masks()[action[0]]
            observation, *_ = env.step(action)


def test_predict_rejects_other_image_size(trained_run, hint_panorama_directory):
    observation, _ = gym.make(ENV_ID, world=hint_panorama_directory).reset()
    with pytest.raises(ValueError, match=r"size=\(8, 8\)"):
        egoview.load_agent(trained_run).predict(observation)


def test_run_serves_as_encoder_and_classifier(trained_run, hint_panorama_directory, tmp_path):
    env = gym.make(
        ENV_ID, world=hint_panorama_directory, size=8, encoder=trained_run, classifier=trained_run
    )
    observation, _ = env.reset(seed=0)
    assert (observation["features"].shape, observation["belief"].shape) == ((256,), (3,))

    run = egoview.train(hint_panorama_directory, tmp_path, encoder=trained_run, steps=np.int64(3))
    assert run.config["environment"]["size"] == [8, 8]
    assert run.config["seen"]["pretraining"] == trained_run.config["seen"]["training"]
    weights, original_weights = load_weights(run), load_weights(trained_run)
    encoder_keys = [key for key in weights if "encoder" in key]
    assert all(torch.equal(weights[key], original_weights[key]) for key in encoder_keys)


def test_finetune_leaves_frozen_layers_unchanged(hint_panorama_directory, tmp_path):
    encoder = egoview.load_encoder("timm:test_resnet", size=32, pretrained=False)
    run = egoview.train(hint_panorama_directory, tmp_path, encoder=encoder, finetune=1, steps=4)
    initial, trained = encoder.state_dict(), egoview.load_agent(run).encoder.state_dict()
    changed_keys = [key for key in initial if not torch.equal(initial[key], trained[key])]
    assert {key.split(".")[1] for key in changed_keys} == {"layer4"}


def test_load_agent_requires_custom_code_to_be_passed_again(hint_panorama_directory, tmp_path):
    plugin_path = tmp_path / "plugin.py"
    plugin_path.write_text(PLUGIN_SOURCE)
    encoder, policy = f"{plugin_path}:Net", f"{plugin_path}:TurnRight"
    run = egoview.train(
        hint_panorama_directory, tmp_path / "run", encoder=encoder, agent=policy, size=4, steps=8
    )
    for incomplete_options in ({}, {"encoder": encoder}, {"policy": policy}):
        with pytest.raises(ValueError, match=r"name the (encoder|policy) again"):
            egoview.load_agent(run, **incomplete_options)
    summary = egoview.evaluate(run, encoder=encoder, policy=policy)
    assert summary["policies"]["agent"] == summary["policies"]["sweep"]


def test_train_rejects_test_split(hint_panorama_directory, tmp_path):
    with pytest.raises(egoview.DataError, match="never trained on"):
        egoview.train(egoview.open_world(hint_panorama_directory, "test"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_train_stops_on_nan_features_without_writing_weights(hint_panorama_directory, tmp_path):
    nan_encoder = egoview.from_function(lambda images: np.full((len(images), 2), np.nan))
    with pytest.raises(egoview.EgoviewError, match="NaN"):
        egoview.train(hint_panorama_directory, tmp_path, encoder=nan_encoder, steps=5)
    assert not (tmp_path / "weights.safetensors").exists()
