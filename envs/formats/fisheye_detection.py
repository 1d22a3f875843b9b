"""Detecting raw fisheye images: one or two image circles on a uniform or noisy surround."""

import numpy as np

from egoview.core.arrays import NDArray

DUAL_FISHEYE = "dual-fisheye"
CIRCULAR_FISHEYE = "circular fisheye"
GRID_SIZE = 96
"""An image is reduced to at most this many cells along its longer side."""
SAMPLES_PER_CELL = 3
"""Along each axis. Their variation tells a textured surround from a smooth scene of its color."""
MIN_GRID_SIZE = 20
CORNER_SIZE = 3
"""The side, in cells, of the corner patches that sample the surround."""
MAX_CORNER_DEVIATION = 3.5
MAX_SURROUND_DEVIATION = 4.5
"""These two are in standard deviations of the surround's noise."""
MIN_SURROUND_TOLERANCE = 8
"""In intensity levels. It covers compression artifacts."""
MAX_RELATIVE_ROUGHNESS = 0.4
"""A cell that is this much smoother than a noisy surround is foreground, whatever its color."""
MIN_DUAL_DIAMETER = 0.7
MIN_SINGLE_DIAMETER = 0.85
"""These two are fractions of the largest diameter that the frame holds."""
MAX_OUTLINE_ERROR = 0.8
"""In cells."""
MAX_CENTER_OFFSET = 0.15
"""As a fraction of the frame's side."""
SECTOR_COUNT = 16
MIN_OUTLINE_SECTOR_COUNT = 8
"""The outline must run around the circle. A short straight edge fits one too."""
MIN_OUTLINE_FRACTION = 0.7
"""The part of the outline that must lie on the circle. The rest may be as dark as the surround."""
MIN_OUTLINE_POINT_COUNT = 16
MAX_FOREGROUND_OUTSIDE = 0.06
MIN_FOREGROUND_INSIDE = 0.5
MIN_VISIBLE_FRACTION = 0.7
"""The fraction of the area of the smallest accepted circle that lies inside the frame."""


def detect_fisheye(image: NDArray) -> str | None:
    """Return `DUAL_FISHEYE`, `CIRCULAR_FISHEYE` or None for an RGB uint8 (H, W, 3) image."""
    cells = _compute_cell_features(image)
    if cells is None:
        return None
    short_side, long_side = sorted(cells.shape[:2])
    # Padding may have another color than the surround.
    trimmed_cells = _trim_padding(cells)
    for region in (cells, trimmed_cells) if trimmed_cells.size < cells.size else (cells,):
        foreground = _find_foreground(region)
        if foreground is None:
            continue
        if _has_two_circles(foreground, MIN_DUAL_DIAMETER * min(short_side, long_side / 2)):
            return DUAL_FISHEYE
        if _has_image_circle(foreground, MIN_SINGLE_DIAMETER * short_side):
            return CIRCULAR_FISHEYE
    return None


def _compute_cell_features(image: NDArray) -> NDArray | None:
    """Return float32 (rows, columns, 4): each cell's mean RGB and its standard deviation."""
    height, width = image.shape[:2]
    cell_size = max(max(height, width) / GRID_SIZE, 2)
    row_count, column_count = round(height / cell_size), round(width / cell_size)
    if min(row_count, column_count) < MIN_GRID_SIZE:
        return None
    row_indices, column_indices = (
        ((np.arange(count) + 0.5) * side / count).astype(int).reshape(-1, SAMPLES_PER_CELL).T
        for side, count in (
            (height, row_count * SAMPLES_PER_CELL),
            (width, column_count * SAMPLES_PER_CELL),
        )
    )
    samples = np.array(
        [image[rows].take(columns, axis=1) for rows in row_indices for columns in column_indices],
        np.float32,
    )
    return np.dstack([samples.mean(axis=0), samples[..., 1].std(axis=0)])


def _trim_padding(cells: NDArray) -> NDArray:
    """Return `cells` without the bars of constant color along its four borders."""
    for _ in range(4):
        cells = np.rot90(cells)
        if cells.size and np.ptp(cells[0], axis=0).max() < MIN_SURROUND_TOLERANCE:
            differences = np.abs(cells - cells[0, 0]).reshape(len(cells), -1)
            is_padding = differences.max(axis=1) < MIN_SURROUND_TOLERANCE
            # The next row of cells straddles the bar's edge.
            cells = cells[int(is_padding.cumprod().sum()) + 1 :]
    return cells


