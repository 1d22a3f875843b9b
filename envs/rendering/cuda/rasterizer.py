"""The CUDA rasterizer. A thread block renders one tile of one image, with one thread per pixel.

The threads alternate between three stages. Each culls one cluster against the tile, then sets up
one face of the remaining clusters, then tests the faces that overlap the tile against its own
samples. The stages communicate through shared memory, so a launch allocates only its outputs.
Finally each thread repeats the setup, with shading, for the few faces visible in its pixel.
"""

import torch
from numba import cuda
from numpy import float32, int32, int64, uint32
from torch import Tensor

from egoview.core.arrays import Array, NDArray, ceil_divide
from egoview.core.geometry.mesh import DEFAULT_GRAY
from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.alpha_test import has_alpha_mappings, read_alpha_mapping
from egoview.envs.rendering.cuda import launch
from egoview.envs.rendering.model_format import (
    CLUSTER_FACE_COUNT,
    CLUSTER_MAPPING,
    HEADER_INTERPOLATES_INTENSITY,
    MAPPING_NEXT,
    MAPPING_TEXTURE,
    ROW_SIZE,
    SPHERE_ROW_COUNT,
)
from egoview.envs.rendering.packed_color import pack_color, unpack_color_bytes
from egoview.envs.rendering.portable_ops import load_scalar
from egoview.envs.rendering.projection import (
    SETUP_BOTTOM,
    SETUP_FACE_OFFSET,
    SETUP_LEFT,
    SETUP_LIGHT,
    SETUP_RIGHT,
    SETUP_SIZE,
    SETUP_TOP,
    UNSHADED_SETUP_SIZE,
    RasterCamera,
    ScreenPoint,
    WordBuffer,
    has_colors,
    is_cluster_in_frustum,
    is_cluster_two_sided,
    make_raster_camera,
    read_instance_id,
    read_lod_entry,
    set_up_faces,
)
from egoview.envs.rendering.shading import (
    BACKGROUND_VALUE,
    apply_next_mapping,
    composite_channel,
    encode_intensities,
    interpolate_attributes,
)
from egoview.envs.rendering.texturing import sample_face_texture
from egoview.envs.rendering.vectors import ZERO, Vector3, multiply
from egoview.envs.rendering.visibility import (
    NO_FACE,
    PIXEL_SAMPLE_COUNT,
    SAMPLE_WEIGHT,
    compute_mean_depth,
    evaluate_sample,
    is_sample_opaque,
    read_face_planes,
    to_screen_point,
)

TILE_SIDE = 16
THREAD_COUNT = TILE_SIDE * TILE_SIDE
CLUSTERS_PER_SETUP = THREAD_COUNT // CLUSTER_FACE_COUNT
SHARED_SETUP_SIZE = CLUSTERS_PER_SETUP * UNSHADED_SETUP_SIZE
HALF_TILE = float32(TILE_SIDE / 2)
HALF_PIXEL = float32(0.5)
GRAY = float32(DEFAULT_GRAY)

# Indices of the counters in shared memory.
CLUSTER_COUNTER = 0
FACE_COUNTER = 1
COUNTER_COUNT = 2


@inline_in_kernels
def _overlaps_square(setup: WordBuffer, setup_offset: int, left: int, top: int, side: int) -> bool:
    """Return whether a face's bounding box overlaps a square of pixels."""
    ints, right, bottom = setup.ints, left + side - 1, top + side - 1
    overlaps_x = (load_scalar(ints, setup_offset + SETUP_LEFT) <= right >> 2) & (
        load_scalar(ints, setup_offset + SETUP_RIGHT) >= left >> 2
    )
    overlaps_y = (load_scalar(ints, setup_offset + SETUP_TOP) <= bottom >> 2) & (
        load_scalar(ints, setup_offset + SETUP_BOTTOM) >= top >> 2
    )
    return overlaps_x & overlaps_y


@inline_in_kernels
def _rasterize_face(
    model: WordBuffer,
    setup: WordBuffer,
    setup_offset: int,
    pixel_center: ScreenPoint,
    inverse_depths: NDArray,
    sample_faces: NDArray,
) -> None:
    """Depth-test a face at one pixel's samples.

    Faces arrive in any order, so a tie goes to the lower face offset, which the CPU draws first.
    """
    planes = read_face_planes(setup, setup_offset)
    face_offset = load_scalar(setup.ints, setup_offset + SETUP_FACE_OFFSET)
    alpha_mapping = int64(0)
    if has_alpha_mappings(model):
        alpha_mapping = read_alpha_mapping(model, setup, setup_offset)
    for sample in range(PIXEL_SAMPLE_COUNT):
        is_covered, inverse_depth = evaluate_sample(planes, pixel_center, sample)
        wins_tie = (inverse_depth == inverse_depths[sample]) & (face_offset < sample_faces[sample])
        is_nearest = is_covered & ((inverse_depth > inverse_depths[sample]) | wins_tie)
        if is_nearest & (alpha_mapping != 0):
            is_nearest = is_sample_opaque(model, alpha_mapping, planes, pixel_center, sample)
        if is_nearest:
            inverse_depths[sample], sample_faces[sample] = inverse_depth, face_offset


