"""Measure how well mean color alone predicts the room type in room-panoramas.

Usage: python benchmarks/mean_color.py

A small network is trained on train, early-stopped on val, and evaluated on test.
"""

import numpy as np
import torch
from timing import print_table
from torch import nn

import egoview
from egoview.envs.tasks.recognition_config import RecognitionConfig

EXAMPLES_PER_SCENE = 12
EPOCHS = 60


def compute_mean_colors(split):
    """Return the mean colors (scenes, views, 3) on the default grid, and the labels."""
    world = egoview.open_world("room-panoramas", split)
    grid = RecognitionConfig.resolve(world).viewpoints
    views = [world.render(np.arange(len(world)), [pose] * len(world), 32) for pose in grid]
    return np.stack([images.mean(axis=(1, 2)) for images in views], axis=1), world.labels


def sample_examples(colors, labels, glimpses, rng):
    """Return the colors of `glimpses` random views per example, or of the whole scene if None."""
    if glimpses is None:
        inputs = colors.mean(axis=1)
    else:
        scenes = np.arange(len(labels)).repeat(EXAMPLES_PER_SCENE)
        views = rng.integers(colors.shape[1], size=(len(scenes), glimpses))
        inputs, labels = colors[scenes[:, None], views].reshape(len(scenes), -1), labels[scenes]
    return torch.tensor((inputs - 140) / 30, dtype=torch.float32), torch.tensor(labels)


def compute_test_accuracy(train, val, test):
    torch.manual_seed(0)
    width = train[0].shape[1]
    network = nn.Sequential(
        nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
    )
    optimizer, accuracies = torch.optim.Adam(network.parameters(), 3e-3), []
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train[1])).split(256):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(train[0][batch]), train[1][batch]).backward()
            optimizer.step()
        accuracies.append(
            [(network(x).argmax(1) == y).float().mean().item() for x, y in (val, test)]
        )
    return max(accuracies, key=lambda val_and_test: val_and_test[0])[1]


def main():
    splits, rng = (
        [compute_mean_colors(split) for split in ("train", "val", "test")],
        np.random.default_rng(0),
    )
    glimpse_counts = {
        "One glimpse": 1,
        "Each of three random glimpses": 3,
        "The whole panorama": None,
    }
    rows = []
    for name, glimpses in glimpse_counts.items():
        examples = [sample_examples(*split, glimpses, rng) for split in splits]
        rows.append([name, f"{100 * compute_test_accuracy(*examples):.1f}"])
    print_table(["Mean color of", "Accuracy"], [*rows, ["Chance", "10.0"]])


if __name__ == "__main__":
    main()
