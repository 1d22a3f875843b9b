"""Selecting the scenes that an agent is trained and validated on."""

import numpy as np

from egoview.core.data.scene_splits import get_single_split
from egoview.core.data.world import World
from egoview.core.data.world_splits import find_world_split, select_world_split
from egoview.core.errors import DataError
from egoview.envs.tasks.recognition import validate_classes


def select_training_splits(world: World) -> tuple[World, World | None]:
    """Return the train split of `world`, and its val split if that has labeled scenes.

    Raises:
        DataError: `world` is a held-out split, or its train split has fewer than two classes.
    """
    validate_classes(world)
    single_split = get_single_split(world.splits)
    if single_split in ("val", "test"):
        raise DataError(
            f"{world.title}: all these scenes are in the {single_split} split, which is never "
            'trained on. Pass the path of the dataset, or open_world(..., split="train").'
        )
    train_world = select_world_split(world, "train")
    val_world = find_world_split(world, "val")
    train_classes = {train_world.classes[label] for label in train_world.labels if label >= 0}
    if len(train_classes) < 2:
        raise DataError(
            f"{world.title}: the train split has scenes of {len(train_classes)} of the "
            f"{len(train_world.classes)} classes, and recognition needs at least two"
        )
    if val_world is None or not (val_world.labels >= 0).any():
        return train_world, None
    return train_world, val_world


def sample_scenes_per_class(world: World, scene_count: int, seed: int) -> World:
    """Return a world with up to `scene_count` random scenes of each class."""
    shuffled_scenes = np.random.default_rng(seed).permutation(len(world))
    shuffled_labels = world.labels[shuffled_scenes]
    scenes_by_class = [
        shuffled_scenes[shuffled_labels == label][:scene_count]
        for label in range(len(world.classes))
    ]
    return world.select(np.sort(np.concatenate(scenes_by_class)))
