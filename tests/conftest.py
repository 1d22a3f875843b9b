"""Small generated datasets, and a cache directory private to the test process."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

# With more threads than cores, torch runs four times slower.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
CACHE_DIRECTORY = os.environ["EGOVIEW_CACHE"] = tempfile.mkdtemp(prefix="egoview-tests-")
# Compiled kernels are keyed by a hash of their sources, so all test processes can share them.
KERNEL_DIRECTORY = Path(__file__).parents[1] / "build" / "kernels"
KERNEL_DIRECTORY.mkdir(parents=True, exist_ok=True)
Path(CACHE_DIRECTORY, "kernels").symlink_to(KERNEL_DIRECTORY)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)


@pytest.fixture
def no_reports(monkeypatch):
    """Skip the HTML report, which takes longer to write than a small agent takes to train."""
    monkeypatch.setattr(
        "egoview.scripts.reporting.evaluation_report.write_report", lambda *_, **__: None
    )


@pytest.fixture(scope="session")
def save_image():
    """A function that writes an array as an image file, creating its parent directories."""

    def save(path, image):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(image, np.uint8)).save(path)
        return path

    return save


@pytest.fixture(scope="session")
def write_noise_image(save_image):
    """A function that writes a different random RGB image on each call."""
    rng = np.random.default_rng(0)
    return lambda path, shape=(16, 32): save_image(path, rng.integers(256, size=(*shape, 3)))


@pytest.fixture(scope="session")
def make_pixel_directions():
    """A function that returns each equirectangular pixel's unit vector: y down, z forward."""

    def make_directions(width):
        longitude = ((np.arange(width) + 0.5) / width - 0.5) * 2 * np.pi
        latitude = (0.5 - (np.arange(width // 2) + 0.5) / (width // 2))[:, None] * np.pi
        x, z = np.cos(latitude) * np.sin(longitude), np.cos(latitude) * np.cos(longitude)
        return np.stack(np.broadcast_arrays(x, -np.sin(latitude), z), axis=-1)

    return make_directions


@pytest.fixture(scope="session")
def hint_panorama_directory(tmp_path_factory, save_image):
    """Panoramas that can be classified only by moving the camera as each glimpse hints.

    One patch on the horizon has the class's color. Other pixels are light if the patch is to their
    right, and dark if it is to their left.
    """
    directory, rng = tmp_path_factory.mktemp("hint_panoramas"), np.random.default_rng(0)
    class_colors = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}
    for class_name, color in class_colors.items():
        for index in range(30):
            row = np.repeat([[200] * 3, color, [50] * 3], [30, 4, 30], axis=0)
            image = np.roll(row, rng.integers(64), axis=0) + rng.integers(-3, 4, (32, 64, 3))
            save_image(directory / class_name / f"{index}.png", image.clip(0, 255))
    return directory


@pytest.fixture(scope="session")
def hint_env_settings():
    """Settings with which the hint panoramas' patch is reachable, but seldom by random moves."""
    return {"size": 8, "grid": "8x1", "window": "5x1", "glimpses": 3}


@pytest.fixture(scope="session")
def column_mean_encoder():
    """A parameter-free encoder that returns the mean color of each pixel column."""
    import egoview

    return egoview.from_function(lambda images: images.mean(axis=1).reshape(len(images), -1))


@pytest.fixture(scope="session")
def view_set_directory(tmp_path_factory, write_noise_image):
    """Ten objects of two classes, with ETH-80's file names and viewpoints that form no grid."""
    directory = tmp_path_factory.mktemp("view_set")
    viewpoints = [
        (0, 0),
        *((45, azimuth) for azimuth in range(0, 360, 90)),
        *((90, azimuth) for azimuth in range(0, 360, 45)),
    ]
    for name in (f"{class_name}{index}" for class_name in ("cup", "pear") for index in range(1, 6)):
        for polar, azimuth in viewpoints:
            write_noise_image(directory / name / f"{name}-{polar:03}-{azimuth:03}.png", (16, 16))
    return directory


@pytest.fixture(scope="session")
def room_world():
    import egoview

    return egoview.open_world("rooms", count=30)


@pytest.fixture(scope="session")
def trained_run(hint_panorama_directory, tmp_path_factory):
    """A briefly trained run, which tests must not modify."""
    import egoview

    run_directory = tmp_path_factory.mktemp("run")
    return egoview.train(hint_panorama_directory, run_directory, steps=40, size=8, grid="8x3")


@pytest.fixture(scope="session")
def real_data_directory():
    if "EGOVIEW_DATA" not in os.environ:
        pytest.skip("EGOVIEW_DATA is not set")
    return Path(os.environ["EGOVIEW_DATA"])
