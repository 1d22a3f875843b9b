"""Draws the contact sheet that `inspect` writes for a world."""

from pathlib import Path

import numpy as np
from PIL import Image

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.data.class_names import interleave_by_label
from egoview.core.data.world import World
from egoview.scripts.reporting.text_overlay import draw_text

MAX_SCENE_COUNT = 24
MAX_COLUMN_COUNT = 2
VIEWS_PER_SCENE = 6
VIEW_SIZE = 96
CAPTION_HEIGHT = 18
MAX_CAPTION_LENGTH = 80
CELL_MARGIN = 8
CELL_WIDTH = VIEWS_PER_SCENE * VIEW_SIZE + 2 * CELL_MARGIN
CELL_HEIGHT = VIEW_SIZE + CAPTION_HEIGHT + 6


def write_world_preview(path: Path, world: World) -> None:
    """Write a PNG file with a strip of views for some scenes of each class."""
    scene_indices = sorted(interleave_by_label(world.labels.tolist())[:MAX_SCENE_COUNT])
    column_count = min(len(scene_indices), MAX_COLUMN_COUNT)
    row_count = ceil_divide(len(scene_indices), column_count)
    sheet = Image.new("RGB", (column_count * CELL_WIDTH, row_count * CELL_HEIGHT), "white")
    for cell_index, scene_index in enumerate(scene_indices):
        row, column = divmod(cell_index, column_count)
        x, y = column * CELL_WIDTH + CELL_MARGIN, row * CELL_HEIGHT
        sheet.paste(Image.fromarray(_render_strip(world, scene_index)), (x, y + CAPTION_HEIGHT))
        draw_text(sheet, (x, y + 2), _format_caption(world, scene_index), 12, "black")
    sheet.save(path, "PNG")


def _render_strip(world: World, scene_index: int) -> NDArray:
    """Return views across the scene's azimuths, at two alternating elevations, side by side."""
    embodiment = world.embodiment
    min_tilt, max_tilt = embodiment.tilt_range
    elevation_offsets = np.resize([0, (max_tilt - min_tilt) / 9], VIEWS_PER_SCENE)
    min_azimuth, max_azimuth = embodiment.azimuth_range or (0, 360 - 360 / VIEWS_PER_SCENE)
    scene_indices = np.full(VIEWS_PER_SCENE, scene_index)
    poses = embodiment.sample_initial_poses(scene_indices, np.zeros((VIEWS_PER_SCENE, 2)))
    layout = embodiment.layout
    poses[:, layout.azimuth_column] = np.linspace(min_azimuth, max_azimuth, VIEWS_PER_SCENE)
    poses[:, layout.elevation_column] = elevation_offsets + (min_tilt + max_tilt) / 2
    return np.hstack(list(world.to(None).render(scene_indices, poses, VIEW_SIZE)))


def _format_caption(world: World, scene_index: int) -> str:
    label = world.labels[scene_index]
    class_name = world.classes[label] if label >= 0 else "unlabeled"
    scene_name = world.names[scene_index].removeprefix(f"{class_name}/")
    return f"{class_name}: {scene_name}"[:MAX_CAPTION_LENGTH]
