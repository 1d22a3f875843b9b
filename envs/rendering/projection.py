"""The rasterizer's geometry stage: culling and triangle setup, one cluster of 16 faces at a time.

Faces are rasterized in homogeneous coordinates (Olano and Greer, 1997), so faces that extend behind
the camera need no clipping. A clip-space point is (x, y, z) in the camera's axes, with x and y
multiplied by the focal length. The ray through a pixel is then (x, y, 1), in pixels right of and
below the image center.

Triangle setup writes one record per visible cluster to the `setup` buffer. A record consists of
rows with one lane per face, so a face's `setup_offset` is its record's offset plus its lane.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, int64

from egoview.core.arrays import NDArray
from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.model_format import (
    CLUSTER_COLORS,
    CLUSTER_MAPPING,
    HEADER_CLUSTER_ROW_COUNT,
    HEADER_INTERPOLATES_INTENSITY,
    HEADER_IS_BAKED,
    HEADER_LOD_TABLE,
    HEADER_POSITION_UNIT,
    LOD_ENTRY_SIZE,
    PARALLELOGRAM_FLAG,
    ROW_SIZE,
    SPHERE_IS_TWO_SIDED,
    SPHERE_RADIUS,
    SPHERE_ROW_COUNT,
    UNLIT_NORMAL,
)
from egoview.envs.rendering.packed_color import unpack_color
from egoview.envs.rendering.portable_ops import (
    Varying,
    broadcast,
    floor,
    load,
    load_scalar,
    sign_extend_int16,
    store,
    to_bitmask,
    to_float32,
    to_int32,
    where,
)
from egoview.envs.rendering.simd import count_trailing_zeros, prefetch
from egoview.envs.rendering.vectors import (
    ONE,
    ZERO,
    Matrix3,
    Vector3,
    add,
    clamp,
    cross,
    dot,
    multiply,
    rotate,
    scale,
    subtract,
)

# Word offsets in a setup record, for a face with corners a, b and c. A plane is three rows: the
# coefficients of a linear function of the screen position.
SETUP_EDGE_PLANE = 0
"""The edge function of the edge opposite a. A parallelogram has two such edges: this is the one
where b's barycentric coordinate reaches 1, and the other is derived from c's."""
SETUP_B_PLANE = 3 * ROW_SIZE
"""b's barycentric coordinate divided by depth, which is also the edge function of ac."""
SETUP_C_PLANE = 6 * ROW_SIZE
"""c's barycentric coordinate divided by depth, which is also the edge function of ab."""
SETUP_INVERSE_DEPTH_PLANE = 9 * ROW_SIZE
SETUP_FACE_OFFSET = 12 * ROW_SIZE
"""The face's offset in the model."""
# The inclusive bounding box, in blocks of 4 x 4 pixels. It is empty for a culled face.
SETUP_LEFT = 13 * ROW_SIZE
SETUP_RIGHT = 14 * ROW_SIZE
SETUP_TOP = 15 * ROW_SIZE
SETUP_BOTTOM = 16 * ROW_SIZE
UNSHADED_SETUP_SIZE = 17 * ROW_SIZE
"""The rows from here on are needed for shading only."""
SETUP_PIXEL_AREA = 17 * ROW_SIZE
"""The area of a pixel in barycentric coordinates, divided by the cube of depth."""
SETUP_LIGHT = 18 * ROW_SIZE
# Three rows each: the RGB of a, and the deltas from it to b and c.
SETUP_COLOR = 19 * ROW_SIZE
SETUP_COLOR_DELTA_B = 22 * ROW_SIZE
SETUP_COLOR_DELTA_C = 25 * ROW_SIZE
SETUP_SIZE = 28 * ROW_SIZE

EDGE_DILATION = float32(1e-4)
"""Faces grow by this much in barycentric coordinates, so that rounding opens no cracks."""
NEAR_PLANE = float32(1e-3)
MIN_DETERMINANT = float32(1e-12)
"""A face with a smaller determinant is seen edge-on, and is culled."""
LIGHT_MAP_PREFETCH_SIZE = 6000
"""A baked model starts with its light maps. Prefetching about this many words pays off."""
LANE_INDICES = np.arange(ROW_SIZE, dtype=np.int32)

