"""Selection of one split of a world."""

import numpy as np

from egoview.core.data.scene_splits import assign_splits, is_unsplit, make_empty_split_error
from egoview.core.data.world import World
from egoview.core.errors import DataError
from egoview.core.formatting import format_option


def find_world_split(world: World, split: str) -> World | None:
    """Return one split of `world`, or None if it is empty. Missing splits are assigned first."""
    if split == "all":
        return world
    if is_unsplit(world.splits):
        if world.view_splitter and world.is_split_by_view:
            return world.view_splitter(world, split)
        splits = assign_splits(world.scene_index.split_groups, world.labels.tolist())
        world = world.with_splits(splits)
    scene_indices = np.flatnonzero(world.splits == split)
    return world.select(scene_indices) if len(scene_indices) else None


def select_world_split(world: World, split: str) -> World:
    """Return one split of `world`.

    Raises:
        DataError: Each class is a single scene, so that none can be held out.
        EmptySplitError: The split is empty.
    """
    if split != "all" and not world.is_split_by_view:
        _validate_can_hold_out_scenes(world)
    split_world = find_world_split(world, split)
    if split_world is None:
        raise make_empty_split_error(
            world.title, split, world.splits, "scenes", bool(world.scene_index.relations)
        )
    return split_world


def _validate_can_hold_out_scenes(world: World) -> None:
    class_count = len(world.classes)
    labeled_count = (world.labels >= 0).sum()
    has_one_scene_per_class = class_count == labeled_count == world.scene_index.total_scene_count
    if class_count > 1 and has_one_scene_per_class and (world.splits == "train").all():
        if world.view_splitter:
            advice = f"Use {format_option('split_by', 'view')} to hold out views of each object."
        else:
            # Not spelled as an option, because the commands that train have no such option.
            advice = 'Add scenes to each class. Where a split can be chosen, "all" also works.'
        raise DataError(
            f"{world.title}: each of its {class_count} classes is one object, "
            f"so no object can be held out. {advice}"
        )
