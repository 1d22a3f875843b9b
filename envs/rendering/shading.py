"""The rasterizer's shading stage: vertex colors, then textures, then light maps or emission.

Each is a separate pass over a batch of fragments. A short loop without unpredictable branches lets
the CPU overlap the work, and the texel fetches, of several fragments.
"""

from typing import NamedTuple

from numpy import float32, int64, uint64

from egoview.core.arrays import NDArray
from egoview.core.geometry.mesh import DEFAULT_GRAY
from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.model_format import (
    CLUSTER_MAPPING,
    HEADER_INTERPOLATES_INTENSITY,
    HEADER_IS_BAKED,
    MAPPING_NEXT,
    MAPPING_TEXTURE,
)
from egoview.envs.rendering.portable_ops import Varying, broadcast, load, load_scalar, sqrt, store
from egoview.envs.rendering.projection import (
    SETUP_B_PLANE,
    SETUP_C_PLANE,
    SETUP_COLOR,
    SETUP_COLOR_DELTA_B,
    SETUP_COLOR_DELTA_C,
    SETUP_FACE_OFFSET,
    SETUP_INVERSE_DEPTH_PLANE,
    SETUP_LIGHT,
    SETUP_PIXEL_AREA,
    ScreenPoint,
    WordBuffer,
    has_colors,
)
from egoview.envs.rendering.simd import LANE_COUNT, prefetch
from egoview.envs.rendering.texturing import (
    Barycentrics,
    sample_face_light_map,
    sample_face_texture,
)
from egoview.envs.rendering.vectors import ONE, ZERO, Vector3, add, clamp, multiply, scale
from egoview.envs.rendering.visibility import (
    MIN_INVERSE_DEPTH,
    TILE_BLOCK_COUNT,
    TileBuffers,
    compute_coverage,
    evaluate_plane,
    get_fragment_block,
    get_fragment_face,
    get_pixel_centers,
    read_vector,
)

BACKGROUND_VALUE = float32(255)
MAX_CHANNEL_VALUE = float32(255)
MAX_EXTRAPOLATION = float32(0.25)
"""How far barycentric coordinates may leave [0, 1] at the center of a partly covered pixel."""
BLOCK_COLOR_SIZE = 3 * LANE_COUNT
"""The words of one block's colors: a SIMD vector each of red, green and blue."""

FRAGMENT_BATCH_SIZE = 64
# A fragment's attributes in a batch are its `Barycentrics`, followed by its colors.
ATTRIBUTES_COLOR = 3 * LANE_COUNT
ATTRIBUTES_SIZE = ATTRIBUTES_COLOR + BLOCK_COLOR_SIZE


class ShadingInputs(NamedTuple):
    """A packed model, the buffer that holds its textures, and its setup records."""

    model: WordBuffer
    textures: NDArray
    setup: WordBuffer


class FragmentBatch(NamedTuple):
    """The working memory for shading `FRAGMENT_BATCH_SIZE` fragments.

    Attributes:
        attributes: float32, `ATTRIBUTES_SIZE` words per fragment.
        queue: int64 `FRAGMENT_BATCH_SIZE * mapping_offset + index` of each fragment that the next
            pass must sample a texture or a light map for.
    """

    attributes: NDArray
    queue: NDArray


@inline_in_kernels
def interpolate_attributes(
    setup: WordBuffer, setup_offset: int, x: Varying, y: Varying
) -> tuple[Barycentrics, Vector3]:
    """Return a face's perspective-correct barycentrics and vertex color at screen point (x, y)."""
    inverse_depth = evaluate_plane(
        read_vector(setup, setup_offset + SETUP_INVERSE_DEPTH_PLANE), x, y
    )
    depth = ONE / max(inverse_depth, MIN_INVERSE_DEPTH)
    b = evaluate_plane(read_vector(setup, setup_offset + SETUP_B_PLANE), x, y) * depth
    b = clamp(b, -MAX_EXTRAPOLATION, ONE + MAX_EXTRAPOLATION)
    c = evaluate_plane(read_vector(setup, setup_offset + SETUP_C_PLANE), x, y) * depth
    c = clamp(c, -MAX_EXTRAPOLATION, ONE + MAX_EXTRAPOLATION)
    color = read_vector(setup, setup_offset + SETUP_COLOR)
    color = add(color, scale(read_vector(setup, setup_offset + SETUP_COLOR_DELTA_B), b))
    color = add(color, scale(read_vector(setup, setup_offset + SETUP_COLOR_DELTA_C), c))
    area = depth * depth * (depth * load_scalar(setup.floats, setup_offset + SETUP_PIXEL_AREA))
    return (b, c, area), color


