"""Renders a recognition episode: the scene with each glimpse outlined, above the glimpses."""

import cv2
import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.world import World
from egoview.envs.tasks.recognition_config import RecognitionConfig

# Sizes are in pixels.
CANVAS_WIDTH = 768
OVERVIEW_HEIGHT = 448
GLIMPSE_ROW_HEIGHT = 144
PADDING = 8
LINE_WIDTH = 2
GLIMPSE_COLORS = ((230, 97, 0), (0, 114, 178), (0, 158, 115), (204, 60, 160), (120, 94, 240))
"""RGB outline colors, which successive glimpses cycle through."""


def render_episode(world: World, config: RecognitionConfig, scene: int, poses: NDArray) -> NDArray:
    """Return an RGB uint8 image of fixed size that shows the glimpses at `poses` in `scene`."""
    canvas = np.full((OVERVIEW_HEIGHT + GLIMPSE_ROW_HEIGHT, CANVAS_WIDTH, 3), 255, np.uint8)
    overview, outlines = world.overview(scene, config.viewpoints, poses, config.size, config.fov)
    scale = min(CANVAS_WIDTH / overview.shape[1], OVERVIEW_HEIGHT / overview.shape[0])
    overview = cv2.resize(overview, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    glimpses = world.to(None).render(np.full(len(poses), scene), poses, config.size, config.fov)
    tile_width, tile_height = _compute_tile_size(config)
    for index, (outline, glimpse) in enumerate(zip(outlines, glimpses, strict=True)):
        color = GLIMPSE_COLORS[index % len(GLIMPSE_COLORS)]
        polylines = [(polyline * scale).round().astype(np.int32) for polyline in outline]
        cv2.polylines(overview, polylines, False, color, LINE_WIDTH, cv2.LINE_AA)
        left, top = PADDING // 2 + index * (tile_width + PADDING), OVERVIEW_HEIGHT + PADDING
        right, bottom = left + tile_width, top + tile_height
        if right <= CANVAS_WIDTH:
            canvas[top:bottom, left:right] = cv2.resize(
                glimpse, (tile_width, tile_height), interpolation=cv2.INTER_NEAREST
            )
            cv2.rectangle(canvas, (left, top), (right, bottom), color, LINE_WIDTH)
    height, width = overview.shape[:2]
    top, left = (OVERVIEW_HEIGHT - height) // 2, (CANVAS_WIDTH - width) // 2
    canvas[top : top + height, left : left + width] = overview
    return canvas


def _compute_tile_size(config: RecognitionConfig) -> tuple[int, int]:
    """Return the (width, height) at which an episode's glimpses fit in one row."""
    height, width = config.size
    column_width = max(CANVAS_WIDTH // config.glimpses, 2 * PADDING)
    scale = min((column_width - PADDING) / width, (GLIMPSE_ROW_HEIGHT - 2 * PADDING) / height)
    return max(int(width * scale), 1), max(int(height * scale), 1)