def _find_foreground(cells: NDArray) -> NDArray | None:
    """Return the bool mask of the cells that differ from the corners, if the corners agree."""
    if min(cells.shape[:2]) < MIN_GRID_SIZE:
        return None
    ends = (slice(CORNER_SIZE), slice(-CORNER_SIZE, None))
    corners = np.array([cells[rows, columns].reshape(-1, 4) for rows in ends for columns in ends])
    corner_means = corners.mean(axis=1)
    surround, noise = np.median([corner_means, corners.std(axis=1, ddof=1)], axis=1)
    corner_tolerance = np.maximum(MAX_CORNER_DEVIATION * noise, MIN_SURROUND_TOLERANCE)
    # One corner may hold a timestamp or a logo.
    if (np.abs(corner_means - surround) > corner_tolerance).any(axis=1).sum() > 1:
        return None
    tolerance = np.maximum(MAX_SURROUND_DEVIATION * noise, MIN_SURROUND_TOLERANCE)
    foreground = (np.abs(cells - surround) > tolerance).any(axis=2)
    if surround[3] > MIN_SURROUND_TOLERANCE:
        foreground |= cells[..., 3] < MAX_RELATIVE_ROUGHNESS * surround[3]
    # A majority filter removes outliers of the noise, and thin text.
    padded = np.pad(foreground, 1, "edge").astype(np.uint8)
    row_sums = padded[:-2] + padded[1:-1] + padded[2:]
    foreground = row_sums[:, :-2] + row_sums[:, 1:-1] + row_sums[:, 2:] > 4
    return foreground if foreground.any() else None


def _has_two_circles(foreground: NDArray, min_diameter: float) -> bool:
    """Return whether `foreground` is two similar circles, side by side or one above the other."""
    for mask in (foreground, foreground.T):
        if mask.shape[1] < 2 * min_diameter:
            continue
        columns = np.flatnonzero(mask.any(axis=0))
        for middle in {mask.shape[1] // 2, (columns[0] + columns[-1] + 1) // 2}:
            if all(_has_image_circle(half, min_diameter) for half in np.hsplit(mask, [middle])):
                return True
    return False


def _has_image_circle(foreground: NDArray, min_diameter: float) -> bool:
    """Return whether a circle bounds `foreground`. The frame may cut it off."""
    min_area = MIN_VISIBLE_FRACTION * np.pi * min_diameter**2 / 4
    if np.count_nonzero(foreground) < MIN_FOREGROUND_INSIDE * min_area:
        return False
    points = np.concatenate([_find_row_ends(foreground), _find_row_ends(foreground.T)[:, ::-1]])
    if len(points) < MIN_OUTLINE_POINT_COUNT:
        return False
    # A circle is linear in its center and one more term. Each fit drops more of the outliers.
    design, squared_norms = np.c_[2 * points, np.ones(len(points))], (points**2).sum(axis=1)
    is_inlier = np.ones(len(points), bool)
    for inlier_fraction in (0.9, 0.8, 0.7, 0.6, 0.6):
        x, y, offset = np.linalg.lstsq(design[is_inlier], squared_norms[is_inlier])[0]
        radius = max(offset + x**2 + y**2, 0) ** 0.5
        errors = np.abs(np.hypot(points[:, 0] - x, points[:, 1] - y) - radius)
        is_inlier = errors <= np.sort(errors)[int(inlier_fraction * len(errors))]
    height, width = foreground.shape
    offsets = (points - (x, y))[errors < MAX_OUTLINE_ERROR]
    sectors = np.floor(np.arctan2(*offsets.T) / (2 * np.pi) * SECTOR_COUNT) % SECTOR_COUNT
    if (
        2 * radius < min_diameter
        or max(abs(x / width - 0.5), abs(y / height - 0.5)) > MAX_CENTER_OFFSET
        or len(offsets) < MIN_OUTLINE_FRACTION * len(points)
        or len(set(sectors)) < MIN_OUTLINE_SECTOR_COUNT
    ):
        return False
    rows, columns = np.ogrid[:height, :width]
    distances = np.hypot(columns + 0.5 - x, rows + 0.5 - y) - radius
    inside, outside = foreground[distances < 0], foreground[distances > 2 * MAX_OUTLINE_ERROR]
    if not inside.size or not outside.size:
        return False
    return bool(inside.mean() >= MIN_FOREGROUND_INSIDE and outside.mean() <= MAX_FOREGROUND_OUTSIDE)


def _find_row_ends(mask: NDArray) -> NDArray:
    """Return (N, 2) x and y of where each row of `mask` starts and ends, except at the border."""
    width = mask.shape[1]
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return np.zeros((0, 2))
    x = np.r_[mask[rows].argmax(axis=1), width - mask[rows, ::-1].argmax(axis=1)]
    return np.c_[x, np.tile(rows + 0.5, 2)][(x > 0) & (x < width)]