@inline_in_kernels
def encode_intensities(color: Vector3) -> Vector3:
    """Return sRGB values from their interpolated squares."""
    return sqrt(max(color[0], ZERO)), sqrt(max(color[1], ZERO)), sqrt(max(color[2], ZERO))


@inline_in_kernels
def _add_emitted_channel(value: Varying, emission: Varying, light: float32) -> Varying:
    # Light adds in linear intensities, which are approximately the squares of sRGB values.
    reflected, emitted = value * light, emission * MAX_CHANNEL_VALUE
    return min(sqrt(reflected * reflected + emitted * emitted), MAX_CHANNEL_VALUE) * (ONE / light)


@inline_in_kernels
def apply_next_mapping(
    model: WordBuffer,
    mapping_offset: int,
    barycentrics: Barycentrics,
    color: Vector3,
    light: float32,
) -> Vector3:
    """Return `color` with a face's light map applied, or its emission if lighting is not baked.

    The result has yet to be multiplied by `light`, the face's shading.
    """
    if model.ints[HEADER_IS_BAKED]:
        return multiply(color, sample_face_light_map(model, mapping_offset, barycentrics))
    emission = sample_face_texture(model, model.ints, mapping_offset, barycentrics)
    return (
        _add_emitted_channel(color[0], emission[0], light),
        _add_emitted_channel(color[1], emission[1], light),
        _add_emitted_channel(color[2], emission[2], light),
    )


@inline_in_kernels
def composite_channel(
    pixel_value: Varying, face_value: Varying, light: Varying, coverage: Varying
) -> Varying:
    """Return `pixel_value` with the fraction `coverage` of its background replaced by a face."""
    return pixel_value + (face_value * light - BACKGROUND_VALUE) * coverage


@inline_in_kernels
def _store_attributes(
    setup: WordBuffer, fragment: int, tile_origin: ScreenPoint, attributes: NDArray, offset: int
) -> None:
    x, y = get_pixel_centers(tile_origin, get_fragment_block(fragment))
    barycentrics, color = interpolate_attributes(setup, get_fragment_face(fragment), x, y)
    for component in range(3):
        store(attributes, offset + LANE_COUNT * component, barycentrics[component])
        store(attributes, offset + ATTRIBUTES_COLOR + LANE_COUNT * component, color[component])


@inline_in_kernels
def _load_vector(attributes: NDArray, offset: int) -> Vector3:
    return (
        load(attributes, offset),
        load(attributes, offset + LANE_COUNT),
        load(attributes, offset + 2 * LANE_COUNT),
    )


@inline_in_kernels
def _store_color(attributes: NDArray, offset: int, color: Vector3) -> None:
    store(attributes, offset + ATTRIBUTES_COLOR, color[0])
    store(attributes, offset + ATTRIBUTES_COLOR + LANE_COUNT, color[1])
    store(attributes, offset + ATTRIBUTES_COLOR + 2 * LANE_COUNT, color[2])


@inline_in_kernels
def _decode_queue_entry(entry: int) -> tuple[int, int]:
    """Return the mapping offset and the fragment's index in the batch."""
    return entry >> 6, entry & FRAGMENT_BATCH_SIZE - 1