@inline_in_kernels
def _compute_face_color(
    model: WordBuffer,
    textures: NDArray,
    face_offset: int,
    face_setup: WordBuffer,
    pixel_center: ScreenPoint,
) -> Vector3:
    if not has_colors(model):
        return GRAY, GRAY, GRAY
    barycentrics, color = interpolate_attributes(face_setup, 0, pixel_center[0], pixel_center[1])
    if model.ints[HEADER_INTERPOLATES_INTENSITY]:
        color = encode_intensities(color)
    mapping = int64(load_scalar(model.ints, face_offset + CLUSTER_MAPPING))
    if mapping:
        if load_scalar(model.ints, mapping + MAPPING_TEXTURE):
            color = multiply(color, sample_face_texture(model, textures, mapping, barycentrics))
        next_mapping = int64(load_scalar(model.ints, mapping + MAPPING_NEXT))
        if next_mapping:
            light = load_scalar(face_setup.floats, SETUP_LIGHT)
            color = apply_next_mapping(model, next_mapping, barycentrics, color, light)
    return color


@inline_in_kernels
def _find_next_face(sample_faces: NDArray, previous_face: int | int64) -> int64:
    """Return the lowest face offset in `sample_faces` above `previous_face`, or `NO_FACE`."""
    next_face = int64(NO_FACE)
    for sample in range(PIXEL_SAMPLE_COUNT):
        face = sample_faces[sample]
        if (face > previous_face) & ((next_face == NO_FACE) | (face < next_face)):
            next_face = int64(face)
    return next_face


@inline_in_kernels
def _shade_pixel(
    model: WordBuffer,
    textures: NDArray,
    camera: RasterCamera,
    pixel_center: ScreenPoint,
    inverse_depths: NDArray,
    sample_faces: NDArray,
    face_setup: WordBuffer,
) -> tuple[Vector3, float32, int64]:
    """Return a pixel's color, and the depth and instance ID of the face that covers most of it."""
    red = green = blue = BACKGROUND_VALUE
    max_coverage, depth, instance_id = ZERO, ZERO, int64(0)
    face_offset = _find_next_face(sample_faces, NO_FACE)
    while face_offset != NO_FACE:
        coverage = inverse_depth_sum = ZERO
        for sample in range(PIXEL_SAMPLE_COUNT):
            if sample_faces[sample] == face_offset:
                coverage += SAMPLE_WEIGHT
                inverse_depth_sum += inverse_depths[sample]
        # For a face seen edge-on, rounding may cull it in this setup though not in the first.
        if set_up_faces(model, face_offset, True, camera, face_setup, 0, True):
            color = _compute_face_color(model, textures, face_offset, face_setup, pixel_center)
            light = load_scalar(face_setup.floats, SETUP_LIGHT)
            red = composite_channel(red, color[0], light, coverage)
            green = composite_channel(green, color[1], light, coverage)
            blue = composite_channel(blue, color[2], light, coverage)
        if coverage > max_coverage:
            max_coverage = coverage
            depth = compute_mean_depth(coverage, inverse_depth_sum)
            instance_id = int64(read_instance_id(model, face_offset))
        face_offset = _find_next_face(sample_faces, face_offset)
    return (red, green, blue), depth, instance_id


