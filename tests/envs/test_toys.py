import numpy as np
import pytest

import egoview
from egoview.envs.rendering.mesh_packing import pack_meshes
from egoview.envs.rendering.rasterizer import render_models
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.envs.worlds.toys import CLASSES, make_toy


@pytest.fixture(scope="module")
def toy_world():
    return egoview.open_world("toys")


def test_toy_world_has_many_classes_and_distinct_scenes(toy_world):
    assert len(toy_world.classes) >= 10
    images = toy_world.render(np.arange(len(toy_world)), np.zeros((len(toy_world), 2)), 16)
    assert len(np.unique(images, axis=0)) == len(toy_world)


def test_toy_hull_is_independent_of_the_class():
    def make_hull(class_name):
        return make_toy(class_name, np.random.default_rng(3))[-3:]

    for class_name in CLASSES:
        for part, expected in zip(make_hull(class_name), make_hull(CLASSES[0]), strict=True):
            np.testing.assert_array_equal(part.vertices, expected.vertices)
            np.testing.assert_array_equal(part.colors, expected.colors)


def test_toy_token_is_visible_from_a_minority_of_viewpoints(toy_world):
    cameras = toy_world.cameras(None, RecognitionConfig.resolve(toy_world).viewpoints)

    def render_views(class_name, seed):
        model = pack_meshes(make_toy(class_name, np.random.default_rng(seed)))
        return render_models(model, np.zeros(len(cameras), int), cameras, (32, 32), 60)["image"]

    def count_token_pixels(seed):
        differs = render_views("red ring", seed) != render_views("blue ring", seed)
        return differs.any(axis=3).sum((1, 2))

    pixel_counts = np.array([count_token_pixels(seed) for seed in range(40)])
    visible_fractions = (pixel_counts > 2).mean(axis=1)
    assert visible_fractions.min() > 0.1
    assert visible_fractions.max() < 0.5
    assert visible_fractions.mean() < 1 / 3
