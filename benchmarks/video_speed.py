"""Steps per second of EgoVideo-v0 in the default rooms, against MiniWorld and ViZDoom.

MiniWorld needs OpenGL and a display. Each environment takes random actions, resets when an episode
ends, and renders a new frame at every step. egoview's tilt is limited to between -30 and 0
degrees, so that the camera faces the furniture and never the empty ceiling.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import Comparison, MultiprocessWorkload, measure_throughputs

import egoview
from egoview.core.runtime.thread_pool import get_thread_count

DOOM_SIZE = (120, 160)
SETTINGS = {"elevation_limits": (-30, 0)}
ENV_ID = "egoview/EgoVideo-v0"
STEPS_PER_CALL = 200


def sample_actions(space, count):
    return np.random.default_rng(0).uniform(space.low, space.high, (count, *space.shape))


def make_single_env_workload(env, actions):
    env.reset(seed=0)

    def workload():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        return len(actions)

    return workload


def make_vector_workload(count, size, **settings):
    envs = gym.make_vec(ENV_ID, count, size=size, **SETTINGS, **settings)
    envs.reset(seed=0)
    actions = sample_actions(envs.action_space, 64)

    def workload():
        envs.step(random.choice(actions))
        return count

    return workload


def make_sb3_workload(count, size):
    envs = egoview.make_sb3_env(ENV_ID, count, seed=0, size=size, **SETTINGS)
    envs.reset()
    actions = sample_actions(envs.vector.action_space, 64)
    return lambda: len(envs.step(random.choice(actions))[1])


def make_miniworld_workload():
    sys.stdout = sys.stderr  # MiniWorld prints, which would corrupt the table.
    import miniworld  # noqa: F401

    env = gym.make("MiniWorld-FourRooms-v0", obs_width=64, obs_height=64)
    return make_single_env_workload(
        env, np.random.default_rng(0).integers(env.action_space.n, size=STEPS_PER_CALL)
    )


def make_vizdoom_workload():
    """Step `my_way_home`, a maze without enemies, at the lowest resolution."""
    import vizdoom

    os.chdir(tempfile.mkdtemp())  # ViZDoom writes its settings to the working directory.
    game = vizdoom.DoomGame()
    game.load_config(str(Path(vizdoom.scenarios_path) / "my_way_home.cfg"))
    game.set_window_visible(False)
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.init()
    buttons = np.eye(game.get_available_buttons_size()).tolist()

    def workload():
        for _ in range(STEPS_PER_CALL):
            if game.is_episode_finished():
                game.new_episode()
            assert game.get_state().screen_buffer is not None
            game.make_action(random.choice(buttons))
        return STEPS_PER_CALL

    return workload


def run_benchmark():
    egoview.open_world("rooms", "train").prepare()
    core_count = get_thread_count()
    for name, create_workload, size in (
        ("MiniWorld", make_miniworld_workload, 64),
        ("ViZDoom", make_vizdoom_workload, DOOM_SIZE),
    ):
        baselines = {
            f"{name}, 1 process": MultiprocessWorkload(create_workload, 1),
            f"{name}, {core_count} processes": MultiprocessWorkload(create_workload, core_count),
        }
        env = gym.make(ENV_ID, size=size, **SETTINGS)
        workloads = {
            "`VectorEnv`, 1,024 envs": make_vector_workload(1024, size),
            "`VectorEnv`, 16 envs": make_vector_workload(16, size),
            "SB3 `VecEnv`, 256 envs": make_sb3_workload(256, size),
            "`Env`": make_single_env_workload(
                env, sample_actions(env.action_space, STEPS_PER_CALL)
            ),
        }
        if size == 64:
            workloads["`VectorEnv`, 1,024 envs, with depth and masks"] = make_vector_workload(
                1024, size, depth=True, masks=True
            )
        try:
            throughputs = measure_throughputs(workloads | baselines)
        finally:
            for baseline in baselines.values():
                baseline.close()
        benchmark, (single_process, multiprocess) = (
            f"Steps in rooms, {'64 px' if size == 64 else '160 x 120'}",
            baselines,
        )
        yield Comparison(
            benchmark,
            "`VectorEnv`, 1,024 envs",
            throughputs["`VectorEnv`, 1,024 envs"],
            single_process,
            throughputs[single_process],
        )
        for api in workloads:
            baseline = single_process if api == "`Env`" else multiprocess
            yield Comparison(benchmark, api, throughputs[api], baseline, throughputs[baseline])
