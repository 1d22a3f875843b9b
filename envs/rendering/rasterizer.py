"""The triangle rasterizer: culling and setup for a model, then visibility and shading per tile.

Antialiasing is 4x multisampling: a pixel has 2 x 2 samples, and is shaded once per visible face.
"""

import numpy as np
from numpy import float32, int32, int64, uint32

from egoview.core.arrays import Array, NDArray, get_array_namespace
from egoview.core.geometry.cameras import compute_focal_length
from egoview.core.jit import compile_kernel, inline_in_kernels
from egoview.core.runtime.thread_pool import run_parallel_slices
from egoview.envs.rendering.packed_color import pack_color, unpack_color_bytes
from egoview.envs.rendering.portable_ops import (
    bitcast_to_int32,
    broadcast,
    load,
    load_scalar,
    store,
    where,
)
from egoview.envs.rendering.projection import (
    SETUP_FACE_OFFSET,
    SETUP_SIZE,
    WordBuffer,
    make_raster_camera,
    read_instance_id,
    read_lod_entry,
    set_up_model,
)
from egoview.envs.rendering.shading import (
    ATTRIBUTES_SIZE,
    BLOCK_COLOR_SIZE,
    FRAGMENT_BATCH_SIZE,
    FragmentBatch,
    ShadingInputs,
    shade_tile,
)
from egoview.envs.rendering.simd import LANE_COUNT, store_block
from egoview.envs.rendering.vectors import ZERO
from egoview.envs.rendering.visibility import (
    BLOCK_SAMPLE_COUNT,
    MAX_FRAGMENT_COUNT,
    TILE_BLOCK_COUNT,
    TILE_SAMPLE_COUNT,
    TILE_SIDE,
    TileBuffers,
    bin_clusters,
    compute_coverage,
    compute_mean_depth,
    get_fragment_block,
    get_fragment_face,
    rasterize_tile,
    to_screen_point,
)

TILE_PIXEL_COUNT = TILE_SIDE * TILE_SIDE
MIN_PIXELS_PER_THREAD = 2**14
CACHE_LINE_BYTES = 64
NO_SHARED_TEXTURES = np.zeros(0, uint32)
NO_DEPTHS = np.zeros((0, 0, 0), float32)
NO_MASKS = np.zeros((0, 0, 0), np.uint8)

# Word offsets in a block of the G-buffer, which starts with the coverage of the dominant face.
GBUFFER_DEPTH = LANE_COUNT
GBUFFER_INSTANCE_ID = 2 * LANE_COUNT
GBUFFER_BLOCK_SIZE = 3 * LANE_COUNT

# Word offsets in the kernel's scratch memory, which starts with the tile's depth buffer.
SCRATCH_FACES = TILE_SAMPLE_COUNT
SCRATCH_PIXELS = SCRATCH_FACES + TILE_SAMPLE_COUNT
SCRATCH_GBUFFER = SCRATCH_PIXELS + 2 * TILE_PIXEL_COUNT
SCRATCH_ATTRIBUTES = SCRATCH_GBUFFER + GBUFFER_BLOCK_SIZE * TILE_BLOCK_COUNT
SCRATCH_SETUP = SCRATCH_ATTRIBUTES + FRAGMENT_BATCH_SIZE * ATTRIBUTES_SIZE


@inline_in_kernels
def _get_block_start(block: int) -> int:
    """Return the row-major index, within its tile, of a block's first pixel."""
    return 4 * (TILE_SIDE * (block >> 3) + (block & 7))


@inline_in_kernels
def _resolve_colors(colors: NDArray, pixels: NDArray) -> None:
    """Convert a tile's float32 `colors`, stored by block, to packed row-major `pixels`."""
    for block in range(TILE_BLOCK_COUNT):
        offset = BLOCK_COLOR_SIZE * block
        color = (
            load(colors, offset),
            load(colors, offset + LANE_COUNT),
            load(colors, offset + 2 * LANE_COUNT),
        )
        store_block(pixels, _get_block_start(block), TILE_SIDE, pack_color(color))


