"""The overview image of a scene, on which the glimpses of an episode are outlined."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.cameras import find_nearest_viewpoints

IMAGE_WIDTH = 768
MAX_ROW_COUNT = 12
MIN_COLUMN_COUNT = 8
MAX_COLUMN_COUNT = 24
UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]], float)


class Overview(NamedTuple):
    """An image of a whole scene, with the outline of each glimpse.

    Attributes:
        image: (H, W, 3) uint8 RGB.
        outlines: For each glimpse, a list of polylines (K, 2) of x and y in pixels.
    """

    image: NDArray
    outlines: list[list[NDArray]]


def tile_views(
    render_views: Callable[[int], NDArray], viewpoints: NDArray, glimpse_poses: NDArray
) -> Overview:
    """Tile the views of an object by azimuth and elevation, and outline the glimpsed tiles.

    Args:
        render_views: Returns the square images (V, size, size, 3) of `viewpoints` for a size.
        viewpoints: (V, 2) azimuths and elevations in degrees.
        glimpse_poses: (N, 2) azimuths and elevations. Each outlines its nearest viewpoint's tile.
    """
    azimuths, elevations = viewpoints.T
    distinct_elevations, rows = np.unique(-elevations.round(), return_inverse=True)
    rows = rows * min(len(distinct_elevations), MAX_ROW_COUNT) // len(distinct_elevations)
    column_count = int(np.clip(np.bincount(rows).max(), MIN_COLUMN_COUNT, MAX_COLUMN_COUNT))
    tile_size = IMAGE_WIDTH // column_count
    columns = np.round(azimuths / 360 * column_count).astype(int) % column_count
    tile_origins = np.stack([columns, rows], axis=1) * tile_size
    image = np.full(((rows.max() + 1) * tile_size, column_count * tile_size, 3), 255, np.uint8)
    views = render_views(tile_size)
    glimpsed_indices = find_nearest_viewpoints(glimpse_poses, viewpoints)
    # Glimpsed views are drawn last, so that they are visible where views share a tile.
    for view_index in [*range(len(views)), *glimpsed_indices]:
        x, y = tile_origins[view_index]
        image[y : y + tile_size, x : x + tile_size] = views[view_index]
    border = 1 + (tile_size - 2) * UNIT_SQUARE
    return Overview(image, [[tile_origins[index] + border] for index in glimpsed_indices])