AMBIENT_LIGHT = float32(0.27)
# The direction to each light in the camera's axes, times its intensity: upper left, lower right.
KEY_LIGHT = (float32(-0.30), float32(-0.42), float32(-0.48))
FILL_LIGHT = (float32(0.12), float32(0.03), float32(-0.15))

FaceCorners = tuple[Vector3, Vector3, Vector3, Vector3]
"""The corners of a parallelogram. A triangle repeats its first corner as the fourth."""
ScreenPoint = tuple[Varying, Varying]
"""(x, y) in pixels from the image center."""


class WordBuffer(NamedTuple):
    """An int32 view and a float32 view of the same memory."""

    ints: NDArray
    floats: NDArray


class RasterCamera(NamedTuple):
    """A pinhole camera: its world-to-camera rotation, its position, and intrinsics in pixels."""

    rotation: Matrix3
    position: Vector3
    focal_length: float32
    half_width: float32
    half_height: float32


@inline_in_kernels
def make_raster_camera(
    camera_to_world: NDArray, focal_length: float, height: int, width: int
) -> RasterCamera:
    rotation = (
        _get_column(camera_to_world, 0),
        _get_column(camera_to_world, 1),
        _get_column(camera_to_world, 2),
    )
    position = _get_column(camera_to_world, 3)
    return RasterCamera(
        rotation, position, float32(focal_length), float32(width / 2), float32(height / 2)
    )


@inline_in_kernels
def _get_column(matrix: NDArray, index: int) -> Vector3:
    return float32(matrix[0, index]), float32(matrix[1, index]), float32(matrix[2, index])


@inline_in_kernels
def read_lod_entry(model_ints: NDArray, lod: int) -> tuple[int64, int64, int64, int64]:
    """Return a level of detail's sphere offset, cluster offset, cluster count and cluster size."""
    entry = HEADER_LOD_TABLE + LOD_ENTRY_SIZE * lod
    return (
        int64(model_ints[entry]),
        int64(model_ints[entry + 1]),
        int64(model_ints[entry + 2]),
        int64(model_ints[HEADER_CLUSTER_ROW_COUNT]) * ROW_SIZE,
    )


@inline_in_kernels
def has_colors(model: WordBuffer) -> bool:
    return model.ints[HEADER_CLUSTER_ROW_COUNT] * ROW_SIZE > CLUSTER_MAPPING


@inline_in_kernels
def is_cluster_two_sided(model: WordBuffer, sphere_offset: int) -> bool:
    return load_scalar(model.floats, sphere_offset + SPHERE_IS_TWO_SIDED) > ZERO


@inline_in_kernels
def read_instance_id(model: WordBuffer, face_offset: int) -> int:
    return load_scalar(model.ints, face_offset + 4 * ROW_SIZE) >> 16 & 255


@inline_in_kernels
def _load_int16_pair(model: WordBuffer, offset: int) -> tuple[Varying, Varying]:
    packed = load(model.ints, offset)
    return to_float32(sign_extend_int16(packed)), to_float32(packed >> 16)


@inline_in_kernels
def _load_corner_color(model: WordBuffer, face_offset: int, corner: int) -> Vector3:
    """Return a corner's sRGB values, or their squares, which approximate linear intensities."""
    color = unpack_color(load(model.ints, face_offset + CLUSTER_COLORS + corner * ROW_SIZE))
    return multiply(color, color) if model.ints[HEADER_INTERPOLATES_INTENSITY] else color


@inline_in_kernels
def _store_vector(setup: WordBuffer, offset: int, vector: Vector3) -> None:
    store(setup.floats, offset, vector[0])
    store(setup.floats, offset + ROW_SIZE, vector[1])
    store(setup.floats, offset + 2 * ROW_SIZE, vector[2])


@inline_in_kernels
def _to_clip_space(camera: RasterCamera, point: Vector3) -> Vector3:
    camera_point = rotate(camera.rotation, subtract(point, camera.position))
    return multiply(camera_point, (camera.focal_length, camera.focal_length, ONE))


