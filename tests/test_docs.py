"""The manual's code blocks run as written, on a tiny dataset and for a few steps."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import egoview
from egoview.envs.formats.videos import write_video
from egoview.scripts.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL_BUDGET = ["--steps", "2", "--size", "8"]
EXTRA_ARGUMENTS = {
    "train": [*SMALL_BUDGET, "--grid", "4x1"],
    "compare": ["--seeds", "1", "--starts", "1"],
    "pretrain": [*SMALL_BUDGET, "--no-report"],
    "probe": ["--draws", "1", "--frames", "100", "--no-report"],
    "evaluate": ["--starts", "1"],
    "record": ["--clips", "6", "--steps", "12", "--size", "16"],
}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL | re.M)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@every_page
def test_page_links_resolve(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in find_anchors(target), f"{link}#{anchor}"


@every_page
def test_page_python_blocks_run(page, tmp_path, monkeypatch):
    languages = re.findall(r"^```(\w*)", page.read_text("utf-8"), re.M)[::2]
    assert set(languages) <= {"python", "sh", "csv", "mermaid"}
    monkeypatch.chdir(tmp_path)
    code = "\n".join(find_code_blocks(page, "python"))
    exec(re.sub(r"steps=\d+", "steps=4", code), {"__name__": "page"})


@pytest.fixture(scope="module")
def docs_working_directory(hint_panorama_directory, write_noise_image, tmp_path_factory):
    """A directory with the datasets and runs that the manual's commands refer to."""
    root, rng = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    for name in ("DATA", "WORLD", "my-data"):
        (root / name).symlink_to(hint_panorama_directory)
    (root / "examples").symlink_to(ROOT / "examples")
    for label, index in np.ndindex(2, 12):
        class_name = f"class-{'ab'[label]}"
        image_path = root / "my-photos" / class_name / f"{'abcdefghijkl'[index]}.png"
        write_noise_image(image_path, (12, 15))
        stem = root / "sweeps" / class_name / str(index)
        stem.parent.mkdir(parents=True, exist_ok=True)
        frames = rng.integers(256, size=(13, 16, 16, 3), dtype=np.uint8)
        write_video(stem.with_suffix(".mp4"), frames, (16, 16), 10)
        log = np.c_[np.arange(-1, 14) / 10, np.linspace(-105, 105, 15), np.zeros(15)][1:]
        np.savetxt(f"{stem}.csv", log, "%g", ",", header="time,pan,tilt", comments="")
    egoview.record(hint_panorama_directory, root / "walks", clips=6, steps=12, size=16)
    options = {"steps": 2, "size": 8}
    egoview.train(hint_panorama_directory, root / "runs/a", **options, grid="4x1")
    for name in ("b", "r"):
        shutil.copytree(root / "runs/a", root / "runs" / name)
    egoview.pretrain(hint_panorama_directory, root / "runs/e", **options, report=False)
    return root


def shrink_command(arguments):
    """Return egoview's `arguments` with a tiny budget and no pretrained weights to download."""
    command_line = re.sub(r" --minutes \S+", "", shlex.join(arguments))
    command, *options = shlex.split(re.sub(r"timm:\S+", "lenet", command_line))
    options += EXTRA_ARGUMENTS.get(command, [])
    if command == "compare" and "--runs" not in options:
        options += EXTRA_ARGUMENTS["train"]
    return [command, *options]


@every_page
def test_page_shell_commands_run(page, docs_working_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(docs_working_directory, tmp_path / "work", symlinks=True))
    monkeypatch.setattr(
        "egoview.scripts.commands.train._write_validation_report", lambda *_, **__: None
    )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for line in "".join(find_code_blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
            continue
        if program == "pip":
            assert arguments[-1].strip(".[]") in project["optional-dependencies"]
            continue
        assert program in ("egoview", "torchrun")
        if program == "torchrun":  # It has its own tests, so its command runs in one process here.
            arguments = arguments[arguments.index("egoview") + 1 :]
        if "--out" in arguments:
            shutil.rmtree(arguments[arguments.index("--out") + 1], ignore_errors=True)
        with monkeypatch.context() as patch:
            if arguments[0] == "cache":
                patch.setenv("EGOVIEW_CACHE", str(tmp_path / "cache"))
            main(shrink_command(arguments))


def test_example_manifest_opens_as_one_scene(write_noise_image, tmp_path):
    manifest, *_ = find_code_blocks(ROOT / "docs/data.md", "csv")
    (tmp_path / "views.csv").write_text(manifest)
    for filename in re.findall(r"^\S+\.jpg", manifest, re.M):
        write_noise_image(tmp_path / filename, (8, 8))
    assert list(egoview.open_world(tmp_path / "views.csv").names) == ["blue mug"]
