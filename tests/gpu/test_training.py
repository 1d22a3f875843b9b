"""Training, pretraining, evaluation and probing on a device."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import egoview
from egoview.core.runtime import cuda_graphs
from egoview.core.training import optimization
from egoview.core.training.frozen_encoder import FrozenEncoder
from egoview.core.training.optimization import StageOptimizer
from egoview.envs.sensors.view_cache_factory import open_feature_cache, open_view_cache
from egoview.envs.tasks.motion_models import create_motion_model
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.representations.loading import NETWORKS
from egoview.representations.objectives.registry import METHODS
from egoview.representations.training.augmentation import augment_frames

pytestmark = pytest.mark.usefixtures("no_reports")
SHORT_RUN_OPTIONS = {"steps": 20, "size": 8, "batch": 16, "grid": "8x1", "window": "5x1"}


@pytest.fixture(autouse=True)
def reduce_validation(monkeypatch):
    for name, value in {
        "agents.training.stages.MAX_VALIDATION_EPISODE_COUNT": 1,
        "core.training.session.VALIDATION_COUNT": 1,
        "agents.training.data_module.EVALUATION_BATCH_SIZE": 32,
        "agents.training.policy_fitting.CALIBRATION_EPISODE_COUNT": 32,
        "agents.policies.infogain.MAX_VIEW_COUNT": 512,
    }.items():
        monkeypatch.setattr(f"egoview.{name}", value)


@pytest.fixture
def graphs_by_optimizer(monkeypatch, assert_no_host_sync):
    """Each stage optimizer's CUDA graph, or None. A step that syncs with the host fails the test.

    The first step, the graph capture, and episodes rendered on the CPU are allowed to sync.
    """
    graphs, run_step = {}, StageOptimizer.run_step

    def run_checked_step(optimizer, *arguments):
        runner, stage = optimizer.graph_runner, optimizer._stage
        is_first_step = optimizer not in graphs
        graphs[optimizer] = runner and runner.graph
        is_streamed = stage.name == "episodes" and not stage.is_on_device
        is_capturing = runner and runner.call_count == cuda_graphs.WARMUP_CALL_COUNT
        if is_first_step or is_streamed or is_capturing:
            return run_step(optimizer, *arguments)
        with assert_no_host_sync():
            return run_step(optimizer, *arguments)

    monkeypatch.setattr(StageOptimizer, "run_step", run_checked_step)
    return graphs


@pytest.mark.parametrize(
    ("world", "options"),
    [
        ("hint_panorama_directory", {}),
        (
            "hint_panorama_directory",
            {"agent": "lookahead", "recipe": "end-to-end", "pose_jitter": 2.0},
        ),
        ("room_world", {"light_jitter": 0.3}),
    ],
)
def test_cuda_graph_training_matches_eager_training(
    request, device, graphs_by_optimizer, tmp_path, monkeypatch, is_real_gpu, world, options
):
    world, settings = (
        request.getfixturevalue(world),
        {**SHORT_RUN_OPTIONS, **options, "device": device},
    )
    graph_run = egoview.train(world, tmp_path / "graph_run", **settings)
    assert graphs_by_optimizer
    assert all(graphs_by_optimizer.values())
    monkeypatch.setattr(cuda_graphs, "WARMUP_CALL_COUNT", 10**6)
    eager_run = egoview.train(world, tmp_path / "eager_run", **settings)
    monkeypatch.setattr(optimization, "compute_learning_rate_factor", lambda progress: 1e-9)
    untrained = egoview.train(world, tmp_path / "untrained", **settings)
    actual, expected, initial = (
        parameters_to_vector(weight.contiguous() for weight in egoview.load_agent(run).parameters())
        for run in (graph_run, eager_run, untrained)
    )
    # Floating-point reductions on a GPU are not deterministic.
    assert (actual - expected).norm() <= (0.5 if is_real_gpu else 0) * (expected - initial).norm()
    assert (expected - initial).norm() > 0


def test_agent_learns_on_device_and_loads_on_cpu(
    hint_panorama_directory, hint_env_settings, device, assert_no_host_sync, tmp_path
):
    run = egoview.train(
        hint_panorama_directory, tmp_path, **hint_env_settings, steps=300, batch=128, device=device
    )
    assert run.config["training"]["device"] == device.type
    on_device, on_cpu = (
        egoview.evaluate(run, device=target)["policies"] for target in (device, "cpu")
    )
    assert on_cpu["agent"]["accuracy"][-1] > 0.85 > on_cpu["random-moves"]["accuracy"][-1]
    assert on_device["agent"]["accuracy"] == pytest.approx(on_cpu["agent"]["accuracy"], abs=0.05)

    agent, state = egoview.load_agent(run, device=device), None
    envs = gym.make_vec(
        "egoview/ObjectRecognition-v0",
        200,
        world=hint_panorama_directory,
        device=device,
        **hint_env_settings,
    )
    observation, _ = envs.reset(seed=0)
    with assert_no_host_sync():
        for _ in range(3):
            action, state = agent.predict(observation, state)
            observation, rewards, *_ = envs.step(action)
    assert rewards.mean() > 0.8
    assert agent.belief(state).device == device


@pytest.mark.parametrize("world", ["hint_panorama_directory", "room_world"])
@pytest.mark.parametrize("device_support", ["no kernels", "no memory"], indirect=True)
def test_training_falls_back_to_cpu_rendering(
    request, device, device_support, graphs_by_optimizer, world, tmp_path
):
    run = egoview.train(
        request.getfixturevalue(world), tmp_path, **SHORT_RUN_OPTIONS, device=device
    )
    assert run.config["training"]["steps"] == SHORT_RUN_OPTIONS["steps"]
    has_device_view_cache = (world, device_support) == ("hint_panorama_directory", "no kernels")
    assert [optimizer._stage.is_on_device for optimizer in graphs_by_optimizer] == [
        has_device_view_cache
    ] * 2


@pytest.mark.parametrize("agent", ["infogain", "equivariant", "fixed-path", "ppo"])
def test_fitted_and_ppo_agents_evaluate_as_on_cpu(
    hint_panorama_directory, column_mean_encoder, device, agent, tmp_path
):
    settings = {
        **SHORT_RUN_OPTIONS,
        "steps": 5,
        "batch": None,
        "window": "3x1",
        "encoder": column_mean_encoder,
        "device": device,
    }
    run = egoview.train(hint_panorama_directory, tmp_path, agent=agent, **settings)
    scores = [
        egoview.evaluate(run, encoder=column_mean_encoder, starts=2, bounds=True, device=target)[
            "policies"
        ]
        for target in (device, "cpu")
    ]
    for name in ("agent", "oracle"):
        assert scores[0][name]["accuracy"] == pytest.approx(scores[1][name]["accuracy"], abs=0.1)


@pytest.mark.parametrize("method", ["equisteady", "equiv+drlim", "ssfa", "sfa"])
def test_video_pretraining_avoids_host_sync_and_probe_matches_cpu(
    hint_panorama_directory, device, graphs_by_optimizer, method, tmp_path
):
    clips = egoview.open_clips(hint_panorama_directory, "all", size=8, length=12)
    options = {"steps": 6, "batch": 48, "size": 8, "labels_per_class": 5, "report": False}
    run = egoview.pretrain(clips, tmp_path / "run", method=method, device=device, **options)
    assert graphs_by_optimizer
    on_device, on_cpu = (
        egoview.probe(run, data=clips, device=target)["encoders"][str(run)]
        for target in (device, "cpu")
    )
    assert on_device["effective_rank"] == pytest.approx(on_cpu["effective_rank"], rel=0.1)


@pytest.mark.parametrize("method", list(METHODS)[list(METHODS).index("pca") :])
def test_single_frame_pretraining_avoids_host_sync(device, graphs_by_optimizer, method, tmp_path):
    toys = egoview.open_world("toys").select(range(0, 3000, 60))
    clips = egoview.open_clips(toys, "all", size=16, length=4)
    options = {"steps": 6, "batch": 16, "size": 16, "report": False}
    run = egoview.pretrain(clips, tmp_path, method=method, device=device, **options)
    assert len(graphs_by_optimizer) >= bool(run.config["training"]["steps"])
    encoder, images = egoview.load_encoder(run), clips.frames[:8]
    on_device, on_cpu = (
        FrozenEncoder(encoder, (16, 16), device=target)(images) for target in (device, None)
    )
    assert np.linalg.norm(on_device - on_cpu) < 0.1 * np.linalg.norm(on_cpu)


@pytest.mark.parametrize("name", NETWORKS)
def test_built_in_encoder_matches_cpu(device, assert_no_host_sync, name):
    encoder, images = egoview.load_encoder(name, size=16), torch.rand(4, 3, 16, 16)
    on_cpu = encoder(images)
    images, encoder = images.to(device), encoder.to(device)
    with assert_no_host_sync():
        on_device = encoder(images)
    assert (on_device.cpu() - on_cpu).norm() < 0.02 * on_cpu.norm()


def test_training_resumes_from_checkpoint_on_device(
    hint_panorama_directory, device, tmp_path, monkeypatch
):
    steps, run_step = [], StageOptimizer.run_step

    def interrupt_ninth_step(optimizer, step, progress):
        steps.append(step)
        if len(steps) == 9:
            raise KeyboardInterrupt
        return run_step(optimizer, step, progress)

    monkeypatch.setattr("egoview.core.training.resume.CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(StageOptimizer, "run_step", interrupt_ninth_step)
    with pytest.raises(KeyboardInterrupt):
        egoview.train(hint_panorama_directory, tmp_path, **SHORT_RUN_OPTIONS, device=device)
    egoview.train(
        hint_panorama_directory, tmp_path, **SHORT_RUN_OPTIONS, device=device, resume=True
    )
    assert steps == [*range(9), *range(8, 20)]


def test_feature_cache_encodes_only_requested_scenes(hint_panorama_directory, device):
    world = egoview.open_world(hint_panorama_directory, "val", device=device)
    settings = RecognitionConfig.resolve(world, size=8)
    images = open_view_cache(world, settings, create_motion_model(world, settings))
    batch_sizes = []
    encoder = egoview.from_function(
        lambda batch: batch_sizes.append(len(batch)) or batch.mean(axis=(1, 2))
    )
    features = open_feature_cache(images, FrozenEncoder(encoder, (8, 8)))
    batch_sizes.clear()
    features.fill(np.array([4, 1]))
    views = np.array([1, 4]), np.array([35, 0])
    np.testing.assert_allclose(
        features.get_views(*views), images.get_views(*views).mean(axis=(1, 2))
    )
    assert sum(batch_sizes) == 2 * 36


def test_augmentation_matches_cpu(device):
    frames = np.random.default_rng(0).integers(256, size=(16, 9, 14, 3), dtype=np.uint8)
    on_device, on_cpu = (
        augment_frames(frames, np.random.default_rng(1), 2.0, True, target).images.cpu()
        for target in (device, torch.device("cpu"))
    )
    torch.testing.assert_close(on_device, on_cpu, atol=2e-3, rtol=0)


def test_non_finite_loss_raises_before_weights_are_saved(hint_panorama_directory, device, tmp_path):
    with pytest.raises(egoview.EgoviewError, match="NaN or infinite"):
        egoview.train(
            hint_panorama_directory, tmp_path, **SHORT_RUN_OPTIONS, rate_factor=1e30, device=device
        )
    assert not (tmp_path / "weights.safetensors").exists()