@inline_in_kernels
def _evaluate_frustum_planes(
    camera: RasterCamera, point: Vector3
) -> tuple[Varying, Varying, Varying, Varying]:
    """Return values that are positive inside the left, right, top and bottom frustum planes."""
    max_x, max_y = point[2] * camera.half_width, point[2] * camera.half_height
    return max_x + point[0], max_x - point[0], max_y + point[1], max_y - point[1]


@inline_in_kernels
def is_cluster_in_frustum(
    model: WordBuffer, sphere_offset: int, camera: RasterCamera, viewport_center: ScreenPoint
) -> Varying:
    """Return whether bounding spheres intersect a frustum centered on `viewport_center`."""
    floats, focal_length = model.floats, camera.focal_length
    center = (
        load(floats, sphere_offset),
        load(floats, sphere_offset + ROW_SIZE),
        load(floats, sphere_offset + 2 * ROW_SIZE),
    )
    radius = load(floats, sphere_offset + SPHERE_RADIUS)
    x, y, z = _to_clip_space(camera, center)
    sheared_center = (x - z * viewport_center[0], y - z * viewport_center[1], z)
    left, right, top, bottom = _evaluate_frustum_planes(camera, sheared_center)
    # The planes are not normalized, so the radius is scaled by the length of their normals.
    max_x = camera.half_width + abs(viewport_center[0])
    max_y = camera.half_height + abs(viewport_center[1])
    radius_x = radius * float32(math.sqrt(focal_length * focal_length + max_x * max_x))
    radius_y = radius * float32(math.sqrt(focal_length * focal_length + max_y * max_y))
    return min(min(left, right) + radius_x, min(top, bottom) + radius_y) > ZERO


@inline_in_kernels
def _max4(a: Varying, b: Varying, c: Varying, d: Varying) -> Varying:
    return max(max(a, b), max(c, d))


@inline_in_kernels
def _min4(a: Varying, b: Varying, c: Varying, d: Varying) -> Varying:
    return min(min(a, b), min(c, d))


@inline_in_kernels
def _is_face_in_frustum(camera: RasterCamera, corners: FaceCorners) -> Varying:
    """Return false where all corners are outside one side plane, or behind the near plane."""
    a = _evaluate_frustum_planes(camera, corners[0])
    b = _evaluate_frustum_planes(camera, corners[1])
    c = _evaluate_frustum_planes(camera, corners[2])
    d = _evaluate_frustum_planes(camera, corners[3])
    margin_x = min(_max4(a[0], b[0], c[0], d[0]), _max4(a[1], b[1], c[1], d[1]))
    margin_y = min(_max4(a[2], b[2], c[2], d[2]), _max4(a[3], b[3], c[3], d[3]))
    is_inside_sides = min(margin_x, margin_y) > ZERO
    max_depth = _max4(corners[0][2], corners[1][2], corners[2][2], corners[3][2])
    return is_inside_sides & (max_depth > NEAR_PLANE)


@inline_in_kernels
def _divide_by_depth(point: Vector3, axis: int) -> Varying:
    return point[axis] * (ONE / max(point[2], NEAR_PLANE))


@inline_in_kernels
def _compute_sample_bounds(
    corners: FaceCorners, axis: int, half_size: float32
) -> tuple[Varying, Varying]:
    """Return the first and last sample, at two per pixel, that a face spans along `axis`.

    A face that crosses the near plane spans the whole image.
    """
    a, b, c, d = corners
    coordinates = (
        _divide_by_depth(a, axis),
        _divide_by_depth(b, axis),
        _divide_by_depth(c, axis),
        _divide_by_depth(d, axis),
    )
    center_sample = half_size + half_size - float32(0.5)
    last_sample = float32(4) * half_size - ONE
    minimum = center_sample + float32(2) * _min4(*coordinates)
    maximum = center_sample + float32(2) * _max4(*coordinates)
    crosses_near_plane = _min4(a[2], b[2], c[2], d[2]) < NEAR_PLANE
    minimum_ceiling = ZERO - floor(ZERO - minimum)
    first = to_int32(
        where(crosses_near_plane, ZERO, clamp(minimum_ceiling, ZERO, last_sample + ONE))
    )
    last = to_int32(
        where(crosses_near_plane, last_sample, clamp(floor(maximum), -ONE, last_sample))
    )
    return first, last


