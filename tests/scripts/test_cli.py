import json
import re
import shlex
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image

import egoview
from egoview.scripts.cli import main

MARKUP_NAME = "<img src=x onerror=alert(1)> $a^$ [bold]"
"""A class name that HTML, Matplotlib and Rich would each interpret unless it is escaped."""


class ParsedHtml(HTMLParser):
    """The attributes of all elements of an HTML file, and its text."""

    def __init__(self, path):
        super().__init__()
        self.attributes = []
        self.text = ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_inspect_reports_splits_and_writes_preview(run_cli, view_set_directory, tmp_path):
    summary = run_cli("inspect", view_set_directory, "--json", "--out", tmp_path / "preview.png")
    assert (summary["kind"], summary["scenes"]) == ("views", 10)
    assert (summary["classes"], summary["skipped"]) == (["cup", "pear"], [])
    assert summary["splits"] == {"train": 6, "val": 2, "test": 2}
    assert Image.open(tmp_path / "preview.png").width > 500
    assert re.search(r"pear +3 +1 +1", run_cli("inspect", view_set_directory))


def test_record_writes_clips_that_inspect_reads(run_cli, tmp_path):
    video_directory = tmp_path / "video"
    recorded = run_cli(
        "record", "rooms", "--out", video_directory, "--clips", 2, "--steps", 40, "--json"
    )
    summary = run_cli("inspect", video_directory, "--json", "--out", tmp_path / "preview.png")
    assert (recorded["clips"], recorded["frames"]) == (2, 82)
    assert (summary["clips"], summary["frames"]) == (2, 82)
    assert summary["turning"]["correlation"] > 0.8
    assert Image.open(tmp_path / "preview.png").width > 1000
    assert "agrees with the" in run_cli("inspect", video_directory)


def test_evaluate_reopens_rooms_with_training_count(run_cli, tmp_path):
    run_cli("train", "rooms", "--out", tmp_path, "--count", 30, "--steps", 8, "--size", 8)
    summary = run_cli("evaluate", tmp_path, "--starts", 2, "--json")
    assert (summary["scenes"], summary["episodes"]) == (10, 20)
    assert json.loads((tmp_path / "config.json").read_text())["environment"]["stride"] == 1


def test_evaluate_opens_moved_run_and_leaves_dataset_unchanged(
    run_cli, view_set_directory, tmp_path
):
    initial_times = read_modification_times(view_set_directory)
    for agent in ("lookahead", "random"):
        flags = ["--agent", agent, "--glimpses", 2, "--size", 8, "--steps", 4, "--json"]
        assert run_cli("train", view_set_directory, "--out", tmp_path / agent, *flags)["steps"] == 4
    moved_run = shutil.move(tmp_path / "lookahead", tmp_path / "moved")
    assert {"config.json", "weights.safetensors", "metrics.csv", "report.html"} < {
        path.name for path in moved_run.iterdir()
    }
    summary = run_cli("evaluate", moved_run, "--baseline", tmp_path / "random", "--json")
    assert (summary["scenes"], summary["episodes"]) == (2, 26)
    assert list(summary["policies"]) == ["agent", "random-moves", "sweep", "baseline"]
    for policy in summary["policies"].values():
        estimates = zip(policy["accuracy"], policy["interval"], strict=True)
        assert [0 <= low <= mean <= high <= 1 for mean, (low, high) in estimates] == [True, True]
    assert "report-test-2.html" in run_cli("evaluate", moved_run)
    assert read_modification_times(view_set_directory) == initial_times


