"""The defining property of each single-frame method, and the contract that they share."""

import itertools
import time

import gymnasium as gym
import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso

import egoview
from egoview.core.training.frozen_encoder import to_encoder_input
from egoview.core.training.metric_logger import read_metrics
from egoview.representations.encoders.provenance import get_encoder_provenance
from egoview.representations.models import boltzmann
from egoview.representations.models.sparse_dictionaries import (
    ConvolutionalDictionary,
    PatchDictionary,
)
from egoview.representations.objectives.boltzmann import compute_contrastive_divergence
from egoview.representations.objectives.registry import METHODS
from egoview.representations.training import pretraining
from egoview.representations.training.pretraining import create_initial_encoder

pytestmark = pytest.mark.usefixtures("no_reports")
SINGLE_FRAME_METHODS = list(METHODS)[list(METHODS).index("pca") :]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def render_disc(x, y, color):
    distances = np.hypot(*(np.mgrid[:16, :16] - np.reshape([y, x], (2, 1, 1))))
    return (30 + np.clip(4.5 - distances, 0, 1)[..., None] * color).astype(np.uint8)


@pytest.fixture(scope="module")
def disc_clips():
    """Clips of a red or a green disc, whose commands are its displacements."""
    rng = np.random.default_rng(0)
    paths = rng.uniform(4, 11, (80, 8, 2))
    labels = np.arange(80) % 2
    videos = [
        np.array([render_disc(x, y, 200 * np.eye(3)[label]) for x, y in path])
        for path, label in zip(paths, labels, strict=True)
    ]
    commands = list(np.diff(paths, axis=1, append=paths[:, -1:]))
    return egoview.Clips.from_arrays(videos, commands=commands, labels=labels)


def load_images(clips, split):
    return to_encoder_input(torch.tensor(egoview.open_clips(clips, split).frames[:]))


@pytest.fixture(scope="module")
def held_out_images(disc_clips):
    return load_images(disc_clips, "test")


def run_pretraining(data, output_directory, method, steps=120, **overrides):
    options = {"steps": steps, "batch": 32, "augmentation": 0, "report": False} | overrides
    return egoview.pretrain(data, output_directory, method=method, **options)


def train_encoder(*arguments, **options):
    return egoview.load_encoder(run_pretraining(*arguments, **options))


def compute_relative_mse(reconstructions, images):
    """Return the mean squared error, as a fraction of that of predicting the mean image."""
    return float((reconstructions - images).square().mean() / images.var(dim=0).mean())


def compute_reconstruction_error(encoder, images):
    return compute_relative_mse(encoder.reconstruct(images), images)


@pytest.mark.parametrize("method", SINGLE_FRAME_METHODS)
def test_method_produces_reproducible_standard_encoder(
    method, disc_clips, hint_panorama_directory, held_out_images, tmp_path
):
    encoder = train_encoder(disc_clips, tmp_path / "a", method, steps=3, batch=8)
    second_encoder = train_encoder(disc_clips, tmp_path / "b", method, steps=3, batch=8)
    features = encoder(held_out_images[:4])
    assert features.shape == (4, encoder.dim)
    assert features.isfinite().all()
    torch.testing.assert_close(second_encoder(held_out_images[:4]), features)
    torch.testing.assert_close(encoder(held_out_images[:1]), features[:1], atol=1e-3, rtol=1e-3)
    assert get_encoder_provenance(encoder).training_hashes

    env = gym.make(
        "egoview/ObjectRecognition-v0", world=hint_panorama_directory, encoder=encoder, size=(9, 20)
    )
    assert env.reset()[0]["features"].shape == (encoder.dim,)
    if encoder.can_reconstruct:
        assert encoder.reconstruct(held_out_images[:2, :, :9]).shape == (2, 3, 16, 16)
    else:
        with pytest.raises(egoview.EgoviewError, match="cannot reconstruct"):
            encoder.reconstruct(held_out_images)


