"""Rendering and training throughput on a GPU, in the built-in worlds, against baselines.

    python benchmarks/gpu_speed.py [--device cuda] [--scale 1]

A `--scale` below 1 shrinks the batches and the runs, for a quick check of the script.
"""

import argparse
import math
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from timing import Comparison, measure_throughputs, print_comparisons
from torch.nn import functional

import egoview
from egoview.agents.training.ppo_loop import EPISODES_PER_BATCH, PPO_HYPERPARAMETERS
from egoview.agents.training.staged_trainer import VIEWS_PER_EPISODE
from egoview.core.runtime.devices import select_device
from egoview.core.training.metric_logger import read_log_entries

FOV = 60
SCENE_COUNT = 256
GLIMPSE_COUNT = 3


def make_synchronized_workload(function, item_count, device):
    def run_and_synchronize():
        function()
        if device is not None and device.type == "cuda":
            torch.cuda.synchronize(device)
        return item_count

    return run_and_synchronize


def make_grid_sample_renderer(panoramas, poses, size):
    """Return the best case for `grid_sample`: precomputed rays, and equal glimpses per panorama."""
    pixel_size = 2 * math.tan(math.radians(FOV / 2)) / size
    x = (torch.arange(size, device=poses.device) + 0.5 - size / 2) * pixel_size
    y = x[:, None]

    def render_glimpses():
        azimuth, elevation = poses.float().deg2rad()[:, :, None, None].unbind(1)
        sin, cos = elevation.sin(), elevation.cos()
        forward = y * sin + cos
        u = ((x.atan2(forward) + azimuth) / math.pi + 1) % 2 - 1
        v = (y * cos - sin).atan2(x.hypot(forward)) * (2 / math.pi)
        grid = torch.stack([u, v], dim=3).view(len(panoramas), -1, size, 2)
        images = functional.grid_sample(panoramas, grid, padding_mode="border", align_corners=False)
        return images.byte().permute(0, 2, 3, 1).reshape(-1, size, size, 3)

    return render_glimpses


def benchmark_panoramas(device, scale):
    world = egoview.open_world("room-panoramas", device=device).select(range(SCENE_COUNT))
    world.prepare()
    overviews = [
        world.overview(scene, None, np.zeros((0, 2)), (1, 1), FOV) for scene in range(SCENE_COUNT)
    ]
    panoramas = torch.tensor(np.stack([overview.image for overview in overviews]), device=device)
    panoramas = panoramas.permute(0, 3, 1, 2).float()
    for size, batch_size in ((32, 65536), (224, 2048)):
        glimpses_per_scene = math.ceil(scale * batch_size / SCENE_COUNT)
        scenes = torch.arange(SCENE_COUNT, device=device).repeat_interleave(glimpses_per_scene)
        poses = ((torch.rand(len(scenes), 2) - 0.5) * torch.tensor([360, 180])).to(device)
        # The baseline also samples from prefiltered panoramas.
        mip_level = functional.interpolate(panoramas, (3 * size, 6 * size), mode="area")
        renderers = {
            "egoview": partial(world.render, scenes, poses, size, FOV),
            "baseline": make_grid_sample_renderer(mip_level, poses, size),
        }
        difference = renderers["egoview"]().float() - renderers["baseline"]()
        assert difference.abs().mean() < 12, "the grid_sample baseline differs from egoview"
        throughputs = measure_throughputs(
            {
                name: make_synchronized_workload(render, len(scenes), device)
                for name, render in renderers.items()
            }
        )
        yield Comparison(
            f"Panorama glimpses, {size} px",
            "`render`",
            throughputs["egoview"],
            "batched `grid_sample`",
            throughputs["baseline"],
        )


def make_step_workload(env_name, num_envs, device, settings):
    envs = gym.make_vec(f"egoview/{env_name}-v0", num_envs, device=device, **settings)
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    if device is not None:
        actions = torch.tensor(actions, device=device)
    return make_synchronized_workload(partial(envs.step, actions), num_envs, device)


def benchmark_environments(device, scale):
    for benchmark, env_name, full_num_envs, settings in (
        ("Steps in rooms, 64 px", "EgoVideo", 8192, {"elevation_limits": (-30, 0)}),
        ("Steps in rooms, 128 px", "EgoVideo", 8192, {"size": 128, "elevation_limits": (-30, 0)}),
        ("Steps around toys, 64 px", "EgoVideo", 8192, {"world": "toys"}),
        ("Steps on a cached grid, 32 px", "ObjectRecognition", 65536, {"size": 32}),
    ):
        num_envs = math.ceil(scale * full_num_envs)
        throughputs = measure_throughputs(
            {
                env_device: make_step_workload(env_name, num_envs, env_device, settings)
                for env_device in (device, None)
            }
        )
        api = f"`VectorEnv`, {num_envs:,} envs"
        yield Comparison(benchmark, api, throughputs[device], "egoview on CPU", throughputs[None])


def measure_step_rates(device, **options):
    """Return each stage's optimizer steps per second in its second half, after compilation."""
    with tempfile.TemporaryDirectory() as directory:
        egoview.train("toys", directory, device=device, **options)
        entries = read_log_entries(Path(directory))
    points_by_stage = {}
    for steps, seconds, stage, *_ in entries:
        points_by_stage.setdefault(stage, set()).add((steps, seconds))
    step_rates = {}
    for stage, points in points_by_stage.items():
        step_count, seconds = np.subtract(max(points), sorted(points)[(len(points) - 1) // 2])
        step_rates[stage] = step_count / seconds
    return step_rates


def benchmark_training(device, scale):
    """A glimpse counts each time that it is trained on, which for PPO is once per epoch."""
    ppo_rates = measure_step_rates(device, agent="recurrent-ppo", steps=math.ceil(scale * 2000))
    baseline = f"RecurrentPPO, {PPO_HYPERPARAMETERS['n_epochs']} epochs"
    baseline_throughput = ppo_rates["ppo"] * EPISODES_PER_BATCH * GLIMPSE_COUNT
    for batch_size, full_step_count in ((256, 12000), (4096, 4000)):
        glimpses_per_step = {
            "views": batch_size,
            "episodes": batch_size // VIEWS_PER_EPISODE * GLIMPSE_COUNT,
        }
        step_count = max(math.ceil(scale * full_step_count), 10)
        for stage, rate in measure_step_rates(device, batch=batch_size, steps=step_count).items():
            yield Comparison(
                "Training glimpses, 32 px",
                f"`train --batch {batch_size}`, {stage}",
                rate * glimpses_per_step[stage],
                baseline,
                baseline_throughput,
            )


def run_benchmarks(device, scale, failures):
    """Yield every comparison. A failed benchmark is added to `failures`, and the rest still run."""
    for benchmark in (benchmark_panoramas, benchmark_environments, benchmark_training):
        try:
            yield from benchmark(device, scale)
        except Exception:
            failures.append(traceback.format_exc())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    device, failures = select_device(arguments.device), []
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, end="\n\n")
    print_comparisons(run_benchmarks(device, arguments.scale, failures))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
