"""Write the backward-compatibility fixtures of a format: small runs and their expected outputs.

    python tests/compatibility/generate_fixtures.py FORMAT_VERSION

Run it once for each new format, with the code that releases that format. It never overwrites an
archive. `format-N.zip` has one pipeline, from a recording to an agent. `format-N-components.tar.xz`
has a run of every policy, pretraining method, decoder and trainable network.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

import egoview

FIXTURE_DIRECTORY = Path(__file__).parent
IMAGE_SIZE = 16
PIPELINE_RUNS = ("encoder", "agent", "parts", "dpm")
POLICY_NAMES = """planner lookahead lookahead-off infogain equivariant fixed-path sweep no-revisits
    random random-average one-view ppo recurrent-ppo"""
METHOD_NAMES = """equisteady equiv equiv+drlim ssfa drlim temporal sfa supervised pca sift-pyramid
    sparse-coding psd deconv rbm dbm autoencoder stacked-autoencoder denoising transforming context
    mae parts dpm"""
NETWORK_NAMES = "mlp lenet alexnet vit"
WEIGHT_PERIOD = 101
"""Large weight tensors repeat with this period, so that the archive is small."""


def make_test_frames():
    """Return two fixed uint8 frames (2, 16, 16, 3) that depend on no world."""
    values = torch.arange(2 * IMAGE_SIZE * IMAGE_SIZE * 3) ** 2 * 7919 % 251
    frames = values.byte().view(2, IMAGE_SIZE, IMAGE_SIZE, 3)
    frames[1, :9, 5:] //= 4
    return frames


def make_test_images():
    return make_test_frames().permute(0, 3, 1, 2) / 255


def pool_outputs(outputs):
    return functional.adaptive_avg_pool1d(outputs.flatten(1), 32)


def convert_to_lists(outputs):
    return {name: torch.as_tensor(value).flatten().tolist() for name, value in outputs.items()}


def compute_agent_outputs(run_directory):
    """Return an agent's action and belief after two fixed observations."""
    agent, state = egoview.load_agent(run_directory), None
    for glimpse_count, frame in enumerate(make_test_frames().numpy(), 1):
        azimuth_change = 90.0 * (glimpse_count - 1)
        move = [1.0, azimuth_change, 0] if agent.settings.stride else [azimuth_change, 0]
        observation = {"image": frame, "move": move, "body": [20.0, glimpse_count]}
        action, state = agent.predict(observation, state, deterministic=True)
    return {"belief": agent.belief(state), "action": action}


def compute_pipeline_outputs(directory):
    """Return values that depend on every file in `format-N.zip`."""
    clips = egoview.open_clips(directory / "recording", "all", size=IMAGE_SIZE)
    images = make_test_images()
    outputs = {
        name: pool_outputs(egoview.load_encoder(directory / name)(images)) for name in PIPELINE_RUNS
    }
    encoder = egoview.load_encoder(directory / "encoder")
    outputs["predicted"] = encoder.predict(encoder(images), [30, 10])[:, -4:]
    outputs |= compute_agent_outputs(directory / "agent")
    outputs["colour"] = clips.frames[:].mean() / 255
    outputs["labels"] = clips.labels
    outputs["motion"] = clips.motion(0, 3)
    outputs["commands"] = clips.commands(0, 3)
    return convert_to_lists(outputs)


def compute_run_outputs(run_directory):
    """Return the outputs of every interface that one stored run supports."""
    encoder, images = egoview.load_encoder(run_directory), make_test_images()
    features = encoder(images)
    outputs = {"features": pool_outputs(features)}
    if run_directory.name.startswith("agent-"):
        return convert_to_lists(outputs | compute_agent_outputs(run_directory))
    optional_calls = {
        "predict": lambda: encoder.predict(features, [30, 10]),
        "classify": lambda: encoder.classify(features),
        "reconstruct": lambda: encoder.reconstruct(images),
    }
    for name, call in optional_calls.items():
        try:
            outputs[name] = pool_outputs(call())
        except egoview.EgoviewError:
            outputs[name] = []
    return convert_to_lists(outputs)


def shrink_run(run_directory):
    """Delete a run's logs and reports, and make its large weight tensors compressible."""
    for path in (*run_directory.glob("events.*"), *run_directory.glob("*.html")):
        path.unlink()
    weights_path = run_directory / "weights.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(weights_path).items()}
    for name, tensor in weights.items():
        if tensor.numel() > 2 * WEIGHT_PERIOD and tensor.is_floating_point():
            indices = torch.arange(tensor.numel()) % WEIGHT_PERIOD
            stride = tensor.numel() // WEIGHT_PERIOD
            weights[name] = tensor.flatten()[indices * stride].view(tensor.shape)
    save_file(weights, weights_path)


def open_small_world():
    return egoview.open_world("toys").select(range(0, 3000, 31))


def write_pipeline(directory):
    world = open_small_world()
    egoview.record("toys", directory / "recording", clips=2, steps=4, size=IMAGE_SIZE)
    options = {"size": IMAGE_SIZE, "steps": 30}
    for name, method in (("encoder", "equisteady"), ("parts", "parts"), ("dpm", "dpm")):
        egoview.pretrain(world, directory / name, method=method, report=False, **options)
    egoview.train(world, directory / "agent", encoder=directory / "encoder", grid="4x1", **options)
    for name in PIPELINE_RUNS:
        shrink_run(directory / name)
    return compute_pipeline_outputs(directory)


def write_components(directory):
    world = open_small_world()
    pretrain_options = {f"method-{name}": {"method": name} for name in METHOD_NAMES.split()}
    for name in NETWORK_NAMES.split():
        pretrain_options[f"network-{name}"] = {"method": "drlim", "encoder": name}
    pretrain_options["classifier"] = {"method": "equiv", "labels_per_class": 2}
    pretrain_options["unrolled"] = {"method": "autoencoder", "encoder": directory / "method-rbm"}
    common_options = {"size": IMAGE_SIZE, "steps": 10}
    for name, options in pretrain_options.items():
        egoview.pretrain(
            world, directory / name, batch=64, report=False, **common_options, **options
        )
    for name in POLICY_NAMES.split():
        egoview.train(world, directory / f"agent-{name}", agent=name, grid="4x3", **common_options)
    egoview.train("rooms", directory / "agent-rooms", count=30, **common_options)
    outputs = {}
    for run_directory in sorted(directory.iterdir()):
        shrink_run(run_directory)
        outputs[run_directory.name] = compute_run_outputs(run_directory)
    return outputs


def write_archive(stem, suffix, archive_format, write_runs):
    if (FIXTURE_DIRECTORY / f"{stem}{suffix}").exists():
        return
    with tempfile.TemporaryDirectory() as directory:
        expected_outputs = write_runs(Path(directory))
        Path(directory, "expected.json").write_text(json.dumps(expected_outputs))
        shutil.make_archive(str(FIXTURE_DIRECTORY / stem), archive_format, directory)


if __name__ == "__main__":
    format_version = int(sys.argv[1])
    write_archive(f"format-{format_version}", ".zip", "zip", write_pipeline)
    write_archive(f"format-{format_version}-components", ".tar.xz", "xztar", write_components)
