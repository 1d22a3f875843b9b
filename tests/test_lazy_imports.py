"""Start-up imports no large library and compiles no kernel that it does not need."""

import subprocess
import sys

import pytest

LARGE_LIBRARIES = {"torch", "numba", "scipy", "cv2", "av", "trimesh", "matplotlib", "filelock"}


def run_in_subprocess(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True)


def get_imported_modules(code):
    output = run_in_subprocess(f"{code}\nimport sys; print(*sys.modules)")
    return set(output.splitlines()[-1].split())


@pytest.fixture
def dataset_paths(tmp_path, hint_panorama_directory):
    (tmp_path / "a.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 0 1\n3 0 1 2\n")
    return [str(tmp_path), str(hint_panorama_directory)]


def test_cli_help_imports_no_large_library():
    code = "from egoview.scripts.cli import main\n"
    code += "try: main(['train', '--help'])\nexcept SystemExit: pass"
    assert not LARGE_LIBRARIES & get_imported_modules(code)


def test_open_world_imports_no_decoder_when_cached(dataset_paths):
    code = f"import egoview; [egoview.open_world(path) for path in {dataset_paths}]"
    run_in_subprocess(code)
    modules = get_imported_modules(code)
    assert not LARGE_LIBRARIES & modules


def test_second_process_loads_kernels_without_compiling(dataset_paths):
    code = f"""
import egoview, numpy as np
from numba.core import event

with event.install_recorder("numba:compile") as recorder:
    for path in {dataset_paths}:
        egoview.open_world(path).render([0], [(0, 0)])
    rooms, scenes = egoview.open_world("rooms", count=1), np.zeros(1, int)
    poses = rooms.start(scenes, np.zeros((1, 2)))
    rooms.render(scenes, rooms.move(scenes, poses, np.ones((1, 3))))
print(len(recorder.buffer))
"""
    run_in_subprocess(code)
    assert run_in_subprocess(code) == "0\n"
