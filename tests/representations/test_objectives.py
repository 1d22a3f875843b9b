"""The pretraining methods that learn from video, custom objectives, and invalid input."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import egoview
from egoview.core.errors import TrainingError, UsageError
from egoview.core.training.metric_logger import read_metrics
from egoview.representations.encoders.motion_models import AffineMotionModel, RotationMotionModel
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.registry import resolve_method
from egoview.representations.training.options import PretrainOptions

CLIP_COUNT = 120
CLIP_LENGTH = 30


def make_dial_clips():
    """Return 8 x 8 clips of rotating dials of three classes, with the rotation as the command.

    The top rows faintly encode the class and the individual dial, and the middle rows the angle.
    The other rows are strong per-frame noise, which dominates an untrained network's features.
    """
    rng = np.random.default_rng(0)
    class_patterns = rng.normal(size=(3, 48))
    labels = np.arange(CLIP_COUNT) % 3
    videos, commands = [], []
    for label in labels:
        rotations = rng.choice([-1, 1]) * rng.uniform(8, 14) + rng.normal(0, 1, CLIP_LENGTH)
        angles = np.radians(rng.uniform(0, 360) + np.r_[0, rotations.cumsum()[:-1]])[:, None]
        frames = rng.normal(0, 50, (CLIP_LENGTH, 5)) @ np.sin(np.outer(range(1, 6), range(192)))
        frames[:, :48] = 6 * (class_patterns[label] + 0.3 * rng.normal(size=48))
        frames[:, 48:96] = 20 * np.cos(angles + np.linspace(0, 2 * np.pi, 48))
        videos.append((128 + frames).clip(0, 255).astype(np.uint8).reshape(-1, 8, 8, 3))
        commands.append(rotations)
    return egoview.Clips.from_arrays(videos, commands=commands, labels=labels)


def make_noise_clips(length, **per_clip_arrays):
    """Return 8 clips of random pixels, which all have the same `poses` or `commands`."""
    videos = np.random.default_rng(0).integers(256, size=(8, length, 8, 8, 3), dtype=np.uint8)
    options = {name: [array] * 8 for name, array in per_clip_arrays.items()}
    return egoview.Clips.from_arrays(list(videos), **options)


@pytest.fixture(scope="module")
def dial_clips():
    return make_dial_clips()


def make_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(192), nn.Linear(192, 64), nn.ReLU())


def run_pretraining(data, output_directory, method, **overrides):
    options = {"encoder": make_network(), "steps": 150, "batch": 64, "augmentation": 0} | overrides
    return egoview.pretrain(data, output_directory, method=method, report=False, **options)


def encode_clips(encoder, clips):
    return encoder(torch.tensor(clips.frames[:]).permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize(
    "method", ["drlim", "temporal", "ssfa", "sfa", "equiv+drlim", "equisteady"]
)
def test_slowness_method_learns_class_features(method, dial_clips, tmp_path):
    if method == "sfa":
        low_dim_sfa = type("LowDimSFA", (resolve_method("sfa"),), {"dim": 4})
        run = run_pretraining(dial_clips, tmp_path, low_dim_sfa, encoder=None)
        encoder = egoview.load_encoder(run)
    else:
        run = run_pretraining(dial_clips, tmp_path, method)
        encoder = egoview.load_encoder(run, network=make_network())
    results = egoview.probe([encoder], dial_clips, draws=3, labels_per_class=3, report=False)
    assert results["controls"]["pixels"]["accuracy"] < 0.55
    assert results["encoders"]["Pretrained"]["accuracy"] > 0.7


@pytest.mark.parametrize("method", ["equiv", "equisteady"])
def test_equivariant_method_predicts_next_view(method, dial_clips, tmp_path):
    run = run_pretraining(dial_clips, tmp_path, method, steps=250)
    encoder = egoview.load_encoder(run, network=make_network())
    test_clips = egoview.open_clips(dial_clips, "test")
    first, second = test_clips.pairs(6)
    features = encode_clips(encoder, test_clips)

    def compute_error(motion):
        errors = encoder.predict(features[first], motion) - features[second]
        return errors[:, encoder.parts.get("equivariant", slice(None))].norm(dim=1).mean()

    commands = test_clips.commands(first, second)
    assert compute_error(commands) < 0.7 * min(compute_error([0]), compute_error(-commands))
    assert torch.equal(encoder.predict(features, [0]), features)


def test_supervised_method_learns_from_few_labels(dial_clips, tmp_path):
    run = run_pretraining(dial_clips, tmp_path, "supervised", labels_per_class=10)
    encoder = egoview.load_encoder(run, network=make_network())
    results = egoview.probe(encoder, dial_clips, draws=1, report=False)
    assert results["encoders"]["Pretrained"]["own_classifier"]["accuracy"] > 0.9


@pytest.mark.parametrize("method", ["sfa", "equisteady"])
def test_pretrain_trains_classifier_jointly(method, dial_clips, tmp_path):
    run = run_pretraining(
        dial_clips, tmp_path, method, labelled=dial_clips, encoder="pixels", rate_factor=5
    )
    results = egoview.probe(run, dial_clips, draws=1, report=False)
    assert results["encoders"][str(run)]["own_classifier"]["accuracy"] > 0.8


def make_objective_and_batch(method, features, frame_indices=None, **attributes):
    """Return an objective, and a batch of `features` (B, T, D) whose samples are all negatives."""
    features = torch.tensor(features, dtype=torch.float32)
    batch_size, _, dim = features.shape
    commands = [np.full(9, 5.0), np.full(9, -5.0)]
    clips = egoview.Clips.from_arrays([make_noise_clips(9).frames[:9]] * 2, commands=commands)
    base_class = resolve_method(method)
    assert all(hasattr(base_class, name) for name in attributes)
    objective_class = type("ConfiguredObjective", (base_class,), attributes)
    encoder = PretrainedEncoder(nn.Identity(), {}, dim, dim, (2, 2))
    objective = objective_class(encoder, ClipMotion(clips, patterns="5;-5"))
    negative_mask = ~torch.eye(batch_size, dtype=bool)
    return objective, Batch(None, frame_indices, None, None, None, negative_mask, lambda: features)


def test_drlim_and_temporal_losses_match_manual_values():
    # Each first frame is 0.5 and 0.3 from its own second frame, and 0.6 and 0.4 from the other's.
    features = [[[0, 0], [0.3, 0.4]], [[0.3, 0], [0.6, 0]]]
    objective, batch = make_objective_and_batch("drlim", features, negative_weight=2)
    assert objective(batch)["slow"].item() == pytest.approx(0.4 + 2 * 0.5)
    objective, batch = make_objective_and_batch("temporal", features, negative_weight=2)
    assert objective(batch)["slow"].item() == pytest.approx(0.5 / 2**0.5 + 2 * (1 - 0.5 / 2**0.5))


def test_steadiness_loss_matches_manual_value():
    # The first two frames extrapolate to 0.2 and 0.5. The third frames are 0.3 and 0.5.
    features = [[[0], [0.1], [0.3]], [[0.9], [0.7], [0.5]]]
    objective, batch = make_objective_and_batch(
        "ssfa", features, negative_weight=2, steadiness_weight=3
    )
    assert objective(batch)["steady"].item() == pytest.approx(3 * (0.05 + 2 * 0.75))


@pytest.mark.parametrize("method", ["equiv", "equiv+drlim"])
def test_equiv_loss_matches_manual_value(method):
    objective, batch = make_objective_and_batch(
        method, [[[0], [0.5]], [[1], [0.9]]], np.array([[0, 1], [9, 10]]), negative_weight=2
    )
    with torch.no_grad():
        objective.maps.bias.copy_(torch.tensor([[0.4], [0]]))
        objective.maps.weight[1] = -0.3
    # The maps give 0.4 and 0.7 for their own pairs, and 1.4 and 0 for the other's.
    assert objective(batch)["equivariant"].item() == pytest.approx(0.15 + 2 * 0.5)
    if method == "equiv+drlim":
        expected = 0.3 + objective.slowness_negative_weight * 0.3
        assert objective(batch)["slow"].item() == pytest.approx(expected)


def test_equisteady_losses_match_manual_values():
    objective, batch = make_objective_and_batch(
        "equisteady", [[[0] * 8] * 2] * 2, invariant_temperature=0.5, equivariant_temperature=0.25
    )
    # One window's invariant features are (1, 0), and the other's (0, 1).
    loss = objective.compute_invariance_loss(torch.eye(2)[:, None].expand(2, 2, 2), batch.far)
    assert loss.item() == pytest.approx(-np.log(np.e**2 / (np.e**2 + 2)))
    # Within each window, the equivariant features are a quarter turn apart.
    features = torch.eye(2).expand(2, 2, 2)
    angles = torch.tensor([[0], [np.pi / 2]]).expand(2, 2, 1)
    losses = [
        objective.compute_equivariance_loss(features, sign * angles, torch.ones(2, dtype=bool))
        for sign in (1, -1)
    ]
    expected = [np.log1p(np.e**-4), np.log1p(np.e**4)]
    assert [loss.item() for loss in losses] == pytest.approx(expected, abs=1e-5)


def test_rotation_motion_model_is_matrix_exponential_and_composes():
    torch.manual_seed(0)
    model = RotationMotionModel(6, 2)
    features = torch.randn(5, 8)
    motions, next_motions = torch.randn(2, 5, 2)
    nn.init.normal_(model.rates)
    generators = torch.zeros(2, 8, 8)
    generators[:, [5, 6, 7], [2, 3, 4]] = model.rates.detach()
    matrices = torch.matrix_exp(torch.einsum("nk,kij->nij", motions, generators - generators.mT))
    rotated = model(features, motions)
    assert torch.allclose(rotated, (matrices @ features[..., None])[..., 0], atol=1e-5)
    composed = model(rotated, next_motions)
    assert torch.allclose(composed, model(features, motions + next_motions), atol=1e-5)


def test_affine_motion_model_composes_patterns():
    model = AffineMotionModel(dim=1, motions=2, count=2)
    with torch.no_grad():
        model.patterns.copy_(torch.eye(2))
        model.bias.copy_(torch.tensor([[1.0], [10]]))
    motions = torch.tensor([[0.0, 0], [0.9, 0], [3, 2], [-1, 0]])
    assert model(torch.zeros(4, 1), motions)[:, 0].tolist() == [0, 1, 23, 0]


def test_sfa_returns_whitened_features_from_slowest_to_fastest(dial_clips, tmp_path):
    run = run_pretraining(dial_clips, tmp_path, "sfa", encoder=None, gap=1)
    encoder = egoview.load_encoder(run)
    train_clips = egoview.open_clips(dial_clips, "train")
    features = encode_clips(encoder, train_clips).numpy()
    assert np.allclose(np.cov(features.T), np.eye(encoder.dim), atol=0.15)
    first, second = train_clips.pairs()
    speeds = np.square(features[second] - features[first]).mean(axis=0)
    assert speeds[0] < 0.01
    assert speeds[:8].max() <= speeds[-8:].min() + 1e-4


class MotionRegression(egoview.Objective):
    """Checks its batches, and copies the encoder into `target` after each step."""

    sample = "window"
    window = 5
    motion = True

    def __init__(self, encoder, video):
        super().__init__(encoder, video)
        self.target = copy.deepcopy(encoder).requires_grad_(False)
        self.regressor = nn.Linear(encoder.dim, 1)
        self.step_count = 0
        MotionRegression.last_instance = self

    def forward(self, batch):
        assert batch.images.shape == (12, 5, 3, 8, 8)
        commands = self.video.clips.commands(batch.frames[:, :-1], batch.frames[:, 1:])
        assert np.allclose(batch.motion.numpy() * self.video.scale, commands, rtol=1e-4)
        errors = self.regressor(batch.features.diff(dim=1)) - batch.motion
        return {"regression": errors.square().mean()}

    def after_step(self):
        self.step_count += 1
        for target, source in zip(self.target.parameters(), self.encoder.parameters(), strict=True):
            target.lerp_(source, 1.0)


def test_custom_objective_gets_batches_logging_and_after_step(dial_clips, tmp_path):
    run = run_pretraining(dial_clips, tmp_path, MotionRegression, steps=7)
    encoder = egoview.load_encoder(run, network=make_network())
    objective = MotionRegression.last_instance
    assert objective.step_count == 7
    assert torch.equal(objective.target.head.weight, encoder.head.weight)
    expected_metrics = {("pretraining", "regression"), ("pretraining", "effective_rank")}
    assert expected_metrics < set(read_metrics(run.path))


def test_pretrain_weights_are_determined_by_seed(dial_clips, tmp_path):
    weights = []
    for index, seed in enumerate([0, 0, 1]):
        run = run_pretraining(
            dial_clips, tmp_path / str(index), "equisteady", steps=5, seed=seed, augmentation=1
        )
        weights.append((run.path / "weights.safetensors").read_bytes())
    assert weights[0] == weights[1] != weights[2]


def make_objective_class(compute_losses):
    """Return an `Objective` subclass whose losses are a function of the features."""

    class CustomObjective(egoview.Objective):
        def forward(self, batch):
            return compute_losses(batch.features)

    return CustomObjective


@pytest.mark.parametrize(
    ("compute_losses", "message"),
    [
        (lambda z: {"slow": z.diff(dim=1).norm(dim=2).mean()}, "collapsed"),
        (
            lambda z: {"same": (z / z.norm(dim=2, keepdim=True)).diff(dim=0).norm(dim=2).mean()},
            "collapsed",
        ),
        (lambda z: {"broken": (z - 1e9).log().mean()}, r"loss \(broken\) became NaN"),
    ],
)
def test_pretrain_stops_without_saving_on_collapse_or_nan(
    compute_losses, message, dial_clips, tmp_path
):
    method = make_objective_class(compute_losses)
    with pytest.raises(TrainingError, match=message):
        run_pretraining(dial_clips, tmp_path, method, steps=400, rate_factor=5)
    assert not (tmp_path / "weights.safetensors").exists()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            make_noise_clips(20),
            {"method": "equiv"},
            "neither camera poses nor motor commands.*ssfa",
        ),
        (make_noise_clips(20, poses=np.ones((20, 2))), {"method": "equiv"}, "never moves"),
        (make_noise_clips(20, commands=np.zeros(20)), {"method": "equisteady"}, "never moves"),
        (make_noise_clips(2), {"method": "ssfa"}, "too short for a triplet.*drlim"),
        (make_noise_clips(20), {"method": "supervised"}, "fewer than two classes"),
        (
            make_dial_clips(),
            {"method": "drlim", "labels_per_class": 5000},
            "5,000 labels .* has only",
        ),
        (make_noise_clips(20), {"method": "slow"}, "must be one of equisteady"),
        (make_noise_clips(20), {"method": "drlim", "patterns": "1"}, "patterns are for equiv"),
        (make_noise_clips(20), {"method": make_objective_class(torch.mean)}, "by name"),
        (egoview.open_clips(make_noise_clips(20), "test"), {"method": "drlim"}, "nothing in train"),
    ],
)
def test_pretrain_rejects_invalid_input_with_advice(data, options, message, tmp_path):
    with pytest.raises(egoview.EgoviewError, match=message):
        run_pretraining(data, tmp_path / "run", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 7}, "batch must be .* at least 8, got 7"),
        ({"augmentation": 4.5}, "augmentation must be at most 4, got 4.5"),
        ({"augmentation": -1}, "augmentation must be .* at least 0, got -1"),
        ({"rate_factor": 0}, "rate_factor must be"),
    ],
)
def test_pretrain_options_reject_out_of_range_value(options, message):
    with pytest.raises(UsageError, match=message):
        PretrainOptions(**options)


def test_pretrain_options_module_does_not_import_torch():
    code = "import sys, egoview.representations.training.options; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("method", ["drlim", "sfa", "equisteady"])
def test_pretrain_rejects_static_video(method, tmp_path):
    videos = [np.full((20, 8, 8, 3), 20 * index, np.uint8) for index in range(8)]
    with pytest.raises(egoview.DataError, match="never moves"):
        run_pretraining(egoview.Clips.from_arrays(videos), tmp_path, method)


def test_equiv_finds_patterns_in_high_dimensional_commands(tmp_path):
    commands = np.random.default_rng(0).normal(size=(8, 60, 12))
    videos = list(make_noise_clips(60).frames[:].reshape(8, 60, 8, 8, 3))
    clips = egoview.Clips.from_arrays(videos, commands=commands)
    run = run_pretraining(clips, tmp_path, "equiv", steps=3)
    assert egoview.load_encoder(run, network=make_network()).maps.bias.any()


def test_equisteady_samples_frames_without_pose(tmp_path):
    clips = make_noise_clips(30, poses=np.c_[np.arange(30), np.zeros(30)])
    clips.cameras[60:] = np.nan
    clips.cameras[::5] = np.nan
    encoder = PretrainedEncoder(nn.Identity(), {}, 8, 8, (8, 8))
    objective = resolve_method("equisteady")(encoder, ClipMotion(clips))
    windows = objective.draw(np.random.default_rng(0), 200)
    assert set(clips.clip[windows[:, 0]]) == set(range(8))
    assert run_pretraining(clips, tmp_path, "equisteady", steps=3).config["encoder"]["maps"]
