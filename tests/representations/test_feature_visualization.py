"""Filters, top-activating patches and reconstructions, and their sections in the probe's report."""

import numpy as np
import pytest
import torch
from torch import nn

import egoview
from egoview.representations.evaluation.feature_visualization import (
    find_top_patches,
    get_filter_images,
)
from egoview.scripts.reporting.feature_images import render_feature_images


class RedDetector(nn.Module):
    """Its first unit responds to a red square. Its convolution has no padding."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 2, 5, stride=3)
        self.head = nn.Linear(2, 2)
        with torch.no_grad():
            self.convolution.weight.zero_()[0, 0] = 1

    def forward(self, images):
        return self.head(self.convolution(images).amax(dim=(2, 3)))


class NameCollidingDetector(RedDetector):
    """Uses the built-in encoders' attribute names for other values, and detaches its input."""

    input_size = 3072
    get_filter_images = None
    reconstruct = None

    def forward(self, images):
        return super().forward(images.detach())


def create_torchscript_detector():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.script(RedDetector())


@torch.no_grad()
def test_find_top_patches_crops_each_units_strongest_stimuli():
    images = torch.rand(40, 3, 23, 29, generator=torch.Generator().manual_seed(0)) / 4
    for index, (y, x) in enumerate([(0, 0), (18, 24), (3, 21), (9, 12), (15, 0), (6, 6)]):
        images[5 * index + 1, 0, y : y + 5, x : x + 5] = 1
    patches = find_top_patches(RedDetector(), images)
    assert patches["layer 1"].shape == (2, 6, 3, 5, 5)
    assert (patches["layer 1"][0, :, 0] == 1).all()
    assert patches["features"].shape[2:] == (3, 23, 29)


def test_get_filter_images_returns_first_layer_weights():
    assert get_filter_images(RedDetector(), (23, 29))["First-layer filters"].shape == (2, 3, 5, 5)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("create_encoder", [NameCollidingDetector, create_torchscript_detector])
def test_render_feature_images_accepts_any_module(create_encoder):
    frames = np.random.default_rng(0).integers(256, size=(9, 20, 20, 3), dtype=np.uint8)
    assert "features" in render_feature_images(create_encoder(), frames).patches


def test_probe_reports_invariances_and_visualizes_each_encoder(
    tmp_path, column_mean_encoder, monkeypatch
):
    monkeypatch.setattr("egoview.scripts.reporting.probe_report.MAX_TSNE_ENCODERS", 0)
    world = egoview.open_world("toys").select(range(0, 3000, 41))
    clips = egoview.open_clips(world, "all", size=16, length=6)
    encoders = {"column-mean": column_mean_encoder}
    for method in ("psd", "context", "parts", "dpm"):
        encoders[method] = egoview.pretrain(
            clips, tmp_path / method, method=method, steps=2, report=False
        )
    encoders |= {name: name for name in ("color-histogram", "hog", "vit")}
    results = egoview.probe(encoders, clips, size=16, draws=1, out=tmp_path / "probe")
    hog = results["encoders"]["hog"]["invariance"]
    histogram = results["encoders"]["color-histogram"]["invariance"]
    assert hog["light"] > 0.7 > 0.3 > histogram["light"]
    assert histogram["shift"] > 0.7 > 0.5 > hog["shift"]
    assert np.isfinite(hog["viewpoint"])
    report = (tmp_path / "probe" / "report.html").read_text()
    expected_heading_counts = {
        "<h2>Few-shot accuracy vs. invariance": 1,
        "<h3>Top-activating patches": len(encoders),
        "<h3>First-layer filters": 2,
        "<h3>Dictionary atoms": 1,
        "<h3>Parts of level 1": 1,
        "<h3>Reconstructions": 2,
        "<th>Masked input": 1,
    }
    for heading, expected_count in expected_heading_counts.items():
        assert report.count(heading) == expected_count, heading
