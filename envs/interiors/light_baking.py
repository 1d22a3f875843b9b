"""Packs a room as a model, with its lighting baked into light maps and vertex colors.

The walls, the floor and the ceiling are called surfaces here. Each has one light map.
"""

import cv2
import numpy as np

from egoview.core.arrays import NDArray
from egoview.envs.interiors.floor_plan import WALL_COUNT, FloorPlan
from egoview.envs.interiors.generator import Room
from egoview.envs.interiors.mesh_builder import NO_LIGHT_MAP, RoomMesh
from egoview.envs.interiors.shapes import normalize_vectors
from egoview.envs.interiors.textures import TEXTURE_SIDE, get_texture_library
from egoview.envs.rendering.lighting import compute_irradiance
from egoview.envs.rendering.model_format import PARALLELOGRAM_FLAG, ModelWriter, pack_light_map
from egoview.envs.rendering.packed_color import pack_rgb_array

LIGHT_MAP_TEXEL_SIZES = (0.14, 0.14, 0.14, 0.14, 0.09, 0.25)
"""In meters, for the four walls, the floor and the ceiling."""
LIGHT_MAP_INSET = 0.08
"""The outermost samples of a light map stay this many meters from the adjacent surfaces."""
LIGHT_MAP_BLUR_SIGMA = 0.8
EXPOSURE_QUANTILE = 0.6
"""Irradiance is normalized so that this quantile over the walls is 1."""
GAMMA = 0.62
PARALLELOGRAM_DILATION = 2e-4
"""In meters. Quantization moves a parallelogram's implicit fourth corner, which opens cracks."""
Y_UP_TO_OPENCV = np.array([1, -1, 1])
WALL_REFERENCE_POINTS = np.array([[-0.5, 0, 0], [0.5, 0, 0], [-0.5, 0, 1]])
"""In a wall's frame and in wall lengths: both ends of its base, and a point along its normal."""


def bake_room(room: Room) -> NDArray:
    """Return `room` as a packed model, uint32 (W,), in OpenCV's axes.

    Its texture offsets refer to `get_texture_library().buffer`.
    """
    mesh, surfaces = room.plan.builder.build_mesh(), _compute_surfaces(room.plan)
    vertex_light, light_maps = _compute_lighting(room, mesh, surfaces)
    light_mapped_faces = np.flatnonzero(mesh.light_map_indices != NO_LIGHT_MAP)
    vertex_light[mesh.faces[light_mapped_faces]] = 1
    is_parallelogram = mesh.faces[:, 3] != mesh.faces[:, 0]
    colors = _compute_corner_colors(mesh, vertex_light[:, None] * room.exposure, is_parallelogram)
    corners = mesh.positions[mesh.faces[:, :3]]
    corners[is_parallelogram] = _dilate_parallelograms(corners[is_parallelogram])

    writer = ModelWriter(np.abs(corners).max(), is_baked=True)
    light_map_offsets = np.array(
        [writer.append_block(pack_light_map(light_map)) for light_map in light_maps]
    )
    surface_indices = mesh.light_map_indices[light_mapped_faces]
    light_map_uv = _project_onto_surfaces(corners[light_mapped_faces], surfaces[surface_indices])
    light_mapping_offsets, mapping_offsets = np.zeros((2, len(corners)), np.uint32)
    light_mapping_offsets[light_mapped_faces] = writer.append_mappings(
        light_map_offsets[surface_indices], light_map_uv, texel_count=0, next_offsets=0
    )
    mapped_faces = np.flatnonzero((mesh.texture_ids > 0) | (light_mapping_offsets > 0))
    mapping_offsets[mapped_faces] = writer.append_mappings(
        get_texture_library().offsets[mesh.texture_ids[mapped_faces]],
        mesh.uv[mapped_faces],
        texel_count=TEXTURE_SIDE**2,
        next_offsets=light_mapping_offsets[mapped_faces],
    )
    writer.append_lod(
        corners * Y_UP_TO_OPENCV,
        instance_ids=mesh.instance_ids + PARALLELOGRAM_FLAG * is_parallelogram,
        attributes=np.c_[colors, mapping_offsets],
        is_two_sided=mesh.is_two_sided,
    )
    return writer.to_array()


def _compute_surfaces(plan: FloorPlan) -> NDArray:
    """Return (6, 4, 3): each surface's origin, its u and v edges from there, and its normal."""
    width, height, depth = plan.size
    surfaces = []
    for frame, length in map(plan.get_wall, range(WALL_COUNT)):
        origin, base_end, front = np.array(
            [frame.make_child(*point).position for point in WALL_REFERENCE_POINTS * length]
        )
        surfaces.append([origin, base_end - origin, (0, height, 0), (front - origin) / length])
    for y, normal_y in ((0, 1), (height, -1)):
        origin = (-width / 2, y, -depth / 2)
        surfaces.append([origin, (width, 0, 0), (0, 0, depth), (0, normal_y, 0)])
    return np.array(surfaces)


