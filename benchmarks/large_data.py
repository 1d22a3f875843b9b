"""Measure how time and memory scale: each case runs at full size and at a quarter of it.

    python benchmarks/large_data.py DIRECTORY [CASE ...]

The files are generated in DIRECTORY, and kept for the next run. Each case has an empty cache there,
of up to 6 GB. One process opens the data, and a second opens it again and uses it.
Scaling is the CPU time at full size divided by that at quarter size, so 4 is linear. Memory is
the peak anonymous resident memory, which excludes mapped files, from Linux's /proc.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from timing import print_table

CLASS_COUNT = 10
FPS = 30
LARGE_PANORAMA_INTERVAL = 500


def make_texture(rng, width, height):
    from PIL import Image

    coarse = Image.fromarray(rng.integers(256, size=(12, 24, 3), dtype=np.uint8))
    return coarse.resize((width, height), Image.Resampling.BILINEAR)


def make_scene_path(directory, index, suffix):
    path = directory / f"class{index % CLASS_COUNT}" / f"scene{index}{suffix}"
    path.parent.mkdir(exist_ok=True)
    return path


def write_panoramas(directory, count, rng):
    for index in range(count):
        width = 256 if index % LARGE_PANORAMA_INTERVAL else 8192
        make_texture(rng, width, width // 2).save(make_scene_path(directory, index, ".jpg"))


def make_torus(major_count, minor_count, rng):
    """Return the vertices and the 2 * major_count * minor_count faces of a bumpy torus."""
    i, j = np.divmod(np.arange(major_count * minor_count), minor_count)
    u, v = 2 * np.pi * i / major_count, 2 * np.pi * j / minor_count
    tube = rng.uniform(0.2, 0.4) + rng.uniform(0.04, 0.06) * np.sin(9 * u) * np.sin(5 * v)
    ring = 1 + tube * np.cos(v)
    a, b, c, d = (
        (i + p) % major_count * minor_count + (j + q) % minor_count for p in (0, 1) for q in (0, 1)
    )
    vertices = np.c_[ring * np.cos(u), ring * np.sin(u), tube * np.sin(v)]
    return vertices, np.c_[a, c, d, a, d, b].reshape(-1, 3)


def write_mesh(path, vertices, faces):
    def format_lines(row_format, array):
        return row_format * len(array) % tuple(array.ravel().tolist())

    if path.suffix == ".obj":
        path.write_text(
            format_lines("v %f %f %f\n", vertices) + format_lines("f %d %d %d\n", faces + 1)
        )
    else:
        header = f"OFF\n{len(vertices)} {len(faces)} 0\n"
        path.write_text(
            header + format_lines("%f %f %f\n", vertices) + format_lines("3 %d %d %d\n", faces)
        )


def make_large_mesh_writer(suffix):
    def write(directory, triangles, rng):
        side = round((triangles / 2) ** 0.5)
        write_mesh(directory / f"torus{suffix}", *make_torus(side, side, rng))

    return write


def write_objects(directory, count, rng):
    for index in range(count):
        write_mesh(make_scene_path(directory, index, ".off"), *make_torus(10, 5, rng))


def write_video(directory, frames, rng):
    """Encode ten seconds of panning and repeat its packets. The log has one row per frame."""
    import av

    scene, loop_length = np.asarray(make_texture(rng, 1200, 180)), 10 * FPS
    with av.open(str(directory / "drive.mp4"), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "bf": "0"})
        stream.codec_context.width, stream.codec_context.height = 320, 180
        images = (
            np.roll(scene, -4 * index, axis=1)[:, :320].copy() for index in range(loop_length)
        )
        video_frames = [*(av.VideoFrame.from_ndarray(image, "rgb24") for image in images), None]
        packets = [packet for video_frame in video_frames for packet in stream.encode(video_frame)]
        for frame in range(frames):
            first = packets[frame % loop_length]
            packet = av.Packet(bytes(first))
            packet.stream, packet.time_base = stream, first.time_base
            packet.pts, packet.dts, packet.is_keyframe = frame, frame, first.is_keyframe
            container.mux(packet)
    indices = np.arange(frames)
    log = np.c_[
        indices / FPS,
        np.sin(indices / 900),
        np.cos(indices / 900),
        0 * indices,
        1.2 * indices % 360,
    ]
    header = "time,x,y,z,yaw_deg"
    np.savetxt(directory / "drive.csv", log, "%.5f", ",", header=header, comments="")


def open_world(directory):
    import egoview

    return egoview.open_world(directory)


def open_clips(directory):
    import egoview

    return egoview.open_clips(directory, axes="camera")


def open_toys(directory):
    return open_world("toys")


def render_in_batches(world, scenes, size=64):
    rng = np.random.default_rng(0)
    for start in range(0, len(scenes), 256):
        batch = scenes[start : start + 256]
        world.render(batch, rng.uniform([0, -60], [360, 60], (len(batch), 2)), size)


def render_each_scene(world, size):
    render_in_batches(world, np.random.default_rng(0).permutation(len(world)).repeat(4))


def render_close_views(world, size):
    render_in_batches(world, np.zeros(64, int), 224)


def read_frames(clips, size):
    for batch in np.random.default_rng(0).permutation(size).reshape(-1, 100):
        clips.frames[batch]


def step_environments(world, size):
    import gymnasium as gym

    envs = gym.make_vec("egoview/ObjectRecognition-v0", size, world=world, size=32)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(20):
        envs.step(envs.action_space.sample())


CASES = {
    "panoramas": (10_000, "panoramas", write_panoramas, open_world, render_each_scene),
    "off": (
        2_000_000,
        "triangles in OFF",
        make_large_mesh_writer(".off"),
        open_world,
        render_close_views,
    ),
    "obj": (
        2_000_000,
        "triangles in OBJ",
        make_large_mesh_writer(".obj"),
        open_world,
        render_close_views,
    ),
    "objects": (50_000, "objects", write_objects, open_world, render_each_scene),
    "video": (3600 * FPS, "frames of video", write_video, open_clips, read_frames),
    "environments": (65_536, "environments", None, open_toys, step_environments),
}
"""The full size, its unit, and how the data is written, opened and used."""
STAGE_NAMES = {
    render_each_scene: "4 views of each",
    render_close_views: "64 views at 224 px",
    read_frames: "all frames, shuffled",
    step_environments: "20 steps at 32 px",
}


@contextmanager
def measure_stage(stage):
    """Print the wall-clock seconds, CPU seconds and peak megabytes of a block."""
    done, peak = threading.Event(), [0]

    def poll_memory():
        while not done.wait(0.01):
            match = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
            peak[0] = max(peak[0], int(match[1]) * 1024 / 1e6)

    threading.Thread(target=poll_memory, daemon=True).start()
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    yield
    measurements = time.perf_counter() - start_time, time.process_time() - start_cpu_time, peak[0]
    done.set()
    print(json.dumps([stage, *measurements]))


def run_stages(name, size, directory, ordinal):
    *_, open_data, use_data = CASES[name]
    with measure_stage(f"{ordinal} open"):
        data = open_data(directory)
    if ordinal == "second":
        with measure_stage(STAGE_NAMES[use_data]):
            use_data(data, int(size))


def get_or_generate_dataset(root, name, size):
    directory, write = root / f"{name}-{size}", CASES[name][2]
    if write and not directory.exists():
        partial_directory = Path(tempfile.mkdtemp(dir=root))
        write(partial_directory, size, np.random.default_rng(0))
        partial_directory.rename(directory)
        time.sleep(2)  # Hashes of more recently modified files are not cached.
    return directory


def measure_case(root, name, size, kernels):
    """Return each stage's measurements. Every case starts with compiled kernels."""
    directory = get_or_generate_dataset(root, name, size)
    with tempfile.TemporaryDirectory(dir=root) as cache:
        Path(cache, "kernels").symlink_to(kernels)
        output = "".join(
            subprocess.check_output(
                [sys.executable, __file__, "--stages", name, str(size), directory, ordinal],
                env={**os.environ, "EGOVIEW_CACHE": cache},
                text=True,
            )
            for ordinal in ("first", "second")
        )
    return {stage: measurements for stage, *measurements in map(json.loads, output.splitlines())}


