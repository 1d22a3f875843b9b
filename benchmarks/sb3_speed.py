"""PPO steps per second on cached features, against the same run without the environment's time."""

import time

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper
from timing import Comparison

import egoview

ENV_ID = "egoview/ObjectRecognition-v0"
ROLLOUT_STEPS = 6144
SETTINGS = {
    "world": egoview.open_world("toys").select(range(0, 3000, 30)),
    "size": 32,
    "grid": "12x3",
    "encoder": "cnn",
}
FAST_PPO_OPTIONS = {
    "batch_size": 512,
    "n_epochs": 4,
    "policy_kwargs": {"features_extractor_class": egoview.GlimpseExtractor},
}


class TimedVecEnv(VecEnvWrapper):
    seconds = 0.0

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        start_time = time.perf_counter()
        result = self.venv.step_wait()
        self.seconds += time.perf_counter() - start_time
        return result


def measure_ppo(envs, options):
    """Return the steps per second with and without the environment's time, after a warm-up."""
    timed_envs = TimedVecEnv(envs)
    model = PPO("MultiInputPolicy", timed_envs, n_steps=ROLLOUT_STEPS // envs.num_envs, **options)
    model.learn(ROLLOUT_STEPS)
    timed_envs.seconds, start_time = 0, time.perf_counter()
    steps = model.learn((8 if options else 1) * ROLLOUT_STEPS).num_timesteps
    elapsed_seconds = time.perf_counter() - start_time
    return (
        steps / elapsed_seconds,
        "PPO without the environment",
        steps / (elapsed_seconds - timed_envs.seconds),
    )


def make_cached_envs(count):
    envs = egoview.make_sb3_env(ENV_ID, count, **SETTINGS)
    envs.vector.simulator.view_cache.fill()
    return envs


def run_benchmark():
    for title, options in (("default settings", {}), ("4 epochs of 512", FAST_PPO_OPTIONS)):
        for count in (8, 256):
            yield Comparison(
                f"PPO steps, {title}",
                f"SB3 `VecEnv`, {count} envs",
                *measure_ppo(make_cached_envs(count), options),
            )