def test_report_is_self_contained_and_escapes_class_names(
    run_cli, hint_panorama_directory, tmp_path
):
    dataset = shutil.copytree(hint_panorama_directory, tmp_path / "data")
    (dataset / "red").rename(dataset / MARKUP_NAME)
    assert MARKUP_NAME in run_cli("inspect", dataset)
    run_cli("train", dataset, "--out", tmp_path / "run", "--steps", 4, "--size", 8, "--glimpses", 1)
    run_cli("evaluate", tmp_path / "run", "--out", tmp_path / "results", "--glimpses", 2)
    report = ParsedHtml(tmp_path / "results" / "report.html")
    assert MARKUP_NAME in report.text
    assert "onerror" not in dict(report.attributes)
    urls = [value for name, value in report.attributes if name in ("src", "href")]
    assert len(urls) > 10
    assert all(url.startswith("data:") for url in urls)
    summary = json.loads((tmp_path / "results" / "results.json").read_text())
    assert f"{100 * summary['policies']['agent']['accuracy'][-1]:.1f}%" in report.text


def test_demo_writes_to_next_unused_directory(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_world = egoview.open_world("toys").select(range(0, 3000, 19))
    monkeypatch.setattr("egoview.envs.worlds.toys.load_world", lambda request: small_world)
    (tmp_path / "runs" / "demo").mkdir(parents=True)
    summary = run_cli("demo", "--minutes", 0.01, "--json")
    assert summary["split"] == "test"
    assert summary["report"] == str(Path("runs/demo-2/report-test.html"))


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("inspect {tmp}/empty", "found no files"),
        ("inspect {tmp}/missing", "no such file or directory"),
        ("inspect {data} --out {tmp}/full/notes.txt", "never overwritten"),
        ("train {data}/red --out {tmp}/new", "at least two classes"),
        ("train {data} --out {tmp}/full", "never overwritten"),
        ("train {data} --out {data}/run", "must be outside the dataset"),
        ("train {data} --out {tmp}/new --agent clever", "no agent 'clever'"),
        ("train {data} --out {tmp}/new --grid twelve", "grid must be"),
        ("train {data} --out {tmp}/new --steps 0", "steps must be"),
        ("train {data} --out {tmp}/new --split-by view", "--split-by view needs"),
        ("evaluate {tmp}/full", "not a finished run"),
        ("demo --out {tmp}/full", "never overwritten"),
    ],
)
def test_main_prints_one_line_error_and_writes_nothing(
    hint_panorama_directory, tmp_path, capsys, command, expected_message
):
    (tmp_path / "empty").mkdir()
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "notes.txt").write_text("user content")
    with pytest.raises(SystemExit, match="1"):
        main([word.format(tmp=tmp_path, data=hint_panorama_directory) for word in command.split()])
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["empty", "full", "notes.txt"]
    assert (tmp_path / "full" / "notes.txt").read_text() == "user content"


def test_python_module_runs_command_line():
    process = subprocess.run(
        [sys.executable, "-m", "egoview", "train", "--help"], capture_output=True, text=True
    )
    assert process.returncode == 0
    assert "--minutes" in process.stdout


def test_version_flag_prints_package_version(run_cli):
    assert run_cli("--version") == f"egoview {egoview.__version__}\n"


def test_train_suggests_evaluate_command_with_custom_encoder(
    run_cli, hint_panorama_directory, tmp_path, capsys
):
    (tmp_path / "my net.py").write_text("from torch.nn import Flatten, Linear")
    command = "train", hint_panorama_directory, "--out", tmp_path / "run", "--steps", 2, "--size", 8
    with pytest.raises(SystemExit):
        run_cli(*command, "--encoder", tmp_path / "my net.py:Linear")
    assert "no arguments" in capsys.readouterr().err
    stdout = run_cli(*command, "--encoder", tmp_path / "my net.py:Flatten")
    suggested_arguments = shlex.split(stdout.split("egoview ", 1)[1])
    assert "On test" in run_cli(*suggested_arguments, "--starts", 1)


def test_error_message_keeps_path_that_resembles_keyword(run_cli, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_cli("inspect", tmp_path / 'my kind="x"')
    assert 'my kind="x": no such file' in capsys.readouterr().err