@inline_in_kernels
def _resolve_layers(
    model: WordBuffer,
    setup: WordBuffer,
    tile: TileBuffers,
    fragment_count: int,
    gbuffer: WordBuffer,
    pixels: NDArray,
) -> None:
    """Write two row-major tiles to `pixels`: the depth, then the instance ID.

    Both come from the dominant face of each pixel: the one that covers the most samples.
    """
    for offset in range(0, GBUFFER_BLOCK_SIZE * TILE_BLOCK_COUNT, LANE_COUNT):
        store(gbuffer.ints, offset, broadcast(0))
    for index in range(fragment_count):
        fragment = load_scalar(tile.fragments, index)
        setup_offset, block = get_fragment_face(fragment), get_fragment_block(fragment)
        coverage = compute_coverage(tile, fragment)
        inverse_depth_sum = broadcast(ZERO)
        for offset in range(
            BLOCK_SAMPLE_COUNT * block, BLOCK_SAMPLE_COUNT * (block + 1), LANE_COUNT
        ):
            is_nearest = load(tile.faces, offset) == setup_offset
            inverse_depth = where(is_nearest, load(tile.inverse_depths, offset), ZERO)
            inverse_depth_sum = inverse_depth_sum + inverse_depth
        depth_bits = bitcast_to_int32(compute_mean_depth(coverage, inverse_depth_sum))
        face_offset = int64(load_scalar(setup.ints, setup_offset + SETUP_FACE_OFFSET))
        instance_id = read_instance_id(model, face_offset)

        offset = GBUFFER_BLOCK_SIZE * block
        depth_offset, id_offset = offset + GBUFFER_DEPTH, offset + GBUFFER_INSTANCE_ID
        max_coverage = load(gbuffer.floats, offset)
        store(gbuffer.floats, offset, max(coverage, max_coverage))
        is_dominant = coverage > max_coverage
        ints = gbuffer.ints
        store(ints, depth_offset, where(is_dominant, depth_bits, load(ints, depth_offset)))
        store(ints, id_offset, where(is_dominant, instance_id, load(ints, id_offset)))
    for block in range(TILE_BLOCK_COUNT):
        offset, start = GBUFFER_BLOCK_SIZE * block, _get_block_start(block)
        store_block(pixels, start, TILE_SIDE, load(gbuffer.ints, offset + GBUFFER_DEPTH))
        instance_ids = load(gbuffer.ints, offset + GBUFFER_INSTANCE_ID)
        store_block(pixels, start + TILE_PIXEL_COUNT, TILE_SIDE, instance_ids)


@inline_in_kernels
def _unpack_pixel_row(packed: NDArray, rgb: NDArray, pixel_count: int) -> None:
    for x in range(pixel_count):
        rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2] = unpack_color_bytes(uint32(packed[x]))


