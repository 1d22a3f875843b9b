"""`EgoVideo-v0` and its exploration task, and walking in rooms."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import egoview
from egoview.envs.tasks.counter_rng import hash_splitmix64, sample_normal
from egoview.envs.tasks.exploration import ExplorationTask

VIDEO_ENV_ID = "egoview/EgoVideo-v0"
ROOM_ENV_ID = "egoview/RoomRecognition-v0"


@pytest.fixture(params=["rooms", "panoramas", "meshes", "views"])
def world(request, room_world, hint_panorama_directory, view_set_directory):
    datasets = {
        "rooms": room_world,
        "panoramas": hint_panorama_directory,
        "meshes": "toys",
        "views": view_set_directory,
    }
    return egoview.open_world(datasets[request.param])


@pytest.mark.filterwarnings("ignore:.*normalized space")
def test_video_env_passes_gymnasium_checker(world):
    noise = {"actuation_noise": 0.2, "odometry_noise": 0.2}
    env = gym.make(VIDEO_ENV_ID, world=world, size=(9, 14), render_mode="rgb_array", **noise)
    check_env(env.unwrapped)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_video_vector_env_matches_sync_vector_env(world, mode):
    settings = {"world": world, "size": 8, "max_episode_steps": 3, "actuation_noise": 0.1}
    native_envs = gym.make_vec(VIDEO_ENV_ID, 3, autoreset_mode=mode, **settings)
    sync_envs = gym.make_vec(VIDEO_ENV_ID, 3, "sync", {"autoreset_mode": mode}, **settings)
    assert data_equivalence(native_envs.reset(seed=5), sync_envs.reset(seed=5))
    native_envs.action_space.seed(0)
    for _ in range(9):
        actions = native_envs.action_space.sample()
        *results, info = native_envs.step(actions)
        *expected_results, expected_info = sync_envs.step(actions)
        assert data_equivalence(tuple(results), tuple(expected_results))
        assert np.allclose(info["pose"], expected_info["pose"])
        _, _, terminated, truncated = results
        assert not terminated.any()
        if mode is AutoresetMode.DISABLED and truncated.any():
            actual, _ = native_envs.reset(options={"reset_mask": truncated.copy()})
            expected, _ = sync_envs.reset(options={"reset_mask": truncated.copy()})
            assert data_equivalence(actual, expected)


def test_observed_image_and_move_match_true_pose(world):
    envs = gym.make_vec(VIDEO_ENV_ID, 16, world=world, size=12)
    _, initial_info = envs.reset(seed=0)
    envs.action_space.seed(0)
    observation, *_, info = envs.step(envs.action_space.sample())
    scenes, poses = info["scene"], info["pose"]
    assert (observation["image"] == world.render(scenes, poses, 12)).all()
    replayed_poses = world.move(scenes, initial_info["pose"], observation["move"].astype(float))
    assert np.allclose(
        world.cameras(scenes, replayed_poses), world.cameras(scenes, poses), atol=1e-3
    )
    assert observation["move"].any()


def test_command_is_clipped_to_maximum_and_elevation_limits(hint_panorama_directory):
    env = gym.make(VIDEO_ENV_ID, world=hint_panorama_directory, size=8, elevation_limits=(-20, 25))
    env.reset(options={"pose": (350, 0)})
    observation, *_, info = env.step([15, 0])
    assert np.allclose(observation["motion"], [0, 0, 0, np.radians(15), 0, 0])
    assert info["pose"].tolist() == [5, 0]
    observation, *_, info = env.step([-500, 28])
    assert (observation["move"].tolist(), info["command"].tolist()) == ([-30, 25], [-30, 28])


def test_collision_is_observed_and_only_new_cells_are_rewarded(room_world):
    env = gym.make(VIDEO_ENV_ID, world=room_world, size=8)
    env.reset(seed=1)
    for _ in range(40):
        observation, reward, *_ = env.step([0.25, 0, 0])
        step_length, collided = observation["move"][0], observation["body"][1]
        assert collided == (step_length < 0.2499)
    assert [step_length, collided, reward] == pytest.approx([0, 1, 0], abs=1e-3)
    turn_rewards = [env.step([0, 30, 0])[1] for _ in range(24)]
    assert (sum(turn_rewards[:12]), sum(turn_rewards[12:])) == (7, 0)


def test_actuation_noise_changes_pose_and_odometry_noise_only_observation(hint_panorama_directory):
    def measure_turns(**noise):
        """Return the true turns, and those in `move` and in `motion`, all in degrees."""
        envs = gym.make_vec(VIDEO_ENV_ID, 4000, world=hint_panorama_directory, size=1, **noise)
        envs.reset(seed=0, options={"pose": (100, 0)})
        observation, *_, info = envs.step(np.tile([10.0, 0], (4000, 1)))
        yaws = np.degrees(observation["motion"][:, 3])
        return info["pose"][:, 0] - 100, observation["move"][:, 0], yaws

    true_turns, observed_turns, observed_yaws = measure_turns(actuation_noise=0.1)
    assert (true_turns.mean(), true_turns.std()) == pytest.approx((10, 1), abs=0.05)
    assert np.allclose([observed_turns, observed_yaws], true_turns, atol=1e-4)
    true_turns, observed_turns, observed_yaws = measure_turns(odometry_noise=0.2)
    assert (true_turns == 10).all()
    assert (observed_turns.std(), observed_yaws.std()) == pytest.approx((2, 2), abs=0.1)


def test_sample_normal_is_uncorrelated_and_identical_in_torch():
    streams, zeros = hash_splitmix64(np.arange(5000)), np.zeros(5000, np.int64)
    samples = np.hstack(
        [
            sample_normal(streams, zeros + episode, zeros + step, 3)
            for episode, step in ((0, 0), (0, 1), (1, 0))
        ]
    )
    assert np.abs(np.cov(samples.T) - np.eye(9)).max() < 0.07
    torch_samples = sample_normal(*map(torch.tensor, (streams, zeros, zeros)), 3)
    assert np.allclose(torch_samples, samples[:, :3])


def test_exploration_task_gives_same_results_in_numpy_and_torch(hint_panorama_directory):
    world = egoview.open_world(hint_panorama_directory)
    task = ExplorationTask(
        world, (-50, 50), actuation_noise=0.2, odometry_noise=0.1, max_episode_steps=3
    )
    command_batches = np.random.default_rng(0).uniform(-30, 30, (5, 7, 2))

    def run_episodes(to_array):
        streams, episodes = hash_splitmix64(to_array(np.arange(7))), to_array(np.zeros(7, np.int64))
        state = task.create_state(streams, episodes, *task.sample_starts(streams, episodes))
        for commands in command_batches:
            state = task.restart_episodes(state, state.done)
            state, rewards = task.step(state, to_array(commands))
        return *state, rewards

    for array, tensor in zip(run_episodes(np.asarray), run_episodes(torch.tensor), strict=True):
        assert np.allclose(array, tensor)


@pytest.mark.parametrize("env_id", [VIDEO_ENV_ID, ROOM_ENV_ID])
def test_features_depth_and_masks_match_render_layers(room_world, env_id):
    encoder = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    env = gym.make(env_id, world=room_world, size=16, encoder=encoder, depth=True, masks=True)
    observation, info = env.reset(seed=0)
    layers = room_world.render_layers([info["scene"]], [info["pose"]], 16)
    assert observation in env.observation_space
    assert np.allclose(observation["features"], layers["image"].mean(axis=(0, 1, 2)) / 255)
    assert all((observation[key] == layers[key][0]).all() for key in ("depth", "masks"))


@pytest.mark.parametrize(
    ("action", "message"),
    [([0, np.nan, 0], "finite"), ([1, 2], "step, turn, tilt"), ("a", "action")],
)
def test_video_env_rejects_invalid_action(room_world, action, message):
    env = gym.make(VIDEO_ENV_ID, world=room_world, size=8).unwrapped
    env.reset()
    with pytest.raises(ValueError, match=message):
        env.step(action)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actuation_noise": -1}, "actuation_noise"),
        ({"fastest": (1, 2, 3)}, "fastest"),
        ({"depth": True}, "no depth"),
    ],
)
def test_video_env_rejects_invalid_settings(hint_panorama_directory, settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make(VIDEO_ENV_ID, world=hint_panorama_directory, **settings)


def test_room_move_turns_before_stepping_and_is_masked_if_blocked(room_world):
    envs = gym.make_vec(ROOM_ENV_ID, 200, world=room_world, size=8)
    move_index = envs.unwrapped.moves.tolist().index([1, 60, 0])
    _, initial_info = envs.reset(seed=0)
    is_allowed = envs.action_masks()[:, move_index]
    observation, *_, info = envs.step(np.tile([move_index, 0], (200, 1)))
    layout, initial_poses = room_world.embodiment.layout, initial_info["pose"]
    headings = np.radians(initial_poses[:, layout.azimuth_column] + 60)
    displacements = (info["pose"] - initial_poses)[:, layout.position_columns]
    steps = observation["move"][:, layout.step_column]
    assert np.allclose(displacements, steps[:, None] * np.c_[np.sin(headings), np.cos(headings)])
    assert (is_allowed == (steps > 0.9999)).all()
    assert 0.2 < is_allowed.mean() < 0.9