@launch.compile_cuda_kernel
def _rasterize_kernel(
    int_buffer: NDArray,
    float_buffer: NDArray,
    shared_textures: NDArray,
    model_offsets: NDArray,
    lod: int,
    cameras: NDArray,
    focal_length: float,
    images: NDArray,
    depths: NDArray,
    masks: NDArray,
) -> None:
    index, thread = cuda.blockIdx.x, int64(cuda.threadIdx.x)
    _, height, width, _ = images.shape
    left, top = TILE_SIDE * cuda.blockIdx.y, TILE_SIDE * cuda.blockIdx.z
    # A warp covers 8 x 4 pixels, so that all its threads often skip a small face together.
    column = left + (thread & 7 | thread >> 2 & 8)
    row = top + (thread >> 3 & 3 | thread >> 4 & 12)
    model = WordBuffer(int_buffer[model_offsets[index] :], float_buffer[model_offsets[index] :])
    camera = make_raster_camera(cameras[index], focal_length, height, width)
    tile_origin = to_screen_point(camera, left, top)
    pixel_origin = to_screen_point(camera, column, row)
    tile_center = tile_origin[0] + HALF_TILE, tile_origin[1] + HALF_TILE
    pixel_center = pixel_origin[0] + HALF_PIXEL, pixel_origin[1] + HALF_PIXEL
    tile_camera = RasterCamera(
        camera.rotation, camera.position, camera.focal_length, HALF_TILE, HALF_TILE
    )

    # Numba's simulator identifies a shared array by its source line, so each has its own line.
    setup_ints = cuda.shared.array(SHARED_SETUP_SIZE, int32)
    setup = WordBuffer(setup_ints, setup_ints.view(float32))
    cluster_queue = cuda.shared.array(THREAD_COUNT, int32)
    face_queue = cuda.shared.array(THREAD_COUNT, int32)
    counters = cuda.shared.array(COUNTER_COUNT, int32)
    inverse_depths = cuda.local.array(PIXEL_SAMPLE_COUNT, float32)
    sample_faces = cuda.local.array(PIXEL_SAMPLE_COUNT, int32)
    for sample in range(PIXEL_SAMPLE_COUNT):
        inverse_depths[sample], sample_faces[sample] = ZERO, NO_FACE
    if thread < COUNTER_COUNT:
        counters[thread] = 0
    cuda.syncthreads()

    spheres_offset, clusters_offset, cluster_count, cluster_size = read_lod_entry(model.ints, lod)
    # The counters only increase, so no thread resets one that another is still reading.
    cluster_base = face_base = int32(0)
    for first_cluster in range(0, cluster_count, THREAD_COUNT):
        cluster = first_cluster + thread
        sphere = (
            spheres_offset + (cluster & -ROW_SIZE) * SPHERE_ROW_COUNT + (cluster & ROW_SIZE - 1)
        )
        if cluster < cluster_count and is_cluster_in_frustum(
            model, sphere, tile_camera, tile_center
        ):
            position = cuda.atomic.add(counters, CLUSTER_COUNTER, 1) - cluster_base
            cluster_queue[position] = 2 * thread + is_cluster_two_sided(model, sphere)
        cuda.syncthreads()
        queued_cluster_count = counters[CLUSTER_COUNTER] - cluster_base
        cluster_base = counters[CLUSTER_COUNTER]
        for queue_start in range(0, queued_cluster_count, CLUSTERS_PER_SETUP):
            record, lane = thread >> 4, thread & 15
            setup_offset = UNSHADED_SETUP_SIZE * record + lane
            if queue_start + record < queued_cluster_count:
                entry = cluster_queue[queue_start + record]
                face_offset = clusters_offset + (first_cluster + (entry >> 1)) * cluster_size + lane
                is_visible = set_up_faces(
                    model, face_offset, entry & 1 == 1, camera, setup, setup_offset, False
                )
                if is_visible and _overlaps_square(setup, setup_offset, left, top, TILE_SIDE):
                    face_queue[cuda.atomic.add(counters, FACE_COUNTER, 1) - face_base] = (
                        setup_offset
                    )
            cuda.syncthreads()
            queued_face_count = counters[FACE_COUNTER] - face_base
            face_base = counters[FACE_COUNTER]
            for face_index in range(queued_face_count):
                queued_face = load_scalar(face_queue, face_index)
                if _overlaps_square(setup, queued_face, column, row, 1):
                    _rasterize_face(
                        model, setup, queued_face, pixel_center, inverse_depths, sample_faces
                    )
            cuda.syncthreads()
        cuda.syncthreads()

    if column < width and row < height:
        face_setup = WordBuffer(
            cuda.local.array(SETUP_SIZE, int32), cuda.local.array(SETUP_SIZE, float32)
        )
        textures = shared_textures if len(shared_textures) else model.ints
        color, depth, instance_id = _shade_pixel(
            model, textures, camera, pixel_center, inverse_depths, sample_faces, face_setup
        )
        rgb = images[index, row, column]
        rgb[0], rgb[1], rgb[2] = unpack_color_bytes(uint32(pack_color(color)))
        if len(depths):
            depths[index, row, column], masks[index, row, column] = depth, instance_id


def launch_rasterizer(
    buffer: Tensor,
    textures: Array,
    model_offsets: Tensor,
    lod: int,
    cameras: Tensor,
    focal_length: float,
    outputs: dict[str, Tensor],
) -> None:
    """Fill the tensors in `outputs`. See `render_models` for the arguments."""
    image_count, height, width, _ = outputs["image"].shape
    launch.launch_kernel(
        _rasterize_kernel,
        (image_count, ceil_divide(width, TILE_SIDE), ceil_divide(height, TILE_SIDE)),
        THREAD_COUNT,
        buffer,
        buffer.view(torch.float32),
        textures if len(textures) else buffer[:0],
        model_offsets,
        lod,
        cameras.float(),
        focal_length,
        outputs["image"],
        outputs.get("depth", buffer.new_empty((0, 1, 1), dtype=torch.float32)),
        outputs.get("masks", buffer.new_empty((0, 1, 1), dtype=torch.uint8)),
    )
