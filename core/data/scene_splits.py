"""Assignment of scenes to train, val and test, with the same result on every machine."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.relations import find_equal_pairs, merge_hashes
from egoview.core.errors import EmptySplitError
from egoview.core.hashing import compute_hash

SPLITS = ("train", "val", "test", "all")
TEST_FRACTION = 0.2
VAL_FRACTION = 0.1
HELD_OUT_FRACTIONS = {"test": TEST_FRACTION, "val": VAL_FRACTION}
"""The held-out splits, in the order in which they are drawn from the training data."""
MIN_STRATUM_SIZES = {"test": 2, "val": 3}
"""A stratum this large always contributes to the split. Validation leaves two for training."""
DUPLICATE_SPLIT = "twin"
"""Marks a duplicate of a scene that the dataset holds out. It belongs to no split."""
SPLIT_DTYPE = "U5"


def assign_splits(
    split_groups: Sequence[str],
    strata: Sequence[object],
    predefined_splits: Sequence[str] | None = None,
) -> NDArray:
    """Return the split name (N,) of each scene.

    A held-out split that the dataset does not define is drawn from each stratum's training scenes.

    Args:
        split_groups: A key for each scene. Scenes with equal keys never end up in two splits.
        strata: The stratum of each scene, such as its label.
        predefined_splits: The dataset's own split of each scene, or "" where it has none.
    """
    if predefined_splits is None:
        predefined_splits = [""] * len(split_groups)
    splits = np.array([split or "train" for split in predefined_splits], SPLIT_DTYPE)
    for split in HELD_OUT_FRACTIONS:
        held_out_groups = set(compress(split_groups, splits == split))
        is_held_out = np.array([group in held_out_groups for group in split_groups], bool)
        splits[is_held_out & (splits != split)] = DUPLICATE_SPLIT
    for split, fraction in HELD_OUT_FRACTIONS.items():
        if split in predefined_splits:
            continue
        scenes_by_group = defaultdict(list)
        for scene in np.flatnonzero(splits == "train").tolist():
            scenes_by_group[split_groups[scene]].append(scene)
        # If most groups span strata, as when each person appears in every class, all are pooled.
        is_pooled = 2 * sum(
            len(scenes) > 1 and len({strata[scene] for scene in scenes}) > 1
            for scenes in scenes_by_group.values()
        ) > len(scenes_by_group)
        groups_by_stratum = defaultdict(list)
        for group in sorted(scenes_by_group, key=lambda group: compute_hash(split, group)):
            stratum = None if is_pooled else strata[scenes_by_group[group][0]]
            groups_by_stratum[stratum].append(group)
        training_counts = Counter(compress(strata, splits == "train"))
        for groups in groups_by_stratum.values():
            min_count = int(len(groups) >= MIN_STRATUM_SIZES[split])
            remaining_count = max(round(fraction * len(groups)), min_count)
            for group in groups:
                if not remaining_count:
                    break
                counts = Counter(strata[scene] for scene in scenes_by_group[group])
                # A group that spans strata may hold all the training scenes of one.
                if all(count < training_counts[stratum] for stratum, count in counts.items()):
                    splits[scenes_by_group[group]] = split
                    training_counts.subtract(counts)
                    remaining_count -= 1
    return splits


def assign_folds(split_groups: Sequence[str], strata: Sequence[int], fold_count: int) -> NDArray:
    """Return the stratified fold index (N,) of each scene. A split group stays in one fold."""
    group_strata = dict(zip(split_groups, strata, strict=True))
    order = sorted(
        group_strata, key=lambda group: (-group_strata[group], compute_hash("fold", group))
    )
    group_folds = {group: rank % fold_count for rank, group in enumerate(order)}
    return np.array([group_folds[group] for group in split_groups])


def compute_split_groups(hashes: Sequence[str], subjects: Sequence[str]) -> list[str]:
    """Return for each scene the smallest hash among the scenes that are connected to it.

    Two scenes are connected, transitively, if they have the same content hash or the same subject.
    """
    return merge_hashes(hashes, find_equal_pairs(subjects))


def is_unsplit(splits: NDArray) -> bool:
    """Return whether no scene or frame has been assigned to a split."""
    return bool((splits == "all").all())


def get_single_split(splits: NDArray) -> str | None:
    """Return the one split that all of `splits` name, or None if there are several or none."""
    names = set(splits.tolist())
    return names.pop() if len(names) == 1 and names != {"all"} else None


def make_empty_split_error(
    title: str, split: str, splits: NDArray, unit: str, is_grouped: bool
) -> EmptySplitError:
    """Return the error for a `split` that is absent from `splits`.

    `unit` is what they count, and `is_grouped` says that some of them are related.
    """
    names, counts = np.unique(splits, return_counts=True)
    sizes = ", ".join(f"{count:,} in {name}" for name, count in zip(names, counts, strict=True))
    message = f"{title}: has nothing in {split} (its {unit}: {sizes})"
    if is_grouped:
        message += (
            ". Copies and related files stay in one split, and egoview inspect lists their groups. "
            "Add unrelated data, or assign the splits with directories or a split column."
        )
    return EmptySplitError(message)