@pytest.mark.parametrize("method", ["dbm", "mae", "dpm", None])
def test_agent_run_stores_complete_encoder(
    method, disc_clips, hint_panorama_directory, held_out_images, tmp_path
):
    encoder = "hog"
    if method:
        encoder = run_pretraining(disc_clips, tmp_path / "encoder", method, steps=3)
    run = egoview.train(
        hint_panorama_directory, tmp_path / "agent", encoder=encoder, size=16, grid="4x1", steps=2
    )
    expected = egoview.load_encoder(encoder, size=16)(held_out_images)
    torch.testing.assert_close(egoview.load_agent(run).encoder(held_out_images), expected)


@pytest.mark.parametrize("method", ["pca", "sfa", "sift-pyramid", "parts"])
def test_closed_form_method_reads_fewer_frames_under_short_time_budget(
    method, disc_clips, tmp_path, monkeypatch
):
    frames_class = type(disc_clips.frames)
    read_frames = frames_class.__getitem__
    read_count = 0

    def count_read(frames, index):
        nonlocal read_count
        read_count += 1
        return read_frames(frames, index)

    monkeypatch.setattr(frames_class, "__getitem__", count_read)
    monkeypatch.setattr("egoview.core.training.frozen_encoder.CPU_BATCH_PIXELS", 2**15)
    monkeypatch.setattr(pretraining, "fit_affine_motion_model", lambda *_: None)
    monkeypatch.setattr(pretraining, "_preload_frames", lambda *_: None)
    monkeypatch.setattr("egoview.representations.objectives.parts.MIN_LOG_LIKELIHOOD_RATIO", 2)
    run_pretraining(disc_clips, tmp_path / "long", method, steps=None, minutes=60)
    long_budget_read_count, read_count = read_count, 0
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))
    run_pretraining(disc_clips, tmp_path / "short", method, steps=None, minutes=0.05)
    assert read_count < 0.7 * long_budget_read_count


def test_pca_finds_principal_subspace(disc_clips, tmp_path):
    images = load_images(disc_clips, "train")
    encoder = train_encoder(disc_clips, tmp_path, "pca")
    pixels = images.flatten(1).double().numpy()
    eigenvalues = np.linalg.svd(pixels - pixels.mean(axis=0), compute_uv=False) ** 2
    variances = encoder(images).var(dim=0)
    assert variances[:5].tolist() == pytest.approx(eigenvalues[:5] / len(pixels), 0.1)
    optimal_error = eigenvalues[64:].sum() / eigenvalues.sum()
    assert compute_reconstruction_error(encoder, images) < 1.15 * optimal_error


def test_sift_pyramid_counts_visual_words_by_region(disc_clips, tmp_path):
    encoder = train_encoder(disc_clips, tmp_path, "sift-pyramid")
    model = encoder.network
    images = to_encoder_input(torch.tensor(render_disc(4, 4, np.full(3, 200))[None]))
    descriptors = model.sift(images)[0]
    word_indices = torch.cdist(descriptors, model.words[None]).argmin(dim=2)
    whole_image, quadrants, _ = (encoder(images)[0] ** 2).split([100, 400, 1600])
    for frequencies, region in (
        (4 * whole_image, word_indices),
        (16 * quadrants.view(100, 2, 2)[:, 0, 1], word_indices[:6, 6:]),
    ):
        expected = torch.bincount(region.flatten(), minlength=100) / region.numel()
        assert (frequencies - expected).abs().sum() < 0.05
    initial_codebook = create_initial_encoder("sift-pyramid", None, (16, 16)).network.words
    trained_distance, initial_distance = (
        torch.cdist(descriptors, codebook[None]).amin(dim=2).mean()
        for codebook in (model.words, initial_codebook)
    )
    assert trained_distance < 0.5 * initial_distance


