"""Worlds and vector environments on a device match those on the host."""

import contextlib
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

import egoview
from egoview.core.arrays import to_numpy

RECOGNITION = "egoview/ObjectRecognition-v0"
VIDEO = "egoview/EgoVideo-v0"
NOISY_SETTINGS = {"max_episode_steps": 3, "odometry_noise": 0.1, "actuation_noise": 0.1}


@pytest.fixture
def worlds(hint_panorama_directory, view_set_directory, room_world):
    return {
        "panoramas": hint_panorama_directory,
        "views": view_set_directory,
        "rooms": room_world.select([1, 12, 5]),
    }


def assert_matches_host(actual, expected, device):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_matches_host(actual[name], expected[name], device)
        return
    assert (actual.device, actual.shape) == (device, expected.shape)
    tolerance = {"uint8": 2, "float32": 0.02}.get(expected.dtype.name, 1e-6)
    assert (np.abs(to_numpy(actual).astype(float) - expected) > tolerance).mean() < 0.01


def make_linear_network(output_dim):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, output_dim))


@pytest.mark.parametrize(
    ("name", "world", "settings"),
    [
        (RECOGNITION, "panoramas", {"history": True, "reward": "each"}),
        (
            RECOGNITION,
            "panoramas",
            {"encoder": make_linear_network(5), "classifier": make_linear_network(3)},
        ),
        (RECOGNITION, "views", {}),
        (RECOGNITION, "rooms", {"depth": True, "masks": True}),
        (VIDEO, "rooms", {**NOISY_SETTINGS, "encoder": make_linear_network(4)}),
        (VIDEO, "panoramas", NOISY_SETTINGS),
        (VIDEO, "views", NOISY_SETTINGS),
    ],
)
def test_device_vector_env_matches_host_without_syncing(
    worlds, device, device_support, assert_no_host_sync, name, world, settings
):
    host_envs, envs = (
        gym.make_vec(name, 6, world=worlds[world], size=8, device=env_device, **settings)
        for env_device in (None, device)
    )
    if name == RECOGNITION and world != "rooms":  # Views come from the cache.
        is_on_device = device_support != "no memory"
    else:
        is_on_device = device_support == "full support" and world != "views"
    for actual, expected in zip(envs.reset(seed=3), host_envs.reset(seed=3), strict=True):
        assert_matches_host(actual, expected, device)
    host_envs.action_space.seed(0)
    for _ in range(9):
        actions = host_envs.action_space.sample()
        tensor = torch.tensor(actions, device=device)
        with assert_no_host_sync() if is_on_device else contextlib.nullcontext():
            results = [*envs.step(tensor), *([envs.action_masks()] if name == RECOGNITION else [])]
        expected = [
            *host_envs.step(actions),
            *([host_envs.action_masks()] if name == RECOGNITION else []),
        ]
        for pair in zip(results, expected, strict=True):
            assert_matches_host(*pair, device)


def test_same_step_autoreset_returns_batched_final_observations(
    hint_panorama_directory, device, assert_no_host_sync
):
    settings = {
        "world": hint_panorama_directory,
        "size": 8,
        "autoreset_mode": AutoresetMode.SAME_STEP,
    }
    host_envs, envs = (
        gym.make_vec(RECOGNITION, 4, device=env_device, **settings) for env_device in (None, device)
    )
    host_envs.reset(seed=0)
    envs.reset(seed=0)
    actions = np.ones((4, 2), int)
    for _ in range(3):
        tensor = torch.tensor(actions, device=device)
        with assert_no_host_sync():
            observation, *_, info = envs.step(tensor)
        expected, *_, expected_info = host_envs.step(actions)
    assert_matches_host(observation, expected, device)
    assert_matches_host(info["final_info"], expected_info["final_info"], device)
    assert_matches_host(
        info["final_obs"]["image"],
        np.stack([row["image"] for row in expected_info["final_obs"]]),
        device,
    )


def test_off_grid_and_masked_resets_match_host(hint_panorama_directory, device, device_support):
    settings = {
        "world": hint_panorama_directory,
        "size": 8,
        "autoreset_mode": AutoresetMode.DISABLED,
    }
    host_envs, envs = (
        gym.make_vec(RECOGNITION, 3, device=env_device, **settings) for env_device in (None, device)
    )
    start_options = {"scene": np.array([4, 0, 9]), "pose": np.array([[3.5, 7], [100, -2], [0, 0]])}
    for options in (start_options, {"reset_mask": np.array([True, False, True])}):
        tensors = {name: torch.tensor(value, device=device) for name, value in options.items()}
        seed = 1 if options is start_options else None
        envs.reset(seed=seed, options=tensors)
        host_envs.reset(seed=seed, options=options)
        actions = np.array([[2, 0], [7, 1], [11, 2]])
        for pair in zip(envs.step(actions), host_envs.step(actions), strict=True):
            assert_matches_host(*pair, device)


def test_invalid_arguments_raise_before_kernel_launch(hint_panorama_directory, device, is_real_gpu):
    world = egoview.open_world(hint_panorama_directory, "val", device=device)
    scenes, poses = torch.tensor([0, 1], device=device), torch.zeros(2, 2, device=device)
    for arguments, message in (
        ((scenes - 1, poses), "no scene -1"),
        ((scenes + len(world) - 1, poses), "no scene"),
        ((scenes, poses / 0), "finite"),
        ((scenes, poses[:1]), "shape"),
    ):
        with pytest.raises(egoview.EgoviewError, match=message):
            world.render(*arguments)
    assert world.render(scenes[:0], poses[:0], 4).shape == (0, 4, 4, 3)
    envs = gym.make_vec(RECOGNITION, 2, world=world, size=8)
    envs.reset(seed=0)
    with pytest.raises(egoview.EgoviewError, match=r"move must be .* got 99"):
        envs.step([[99, 0], [0, 0]])
    if not is_real_gpu:  # A device-side assertion would make a real GPU unusable.
        with pytest.raises(RuntimeError, match="move must be"):
            envs.step(torch.tensor([[99, 0], [0, 0]], device=device))


def test_device_world_pickles_and_works_in_numpy_envs(
    hint_panorama_directory, device, device_support
):
    world = egoview.open_world(hint_panorama_directory, device=device)
    expected = world.to(None).render([5], [(10, 20)], 8)
    assert_matches_host(world.render([5], [(10, 20)], 8), expected, device)
    assert_matches_host(
        pickle.loads(pickle.dumps(world.select([5]))).render([0], [(10, 20)], 8), expected, device
    )
    for env in (gym.make(RECOGNITION, world=world), egoview.make_sb3_env(RECOGNITION, world=world)):
        result = env.reset()
        observation = result[0] if isinstance(result, tuple) else result
        assert isinstance(observation["image"], np.ndarray)
    envs = gym.make_vec(VIDEO, 2, world=world, size=8, render_mode="rgb_array")
    assert egoview.record(envs, steps=3).frames[:].shape == (8, 8, 8, 3)
    assert len(envs.render()) == 2
