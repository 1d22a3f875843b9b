"""Evaluating Stable-Baselines3's models, and using its vector environments and wrappers."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

import egoview
from egoview.agents.evaluation.evaluator import evaluate_agent_groups
from egoview.agents.evaluation.results import EvaluatedAgent

ENV_ID = "egoview/PanoramaRecognition-v0"


def train_model(envs, **policy_kwargs):
    policy_kwargs["features_extractor_class"] = egoview.GlimpseExtractor
    return A2C("MultiInputPolicy", envs, policy_kwargs=policy_kwargs, seed=0).learn(1)


def evaluate_model(model, world, **options):
    return evaluate_agent_groups({"model": [EvaluatedAgent(model)]}, world, "test", **options)


def make_noise_world(labels):
    views = np.random.default_rng(len(labels)).integers(256, size=(len(labels), 4, 8, 8, 3))
    return egoview.world_from_arrays(views.astype(np.uint8), labels)


def test_evaluate_excludes_scenes_that_model_was_trained_on(hint_panorama_directory, tmp_path):
    data = hint_panorama_directory
    model = train_model(egoview.make_sb3_env(ENV_ID, 2, world=egoview.open_world(data), size=8))
    with pytest.raises(egoview.DataError, match="seen in training"):
        egoview.evaluate(model, data, size=8)
    model.save(tmp_path / "model")
    test_envs = egoview.make_sb3_env(ENV_ID, world=data, split="test", size=8)
    loaded_model = A2C.load(tmp_path / "model", test_envs)
    assert egoview.evaluate(loaded_model, data, size=8, starts=1)["left_out"] == 0
    with pytest.raises(ValueError, match="14 moves"):
        egoview.evaluate(loaded_model, data, size=8, window="5x3")


def test_evaluation_uses_training_settings_of_model(hint_panorama_directory, tmp_path):
    settings = {"size": 8, "fov": 100, "glimpses": 2, "history": True}
    model = train_model(egoview.make_sb3_env(ENV_ID, 2, world=hint_panorama_directory, **settings))
    world = egoview.open_world(hint_panorama_directory, "test")
    config = evaluate_model(model, world, starts=1).settings
    assert (config.size, config.fov, config.glimpses) == ((8, 8), 100, 2)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="takes observations"):
        egoview.evaluate(A2C.load(tmp_path / "model"), hint_panorama_directory)


def test_make_sb3_env_accepts_room_count():
    world = egoview.make_sb3_env("egoview/EgoVideo-v0", 2, count=3).get_attr("world")[0]
    assert world.scene_index.total_scene_count == 3


def test_evaluation_matches_model_classes_by_name():
    model = train_model(
        egoview.make_sb3_env(ENV_ID, 2, world=make_noise_world(list("abc")), size=8)
    )
    model.policy.action_net.bias.data[-2] = 100  # It always answers "b".
    results = evaluate_model(model, make_noise_world(list("bc")), size=8).primary_results
    assert {results.classes[answer] for answer in results.answers.flat} == {"b"}


def test_evaluate_applies_vec_normalize_of_model(hint_panorama_directory):
    envs = egoview.make_sb3_env(ENV_ID, world=hint_panorama_directory, size=8)
    envs = VecNormalize(envs, norm_obs_keys=["move"])
    model = train_model(envs)
    observed_moves = []
    predict = model.predict

    def record_and_predict(observation, *arguments, **options):
        observed_moves.append(observation["move"])
        return predict(observation, *arguments, **options)

    model.predict = record_and_predict
    egoview.evaluate(model, hint_panorama_directory, size=8, starts=1)
    assert 0.5 < np.abs(observed_moves).max() <= envs.clip_obs


@pytest.mark.parametrize(
    ("wrap_envs", "policy_kwargs"),
    [
        (VecNormalize, {}),
        (partial(VecFrameStack, n_stack=2), {}),
        (lambda envs: envs, {"normalize_images": False}),
    ],
)
def test_extractor_rejects_images_of_other_range_or_shape(
    hint_panorama_directory, wrap_envs, policy_kwargs
):
    envs = wrap_envs(egoview.make_sb3_env(ENV_ID, world=hint_panorama_directory, size=8))
    with pytest.raises(ValueError, match="GlimpseExtractor"):
        train_model(envs, **policy_kwargs)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_subproc_vec_env_matches_sb3_env(hint_panorama_directory, start_method):
    settings = {"world": egoview.open_world(hint_panorama_directory), "size": 12}
    envs = egoview.make_sb3_env(ENV_ID, 1, seed=3, **settings)
    make_env = partial(gym.make, f"egoview:{ENV_ID}", **settings)
    subprocess_envs = SubprocVecEnv([make_env], start_method)
    try:
        subprocess_envs.seed(3)
        np.testing.assert_equal(dict(subprocess_envs.reset()), envs.reset())
    finally:
        subprocess_envs.close()
