"""Training with Stable-Baselines3: the batched `VecEnv`, `GlimpseExtractor` and the PPO agents."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import egoview
from egoview.agents.evaluation.evaluator import evaluate_agent_groups
from egoview.agents.evaluation.results import EvaluatedAgent
from egoview.agents.training import ppo_loop

pytestmark = pytest.mark.usefixtures("no_reports")
ENV_ID = "egoview/PanoramaRecognition-v0"
POLICY_KWARGS = {"features_extractor_class": egoview.GlimpseExtractor}


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (ENV_ID, {"history": True, "reward": "each"}),
        ("egoview/RoomRecognition-v0", {}),
        ("egoview/EgoVideo-v0", {"max_episode_steps": 4}),
    ],
)
def test_sb3_env_matches_dummy_vec_env(hint_panorama_directory, room_world, env_id, settings):
    world = hint_panorama_directory if env_id == ENV_ID else room_world
    settings = {"world": world, "size": 8, **settings}
    envs = egoview.make_sb3_env(env_id, 3, seed=5, **settings)
    reference_envs = VecMonitor(DummyVecEnv([lambda: gym.make(env_id, **settings)] * 3))
    reference_envs.seed(5)
    np.testing.assert_equal(envs.reset(), dict(reference_envs.reset()))
    envs.action_space.seed(0)
    for _ in range(9):
        actions = np.array([envs.action_space.sample() for _ in range(3)])
        observation, rewards, dones, infos = envs.step(actions)
        expected_observation, *expected_outputs, expected_infos = reference_envs.step(actions)
        for info in (*infos, *expected_infos):
            info.get("episode", {}).pop("t", None)  # The wall-clock time.
        np.testing.assert_equal(observation, dict(expected_observation))
        np.testing.assert_equal([rewards, dones], expected_outputs)
        np.testing.assert_equal(infos, expected_infos)
        np.testing.assert_equal(envs.reset_infos, reference_envs.unwrapped.reset_infos)


def test_sb3_env_supports_reset_options_masks_and_rendering(hint_panorama_directory):
    envs = egoview.make_sb3_env(ENV_ID, 2, world=hint_panorama_directory, render_mode="rgb_array")
    envs.set_options([{"scene": 3, "pose": (0, 30)}, {"scene": 4, "pose": (60, 0)}])
    assert envs.reset()["body"][:, 0].tolist() == [30, 0]
    assert [info["scene"] for info in envs.reset_infos] == [3, 4]
    moves = envs.get_attr("moves")[0]
    assert envs.env_method("action_masks")[0][: len(moves)].tolist() == list(moves[:, 1] <= 0)
    assert envs.render().ndim == 3


def test_make_sb3_env_rejects_other_packages_environments():
    with pytest.raises(ValueError, match="egoview's"):
        egoview.make_sb3_env("CartPole-v1")


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [(PPO, ENV_ID), (A2C, ENV_ID), (RecurrentPPO, ENV_ID), (PPO, "egoview/EgoVideo-v0")],
)
def test_algorithm_trains_with_default_policy(hint_panorama_directory, algorithm, env_id):
    policy = "MultiInputLstmPolicy" if algorithm is RecurrentPPO else "MultiInputPolicy"
    options = {} if algorithm is A2C else {"n_steps": 8, "batch_size": 64, "n_epochs": 1}
    envs = egoview.make_sb3_env(env_id, world=hint_panorama_directory)
    model = algorithm(policy, envs, **options).learn(64)
    mean_return, _ = evaluate_policy(model, model.get_env(), 8)
    assert 0 <= mean_return <= (1 if env_id == ENV_ID else 200)


@pytest.mark.parametrize("algorithm", [DQN, MaskablePPO])
def test_discrete_algorithm_trains_with_classifier(hint_panorama_directory, trained_run, algorithm):
    settings = {"size": 8, "grid": "8x3", "classifier": trained_run}
    envs = egoview.make_sb3_env(ENV_ID, world=hint_panorama_directory, **settings)
    options = {"buffer_size": 256} if algorithm is DQN else {"n_steps": 8, "n_epochs": 1}
    model = algorithm("MultiInputPolicy", envs, policy_kwargs=POLICY_KWARGS, **options).learn(160)
    world = egoview.open_world(hint_panorama_directory, "val")
    evaluation = evaluate_agent_groups({"model": [EvaluatedAgent(model)]}, world, "val", **settings)
    if algorithm is MaskablePPO:  # It never takes a move that a limit blocks.
        assert np.diff(evaluation.primary_results.poses, axis=1).any(axis=2).all()


def test_ppo_learns_where_to_look(hint_panorama_directory, column_mean_encoder, hint_env_settings):
    settings = {**hint_env_settings, "encoder": column_mean_encoder, "history": True}
    envs = egoview.make_sb3_env(ENV_ID, 128, world=hint_panorama_directory, **settings)
    options = {"n_steps": 6, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3, "seed": 0}
    model = PPO("MultiInputPolicy", envs, policy_kwargs=POLICY_KWARGS, ent_coef=0.12, **options)
    # The number of steps that it needs differs between processors, as it does between seeds.
    for _ in range(4):
        model.learn(80_000, reset_num_timesteps=False)
        policies = egoview.evaluate(model, hint_panorama_directory, **settings)["policies"]
        if policies["agent"]["accuracy"][-1] > 0.85:
            break
    assert policies["agent"]["accuracy"][-1] > 0.85 > policies["random-moves"]["accuracy"][-1]


@pytest.mark.parametrize("history", [False, True])
def test_extractor_preserves_pretrained_encoder(
    hint_panorama_directory, trained_run, history, tmp_path
):
    envs = egoview.make_sb3_env(ENV_ID, world=hint_panorama_directory, size=8, history=history)
    policy_kwargs = {**POLICY_KWARGS, "features_extractor_kwargs": {"encoder": str(trained_run)}}
    model = PPO("MultiInputPolicy", envs, n_steps=8, policy_kwargs=policy_kwargs).learn(64)
    model.save(tmp_path / "model")
    extractor = PPO.load(tmp_path / "model").policy.features_extractor
    encoder = egoview.load_encoder(trained_run)
    torch.testing.assert_close(extractor.encoder.state_dict(), encoder.state_dict(), rtol=0, atol=0)

    observation = envs.reset()
    images = torch.tensor(observation["image"][:, 0] if history else observation["image"])
    expected = torch.layer_norm(encoder(images.permute(0, 3, 1, 2) / 255), [256])
    features = model.policy.extract_features(model.policy.obs_to_tensor(observation)[0])
    torch.testing.assert_close(features[:, :256], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["ppo", "recurrent-ppo"])
def test_ppo_run_learns_and_acts_like_its_sb3_model(
    hint_panorama_directory, column_mean_encoder, hint_env_settings, name, tmp_path, monkeypatch
):
    models = []
    create_model = ppo_loop._create_model

    def create_and_record_model(*arguments):
        models.append(create_model(*arguments))
        return models[-1]

    monkeypatch.setattr(ppo_loop, "_create_model", create_and_record_model)
    numpy_rng_state = np.random.get_state()[1].copy()  # noqa: NPY002
    options = {"agent": name, "encoder": column_mean_encoder, "steps": 400, **hint_env_settings}
    run = egoview.train(hint_panorama_directory, tmp_path, **options)
    assert (np.random.get_state()[1] == numpy_rng_state).all()  # noqa: NPY002

    agent_groups = {
        "run": [EvaluatedAgent(egoview.load_agent(run, encoder=column_mean_encoder))],
        "model": [EvaluatedAgent(models[0])],
    }
    world = egoview.open_world(hint_panorama_directory, "test")
    evaluation = evaluate_agent_groups(
        agent_groups, world, "test", encoder=column_mean_encoder, history=name == "ppo"
    )
    (run_results,), (model_results,) = evaluation.episode_results.values()
    np.testing.assert_array_equal(run_results.poses, model_results.poses)
    np.testing.assert_array_equal(run_results.answers, model_results.answers)
    assert run_results.is_correct[:, -1].mean() > 0.6  # Chance is one third.
