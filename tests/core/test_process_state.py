"""The library leaves process-wide state to the host program. Each test runs in a new process."""

import os
import platform
import subprocess
import sys

import pytest


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


USE_LIBRARY = """
import ctypes, logging, os, sys, warnings

# Third-party packages change some of this state when they load, so load them before measuring.
import cv2, gymnasium as gym, joblib, matplotlib.figure, numba, PIL.Image, scipy.optimize, torch
import torch.utils.tensorboard
torch.optim.SGD([torch.zeros(1)])

class MallocInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]

def is_heap_trimmed():
    # mallopt would make glibc keep these 200 MB after they are freed.
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = MallocInfo
    blocks = [bytearray(20 * 10**6) for _ in range(10)]
    del blocks
    return libc.mallinfo2().fields[9] < 150 * 10**6

def get_forked_thread_count():
    pid = os.fork()
    if not pid:
        os._exit(torch.get_num_threads())
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def get_state():
    return {
        "threads": torch.get_num_threads(),
        "forked threads": get_forked_thread_count(),
        "heap trimmed": is_heap_trimmed(),
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "numba cache": numba.config.CACHE_DIR,
        "image pixel limit": PIL.Image.MAX_IMAGE_PIXELS,
        "root logger": (logging.root.level, list(logging.root.handlers)),
        "process group": torch.distributed.is_initialized(),
    }

joblib.cpu_count = lambda: 1
torch.set_num_threads(2)
before = get_state()

import egoview
egoview.train(sys.argv[1], sys.argv[2], steps=2, size=8, grid="8x1", batch=16)
env = gym.make("egoview/PanoramaRecognition-v0", world=sys.argv[1], size=8, encoder="cnn")
env.reset(seed=0)
env.step(env.action_space.sample())
after = get_state()
for name in before:
    assert after[name] == before[name], (name, before[name], after[name])

from egoview.core.runtime.process import configure_process
configure_process()
assert before["heap trimmed"] and not is_heap_trimmed()
assert torch.get_num_threads() == 1
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="inspects glibc's allocator")
def test_only_configure_process_changes_process_state(hint_panorama_directory, tmp_path):
    run_python(USE_LIBRARY, hint_panorama_directory, tmp_path / "run")


FORK_WORKER = """
import gymnasium as gym, egoview, sys, torch

torch.set_num_threads(2)
torch.rand(512, 512).exp().sum()  # Starts the thread pool that the workers inherit.
envs = gym.make_vec(
    "egoview/PanoramaRecognition-v0", 2, vectorization_mode="async",
    vector_kwargs={"context": "fork"}, world=sys.argv[1], size=64, encoder="cnn",
)
try:
    envs.reset_async(seed=0)
    assert len(envs.reset_wait(timeout=120)[0]["features"]) == 2
finally:
    envs.close(terminate=True)
assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_worker_builds_and_runs_encoder_without_hanging(hint_panorama_directory):
    run_python(FORK_WORKER, hint_panorama_directory)


TRIGGER_WARNING = """
import contextlib, logging, sys, egoview
from egoview.core.runtime.logging_setup import get_logger, print_logs_to_stderr

def log_messages():
    egoview.open_world(sys.argv[1])
    get_logger("egoview.test").info("an info record")
    get_logger("egoview.test").debug("a debug record")
"""
ROOT_HANDLER = "logging.basicConfig(stream=sys.stdout)\n"
PACKAGE_HANDLER = "logging.getLogger('egoview').addHandler(logging.StreamHandler(sys.stdout))\n"


@pytest.mark.parametrize(
    ("code", "expected_stream"),
    [
        ("log_messages()", "stderr"),
        ("with contextlib.redirect_stderr(sys.stdout): log_messages()", "stdout"),
        (ROOT_HANDLER + "log_messages()", "stdout"),
        (PACKAGE_HANDLER + "log_messages()", "stdout"),
        (ROOT_HANDLER + "with print_logs_to_stderr(): log_messages()", "stderr"),
        ("logging.getLogger('egoview').setLevel(logging.ERROR); log_messages()", None),
    ],
    ids=["default", "redirected", "root-handler", "package-handler", "command-line", "silenced"],
)
def test_log_records_reach_one_stream_once(code, expected_stream, tmp_path, write_noise_image):
    write_noise_image(tmp_path / "readable.png")
    (tmp_path / "unreadable.png").write_text("not an image")
    result = run_python(TRIGGER_WARNING + code, tmp_path)
    for stream, text in {"stdout": result.stdout, "stderr": result.stderr}.items():
        expected_count = int(stream == expected_stream)
        assert text.count("unreadable.png") == expected_count
        assert text.count("an info record") == expected_count
        assert "a debug record" not in text
