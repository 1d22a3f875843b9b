"""The rasterizer's visibility stage: coverage and depth tests for one tile, at 4 samples per pixel.

A tile is 8 x 8 blocks of 4 x 4 pixels, so that its samples stay in the L1 cache and a set of its
blocks fits in a 64-bit mask. A block is four SIMD vectors, one per sample position.

A fragment is the part of a face that lies in one block, encoded as
`TILE_BLOCK_COUNT * setup_offset + block`.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int64, uint64

from egoview.core.arrays import NDArray
from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.alpha_test import (
    has_alpha_mappings,
    passes_alpha_test,
    read_alpha_mapping,
)
from egoview.envs.rendering.model_format import CLUSTER_FACE_COUNT, ROW_SIZE
from egoview.envs.rendering.portable_ops import (
    Varying,
    bitcast_to_int32,
    broadcast,
    load,
    load_scalar,
    store,
    to_bitmask,
    where,
)
from egoview.envs.rendering.projection import (
    SETUP_B_PLANE,
    SETUP_BOTTOM,
    SETUP_C_PLANE,
    SETUP_EDGE_PLANE,
    SETUP_INVERSE_DEPTH_PLANE,
    SETUP_LEFT,
    SETUP_RIGHT,
    SETUP_SIZE,
    SETUP_TOP,
    RasterCamera,
    ScreenPoint,
    WordBuffer,
)
from egoview.envs.rendering.simd import LANE_COUNT, count_set_bits, count_trailing_zeros
from egoview.envs.rendering.vectors import ONE, ZERO, Vector3, clamp, subtract

TILE_SIDE = 32
TILE_BLOCK_COUNT = 64
PIXEL_SAMPLE_COUNT = 4
BLOCK_SAMPLE_COUNT = PIXEL_SAMPLE_COUNT * LANE_COUNT
TILE_SAMPLE_COUNT = TILE_BLOCK_COUNT * BLOCK_SAMPLE_COUNT
MAX_FRAGMENT_COUNT = 2 * TILE_SAMPLE_COUNT
NO_FACE = -1
MIN_INVERSE_DEPTH = float32(1e-4)
SAMPLE_OFFSET = float32(0.25)
"""The distance along each axis from a pixel's center to its samples, in pixels."""
SAMPLE_WEIGHT = float32(1 / PIXEL_SAMPLE_COUNT)

# The centers of the blocks, in pixels from the tile's corner.
BLOCK_CENTER_Y, BLOCK_CENTER_X = 4 * np.indices((8, 8), float32).reshape(2, -1) + 2
# The centers of the pixels, from the block's center.
PIXEL_CENTER_Y, PIXEL_CENTER_X = np.indices((4, 4), float32).reshape(2, -1) - 1.5

FacePlanes = tuple[Vector3, Vector3, Vector3, Vector3]
"""A face's edge plane, its two barycentric planes, and its inverse depth plane."""


class TileBuffers(NamedTuple):
    """The working memory of one tile.

    Attributes:
        inverse_depths: float32 depth buffer, with one entry per sample.
        faces: int32 visibility buffer: setup offset of each sample's nearest face, or `NO_FACE`.
        fragments: int64 list of at most `MAX_FRAGMENT_COUNT` fragments.
    """

    inverse_depths: NDArray
    faces: NDArray
    fragments: NDArray


@inline_in_kernels
def get_fragment_face(fragment: int) -> int:
    """Return the setup offset of a fragment's face."""
    return fragment >> 6


@inline_in_kernels
def get_fragment_block(fragment: int) -> int:
    return fragment & TILE_BLOCK_COUNT - 1


@inline_in_kernels
def read_vector(setup: WordBuffer, offset: int) -> Vector3:
    """Return one face's values in three consecutive rows of a setup record."""
    return (
        load_scalar(setup.floats, offset),
        load_scalar(setup.floats, offset + ROW_SIZE),
        load_scalar(setup.floats, offset + 2 * ROW_SIZE),
    )


@inline_in_kernels
def read_face_planes(setup: WordBuffer, setup_offset: int) -> FacePlanes:
    return (
        read_vector(setup, setup_offset + SETUP_EDGE_PLANE),
        read_vector(setup, setup_offset + SETUP_B_PLANE),
        read_vector(setup, setup_offset + SETUP_C_PLANE),
        read_vector(setup, setup_offset + SETUP_INVERSE_DEPTH_PLANE),
    )