@compile_kernel
def _rasterize_kernel(
    buffer: NDArray,
    shared_textures: NDArray,
    model_offsets: NDArray,
    lod: int,
    cameras: NDArray,
    focal_length: float,
    images: NDArray,
    depths: NDArray,
    masks: NDArray,
) -> None:
    """Fill `images`, and also `depths` and `masks` unless they are empty."""
    _, height, width, _ = images.shape
    max_cluster_count = 0
    for model_offset in model_offsets:
        max_cluster_count = max(max_cluster_count, read_lod_entry(buffer[model_offset:], lod)[2])
    scratch_size = SCRATCH_SETUP + max_cluster_count * SETUP_SIZE
    unaligned = np.empty(scratch_size + CACHE_LINE_BYTES // 4, int32)
    scratch_ints = unaligned[-int64(unaligned.ctypes.data) % CACHE_LINE_BYTES // 4 :]
    cluster_list = np.empty(max_cluster_count, int64)
    scratch_floats = scratch_ints.view(float32)
    fragments = np.empty(MAX_FRAGMENT_COUNT, int64)
    tile = TileBuffers(scratch_floats, scratch_ints[SCRATCH_FACES:], fragments)
    pixels, gbuffer, attributes, setup = [
        WordBuffer(scratch_ints[offset:], scratch_floats[offset:])
        for offset in (SCRATCH_PIXELS, SCRATCH_GBUFFER, SCRATCH_ATTRIBUTES, SCRATCH_SETUP)
    ]
    batch = FragmentBatch(attributes.floats, np.empty(FRAGMENT_BATCH_SIZE, int64))
    for index in range(len(model_offsets)):
        model_words, image = buffer[model_offsets[index] :], images[index].reshape(-1)
        model = WordBuffer(model_words.view(int32), model_words.view(float32))
        inputs = ShadingInputs(
            model, shared_textures if len(shared_textures) else model_words, setup
        )
        camera = make_raster_camera(cameras[index], focal_length, height, width)
        setup_end = set_up_model(model, lod, camera, setup, cluster_list)
        for top in range(0, height, TILE_SIDE):
            record_offsets = cluster_list[: bin_clusters(setup, setup_end, top, cluster_list)]
            for left in range(0, width, TILE_SIDE):
                fragment_count = rasterize_tile(
                    model, setup, record_offsets, camera, left, top, tile
                )
                tile_height, tile_width = min(TILE_SIDE, height - top), min(TILE_SIDE, width - left)
                if len(depths):
                    _resolve_layers(model, setup, tile, fragment_count, gbuffer, pixels.ints)
                    for y in range(tile_height):
                        for x in range(tile_width):
                            pixel = y * TILE_SIDE + x
                            depths[index, top + y, left + x] = pixels.floats[pixel]
                            masks[index, top + y, left + x] = pixels.ints[TILE_PIXEL_COUNT + pixel]
                # The colors overwrite the depth buffer, which is already in the CPU cache.
                tile_origin = to_screen_point(camera, left, top)
                shade_tile(inputs, tile, fragment_count, tile_origin, batch, tile.inverse_depths)
                _resolve_colors(tile.inverse_depths, pixels.ints)
                for y in range(tile_height):
                    _unpack_pixel_row(
                        pixels.ints[y * TILE_SIDE :],
                        image[3 * ((top + y) * width + left) :],
                        tile_width,
                    )


def render_models(
    buffer: Array,
    model_offsets: Array,
    cameras: Array,
    size: tuple[int, int],
    fov: float,
    lod: int = 0,
    textures: Array = NO_SHARED_TEXTURES,
    with_layers: bool = False,
) -> dict[str, Array]:
    """Render N packed models, on the CPU for NumPy arrays and on the GPU for CUDA tensors.

    Args:
        buffer: 32-bit words that contain the models.
        model_offsets: int64 (N,) offset of each model in `buffer`.
        cameras: (N, 4, 4) camera-to-world matrices.
        size: The image (height, width).
        fov: The horizontal field of view, in degrees.
        lod: The level of detail, where 0 is the finest.
        textures: A buffer that all the models' texture offsets refer to. If it is empty, each
            model contains its own textures.
        with_layers: Also render depth and instance masks.

    Returns:
        `image`, uint8 (N, H, W, 3). With layers, also `depth`, float32 (N, H, W) along the optical
        axis, and `masks`, uint8 (N, H, W) instance IDs. Both are 0 on the background.
    """
    xp, device = get_array_namespace(buffer), buffer.device
    shape = (len(model_offsets), *size)
    focal_length = compute_focal_length(size[1], fov)
    outputs = {"image": xp.empty((*shape, 3), dtype=xp.uint8, device=device)}
    if with_layers:
        outputs["depth"] = xp.empty(shape, dtype=xp.float32, device=device)
        outputs["masks"] = xp.empty(shape, dtype=xp.uint8, device=device)
    if xp is not np:
        from egoview.envs.rendering.cuda.rasterizer import launch_rasterizer

        launch_rasterizer(buffer, textures, model_offsets, lod, cameras, focal_length, outputs)
        return outputs

    # Numba would compile the kernel twice, for writable and for read-only arrays.
    buffer, textures = buffer.view(), textures.view()
    buffer.flags.writeable = textures.flags.writeable = False
    images = outputs["image"]
    depths, masks = outputs.get("depth", NO_DEPTHS), outputs.get("masks", NO_MASKS)

    def render_slice(indices: slice) -> None:
        targets = images[indices], depths[indices], masks[indices]
        _rasterize_kernel(
            buffer, textures, model_offsets[indices], lod, cameras[indices], focal_length, *targets
        )

    min_slice_size = MIN_PIXELS_PER_THREAD // (size[0] * size[1])
    run_parallel_slices(render_slice, len(model_offsets), min_slice_size)
    return outputs
