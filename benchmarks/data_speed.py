"""Throughput of reading, writing and evaluation, against the library call or network underneath.

Baselines use every core. The input files are generated from the built-in worlds.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import torch
import trimesh
from PIL import Image
from timing import Comparison, measure_throughputs

import egoview
from egoview.core.runtime.thread_pool import get_thread_count

rng = np.random.default_rng(0)
CLIP_COUNT = 16
FRAME_COUNT = 400
FRAME_SIZE = 128


def sum_in_threads(workload, items):
    with ThreadPoolExecutor(get_thread_count()) as threads:
        return sum(threads.map(workload, items))


def with_empty_cache(workload):
    def run_uncached():
        original_environment = dict(os.environ)
        with tempfile.TemporaryDirectory() as os.environ["EGOVIEW_CACHE"]:
            count = workload()
        del os.environ["EGOVIEW_CACHE"]
        os.environ.update(original_environment)
        return count

    return run_uncached


def compare_workloads(benchmark, api, workload, baseline, baseline_workload):
    throughputs = measure_throughputs(
        {"egoview": workload, baseline: baseline_workload}, round_count=3
    )
    return Comparison(benchmark, api, throughputs["egoview"], baseline, throughputs[baseline])


def benchmark_opening(directory):
    panoramas = egoview.open_world("rooms", "val").render(
        range(128), np.zeros((128, 4)), (512, 1024), 120
    )
    for index, panorama in enumerate(panoramas):
        Image.fromarray(panorama).save(directory / f"{index}.jpg", quality=90)
    yield compare_workloads(
        "Panoramas read, 1,024 wide",
        "first `open_world`",
        with_empty_cache(lambda: len(egoview.open_world(directory, kind="panoramas"))),
        "Pillow's decoding",
        lambda: sum_in_threads(lambda file: bool(Image.open(file).load()), directory.glob("*.jpg")),
    )
    for index in range(64):
        trimesh.creation.torus(1, rng.uniform(0.1, 0.5), 100, 50).export(directory / f"{index}.off")
    yield compare_workloads(
        "Meshes read, 10,000 faces",
        "first `open_world`",
        with_empty_cache(lambda: len(egoview.open_world(directory, kind="meshes"))),
        "trimesh's parsing",
        lambda: sum_in_threads(
            lambda file: bool(trimesh.load(file, process=False)), directory.glob("*.off")
        ),
    )


def benchmark_video(directory):
    def decode_video(file):
        with av.open(file) as container:
            return sum(
                1 for frame in container.decode(video=0) if frame.to_ndarray(format="rgb24").size
            )

    def encode_video(frames):
        with tempfile.TemporaryFile() as file, av.open(file, "w", "mp4") as container:
            stream = container.add_stream("h264", 10, width=FRAME_SIZE, height=FRAME_SIZE)
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
            container.mux(stream.encode())
        return len(frames)

    def record():
        with tempfile.TemporaryDirectory() as out:
            options = f"--clips {CLIP_COUNT} --steps {FRAME_COUNT} --size {FRAME_SIZE}".split()
            run_command("record", "rooms", "--out", out, *options)
        return len(frames)

    frames = egoview.record(
        "rooms", directory, clips=CLIP_COUNT, steps=FRAME_COUNT, size=FRAME_SIZE
    ).frames[:]
    yield compare_workloads(
        f"Frames recorded, {FRAME_SIZE} px",
        "`egoview record`",
        record,
        "PyAV's encoding",
        lambda: sum_in_threads(encode_video, np.split(frames, CLIP_COUNT)),
    )
    yield compare_workloads(
        f"Video frames read, {FRAME_SIZE} px",
        "first `open_clips`",
        with_empty_cache(lambda: len(egoview.open_clips(directory, size=64).frames)),
        "PyAV's decoding",
        lambda: sum_in_threads(decode_video, directory.rglob("*.mp4")),
    )
    cached = egoview.open_clips(directory, size=64).frames
    in_memory = cached[:]
    yield compare_workloads(
        "Random frames, 64 px",
        "`clips.frames`, batch 256",
        lambda: len(cached[rng.integers(len(in_memory), size=256)]),
        "NumPy gather",
        lambda: len(in_memory.take(rng.integers(len(in_memory), size=256), axis=0)),
    )


def run_command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "egoview", *map(str, arguments)], check=True, capture_output=True
    )


def benchmark_evaluation(directory):
    network, images = egoview.load_encoder("cnn").eval(), torch.rand(256, 3, 32, 32)
    forward_pass = "forward pass only", torch.no_grad()(lambda: len(network(images)))
    envs = gym.make_vec("egoview/EgoVideo-v0", 256, world="toys", size=32, encoder=network)
    envs.reset(seed=0)
    action = envs.action_space.sample()
    yield compare_workloads(
        "Uncached views encoded, 32 px",
        "`VectorEnv`, 256 envs",
        lambda: len(envs.step(action)[1]),
        *forward_pass,
    )

    run = egoview.train("toys", directory / "run", steps=20, device="cpu")

    def evaluate():
        scores = egoview.evaluate(run, device="cpu")
        return scores["episodes"] * sum(len(row["accuracy"]) for row in scores["policies"].values())

    glimpses, clips = evaluate(), egoview.open_clips("toys", size=32)
    yield compare_workloads("Glimpses evaluated", "`evaluate`", evaluate, *forward_pass)
    yield compare_workloads(
        "Glimpses evaluated",
        "`egoview evaluate`",
        lambda: run_command("evaluate", run, "--device", "cpu") or glimpses,
        *forward_pass,
    )

    batch_sizes = []
    network.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output)))
    clips.frames[:]
    start_time = time.perf_counter()
    egoview.probe(network, clips, report=False, device="cpu")
    throughput = sum(batch_sizes) / (time.perf_counter() - start_time)
    yield Comparison(
        "Frames probed, with two baselines",
        "`probe`",
        throughput,
        forward_pass[0],
        measure_throughputs({"": forward_pass[1]})[""],
    )


def run_benchmark():
    for benchmark in (benchmark_opening, benchmark_video, benchmark_evaluation):
        with tempfile.TemporaryDirectory() as directory:
            yield from benchmark(Path(directory))
            egoview.cache(directory, clear=True)