@inline_in_kernels
def evaluate_plane(plane: Vector3, x: Varying, y: Varying) -> Varying:
    return x * plane[0] + (y * plane[1] + plane[2])


@inline_in_kernels
def to_screen_point(camera: RasterCamera, column: int, row: int) -> ScreenPoint:
    """Return the top left corner of a pixel, relative to the image center."""
    return float32(column) - camera.half_width, float32(row) - camera.half_height


@inline_in_kernels
def get_pixel_centers(tile_origin: ScreenPoint, block: int) -> ScreenPoint:
    """Return the centers of a block's 16 pixels, one per lane."""
    x = tile_origin[0] + load_scalar(BLOCK_CENTER_X, block)
    y = tile_origin[1] + load_scalar(BLOCK_CENTER_Y, block)
    return load(PIXEL_CENTER_X, 0) + x, load(PIXEL_CENTER_Y, 0) + y


@inline_in_kernels
def _get_sample_position(pixel_center: ScreenPoint, sample: int) -> ScreenPoint:
    x = pixel_center[0] + (SAMPLE_OFFSET if sample & 1 else -SAMPLE_OFFSET)
    y = pixel_center[1] + (SAMPLE_OFFSET if sample & 2 else -SAMPLE_OFFSET)
    return x, y


@inline_in_kernels
def evaluate_sample(
    planes: FacePlanes, pixel_center: ScreenPoint, sample: int
) -> tuple[Varying, Varying]:
    """Return whether a face covers one of a pixel's four samples, and its inverse depth there."""
    edge_plane, b_plane, c_plane, inverse_depth_plane = planes
    x, y = _get_sample_position(pixel_center, sample)
    # The sample is inside if none of the four edge functions has its sign bit set.
    sign_bits = bitcast_to_int32(evaluate_plane(edge_plane, x, y))
    sign_bits = sign_bits | bitcast_to_int32(evaluate_plane(b_plane, x, y))
    inverse_depth = evaluate_plane(inverse_depth_plane, x, y)
    c_over_depth = evaluate_plane(c_plane, x, y)
    sign_bits = sign_bits | bitcast_to_int32(c_over_depth)
    sign_bits = sign_bits | bitcast_to_int32(inverse_depth - c_over_depth)
    return sign_bits >= 0, inverse_depth


@inline_in_kernels
def is_sample_opaque(
    model: WordBuffer,
    alpha_mapping: int,
    planes: FacePlanes,
    pixel_center: ScreenPoint,
    sample: int,
) -> Varying:
    """Return whether a face with an alpha mapping passes the alpha test at one sample."""
    _, b_plane, c_plane, inverse_depth_plane = planes
    x, y = _get_sample_position(pixel_center, sample)
    depth = ONE / max(evaluate_plane(inverse_depth_plane, x, y), MIN_INVERSE_DEPTH)
    b = clamp(evaluate_plane(b_plane, x, y) * depth, ZERO, ONE)
    c = clamp(evaluate_plane(c_plane, x, y) * depth, ZERO, ONE)
    return passes_alpha_test(model, alpha_mapping, b, c, sample)


@inline_in_kernels
def compute_mean_depth(coverage: Varying, inverse_depth_sum: Varying) -> Varying:
    """Return the harmonic mean depth of the samples that a face covers in a pixel."""
    return coverage / max(inverse_depth_sum * SAMPLE_WEIGHT, float32(1e-9))


@inline_in_kernels
def compute_coverage(tile: TileBuffers, fragment: int) -> Varying:
    """Return the fraction of each pixel's samples at which `fragment` is the nearest."""
    coverage = broadcast(ZERO)
    for sample_offset in range(0, BLOCK_SAMPLE_COUNT, LANE_COUNT):
        faces = load(tile.faces, BLOCK_SAMPLE_COUNT * get_fragment_block(fragment) + sample_offset)
        coverage = where(faces == get_fragment_face(fragment), coverage + SAMPLE_WEIGHT, coverage)
    return coverage


@inline_in_kernels
def _compute_block_maximum(plane: Vector3, center_x: Varying, center_y: Varying) -> Varying:
    """Return the maximum of a plane over the block with this center."""
    return evaluate_plane(plane, center_x, center_y) + float32(2) * (abs(plane[0]) + abs(plane[1]))