@inline_in_kernels
def _compute_headlight(camera: RasterCamera, packed_normal: Varying, view_ray: Vector3) -> Varying:
    """Return two-sided Lambertian shading in [0, 1], under lights attached to the camera."""
    quantized_normal = (
        to_float32(packed_normal & 1023),
        to_float32(packed_normal >> 10 & 1023),
        to_float32(packed_normal >> 20),
    )
    world_normal = subtract(scale(quantized_normal, float32(1 / 511)), (ONE, ONE, ONE))
    normal = rotate(camera.rotation, world_normal)
    normal = scale(normal, where(dot(normal, view_ray) > ZERO, -ONE, ONE))
    light = AMBIENT_LIGHT + max(dot(normal, KEY_LIGHT), ZERO) + max(dot(normal, FILL_LIGHT), ZERO)
    return where(packed_normal == UNLIT_NORMAL, ONE, min(light, ONE))


@inline_in_kernels
def set_up_faces(
    model: WordBuffer,
    face_offset: int,
    is_two_sided: bool,
    camera: RasterCamera,
    setup: WordBuffer,
    setup_offset: int,
    with_shading: bool,
) -> bool:
    """Write the setup record of the faces at `face_offset`, and return whether any may be visible.

    Without shading, only the first `UNSHADED_SETUP_SIZE` words of the record are written.
    """
    unit = model.floats[HEADER_POSITION_UNIT]
    ax, ay = _load_int16_pair(model, face_offset)
    az, bx = _load_int16_pair(model, face_offset + ROW_SIZE)
    by, bz = _load_int16_pair(model, face_offset + 2 * ROW_SIZE)
    cx, cy = _load_int16_pair(model, face_offset + 3 * ROW_SIZE)
    cz, instance_id = _load_int16_pair(model, face_offset + 4 * ROW_SIZE)
    is_parallelogram = where(instance_id >= float32(PARALLELOGRAM_FLAG), ONE, ZERO)
    a = _to_clip_space(camera, scale((ax, ay, az), unit))
    b = _to_clip_space(camera, scale((bx, by, bz), unit))
    c = _to_clip_space(camera, scale((cx, cy, cz), unit))
    d = add(a, scale(add(subtract(b, a), subtract(c, a)), is_parallelogram))
    left, right = _compute_sample_bounds((a, b, c, d), 0, camera.half_width)
    top, bottom = _compute_sample_bounds((a, b, c, d), 1, camera.half_height)

    # In quantized coordinates a degenerate face has exactly zero area, which rounding would hide.
    quantized_ab = (bx - ax, by - ay, bz - az)
    quantized_ac = (cx - ax, cy - ay, cz - az)
    area_vector = cross(quantized_ab, quantized_ac)
    clip_scale = (unit * camera.focal_length, unit * camera.focal_length, unit)
    ab = multiply(rotate(camera.rotation, quantized_ab), clip_scale)
    ac = multiply(rotate(camera.rotation, quantized_ac), clip_scale)
    normal = cross(ab, ac)
    determinant = dot(normal, a)  # Negative for a front face.
    magnitude = max(determinant, ZERO - determinant)
    is_visible = (magnitude if is_two_sided else ZERO - determinant) > MIN_DETERMINANT
    is_visible = is_visible & (dot(area_vector, area_vector) > ZERO)
    is_visible = is_visible & (left <= right) & (top <= bottom)
    is_visible = is_visible & _is_face_in_frustum(camera, (a, b, c, d))
    if not to_bitmask(is_visible):
        return False

    inverse_determinant = ONE / determinant
    b_plane = scale(cross(ac, a), inverse_determinant)
    c_plane = scale(cross(a, ab), inverse_determinant)
    inverse_depth_plane = scale(normal, inverse_determinant)
    dilation = scale(normal, inverse_determinant * EDGE_DILATION)
    edge_plane = subtract(
        subtract(inverse_depth_plane, b_plane), scale(c_plane, ONE - is_parallelogram)
    )
    _store_vector(setup, setup_offset + SETUP_EDGE_PLANE, add(edge_plane, dilation))
    _store_vector(setup, setup_offset + SETUP_B_PLANE, add(b_plane, dilation))
    _store_vector(setup, setup_offset + SETUP_C_PLANE, add(c_plane, dilation))
    _store_vector(setup, setup_offset + SETUP_INVERSE_DEPTH_PLANE, inverse_depth_plane)
    store(setup.ints, setup_offset + SETUP_FACE_OFFSET, load(LANE_INDICES, 0) + face_offset)
    # A block is 8 samples wide.
    store(setup.ints, setup_offset + SETUP_LEFT, left >> 3)
    store(setup.ints, setup_offset + SETUP_RIGHT, where(is_visible, right >> 3, -1))
    store(setup.ints, setup_offset + SETUP_TOP, top >> 3)
    store(setup.ints, setup_offset + SETUP_BOTTOM, bottom >> 3)
    if not with_shading:
        return True

    pixel_area = max(inverse_determinant, ZERO - inverse_determinant)
    store(setup.floats, setup_offset + SETUP_PIXEL_AREA, pixel_area)
    light = broadcast(ONE)
    if not model.ints[HEADER_IS_BAKED]:
        normal_offset = face_offset + (model.ints[HEADER_CLUSTER_ROW_COUNT] - 1) * ROW_SIZE
        packed_normal = load(model.ints, normal_offset)
        light = _compute_headlight(camera, packed_normal, (a[0], a[1], a[2] * camera.focal_length))
    store(setup.floats, setup_offset + SETUP_LIGHT, light)
    if has_colors(model):
        color_a = _load_corner_color(model, face_offset, 0)
        _store_vector(setup, setup_offset + SETUP_COLOR, color_a)
        for corner in (1, 2):
            color = _load_corner_color(model, face_offset, corner)
            delta_offset = setup_offset + SETUP_COLOR + 3 * corner * ROW_SIZE
            _store_vector(setup, delta_offset, subtract(color, color_a))
    return True