def _make_sample_grid(surface: NDArray, texel_size: float) -> NDArray:
    """Return the positions (H, W, 3) at which a surface's light map is sampled."""
    origin, u_edge, v_edge, _ = surface
    u, v = (
        np.linspace(
            LIGHT_MAP_INSET / length, 1 - LIGHT_MAP_INSET / length, round(length / texel_size) + 1
        )[:, None]
        for length in (np.abs(u_edge).max(), np.abs(v_edge).max())
    )
    return origin + u * u_edge + (v * v_edge)[:, None]


def _compute_lighting(
    room: Room, mesh: RoomMesh, surfaces: NDArray
) -> tuple[NDArray, list[NDArray]]:
    """Return the tone-mapped light at each vertex (V,), and each surface's light map (H, W)."""
    grids = [
        _make_sample_grid(surface, texel_size)
        for surface, texel_size in zip(surfaces, LIGHT_MAP_TEXEL_SIZES, strict=True)
    ]
    sample_counts = [grid.size // 3 for grid in grids]
    # A two-sided face may be wound either way, so it takes the light of its brighter side.
    two_sided_vertices = np.unique(mesh.faces[mesh.is_two_sided])
    points = np.concatenate(
        [
            *(grid.reshape(-1, 3) for grid in grids),
            mesh.probe_positions,
            mesh.probe_positions[two_sided_vertices],
        ]
    )
    surface_normals = surfaces[:, 3].repeat(sample_counts, axis=0)
    normals = np.concatenate([surface_normals, mesh.normals, -mesh.normals[two_sided_vertices]])

    room_size = np.array(room.plan.size)
    min_corner = room_size * [-0.5, 0, -0.5]
    casts_shadow = (mesh.light_map_indices == NO_LIGHT_MAP) & ~mesh.is_emissive[mesh.faces[:, 0]]
    occluders = (mesh.positions - min_corner)[mesh.faces[casts_shadow]]
    lights = room.lights._replace(
        point_lights=room.lights.point_lights - np.r_[min_corner, np.zeros(5)],
        sun_window=room.lights.sun_window - min_corner,
    )
    irradiance = compute_irradiance(points - min_corner, normals, occluders, room_size, lights)

    wall_irradiance = irradiance[: sum(sample_counts[:WALL_COUNT])]
    light = (irradiance / np.quantile(wall_irradiance, EXPOSURE_QUANTILE)) ** GAMMA
    *surface_light, vertex_light, back_light = np.split(
        light, np.cumsum([*sample_counts, len(mesh.positions)])
    )
    vertex_light[two_sided_vertices] = np.maximum(vertex_light[two_sided_vertices], back_light)
    light_maps = [
        cv2.GaussianBlur(samples.reshape(grid.shape[:2]), (0, 0), LIGHT_MAP_BLUR_SIGMA)
        for samples, grid in zip(surface_light, grids, strict=True)
    ]
    return vertex_light, light_maps


def _compute_corner_colors(mesh: RoomMesh, light: NDArray, is_parallelogram: NDArray) -> NDArray:
    """Return packed colors (F, 3) from the RGB `light` (V, 3) at each vertex."""
    radiance = mesh.colors * np.where(mesh.is_emissive[:, None], 1, light)
    # An overexposed color is scaled down instead of clipped, which preserves its hue.
    max_channel = np.maximum(np.maximum(radiance[:, 0], radiance[:, 1]), radiance[:, 2])
    colors = (255 * radiance / max_channel.clip(1)[:, None])[mesh.faces]
    # A parallelogram stores three colors: those of the least-squares plane through all four.
    twist = colors[:, 0] + colors[:, 3] - colors[:, 1] - colors[:, 2]
    residual = twist * is_parallelogram[:, None] / 4
    return pack_rgb_array((colors[:, :3] + residual[:, None] * [[-1], [1], [1]] + 0.5).clip(0, 255))


def _dilate_parallelograms(corners: NDArray) -> NDArray:
    """Return `corners` (F, 3, 3) moved outward by `PARALLELOGRAM_DILATION` along both edges."""
    edges = corners[:, 1:] - corners[:, :1]
    ab, ac = PARALLELOGRAM_DILATION * normalize_vectors(edges).swapaxes(0, 1)
    return corners + np.stack([-ab - ac, ab - ac, ac - ab], axis=1)


def _project_onto_surfaces(corners: NDArray, surfaces: NDArray) -> NDArray:
    """Return the coordinates (F, 3, 2), in [0, 1], of `corners` on each face's surface."""
    origins, edges = surfaces[:, :1], surfaces[:, 1:3]
    dual_edges = edges / np.square(edges).sum(axis=2, keepdims=True)
    return (corners - origins) @ dual_edges.swapaxes(1, 2)