@inline_in_kernels
def _find_blocks_inside_edges(
    setup: WordBuffer, setup_offset: int, tile_origin: ScreenPoint
) -> int:
    """Return the bitmask of the blocks that are not entirely outside any edge of a face."""
    edge0, edge1, edge2, inverse_depth_plane = read_face_planes(setup, setup_offset)
    edge3 = subtract(inverse_depth_plane, edge2)
    block_mask = 0
    for first_block in range(0, TILE_BLOCK_COUNT, LANE_COUNT):
        x = load(BLOCK_CENTER_X, first_block) + tile_origin[0]
        y = load(BLOCK_CENTER_Y, first_block) + tile_origin[1]
        margin01 = min(_compute_block_maximum(edge0, x, y), _compute_block_maximum(edge1, x, y))
        margin23 = min(_compute_block_maximum(edge2, x, y), _compute_block_maximum(edge3, x, y))
        block_mask |= to_bitmask(min(margin01, margin23) > ZERO) << first_block
    return block_mask


@inline_in_kernels
def _find_blocks_in_bounds(
    setup: WordBuffer, setup_offset: int, block_column: int, block_row: int
) -> int:
    """Return the bitmask of the blocks in a face's bounding box, for the tile at this block."""
    left = max(load_scalar(setup.ints, setup_offset + SETUP_LEFT) - block_column, 0)
    right = min(load_scalar(setup.ints, setup_offset + SETUP_RIGHT) - block_column, 7)
    top = max(load_scalar(setup.ints, setup_offset + SETUP_TOP) - block_row, 0)
    bottom = min(load_scalar(setup.ints, setup_offset + SETUP_BOTTOM) - block_row, 7)
    column_mask = ((2 << right) - (1 << left)) * 0x0101010101010101
    row_mask = (256 << 8 * bottom) - (1 << 8 * top)
    return column_mask & row_mask


@inline_in_kernels
def _append_fragments(
    setup: WordBuffer,
    setup_offset: int,
    tile_origin: ScreenPoint,
    bounds_mask: int,
    tile: TileBuffers,
    fragment_count: int,
) -> int:
    """Append a face's fragments to `tile.fragments`, and return the new fragment count."""
    # `mask & mask - 1` clears the lowest bit. Edge tests pay off for three or more blocks.
    after_first = bounds_mask & bounds_mask - 1
    if after_first & after_first - 1:
        block_mask = bounds_mask & _find_blocks_inside_edges(setup, setup_offset, tile_origin)
    else:
        block_mask = bounds_mask
    new_count = fragment_count + count_set_bits(block_mask)
    # Four at a time, past the end if necessary, because a branch on each would be mispredicted.
    while True:
        for _ in range(4):
            fragment = TILE_BLOCK_COUNT * setup_offset + count_trailing_zeros(block_mask)
            tile.fragments[uint64(fragment_count)] = fragment
            block_mask &= block_mask - 1
            fragment_count += 1
        if not block_mask:
            return new_count


@inline_in_kernels
def _rasterize_fragment(
    model: WordBuffer,
    setup: WordBuffer,
    tile_origin: ScreenPoint,
    tile: TileBuffers,
    fragment: int,
    alpha_mapping: int,
) -> None:
    setup_offset, block = get_fragment_face(fragment), get_fragment_block(fragment)
    planes = read_face_planes(setup, setup_offset)
    pixel_centers = get_pixel_centers(tile_origin, block)
    for sample in range(PIXEL_SAMPLE_COUNT):
        offset = BLOCK_SAMPLE_COUNT * block + LANE_COUNT * sample
        is_covered, inverse_depth = evaluate_sample(planes, pixel_centers, sample)
        stored_inverse_depth = load(tile.inverse_depths, offset)
        is_nearest = is_covered & (inverse_depth > stored_inverse_depth)
        if alpha_mapping != 0 and to_bitmask(is_nearest) != 0:
            is_opaque = is_sample_opaque(model, alpha_mapping, planes, pixel_centers, sample)
            is_nearest = is_nearest & is_opaque
        store(tile.faces, offset, where(is_nearest, setup_offset, load(tile.faces, offset)))
        store(tile.inverse_depths, offset, where(is_nearest, inverse_depth, stored_inverse_depth))


