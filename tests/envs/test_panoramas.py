import numpy as np
import py360convert
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

import egoview
from egoview.envs.rendering import mipmaps


@pytest.fixture(scope="module")
def direction_world(tmp_path_factory, save_image, make_pixel_directions):
    """Panoramas of three sizes, in which each pixel's color encodes its direction."""
    directory = tmp_path_factory.mktemp("directions")
    for width in (250, 1024, 3000):
        image = np.round(127.5 + 127.5 * make_pixel_directions(width))
        save_image(directory / f"{width}.png", image)
    return egoview.open_world(directory)


@given(
    scene=st.integers(0, 2),
    azimuth=st.floats(-1000, 1000) | st.sampled_from([-180, 180]),
    elevation=st.floats(-90, 90) | st.sampled_from([-90, 90]),
    size=st.sampled_from([(32, 32), (31, 57), (100, 64)]),
    fov=st.sampled_from([20, 60, 90]),
)
def test_render_samples_the_ray_of_each_pixel(
    direction_world, scene, azimuth, elevation, size, fov
):
    height, width = size
    y, x = np.mgrid[:height, :width] + 0.5
    focal_length = width / 2 / np.tan(np.radians(fov / 2))
    rays = np.stack([x - width / 2, y - height / 2, np.full(size, focal_length)], axis=-1)
    rays = rays @ Rotation.from_euler("YX", [azimuth, elevation], degrees=True).as_matrix().T
    expected = 127.5 + 127.5 * rays / np.linalg.norm(rays, axis=-1, keepdims=True)
    (image,) = direction_world.render([scene], [(azimuth, elevation)], size, fov)
    assert np.abs(image - expected).max() < 3


@pytest.mark.parametrize("pose", [(0, 0), (77, 31), (180, -20), (-120, 55)])
def test_render_matches_py360convert_within_a_fraction_of_a_pixel(tmp_path, save_image, pose):
    noise = np.random.default_rng(0).normal(size=(256, 512, 3))
    texture = gaussian_filter(noise, (2, 2, 0), mode="wrap")
    panorama = (128 + 50 * texture / texture.std()).clip(0, 255).astype(np.uint8)
    world = egoview.open_world(save_image(tmp_path / "a.png", panorama))
    (image,) = world.render([0], [pose], 96, 60)
    # py360convert measures the field of view between the centers of the outermost pixels.
    reference_fov = np.degrees(2 * np.arctan(np.tan(np.radians(30)) * 95 / 96))
    azimuth, elevation = pose

    def compute_error(azimuth_offset):
        reference = py360convert.e2p(
            panorama, reference_fov, azimuth + azimuth_offset, elevation, (96, 96)
        )
        return np.abs(image - reference.astype(float)).mean()

    assert compute_error(0) < 1.5 < compute_error(0.35)


@pytest.mark.parametrize("period", [2, 3, 5, 8, 11])
@pytest.mark.parametrize("axis", [0, 1])
def test_render_antialiases_subpixel_stripes(tmp_path, save_image, period, axis):
    """One pixel of these images covers about 12 pixels of the panorama."""
    stripes = 127.5 + 127.5 * np.cos(2 * np.pi * np.indices((1024, 2048))[axis] / period)
    world = egoview.open_world(save_image(tmp_path / "a.png", stripes.round()))
    assert world.render([0, 0], [(10, 0), (180, 15)], 32).std() < 6


def test_render_antialiases_stripes_that_converge_at_a_pole(tmp_path, save_image):
    stripes = np.tile(np.arange(1024) // 8 % 2 * 255, (512, 1))
    world = egoview.open_world(save_image(tmp_path / "a.png", stripes))
    (image,) = world.render([0], [(0, 90)], 64)
    assert image[24:40, 24:40].std() < 12


def test_render_preserves_resolvable_detail(tmp_path, save_image):
    stripes = np.tile(127.5 + 127.5 * np.cos(2 * np.pi * np.arange(2048) / 64), (1024, 1))
    world = egoview.open_world(save_image(tmp_path / "a.png", stripes))
    (image,) = world.render([0], [(0, 0)], 32)
    assert np.ptp(image[16, 8:24]) > 200


def test_batched_render_equals_single_renders(direction_world):
    rng = np.random.default_rng(0)
    scenes = rng.integers(3, size=300)
    poses = direction_world.start(scenes, rng.random((300, 2)))
    expected = [
        direction_world.render([scene], [pose], 33)[0]
        for scene, pose in zip(scenes, poses, strict=True)
    ]
    np.testing.assert_array_equal(direction_world.render(scenes, poses, 33), expected)


def test_mip_level_is_independent_of_the_strip_size(monkeypatch):
    image = np.random.default_rng(0).integers(256, size=(101, 200, 3), dtype=np.uint8)
    expected = mipmaps.pack_mip_level(mipmaps.resize_panorama(image, 90))
    monkeypatch.setattr(mipmaps, "STRIP_PIXEL_COUNT", 700)
    assert (mipmaps.pack_mip_level(mipmaps.resize_panorama(image, 90)) == expected).all()


def test_overview_outline_starts_at_the_glimpse_corner_and_crosses_the_seam(direction_world):
    poses = np.array([[175.0, 20]])
    image, (polylines,) = direction_world.overview(1, poses, poses, (64, 64), 60)
    assert len(polylines) == 2
    x, y = polylines[0][0].astype(int)
    corner_color = direction_world.render([1], poses)[0, 0, 0].astype(int)
    assert np.abs(image[y, x % 1024] - corner_color).max() < 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([3], [(0, 0)]), "no scene 3"),
        (([-1], [(0, 0)]), "no scene -1"),
        (([0.5], [(0, 0)]), "scenes must be integers"),
        (([0], [(np.nan, 0)]), "finite"),
        (([0, 1], [(0, 0)]), r"shape \(2, 2\)"),
        (([0], [(0, 0)], 0), "size"),
        (([0], [(0, 0)], 32, 180), "fov"),
    ],
)
def test_render_rejects_invalid_arguments(direction_world, arguments, message):
    with pytest.raises(ValueError, match=message):
        direction_world.render(*arguments)
