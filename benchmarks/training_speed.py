"""Training images per second, against the network's forward and backward pass alone.

The baseline has one prepared batch, and no loss function or optimizer. Single training steps are
interleaved with it. For a whole run, which includes validation and logging, it is timed before and
after the run.
"""

import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from timing import Comparison

import egoview
from egoview.agents.policies.planner import PlannerPolicy
from egoview.agents.training.options import TrainOptions
from egoview.agents.training.staged_trainer import build_view_stage
from egoview.agents.training.trainer import Trainer
from egoview.core.runtime.devices import use_mixed_precision
from egoview.core.training.metric_logger import read_log_entries
from egoview.core.training.optimization import StageOptimizer
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.registry import resolve_method
from egoview.representations.training.batch_sampler import PretrainingSampler
from egoview.representations.training.pretraining import create_initial_encoder, generate_stages

CPU = torch.device("cpu")
BATCH_SIZE = 256
TIMED_STEP_COUNT = 80
WARMUP_STEP_COUNT = 5
RUN_STEP_COUNT = 1500
BASELINE = "forward and backward pass only"


def make_baseline_step(size, batch_size):
    network = egoview.load_encoder("cnn", size=size).train().requires_grad_(True)
    images = torch.rand(batch_size, size, size, 3).permute(0, 3, 1, 2)
    output_gradient = torch.randn(batch_size, network.dim)

    def run_step():
        network.zero_grad()
        with use_mixed_precision(CPU):
            features = network(images)
        features.backward(output_gradient)

    return run_step


def time_call(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_steps(stage, size, batch_size):
    optimizer, step_indices = StageOptimizer(stage, CPU), count()
    steps = (
        lambda: optimizer.run_step(next(step_indices), 0.5),
        make_baseline_step(size, batch_size),
    )
    seconds = np.array([[time_call(step) for step in steps] for _ in range(TIMED_STEP_COUNT)])
    throughput, baseline_throughput = batch_size / np.median(seconds[WARMUP_STEP_COUNT:], axis=0)
    return throughput, BASELINE, baseline_throughput


def measure_run(command, stage_name, batch_size):
    baseline_step = make_baseline_step(32, batch_size)
    baseline_seconds = [time_call(baseline_step) for _ in range(TIMED_STEP_COUNT)]
    with tempfile.TemporaryDirectory() as directory:
        command(out=directory, steps=RUN_STEP_COUNT, device="cpu")
        entries = read_log_entries(Path(directory))
    step_count, seconds = max(
        (steps, seconds) for steps, seconds, stage, *_ in entries if stage == stage_name
    )
    baseline_seconds += [time_call(baseline_step) for _ in range(TIMED_STEP_COUNT)]
    return step_count * batch_size / seconds, BASELINE, batch_size / np.median(baseline_seconds)


def build_agent_stage(world, size, batch_size):
    trainer = Trainer(world, TrainOptions(size=size, batch=batch_size, device="cpu"))
    agent = trainer.build_agent(PlannerPolicy)
    return build_view_stage(agent, trainer.prepare_data(), trainer.hyperparameters)


def build_pretraining_stage(clips, method):
    """Return the method's first stage, and the number of images in its batches."""
    encoder = create_initial_encoder(method, None, clips.frames.shape[1:3])
    objective = resolve_method(method)(encoder, ClipMotion(clips))
    sampler = PretrainingSampler(objective, None, BATCH_SIZE, None, True, 0, CPU)
    return next(generate_stages(objective, sampler, 1)), len(sampler.sample(0).images)


def run_benchmark():
    world = egoview.open_world("toys").select(range(0, 3000, 5))
    for size, batch_size in ((32, BATCH_SIZE), (32, 4 * BATCH_SIZE), (64, BATCH_SIZE)):
        result = measure_steps(build_agent_stage(world, size, batch_size), size, batch_size)
        yield Comparison(f"Training images, {size} px", f"one step, batch {batch_size:,}", *result)
    result = measure_run(partial(egoview.train, world), "views", BATCH_SIZE)
    yield Comparison("Training images, 32 px", f"`train`, {RUN_STEP_COUNT:,} steps", *result)
    for size, methods in ((32, ("drlim", "ssfa", "equiv", "equisteady")), (64, ("equisteady",))):
        clips = egoview.open_clips(world, "train", size=size)
        clips.frames[:]
        for method in methods:
            stage, batch_size = build_pretraining_stage(clips, method)
            result = measure_steps(stage, size, batch_size)
            yield Comparison(f"Pretraining images, {size} px", f"one step of `{method}`", *result)
    result = measure_run(partial(egoview.pretrain, world, report=False), "pretraining", batch_size)
    yield Comparison("Pretraining images, 32 px", f"`pretrain`, {RUN_STEP_COUNT:,} steps", *result)
