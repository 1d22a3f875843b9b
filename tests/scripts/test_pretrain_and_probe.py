import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import egoview
from egoview.core.training.run_directory import Run
from egoview.envs.formats.videos import write_video

MARKUP_NAME = "<img src=x onerror=alert(1)> $a^$ [bold]"
"""A class name that HTML, Matplotlib and Rich would each interpret unless it is escaped."""
QUICK_OPTIONS = {"steps": 3, "batch": 16, "size": 8, "report": False}
NETWORK_SOURCE = """
from torch import nn
def Net():
    return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 20))
"""


@pytest.fixture(scope="module")
def pretrained_run(hint_panorama_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("encoder")
    return egoview.pretrain(hint_panorama_directory, run_directory, length=24, **QUICK_OPTIONS)


@pytest.fixture(scope="module")
def image_folder(tmp_path_factory, save_image):
    """A subdirectory per class, with numbered images of several shapes and one corrupt file."""
    root, rng = tmp_path_factory.mktemp("image_folder"), np.random.default_rng(0)
    for channel, class_name in enumerate(("red", "green", MARKUP_NAME)):
        for index in range(20):
            image = rng.integers(100, size=(10 + index, 14, 3)) + 150 * np.eye(3)[channel]
            suffix = "PNG" if index % 2 else "jpg"
            save_image(root / class_name / f"image_{index:04}.{suffix}", image)
    (root / "red" / "corrupt.jpg").write_text("not an image")
    return root


@pytest.fixture
def custom_network(tmp_path):
    """The plugin name of a network in the user's own file."""
    (tmp_path / "net.py").write_text(NETWORK_SOURCE)
    return f"{tmp_path}/net.py:Net"


def make_panning_frames(frame_count, seed=0):
    """Return frames (N, 16, 16, 3) that pan across a random texture by one pixel each."""
    texture = np.random.default_rng(seed).integers(256, size=(4, frame_count, 3), dtype=np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    return np.stack([texture[:, offset : offset + 16] for offset in range(frame_count)])


def write_panning_video(path, frame_count, seed=0):
    path.parent.mkdir(exist_ok=True)
    write_video(path, make_panning_frames(frame_count, seed), (16, 16), 10)


def test_pretrain_and_probe_commands_write_metrics_and_reports(
    run_cli, hint_panorama_directory, image_folder, tmp_path
):
    run_directory, probe_directory = tmp_path / "run", tmp_path / "probe"
    flags = "--method", "equiv+drlim", "--steps", 4, "--size", 8, "--length", 24, "--json"
    run_summary = run_cli(
        "pretrain",
        hint_panorama_directory,
        *("--out", run_directory, "--labelled", image_folder, *flags),
    )
    assert (run_summary["steps"], run_summary["classes"]) == (4, [MARKUP_NAME, "green", "red"])
    assert "Motion clusters" in (run_directory / "report.html").read_text("utf-8")

    flags = "--labelled", image_folder, "--draws", 2, "--out", probe_directory, "--json"
    summary = run_cli("probe", run_directory, "pixels", "--data", hint_panorama_directory, *flags)
    assert summary == json.loads((probe_directory / "results.json").read_text())
    assert list(summary["encoders"]) == [str(run_directory), "pixels"]
    assert summary["frames"] == 18 * 24
    for metrics in summary["encoders"].values():
        assert all(0 <= metrics[key] <= 1 for key in ("accuracy", "retrieval", "completion_rank"))
        assert min(metrics["rho"]["atomic"], metrics["rho"]["composite"]) > 0
        assert metrics["effective_rank"] > 0
    assert summary["encoders"]["pixels"]["accuracy"] == 1
    html = (probe_directory / "report.html").read_text("utf-8")
    assert all(heading in html for heading in ("Nearest in pixels", "True third frame", "t-SNE"))


def test_probe_report_escapes_class_names(run_cli, image_folder):
    stdout = run_cli("probe", "pixels", "--data", image_folder, "--draws", 1)
    assert "control: untrained" in stdout
    assert "Equivariance to ego-motion" not in stdout
    html = Path(stdout.split("Report: ")[1].strip()).read_text("utf-8")
    assert "onerror" in html
    assert "<img src=x" not in html


def test_pretrained_run_is_encoder_for_environments_and_agents(
    pretrained_run, hint_panorama_directory, tmp_path
):
    encoder = egoview.load_encoder(pretrained_run)
    env = gym.make(
        "egoview/PanoramaRecognition-v0",
        world=hint_panorama_directory,
        encoder=pretrained_run,
        size=8,
    )
    assert env.reset()[0]["features"].shape == (encoder.dim,)
    run = egoview.train(
        hint_panorama_directory, tmp_path, encoder=pretrained_run, steps=3, grid="4x1"
    )
    assert set(run.config["seen"]["pretraining"]) == pretrained_run.training_hashes
    assert run.config["environment"]["size"] == [8, 8]
    images, agent_encoder = torch.rand(2, 3, 8, 8), egoview.load_agent(run).encoder
    assert torch.equal(
        agent_encoder.predict(agent_encoder(images), [9, 0]),
        encoder.predict(encoder(images), [9, 0]),
    )
    with pytest.raises(egoview.EgoviewError, match="holds an encoder, not an agent"):
        egoview.evaluate(pretrained_run)
    with pytest.raises(egoview.EgoviewError, match=r"motion \(N, 2\) of azimuth, elevation"):
        encoder.predict(encoder(images), [1, 2, 3])


def test_run_with_custom_network_loads_only_if_network_is_named(
    custom_network, hint_panorama_directory, tmp_path
):
    images = torch.rand(2, 3, 8, 8)
    encoder_run = egoview.pretrain(
        hint_panorama_directory,
        tmp_path / "encoder",
        encoder=custom_network,
        method="supervised",
        **QUICK_OPTIONS,
    )
    with pytest.raises(egoview.EgoviewError, match="name the encoder again"):
        egoview.load_encoder(encoder_run)
    encoder_spec = f"{encoder_run}::{custom_network}"
    agent_run = egoview.train(
        hint_panorama_directory, tmp_path / "agent", encoder=encoder_spec, steps=2, grid="4x1"
    )
    encoder = egoview.load_encoder(encoder_run, network=custom_network)
    for encoder_argument in (custom_network, encoder_spec, encoder):
        agent = egoview.load_agent(agent_run, encoder=encoder_argument)
        assert torch.equal(agent.encoder(images), encoder(images))
    with pytest.raises(egoview.EgoviewError, match="no motion model"):
        encoder.predict(encoder(images), [0, 0])


def test_pretrain_keeps_frozen_encoder_under_new_head(
    pretrained_run, hint_panorama_directory, tmp_path
):
    run = egoview.pretrain(
        hint_panorama_directory, tmp_path, encoder=pretrained_run, method="drlim", **QUICK_OPTIONS
    )
    images = torch.rand(2, 3, 8, 8)
    assert torch.equal(
        egoview.load_encoder(run).network(images), egoview.load_encoder(pretrained_run)(images)
    )


def test_probe_excludes_scenes_seen_in_pretraining(hint_panorama_directory, tmp_path):
    leaky_dataset = tmp_path / "leaky"
    val_scene = egoview.open_world(hint_panorama_directory, "val").names[0]
    for test_scene in egoview.open_world(hint_panorama_directory, "test").names:
        for split, source_scene in (("train", test_scene), ("test", val_scene)):
            target_path = leaky_dataset / split / f"{test_scene}.png"
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(hint_panorama_directory / f"{source_scene}.png", target_path)
    run = egoview.pretrain(leaky_dataset, tmp_path / "run", length=12, **QUICK_OPTIONS)
    leaked_count = len(egoview.open_world(leaky_dataset, "train"))
    summary = egoview.probe(run, hint_panorama_directory, length=12, draws=1, report=False)
    assert (summary["left_out"], summary["clips"]) == (12 * leaked_count, 18 - leaked_count)


def test_pretrain_splits_single_video_in_time_and_records_seen_frames(tmp_path):
    write_panning_video(tmp_path / "videos" / "walk.mp4", 200)
    run = egoview.pretrain(tmp_path / "videos", tmp_path / "run", **QUICK_OPTIONS)
    assert not egoview.load_encoder(run).motion_names
    summary = egoview.probe(run, report=False)
    metrics = summary["encoders"][str(run)]
    assert (summary["frames"], summary["left_out"]) == (40, 0)
    assert metrics["accuracy"] is metrics["rho"]["atomic"] is metrics["retrieval"] is None
    assert metrics["completion_rank"] < 0.5
    assert metrics["invariance"]["viewpoint"] is not None
    clips = egoview.open_clips(tmp_path / "videos")
    seen_mask = clips.get_seen_mask(Run.open(run).training_hashes)
    assert (seen_mask == (clips.splits == "train")).all()


def test_probe_omits_viewpoint_invariance_for_short_clip():
    short_clips = egoview.Clips.from_arrays([make_panning_frames(60)])
    summary = egoview.probe("hog", data=short_clips, report=False)
    assert summary["encoders"]["hog"]["invariance"]["viewpoint"] is None


def test_probe_reuses_hold_out_of_pretraining(tmp_path):
    video_directory = tmp_path / "videos"
    for seed, name in enumerate("abcde"):
        write_panning_video(video_directory / f"{name}.mp4", 30 + 2 * seed, seed)
    run = egoview.pretrain(video_directory, tmp_path / "run", hold_out="c", **QUICK_OPTIONS)
    assert egoview.probe(run, video_directory, report=False)["frames"] == 34
    training_clip_name = egoview.open_clips(video_directory, "train", hold_out="c").names[0]
    with pytest.raises(egoview.DataError, match="were seen in training"):
        egoview.probe(run, hold_out=training_clip_name)


def test_probe_accepts_single_split_clips_of_another_size(
    pretrained_run, hint_panorama_directory, column_mean_encoder
):
    clips = egoview.open_clips(hint_panorama_directory, "test", size=12, length=24)
    summary = egoview.probe([pretrained_run, column_mean_encoder], clips, draws=1, report=False)
    assert [metrics["dim"] for metrics in summary["encoders"].values()] == [128, 36]
    assert (summary["clips"], summary["split"]) == (18, "test")


def test_probe_rejects_invalid_label_count_features_and_output(image_folder):
    with pytest.raises(egoview.DataError, match="labels_per_class=14"):
        egoview.probe("pixels", image_folder, labels_per_class=15)
    nan_encoder = egoview.from_function(lambda images: np.full((len(images), 2), np.nan))
    with pytest.raises(egoview.EgoviewError, match=r"custom: .*NaN"):
        egoview.probe({"custom": nan_encoder}, image_folder)
    with pytest.raises(egoview.EgoviewError, match="must be outside the dataset"):
        egoview.probe("pixels", image_folder, out=image_folder / "results")


def test_probe_detects_seen_frames_after_others_are_deleted(tmp_path, save_image):
    frame_paths = [
        save_image(tmp_path / "frames" / f"{index}.png", frame)
        for index, frame in enumerate(make_panning_frames(100))
    ]
    run = egoview.pretrain(tmp_path / "frames", tmp_path / "run", method="drlim", **QUICK_OPTIONS)
    for path in frame_paths[60:]:
        path.unlink()
    with pytest.raises(egoview.DataError, match="were seen in training"):
        egoview.probe(run)


def test_seen_mask_marks_scene_if_any_of_its_frames_was_seen(hint_panorama_directory):
    world = egoview.open_world(hint_panorama_directory, "test")
    clips = egoview.open_clips(world, length=10)
    training_hashes = clips.select(np.arange(len(clips.frames)) < 13).get_content_hashes()
    assert np.flatnonzero(world.get_seen_mask(training_hashes)).tolist() == [0, 1]
    assert egoview.open_clips(world, length=30, seed=1).get_seen_mask(training_hashes).sum() == 60


def test_seen_mask_matches_pan_tilt_recording_as_clips_and_as_world(tmp_path):
    for seed, name in enumerate(["a/1", "a/2", "b/1", "b/2"]):
        write_panning_video(tmp_path / f"{name}.mp4", 12, seed)
        log_rows = [f"{frame_index},{10 * frame_index},0" for frame_index in range(12)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["frame,pan,tilt", *log_rows]))
    world, clips = egoview.open_world(tmp_path), egoview.open_clips(tmp_path)
    clip_hashes = clips.select(clips.clip == 2).get_content_hashes()
    assert world.get_seen_mask(clip_hashes).tolist() == [0, 0, 1, 0]
    assert (clips.get_seen_mask(set(world.get_clip_hashes()[1])) == (clips.clip == 1)).all()


def test_probe_reuses_patterns_of_run_and_finetune_trains_only_head(
    custom_network, hint_panorama_directory, tmp_path
):
    options = {"method": "equiv", "length": 24, "gap": 12, "patterns": np.array([[60, 0]])}
    run = egoview.pretrain(
        hint_panorama_directory, tmp_path / "a", encoder=custom_network, **options, **QUICK_OPTIONS
    )
    encoder_spec = f"{run}::{custom_network}"
    summary = egoview.probe(encoder_spec, draws=1, report=False)
    assert (summary["frames"], list(summary["motions"]["atomic"])) == (18 * 24, ["azimuth 60"])

    finetuned_run = egoview.pretrain(
        hint_panorama_directory, tmp_path / "b", encoder=encoder_spec, finetune=1, **QUICK_OPTIONS
    )
    original = egoview.load_encoder(run, network=custom_network)
    finetuned = egoview.load_encoder(finetuned_run, network=encoder_spec).network
    assert torch.equal(finetuned.network[2].weight, original.network[2].weight)
    assert not torch.equal(finetuned.head.weight, original.head.weight)
