"""The keywords and flags that are derived from each command's options dataclass."""

import inspect
import json
import re
import shutil
from dataclasses import fields

import numpy as np
import pytest

import egoview
from egoview.core.errors import UsageError
from egoview.envs.worlds.options import DataOptions
from egoview.scripts.cli import SUBCOMMANDS, parse_command_line

DATA_COMMANDS = ("train", "evaluate", "compare", "pretrain", "probe", "record", "inspect")
DATA_OPTIONS = {
    "kind": "views",
    "split_by": "view",
    "up": "z",
    "count": 30,
    "furniture": "chairs",
    "columns": "pan=a",
    "units": "ms",
    "axes": "robot",
    "lag": 0.5,
    "camera": "wrist",
    "fps": 10.0,
    "start": "first",
}
QUICK_FLAGS = {
    "train": "{data} --out {out} --steps 2 --size 8 --glimpses 2",
    "evaluate": "{run} --data {data} --out {out} --starts 1",
    "compare": "{data} --out {out} --agents random --seeds 1 --steps 2 --size 8 --starts 1",
    "pretrain": "{data} --out {out} --method drlim --steps 2 --size 8 --batch 8 --no-report",
    "probe": "pixels --data {data} --out {out} --size 8 --draws 1 --no-report",
    "record": "{data} --out {out} --clips 1 --steps 3 --size 16",
    "inspect": "{data} --out {out}",
}


def build_arguments(command, **paths):
    return [command, *(word.format(**paths) for word in QUICK_FLAGS[command].split())]


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory, write_noise_image):
    """Pan-tilt frame directories at 10 fps with logs at 25 Hz, which only `fps` can align."""
    directory = tmp_path_factory.mktemp("sweeps")
    log_rows = [f"{time:.2f},{40 * time - 60:.1f},0" for time in np.arange(73) / 25]
    for name in (f"{class_name}/{index}" for class_name in ("hall", "yard") for index in range(3)):
        for frame_index in range(30):
            write_noise_image(directory / name / f"{frame_index:03}.png", (16, 16))
        (directory / name / "log.csv").write_text("\n".join(["time,pan,tilt", *log_rows]))
    return directory


@pytest.fixture(scope="module")
def sweep_run(sweep_directory, tmp_path_factory):
    """A run without `fps` in its config, so that evaluating it requires the option."""
    run_directory = tmp_path_factory.mktemp("sweep_run")
    egoview.train(sweep_directory, run_directory, fps=10, steps=2, size=8, glimpses=2)
    config = json.loads((run_directory / "config.json").read_text())
    del config["data"]["source"]["fps"]
    (run_directory / "config.json").write_text(json.dumps(config))
    return run_directory


@pytest.mark.parametrize("function", [subcommand.function for subcommand in SUBCOMMANDS])
def test_command_documents_every_parameter(function):
    for name in inspect.signature(function).parameters:
        assert re.search(rf"^    {name}: \S", function.__doc__, re.MULTILINE), name
    assert "\nReturns:\n" in function.__doc__


@pytest.mark.parametrize(
    ("command", "expected_names", "expected_error"),
    [
        ("train", ["data", "out"], TypeError),
        ("evaluate", ["run", "data"], UsageError),
        ("compare", ["data", "out"], UsageError),
        ("pretrain", ["data", "out"], UsageError),
        ("probe", ["encoders", "data"], UsageError),
        ("record", ["world", "out"], TypeError),
        ("inspect", ["data"], TypeError),
        ("demo", [], TypeError),
    ],
)
def test_command_has_positional_parameters_and_rejects_unknown_keyword(
    command, expected_names, expected_error
):
    function = getattr(egoview, command)
    parameters = inspect.signature(function).parameters.values()
    names = [
        parameter.name for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY
    ]
    assert names == expected_names
    with pytest.raises(expected_error, match=f"{command} has no option color"):
        function(*names, color=1)


@pytest.mark.parametrize("command", DATA_COMMANDS)
def test_command_line_parses_all_data_options(command):
    assert set(DATA_OPTIONS) == {option.name for option in fields(DataOptions)}
    arguments = build_arguments(command, data="data", out="out", run="run")
    for name, value in DATA_OPTIONS.items():
        arguments += [f"--{name.replace('_', '-')}", str(value)]
    subcommand, keywords = parse_command_line(arguments)
    assert subcommand.function is getattr(egoview, command)
    assert {name: keywords[name] for name in DATA_OPTIONS} == DATA_OPTIONS


def test_command_line_parses_lists_pairs_and_negated_flags():
    command = "compare toys --out a --agents planner random --azimuth-limits -30 30 --no-mirror"
    _, keywords = parse_command_line(command.split())
    assert (keywords["agents"], keywords["encoders"]) == (("planner", "random"), ("cnn",))
    assert (keywords["azimuth_limits"], keywords["mirror"]) == ((-30, 30), False)
    assert parse_command_line(["probe", "hog", "cnn"])[1]["crop"] is None
    assert parse_command_line(["probe", "hog", "--no-crop"])[1]["crop"] is False


@pytest.mark.parametrize("command", DATA_COMMANDS)
def test_command_accepts_fps_that_its_error_advises(
    command, run_cli, sweep_directory, sweep_run, tmp_path, capsys, no_reports
):
    arguments = build_arguments(command, data=sweep_directory, out=tmp_path / "out", run=sweep_run)
    with pytest.raises(SystemExit, match="1"):
        run_cli(*arguments)
    assert "--fps" in capsys.readouterr().err
    run_cli(*arguments, "--fps", 10)
    assert any((tmp_path / "out").iterdir())


def test_evaluate_reuses_fps_of_training(run_cli, sweep_directory, tmp_path, no_reports):
    run_cli(*build_arguments("train", data=sweep_directory, out=tmp_path), "--fps", 10)
    assert json.loads((tmp_path / "config.json").read_text())["job"]["fps"] == 10
    assert run_cli("evaluate", tmp_path, "--starts", 1, "--json")["scenes"] == 2


@pytest.mark.parametrize("command", ["train", "compare", "pretrain", "probe"])
def test_one_scene_per_class_error_advises_no_split_flag(
    command, run_cli, hint_panorama_directory, tmp_path, capsys
):
    for class_name in ("red", "green"):
        (tmp_path / "data" / class_name).mkdir(parents=True)
        shutil.copy(hint_panorama_directory / class_name / "0.png", tmp_path / "data" / class_name)
    with pytest.raises(SystemExit, match="1"):
        run_cli(*build_arguments(command, data=tmp_path / "data", out=tmp_path / "out"))
    stderr = capsys.readouterr().err
    assert "Add scenes to each class" in stderr
    assert "--split" not in stderr


def test_inspect_and_record_apply_room_count():
    assert egoview.inspect("rooms", count=3)["scenes"] == 3
    assert len(egoview.record("rooms", count=3, steps=1, size=8)) == 3


def test_inspect_warns_about_world_option_on_recordings(sweep_directory, caplog):
    assert egoview.inspect(sweep_directory, fps=10, up="z")["clips"] == 6
    assert "up= has no effect on recordings" in caplog.text


def test_pretrain_stores_crop_under_options_in_job(sweep_directory, tmp_path):
    keywords = {"method": "drlim", "steps": 1, "size": 8, "batch": 8, "report": False}
    job = egoview.pretrain(sweep_directory, tmp_path, fps=10, crop=False, **keywords).config["job"]
    assert job["options"] == {"crop": False}
    assert not {"crop", "furniture"} & set(job)