def main(root, *names):
    root = Path(root).absolute()
    (kernels := root / "kernels").mkdir(parents=True, exist_ok=True)
    for name in ("panoramas", "objects"):
        measure_case(root, name, CLASS_COUNT, kernels)
    rows = []
    for name in names or CASES:
        size, unit, write, *_ = CASES[name]
        quarter, full = (
            measure_case(root, name, case_size, kernels) for case_size in (size // 4, size)
        )
        for stage in list(full)[0 if write else -1 :]:
            (seconds, cpu, memory), (_, quarter_cpu, quarter_memory) = full[stage], quarter[stage]
            times = f"{seconds:.1f}", f"{cpu:.1f}", f"{cpu / quarter_cpu:.1f}"
            rows.append([f"{size:,} {unit}", stage, *times, float(quarter_memory), float(memory)])
    header = [
        "Data",
        "Stage",
        "Seconds",
        "CPU seconds",
        "Scaling",
        "Peak MB, quarter size",
        "Peak MB",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--stages"]:
        run_stages(*sys.argv[2:])
    elif len(sys.argv) < 2 or sys.argv[1].startswith("-") or set(sys.argv[2:]) - set(CASES):
        sys.exit(f"{__doc__}\nThe cases are {', '.join(CASES)}.")
    else:
        main(*sys.argv[1:])
