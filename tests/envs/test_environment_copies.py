"""Copying and pickling environments, partial resets, and unknown settings."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import egoview

ENV_IDS = [name for name in gym.registry if name.startswith("egoview/")]
FACTORIES = {
    "single": gym.make,
    "vector": lambda env_id, **settings: gym.make_vec(env_id, 3, **settings),
    "sb3": lambda env_id, **settings: egoview.make_sb3_env(env_id, 3, **settings),
}


def get_world(env_id):
    """Return the environment's default world, with few scenes."""
    name = gym.spec(env_id).kwargs["world"]
    return egoview.open_world(name, "all", count=None if name == "toys" else 8)


def run_steps(env, actions):
    """Return each step's results but `info`, which holds wall-clock times in SB3."""
    results = []
    for action in actions:
        results.append(env.step(action)[:-1])
        if isinstance(env, gym.Env) and any(results[-1][2:]):
            results.append(env.reset())
    return results


@pytest.mark.parametrize("interface", FACTORIES)
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_copied_environment_continues_identically_and_independently(env_id, interface):
    settings = {"odometry_noise": 0.1} if "Video" in env_id else {"history": True}
    env = FACTORIES[interface](env_id, world=get_world(env_id), size=8, **settings)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(6)]
    if interface == "sb3":
        actions = [np.stack([action] * 3) for action in actions]
    env.reset()
    env.step(actions[0])
    clones = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = run_steps(env, actions)
    for clone in clones:
        assert data_equivalence(run_steps(clone, actions), expected, exact=True)


@pytest.mark.parametrize("env_id", ["egoview/ObjectRecognition-v0", "egoview/EgoVideo-v0"])
def test_partial_reset_marks_only_reset_rows_in_info_masks(env_id):
    envs = gym.make_vec(env_id, 3, world=get_world(env_id), size=8)
    assert envs.reset(seed=0)[1]["_scene"].all()
    _, info = envs.reset(options={"reset_mask": np.array([True, False, True])})
    masks = [mask.tolist() for name, mask in info.items() if name.startswith("_")]
    assert masks == [[True, False, True]] * (len(info) // 2)


@pytest.mark.parametrize("interface", FACTORIES)
@pytest.mark.parametrize(
    ("env_id", "own_names"),
    [
        ("egoview/ObjectRecognition-v0", {"glimpses", "history", "classifier", "reward"}),
        ("egoview/EgoVideo-v0", {"fastest", "actuation_noise", "max_episode_steps"}),
    ],
)
def test_unknown_setting_error_lists_valid_settings(env_id, own_names, interface):
    with pytest.raises(egoview.EgoviewError, match="no setting sise; expected one of") as raised:
        FACTORIES[interface](env_id, sise=8)
    listed_names = set(str(raised.value).partition("one of ")[2].split(", "))
    shared_names = {"world", "split", "count", "furniture", "render_mode", "size", "encoder"}
    assert listed_names >= own_names | shared_names | {"depth", "masks", "fov"}
    assert ("autoreset_mode" in listed_names) == (interface != "single")