@pytest.mark.parametrize("model_class", [PatchDictionary, ConvolutionalDictionary])
@pytest.mark.parametrize("has_prior", [False, True])
def test_solve_lasso_matches_scikit_learn(model_class, has_prior):
    model = model_class().requires_grad_(False)
    signal = 2 * torch.randn(1, 3, 8, 8)
    stride = model.synthesis_stride
    code_shape = model.solve_lasso(signal, stride).shape
    model.iteration_count = 1000
    prior = torch.randn(code_shape) if has_prior else None
    identity = torch.eye(code_shape.numel())
    design = model.synthesize_signal(identity.view(-1, *code_shape[1:]), stride).flatten(1).T
    target = signal.flatten()
    if has_prior:
        design = torch.cat([design, identity])
        target = torch.cat([target, prior.flatten()])
    lasso = Lasso(model.l1_weight / len(design), fit_intercept=False, tol=1e-8, max_iter=10**5)
    expected = lasso.fit(design.double(), target.double()).coef_
    assert 0 < np.count_nonzero(expected) < 0.9 * len(expected)
    actual = model.solve_lasso(signal, stride, prior).flatten()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("method", ["sparse-coding", "psd", "deconv"])
def test_dictionary_learning_reduces_lasso_cost(method, disc_clips, held_out_images, tmp_path):
    def compute_cost(model):
        signal = model.contrast(held_out_images).normalized
        codes = model.solve_lasso(signal, model.synthesis_stride)
        residuals = signal - model.synthesize_signal(codes, model.synthesis_stride)
        return residuals.square().sum() / 2 + model.l1_weight * codes.abs().sum()

    encoder = train_encoder(disc_clips, tmp_path, method)
    initial_encoder = create_initial_encoder(method, None, (16, 16))
    assert compute_cost(encoder.network) < 0.7 * compute_cost(initial_encoder.network)
    assert encoder.network.dictionary.flatten(1).norm(dim=1) == pytest.approx(1, abs=1e-4)
    # For psd, this uses only the predicted codes.
    assert compute_reconstruction_error(encoder, held_out_images) < 0.25


def enumerate_binary_states(unit_count):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=unit_count)))


def test_contrastive_divergence_increases_exact_likelihood():
    rbm = boltzmann.RBM(6, 4, is_gaussian=False)
    all_visible, all_hidden = enumerate_binary_states(6), enumerate_binary_states(4)
    data = torch.tensor([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1.0]]).repeat(32, 1)

    def marginalize_hidden(visible):
        negative_energies = visible @ rbm.up.weight.T @ all_hidden.T + all_hidden @ rbm.up.bias
        return negative_energies.logsumexp(dim=1) + visible @ rbm.visible_bias

    def compute_log_likelihood():
        return marginalize_hidden(data).mean() - marginalize_hidden(all_visible).logsumexp(dim=0)

    initial_log_likelihood = compute_log_likelihood()
    optimizer = torch.optim.Adam(rbm.parameters(), 0.05)
    for _ in range(300):
        optimizer.zero_grad()
        compute_contrastive_divergence(rbm, data).backward()
        optimizer.step()
    torch.testing.assert_close(
        -rbm.compute_free_energy(all_visible), marginalize_hidden(all_visible)
    )
    assert initial_log_likelihood < -4
    assert -1.2 < compute_log_likelihood() < np.log(1 / 2)


def test_mean_field_inference_approximates_exact_posterior(monkeypatch):
    monkeypatch.setattr(boltzmann, "HIDDEN_DIMS", (4, 3))
    model = boltzmann.DeepBoltzmannMachine((1, 2)).requires_grad_(False)
    visible = torch.randn(1, 6)
    lower_rbm, upper_rbm = model.rbms
    upper_rbm.up.weight.normal_(0, 0.7)
    upper_rbm.visible_bias.normal_()
    hidden_states = enumerate_binary_states(7)
    middle, top = hidden_states.split([4, 3], dim=1)
    middle_inputs = lower_rbm.up(visible)[0] + upper_rbm.visible_bias
    posterior = (middle @ middle_inputs + (upper_rbm.up(middle) * top).sum(dim=1)).softmax(dim=0)
    energies = model.compute_energy(visible.expand(128, 6), middle, top)
    torch.testing.assert_close((-energies).softmax(dim=0), posterior)

    def compute_max_error(iteration_count):
        means = torch.cat(model.infer_mean_field(visible, iteration_count), dim=1)[0]
        return (means - posterior @ hidden_states).abs().max()

    assert compute_max_error(8) < 0.02
    assert compute_max_error(0) > 0.1