@inline_in_kernels
def set_up_model(
    model: WordBuffer, lod: int, camera: RasterCamera, setup: WordBuffer, visible_clusters: NDArray
) -> int:
    """Write a setup record for each cluster that may be visible, and return the words written.

    `visible_clusters` is int64 scratch memory with one entry per cluster.
    """
    floats = model.floats
    spheres_offset, clusters_offset, cluster_count, cluster_size = read_lod_entry(model.ints, lod)
    # Frustum culling is a separate pass, so that the clusters are prefetched before their setup.
    visible_count = 0
    for first_cluster in range(0, cluster_count, ROW_SIZE):
        sphere_offset = spheres_offset + first_cluster * SPHERE_ROW_COUNT
        in_frustum = is_cluster_in_frustum(model, sphere_offset, camera, (ZERO, ZERO))
        lane_mask = to_bitmask(in_frustum & (load(LANE_INDICES, 0) < cluster_count - first_cluster))
        while lane_mask:
            lane = count_trailing_zeros(lane_mask)
            cluster = first_cluster + lane
            is_two_sided = is_cluster_two_sided(model, sphere_offset + lane)
            visible_clusters[visible_count] = 2 * cluster + is_two_sided
            for row_offset in range(0, cluster_size, ROW_SIZE):
                prefetch(floats, clusters_offset + cluster * cluster_size + row_offset)
            lane_mask &= lane_mask - 1
            visible_count += 1
    prefetch_size = min(int(spheres_offset), LIGHT_MAP_PREFETCH_SIZE) * model.ints[HEADER_IS_BAKED]
    for offset in range(0, prefetch_size, ROW_SIZE):
        prefetch(floats, offset)
    setup_end = 0
    for entry in visible_clusters[:visible_count]:
        face_offset = clusters_offset + (entry >> 1) * cluster_size
        is_visible = set_up_faces(
            model, face_offset, entry & 1 == 1, camera, setup, setup_end, True
        )
        setup_end += SETUP_SIZE * is_visible
    return setup_end