@inline_in_kernels
def _flush_fragments(
    model: WordBuffer,
    setup: WordBuffer,
    tile_origin: ScreenPoint,
    tile: TileBuffers,
    rasterized_count: int,
    fragment_count: int,
) -> int:
    """Rasterize the pending fragments, remove all occluded ones, and return the number left.

    Each pass is a simple loop, so that the CPU overlaps the work of several fragments.
    """
    if has_alpha_mappings(model):
        for index in range(rasterized_count, fragment_count):
            fragment = load_scalar(tile.fragments, index)
            alpha_mapping = read_alpha_mapping(model, setup, get_fragment_face(fragment))
            _rasterize_fragment(model, setup, tile_origin, tile, fragment, alpha_mapping)
    else:
        # With a constant mapping offset, the compiler removes the alpha test from this loop.
        for index in range(rasterized_count, fragment_count):
            fragment = load_scalar(tile.fragments, index)
            _rasterize_fragment(model, setup, tile_origin, tile, fragment, int64(0))
    for index in range(fragment_count):
        fragment = load_scalar(tile.fragments, index)
        is_visible = to_bitmask(compute_coverage(tile, fragment) > ZERO)
        tile.fragments[uint64(index)] = fragment if is_visible else -1
    visible_count = 0
    for index in range(fragment_count):
        fragment = tile.fragments[uint64(visible_count)] = load_scalar(tile.fragments, index)
        visible_count += fragment >= 0
    return visible_count


@inline_in_kernels
def _overlaps_tile(setup_ints: NDArray, min_offset: int, max_offset: int, block: int) -> Varying:
    """Return whether faces' bounds on one axis overlap the tile that starts at `block`."""
    return (load(setup_ints, min_offset) < block + 8) & (load(setup_ints, max_offset) >= block)


@inline_in_kernels
def bin_clusters(setup: WordBuffer, setup_end: int, top: int, record_offsets: NDArray) -> int:
    """List the setup records that overlap the row of tiles at pixel `top`, and return their count.

    Without this binning, every tile would scan every record.
    """
    record_count = 0
    for record in range(0, setup_end, SETUP_SIZE):
        record_offsets[uint64(record_count)] = record
        overlaps = _overlaps_tile(setup.ints, record + SETUP_TOP, record + SETUP_BOTTOM, top >> 2)
        record_count += to_bitmask(overlaps) != 0
    return record_count


@inline_in_kernels
def rasterize_tile(
    model: WordBuffer,
    setup: WordBuffer,
    record_offsets: NDArray,
    camera: RasterCamera,
    left: int,
    top: int,
    tile: TileBuffers,
) -> int:
    """Fill `tile` for the corner pixel (`left`, `top`), and return its visible fragment count."""
    for offset in range(0, TILE_SAMPLE_COUNT, LANE_COUNT):
        store(tile.inverse_depths, offset, broadcast(ZERO))
        store(tile.faces, offset, broadcast(NO_FACE))
    block_column, block_row = left >> 2, top >> 2
    tile_origin, ints = to_screen_point(camera, left, top), setup.ints
    rasterized_count = fragment_count = 0
    for record in record_offsets:
        overlaps_x = _overlaps_tile(ints, record + SETUP_LEFT, record + SETUP_RIGHT, block_column)
        overlaps_y = _overlaps_tile(ints, record + SETUP_TOP, record + SETUP_BOTTOM, block_row)
        lane_mask = to_bitmask(overlaps_x & overlaps_y)
        if fragment_count > MAX_FRAGMENT_COUNT - (CLUSTER_FACE_COUNT + 1) * TILE_BLOCK_COUNT:
            rasterized_count = fragment_count = _flush_fragments(
                model, setup, tile_origin, tile, rasterized_count, fragment_count
            )
        while lane_mask:
            setup_offset = record + count_trailing_zeros(lane_mask)
            lane_mask &= lane_mask - 1
            bounds_mask = _find_blocks_in_bounds(setup, setup_offset, block_column, block_row)
            fragment_count = _append_fragments(
                setup, setup_offset, tile_origin, bounds_mask, tile, fragment_count
            )
    return _flush_fragments(model, setup, tile_origin, tile, rasterized_count, fragment_count)