@pytest.fixture(scope="module")
def rbm_run(disc_clips, tmp_path_factory):
    return run_pretraining(disc_clips, tmp_path_factory.mktemp("rbm"), "rbm", steps=300)


def test_boltzmann_machines_train_layerwise_then_jointly(
    rbm_run, disc_clips, held_out_images, tmp_path
):
    assert {stage for stage, _ in read_metrics(rbm_run.path)} == {"layer 1", "layer 2"}
    assert compute_reconstruction_error(egoview.load_encoder(rbm_run), held_out_images) < 0.3
    dbm_run = run_pretraining(disc_clips, tmp_path, "dbm", encoder=rbm_run, steps=60)
    assert {stage for stage, _ in read_metrics(dbm_run.path)} == {"together"}
    assert compute_reconstruction_error(egoview.load_encoder(dbm_run), held_out_images) < 0.3


@pytest.mark.parametrize("method", ["rbm", "dbm", "autoencoder"])
def test_continued_run_keeps_earlier_training_hashes(
    method, rbm_run, hint_panorama_directory, tmp_path
):
    run = run_pretraining(
        hint_panorama_directory, tmp_path, method, steps=1, encoder=rbm_run, length=2
    )
    assert run.training_hashes > rbm_run.training_hashes


@pytest.mark.parametrize("size", [(48, 32), (32, 40), 6])
def test_mae_reconstructs_at_any_size(size, disc_clips, held_out_images, tmp_path):
    encoder = train_encoder(disc_clips, tmp_path, "mae", steps=1, size=size)
    assert encoder.reconstruct(held_out_images[:2]).shape == (2, 3, *encoder.input_size)


def test_dictionary_cannot_be_fine_tuned(disc_clips, tmp_path):
    with pytest.raises(egoview.EgoviewError, match="omit finetune="):
        run_pretraining(disc_clips, tmp_path, "deconv", finetune=1)
    run = run_pretraining(disc_clips, tmp_path, "deconv", steps=1)
    encoder = egoview.load_encoder(run, finetune="all")
    assert not any(parameter.requires_grad for parameter in encoder.parameters())


def test_autoencoder_starts_from_unrolled_rbms_and_improves(
    rbm_run, disc_clips, held_out_images, tmp_path
):
    rbm_reconstructions = egoview.load_encoder(rbm_run).reconstruct(held_out_images)
    unrolled = train_encoder(
        disc_clips, tmp_path / "a", "autoencoder", steps=1, encoder=rbm_run, rate_factor=1e-9
    )
    torch.testing.assert_close(
        unrolled.reconstruct(held_out_images), rbm_reconstructions, atol=1e-4, rtol=0
    )
    fine_tuned = train_encoder(disc_clips, tmp_path / "b", "autoencoder", encoder=rbm_run)
    rbm_error = compute_relative_mse(rbm_reconstructions, held_out_images)
    assert compute_reconstruction_error(fine_tuned, held_out_images) < 0.7 * rbm_error


@pytest.mark.parametrize("method", ["autoencoder", "stacked-autoencoder"])
def test_autoencoder_reconstructs_held_out_images(method, disc_clips, held_out_images, tmp_path):
    encoder = train_encoder(disc_clips, tmp_path, method, steps=240)
    assert compute_reconstruction_error(encoder, held_out_images) < 0.3


