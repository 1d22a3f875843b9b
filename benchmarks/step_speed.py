"""Environment steps per second on a cached grid, against a NumPy gather of the same images."""

import itertools

import gymnasium as gym
import numpy as np
from timing import Comparison, measure_throughputs

import egoview

ENV_ID = "egoview/ObjectRecognition-v0"
SCENE_COUNT = 400
rng = np.random.default_rng(0)


def measure_vector_envs(world, size, count):
    envs = gym.make_vec(ENV_ID, count, world=world, size=size)
    grid = envs.settings.viewpoints
    scenes, poses = np.arange(len(world)).repeat(len(grid)), np.tile(grid, (len(world), 1))
    images = world.render(scenes, poses, size)
    for start in range(0, len(scenes), count):
        view_indices = np.arange(start, start + count) % len(scenes)
        envs.reset(seed=0, options={"scene": scenes[view_indices], "pose": poses[view_indices]})
    actions = itertools.cycle([envs.action_space.sample() for _ in range(61)])
    gather_indices = itertools.cycle(rng.integers(len(images), size=(997, count)))
    workloads = {
        "`VectorEnv`": lambda: len(envs.step(next(actions))[1]),
        "gather": lambda: len(images.take(next(gather_indices), axis=0)),
    }
    if count == 1024:
        sb3 = egoview.make_sb3_env(ENV_ID, count, world=world, size=size)
        sb3.reset()
        workloads["SB3 `VecEnv`"] = lambda: len(sb3.step(next(actions))[1])
    return measure_throughputs(workloads)


def measure_single_env(world, size):
    env = gym.make(ENV_ID, world=world, size=size)
    actions = itertools.cycle([env.action_space.sample() for _ in range(61)])

    def run_episode():
        env.reset()
        for _ in range(3):
            env.step(next(actions))
        return 3

    def run_cart_pole_episode():
        cart_pole.reset()
        for _ in range(3):
            cart_pole.step(0)
        return 3

    cart_pole = gym.make("CartPole-v1")
    env.reset(seed=0)
    return measure_throughputs({"Env": run_episode, "CartPole": run_cart_pole_episode}).values()


def run_benchmark():
    full_world = egoview.open_world("toys")
    world = full_world.select(np.linspace(0, len(full_world) - 1, SCENE_COUNT).astype(int))
    for size, counts in ((32, (64, 1024, 65536)), (64, (1024,))):
        benchmark = f"Steps on a cached grid, {size} px"
        for count in counts:
            throughputs = measure_vector_envs(world, size, count)
            gather = throughputs.pop("gather")
            for name, throughput in throughputs.items():
                yield Comparison(
                    benchmark, f"{name}, {count:,} envs", throughput, "NumPy gather", gather
                )
    env_throughput, cart_pole_throughput = measure_single_env(world, 64)
    yield Comparison(
        benchmark, "`Env`", env_throughput, "CartPole, same reset rate", cart_pole_throughput
    )