@inline_in_kernels
def _compute_batch_colors(
    inputs: ShadingInputs,
    tile: TileBuffers,
    batch_start: int,
    batch_size: int,
    tile_origin: ScreenPoint,
    batch: FragmentBatch,
) -> None:
    model, textures, setup = inputs
    attributes, queue = batch
    mapped_count = next_mapped_count = 0
    # Entries are always written, and counted only if they have a mapping, which avoids a branch.
    for index in range(batch_size):
        setup_offset = get_fragment_face(load_scalar(tile.fragments, batch_start + index))
        face_offset = int64(load_scalar(setup.ints, setup_offset + SETUP_FACE_OFFSET))
        mapping = int64(load_scalar(model.ints, face_offset + CLUSTER_MAPPING))
        prefetch(model.ints, mapping)
        queue[uint64(mapped_count)] = FRAGMENT_BATCH_SIZE * mapping + index
        mapped_count += mapping != 0
    for index in range(batch_size):
        fragment = load_scalar(tile.fragments, batch_start + index)
        _store_attributes(setup, fragment, tile_origin, attributes, ATTRIBUTES_SIZE * index)
    if model.ints[HEADER_INTERPOLATES_INTENSITY]:
        for offset in range(0, ATTRIBUTES_SIZE * batch_size, ATTRIBUTES_SIZE):
            color = _load_vector(attributes, offset + ATTRIBUTES_COLOR)
            _store_color(attributes, offset, encode_intensities(color))
    for position in range(mapped_count):
        mapping, index = _decode_queue_entry(load_scalar(queue, position))
        next_mapping = int64(load_scalar(model.ints, mapping + MAPPING_NEXT))
        offset = ATTRIBUTES_SIZE * index
        queue[uint64(next_mapped_count)] = FRAGMENT_BATCH_SIZE * next_mapping + index
        next_mapped_count += next_mapping != 0
        if load_scalar(model.ints, mapping + MAPPING_TEXTURE):
            barycentrics = _load_vector(attributes, offset)
            texel = sample_face_texture(model, textures, mapping, barycentrics)
            color = _load_vector(attributes, offset + ATTRIBUTES_COLOR)
            _store_color(attributes, offset, multiply(color, texel))
    for position in range(next_mapped_count):
        next_mapping, index = _decode_queue_entry(load_scalar(queue, position))
        offset = ATTRIBUTES_SIZE * index
        setup_offset = get_fragment_face(load_scalar(tile.fragments, batch_start + index))
        light = load_scalar(setup.floats, setup_offset + SETUP_LIGHT)
        barycentrics = _load_vector(attributes, offset)
        color = _load_vector(attributes, offset + ATTRIBUTES_COLOR)
        color = apply_next_mapping(model, next_mapping, barycentrics, color, light)
        _store_color(attributes, offset, color)


@inline_in_kernels
def shade_tile(
    inputs: ShadingInputs,
    tile: TileBuffers,
    fragment_count: int,
    tile_origin: ScreenPoint,
    batch: FragmentBatch,
    colors: NDArray,
) -> None:
    """Write a tile's float32 `colors`: `BLOCK_COLOR_SIZE` words per block, in [0, 255]."""
    is_colored = has_colors(inputs.model)
    for offset in range(0, BLOCK_COLOR_SIZE * TILE_BLOCK_COUNT, LANE_COUNT):
        store(colors, offset, broadcast(BACKGROUND_VALUE))
    for batch_start in range(0, fragment_count, FRAGMENT_BATCH_SIZE):
        batch_size = min(FRAGMENT_BATCH_SIZE, fragment_count - batch_start)
        if is_colored:
            _compute_batch_colors(inputs, tile, batch_start, batch_size, tile_origin, batch)
        for index in range(batch_size):
            fragment = load_scalar(tile.fragments, batch_start + index)
            coverage = compute_coverage(tile, fragment)
            light = load_scalar(inputs.setup.floats, get_fragment_face(fragment) + SETUP_LIGHT)
            for channel in range(3):
                source = ATTRIBUTES_SIZE * index + ATTRIBUTES_COLOR + LANE_COUNT * channel
                if is_colored:
                    value = load(batch.attributes, source)
                else:
                    value = broadcast(float32(DEFAULT_GRAY))
                target = BLOCK_COLOR_SIZE * get_fragment_block(fragment) + LANE_COUNT * channel
                store(
                    colors, target, composite_channel(load(colors, target), value, light, coverage)
                )