def test_denoising_autoencoder_removes_noise(disc_clips, held_out_images, tmp_path):
    noisy_images = (held_out_images + 0.35 * torch.randn_like(held_out_images)).clamp(0, 1)
    errors = {}
    for method in ("autoencoder", "denoising"):
        encoder = train_encoder(disc_clips, tmp_path / method, method, steps=200)
        errors[method] = compute_relative_mse(encoder.reconstruct(noisy_images), held_out_images)
    noise_error = compute_relative_mse(noisy_images, held_out_images)
    assert errors["denoising"] < 0.7 * min(errors["autoencoder"], noise_error, 0.5)


def test_transforming_autoencoder_predicts_next_frame(disc_clips, held_out_images, tmp_path):
    encoder = train_encoder(disc_clips, tmp_path, "transforming", steps=300)
    test_clips = egoview.open_clips(disc_clips, "test")
    first, second = test_clips.pairs(1)

    def compute_error(motion):
        features = encoder.predict(encoder(held_out_images[first]), motion)
        return compute_relative_mse(encoder.decoder(features), held_out_images[second])

    assert compute_error(test_clips.commands(first, second)) < 0.4 * min(compute_error([0, 0]), 1)


@pytest.mark.parametrize(("method", "masked_fraction"), [("context", 0.25), ("mae", 0.75)])
def test_masked_method_inpaints_without_reading_masked_pixels(
    method, masked_fraction, disc_clips, held_out_images, tmp_path
):
    images = held_out_images
    encoder = train_encoder(disc_clips, tmp_path, method, steps=300, rate_factor=3)
    mask = encoder.decoder.get_reconstruction_mask(images.device)
    assert mask.float().mean() == masked_fraction
    inpainted = encoder.reconstruct(images)
    torch.testing.assert_close(encoder.reconstruct(images.masked_fill(mask, 1)), inpainted)
    is_masked = mask.expand_as(images)[0]
    assert compute_relative_mse(inpainted[:, is_masked], images[:, is_masked]) < 0.85


@pytest.mark.parametrize(
    ("method", "encoder", "message"),
    [
        ("rbm", "cnn", "model of its own"),
        ("dpm", "hog", "omit encoder="),
        ("stacked-autoencoder", "cnn", "omit encoder="),
        ("mae", "cnn", "needs a vision transformer"),
    ],
)
def test_method_rejects_unsupported_encoder(method, encoder, message, disc_clips, tmp_path):
    with pytest.raises(egoview.EgoviewError, match=message):
        run_pretraining(disc_clips, tmp_path, method, encoder=encoder)


def test_mae_trains_timm_transformer_unless_frozen(disc_clips, tmp_path):
    def make_transformer():
        return egoview.load_encoder("timm:test_vit", size=32, pretrained=False)

    with pytest.raises(egoview.EgoviewError, match="nothing would learn"):
        run_pretraining(
            disc_clips, tmp_path / "a", "mae", encoder=make_transformer(), finetune="none"
        )
    encoder = train_encoder(
        disc_clips, tmp_path / "b", "mae", steps=2, encoder=make_transformer(), size=20
    )
    assert encoder.reconstruct(torch.rand(2, 3, 16, 16)).shape == (2, 3, 20, 20)


@pytest.mark.parametrize("name", ["pca", "belief-network"])
def test_load_encoder_rejects_untrained_method(name):
    with pytest.raises(egoview.EgoviewError, match='pass method="pca" to pretrain'):
        egoview.load_encoder(name)


@pytest.mark.parametrize("name", ["mlp", "lenet", "alexnet", "vit"])
def test_network_learns_from_labels(name, disc_clips, held_out_images, tmp_path):
    encoder = train_encoder(disc_clips, tmp_path, "supervised", steps=30, encoder=name)
    test_clips = egoview.open_clips(disc_clips, "test")
    predictions = encoder.classify(encoder(held_out_images)).argmax(dim=1).numpy()
    assert np.mean(predictions == test_clips.labels[test_clips.clip]) > 0.95
