"""Distributed training, with two processes on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

import egoview
from egoview.core.runtime.distributed import order_for_local_rank
from egoview.core.runtime.thread_pool import get_cpu_count
from egoview.scripts import cli

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
# On exit, each rank saves its final weights and the sum of each batch next to the plugin file.
SPY_ENCODER = """
import atexit, os, pathlib, torch
from safetensors.torch import save_file

class Spy(torch.nn.Sequential):
    batch_sums, trained_instance = [], None

    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(192, 16), torch.nn.BatchNorm1d(16))

    def forward(self, images):
        if self.training:
            Spy.trained_instance = self
            Spy.batch_sums.append(images.sum().detach())
            pathlib.Path(__file__).with_name("training-" + os.environ["RANK"]).touch()
        return super().forward(images)

@atexit.register
def save_state():
    if Spy.trained_instance:
        state = {"batch_sums": torch.stack(Spy.batch_sums), **Spy.trained_instance.state_dict()}
        save_file(state, pathlib.Path(__file__).with_name("rank-" + os.environ["RANK"]))
"""
# Its exit handler is registered first, so it runs last.
LAUNCHER = """
import atexit, pathlib, runpy, sys

@atexit.register
def report_gloo_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    sys.stderr.write(f"gloo threads left: {sum('gloo' in name for name in names)}")

runpy.run_module("egoview", run_name="__main__")
"""


@pytest.fixture
def build_arguments(tmp_path, hint_panorama_directory, monkeypatch):
    """A function that returns the command-line arguments to train the spy encoder."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "spy.py").write_text(SPY_ENCODER)
    common = ["--out", tmp_path / "run", "--size", 8, "--encoder", f"{tmp_path}/spy.py:Spy"]
    return lambda command, *extra: [command, *map(str, [hint_panorama_directory, *common, *extra])]


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.fixture
def launch_rank(free_port):
    """A function that starts one rank as on its own machine, where no launcher stops the others."""
    processes = []

    def launch(rank, arguments):
        environment = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_port,
            "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
            "WORLD_SIZE": "2",
            "RANK": str(rank),
            "OMP_NUM_THREADS": "1",
        }
        command = [sys.executable, "-m", "egoview", *arguments]
        process = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        processes.append(process)
        return process

    yield launch
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    "arguments",
    [("train", "--minutes", 0.05), ("pretrain", "--steps", 20, "--length", 8, "--no-report")],
)
def test_ranks_train_on_different_batches_and_end_with_equal_weights(
    build_arguments, arguments, free_port, tmp_path
):
    (tmp_path / "launcher.py").write_text(LAUNCHER)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", free_port]
    command += [tmp_path / "launcher.py", *build_arguments(*arguments, "--json")]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("gloo threads left: 0") == 2, "they can abort Python's shutdown"
    assert json.loads(result.stdout)
    first_state, second_state = (load_file(tmp_path / f"rank-{rank}") for rank in (0, 1))
    first_sums, second_sums = first_state.pop("batch_sums"), second_state.pop("batch_sums")
    assert len(first_sums) == len(second_sums) > 0
    assert (first_sums != second_sums).float().mean() > 0.9
    torch.testing.assert_close(first_state, second_state, rtol=0, atol=0)

    run_directory = tmp_path / "run"
    stored_weights = load_file(run_directory / "weights.safetensors").values()
    assert any(torch.equal(weight, second_state["1.weight"]) for weight in stored_weights)
    assert json.loads((run_directory / "config.json").read_text())["world_size"] == 2
    assert len(list(run_directory.glob("events.*"))) == 1


def test_main_process_stops_when_peer_is_killed(build_arguments, launch_rank, tmp_path):
    arguments = build_arguments("train", "--minutes", 30)
    main_process, peer = (launch_rank(rank, arguments) for rank in (0, 1))
    while not (tmp_path / "training-1").exists() and peer.poll() is None:
        time.sleep(0.1)
    assert peer.poll() is None, peer.communicate()[1]
    peer.kill()
    assert "another process has stopped" in main_process.communicate(timeout=120)[1]
    assert main_process.returncode == 1
    assert not (tmp_path / "run" / "config.json").exists()


def test_main_process_stops_when_peer_lacks_dataset(build_arguments, launch_rank):
    command, dataset, *options = build_arguments("train")
    main_process = launch_rank(0, [command, dataset, *options])
    peer = launch_rank(1, [command, "nowhere", *options])
    assert "nowhere" in peer.communicate(timeout=120)[1]
    assert "another process has stopped" in main_process.communicate(timeout=120)[1]


def test_ranks_with_different_arguments_are_rejected(build_arguments, launch_rank, tmp_path):
    processes = [launch_rank(rank, build_arguments("train", "--seed", rank)) for rank in (0, 1)]
    for process in processes:
        assert "they differ in: seed" in process.communicate(timeout=120)[1]
    assert not (tmp_path / "run").exists()


def test_single_process_run_records_world_size_of_one(trained_run):
    assert egoview.load_agent(trained_run).run.config["world_size"] == 1


def test_local_ranks_divide_cpus_and_work_items(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 12)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    assert get_cpu_count.__wrapped__() == 4
    first_items = []
    for rank in range(3):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        items = order_for_local_rank(range(9))
        assert sorted(items) == list(range(9))
        first_items += items[:3]
    assert first_items == list(range(9))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux has CPU affinity")
def test_thread_count_respects_cpu_affinity():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "os.environ.pop('EGOVIEW_THREADS', None);"
        "from egoview.core.runtime.thread_pool import get_thread_count; print(get_thread_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def test_single_process_command_rejects_torchrun(hint_panorama_directory, monkeypatch, capsys):
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit):
        cli.main(["inspect", str(hint_panorama_directory)])
    assert "without torchrun" in capsys.readouterr().err
