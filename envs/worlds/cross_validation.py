"""K-fold cross-validation, for datasets that are too small to spare a test split."""

import numpy as np

from egoview.core.data.scene_splits import assign_folds, assign_splits
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.validation import validate_int


def make_fold_worlds(world: World, fold_count: int) -> list[World]:
    """Return a copy of `world` for each fold, with that fold as test and val drawn from the rest.

    Raises:
        UsageError: The world is split by view, or has fewer labeled scenes than `fold_count`.
    """
    if world.is_split_by_view:
        raise UsageError("folds hold out whole scenes, so they cannot be split by view")
    groups = world.scene_index.split_groups
    labels = world.labels.tolist()
    labeled_groups = {group for group, label in zip(groups, labels, strict=True) if label >= 0}
    fold_count = validate_int("folds", fold_count, minimum=2, maximum=max(len(labeled_groups), 2))
    folds = assign_folds(groups, labels, fold_count)
    fold_worlds = []
    for fold in range(fold_count):
        predefined_splits = np.where(folds == fold, "test", "").tolist()
        fold_worlds.append(world.with_splits(assign_splits(groups, labels, predefined_splits)))
    return fold_worlds
