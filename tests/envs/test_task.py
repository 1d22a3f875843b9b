"""The recognition task's pure functions, its config and its motion models."""

from dataclasses import asdict, dataclass

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import egoview
from egoview.envs.tasks.counter_rng import GOLDEN_GAMMA, hash_splitmix64
from egoview.envs.tasks.motion_models import create_motion_model
from egoview.envs.tasks.recognition import RecognitionTask
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.envs.tasks.recognition_options import RecognitionOptions

SCENE_COUNT = 10
VIEWS_PER_SCENE = 13


@pytest.fixture
def task(view_set_directory):
    world = egoview.open_world(view_set_directory)
    return RecognitionTask(world, RecognitionConfig.resolve(world))


def test_hash_splitmix64_matches_reference_value():
    assert hash_splitmix64(np.array([GOLDEN_GAMMA])).view(np.uint64)[0] == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("varied", ["seeds", "episodes"])
def test_sample_starts_is_uniform(task, varied):
    counter, constant = np.arange(20000), np.zeros(20000, int)
    seeds, episodes = (counter, constant) if varied == "seeds" else (constant, counter)
    scenes, locations = task.sample_starts(hash_splitmix64(seeds), episodes)
    view_indices = scenes * VIEWS_PER_SCENE + locations
    counts = np.bincount(view_indices, minlength=SCENE_COUNT * VIEWS_PER_SCENE)
    assert chisquare(counts).pvalue > 0.001


def test_task_gives_identical_results_in_numpy_and_torch(task):
    rng, torch_task = np.random.default_rng(0), task.convert_arrays(torch.as_tensor)
    state, torch_state = task.reset(np.arange(64)), torch_task.reset(torch.arange(64))
    total_reward = 0
    for _ in range(12):
        action = rng.integers(task.stay_move_index, size=64), rng.integers(2, size=64)
        state, rewards = task.step(state, *action)
        torch_state, torch_rewards = torch_task.step(torch_state, *map(torch.as_tensor, action))
        state = task.restart_episodes(state, state.done)
        torch_state = torch_task.restart_episodes(torch_state, torch_state.done)
        arrays = *state[:-1], *state.transition, rewards
        tensors = *torch_state[:-1], *torch_state.transition, torch_rewards
        for array, tensor in zip(arrays, tensors, strict=True):
            np.testing.assert_array_equal(array, tensor.numpy())
        total_reward += rewards.sum()
    assert total_reward > 64


def test_task_never_reads_tensor_values_on_host(task):
    """A tensor on the meta device has no values, so a branch on one raises."""
    meta_task = task.convert_arrays(lambda array: torch.as_tensor(array).to("meta"))
    zeros = torch.zeros(5, dtype=torch.int64, device="meta")
    state, _ = meta_task.step(meta_task.reset(zeros), zeros, zeros)
    assert meta_task.observe_body(meta_task.restart_episodes(state, state.done)).shape == (5, 2)


def test_with_scenes_restricts_starts_without_changing_original(task):
    seeds = np.arange(200)
    assert set(task.with_scenes(np.array([2, 7])).reset(seeds).scene) == {2, 7}
    assert set(task.reset(seeds).scene) == set(range(SCENE_COUNT))


def test_grid_motion_model_lists_each_scenes_views_once(task):
    model = task.motion_model
    assert model.is_discrete
    assert model.view_count == SCENE_COUNT * VIEWS_PER_SCENE
    groups = model.list_all_views(np.array([4, 1, 4]), np.zeros(3, int))
    assert groups.scenes[groups.group_indices].tolist() == [4, 1, 4]
    assert groups.view_counts.tolist() == [VIEWS_PER_SCENE] * 2
    assert len(groups.locations) == 2 * VIEWS_PER_SCENE


def test_continuous_motion_model_lists_rotations_in_place(room_world):
    config = RecognitionConfig.resolve(room_world)
    model, layout = create_motion_model(room_world, config), config.layout
    assert not model.is_discrete
    assert model.view_count == np.inf
    pose = np.array([[1.0, 2, 45, -10]])
    poses = model.list_all_views(np.array([0]), pose).locations
    assert (poses[:, layout.position_columns] == [1, 2]).all()
    np.testing.assert_array_equal(poses[:, layout.angle_columns], config.viewpoints)
    with pytest.raises(TypeError, match="is_discrete"):
        model.as_grid()


def test_recognition_options_resolve_without_subclass_fields(room_world):
    @dataclass(frozen=True, kw_only=True)
    class CommandOptions(RecognitionOptions):
        steps: int = 1

    settings = CommandOptions(grid="8x1", stride=0.5).get_env_settings()
    config = RecognitionConfig.resolve(room_world, **settings)
    assert (config.grid, config.stride, config.size, config.fov) == ((8, 1), 0.5, (64, 64), 60)
    assert config.layout.can_walk
    assert RecognitionConfig.from_json(asdict(config) | {"grid": [8, 1]}) == config
