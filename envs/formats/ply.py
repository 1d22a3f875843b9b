"""Parses PLY meshes, with polygons or triangle strips, colors and textures."""

from collections.abc import Mapping, Sequence

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.mesh import Mesh
from egoview.envs.formats.materials import (
    Material,
    MaterialApplier,
    group_faces,
    is_placeholder_color,
    select_faces,
)
from egoview.envs.formats.mesh_references import REFERENCE_READERS
from egoview.envs.formats.ply_elements import Element, ListColumn, read_ply_elements
from egoview.envs.formats.polygons import (
    Triangulation,
    expand_ranges,
    quantize_colors,
    triangulate_polygons,
)

INDEX_NAMES = ("vertex_indices", "vertex_index")
COLOR_NAMES = tuple(
    tuple(prefix + channel for channel in channels)
    for prefix in ("", "diffuse_", "color_", "ambient_")
    for channels in (("red", "green", "blue"), ("r", "g", "b"))
)
PACKED_COLOR_NAMES = ("rgb", "rgba")
"""The Point Cloud Library stores a color as the bits 0xAARRGGBB of one value."""
UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))


def decode_ply(data: bytes, dependencies: Mapping[str, bytes]) -> list[Mesh]:
    """Return a mesh for each texture of a PLY file, in the file's own axes.

    Args:
        data: The file's contents.
        dependencies: The contents of the files that its `TextureFile` comments name.

    Raises:
        ValueError: The file is malformed.
        DataError: It is truncated, it has too many triangles, or a texture is unreadable.
    """
    elements = read_ply_elements(data)
    if "vertex" not in elements:
        return []
    vertices = _stack_columns(elements["vertex"], [("x", "y", "z")])
    if vertices is None:
        raise ValueError("its vertices do not have the properties x, y and z")
    vertices = vertices.astype(np.float64)
    face_element = elements.get("face") or _convert_strips(elements["tristrips"])
    polygons = _get_vertex_indices(face_element)
    triangulation = triangulate_polygons(vertices, *polygons)
    faces = triangulation.faces
    if not len(faces):
        return []
    colors = _gather_colors(elements, face_element, triangulation)
    materials = [Material(None, name) for name in REFERENCE_READERS[".ply"](data)]
    applier = MaterialApplier(dependencies)
    if not any(map(applier.has_texture, materials)):
        return [Mesh(vertices, faces, colors)]

    uv = _read_corner_uvs(elements["vertex"], face_element, polygons)
    if uv is None:
        return [Mesh(vertices, faces, colors)]
    mesh = Mesh(vertices, faces, colors, triangulation.gather_corner_values(uv))
    texture_ids = face_element.scalars.get("texnumber", np.zeros(len(polygons.lengths)))
    groups = group_faces(triangulation.gather_polygon_values(texture_ids).astype(np.int64))
    materials_by_id = dict(enumerate(materials))
    return [
        part
        for texture_id, rows in groups
        for part in applier.apply_material(
            select_faces(mesh, rows), materials_by_id.get(texture_id, Material())
        )
    ]


def _stack_columns(element: Element, name_choices: Sequence[Sequence[str]]) -> NDArray | None:
    """Return (N, K) from the first choice of K names that `element` has, or None."""
    for names in name_choices:
        if all(name in element.scalars for name in names):
            return np.stack([element.scalars[name] for name in names], axis=1)
    return None


def _get_vertex_indices(element: Element) -> ListColumn:
    for name in INDEX_NAMES:
        if name in element.lists:
            return element.lists[name]
    if len(element.lists) != 1:
        raise ValueError("its faces do not have the list property vertex_indices")
    return next(iter(element.lists.values()))


def _convert_strips(strip_element: Element) -> Element:
    """Return the face element of triangle strips, in which the index -1 starts another strip."""
    values, lengths = _get_vertex_indices(strip_element)
    indices = np.insert(values.astype(np.int64), lengths.cumsum(), -1)
    triangles = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    triangles = triangles[(triangles != -1).all(axis=1)]
    return Element({}, {INDEX_NAMES[0]: ListColumn(triangles.ravel(), np.full(len(triangles), 3))})


def _read_colors(element: Element, material_element: Element | None = None) -> NDArray | None:
    """Return the uint8 color (N, 3) of each row of `element`, or None if it has no colors."""
    if (values := _stack_columns(element, COLOR_NAMES)) is not None:
        return quantize_colors(values)
    for name in PACKED_COLOR_NAMES:
        if (values := element.scalars.get(name)) is not None and values.itemsize == 4:
            return (values.view(np.uint32)[:, None] >> np.array([16, 8, 0])).astype(np.uint8)
    if material_element and "material_index" in element.scalars:
        palette = _read_colors(material_element)
        if palette is not None:
            return palette.take(element.scalars["material_index"].astype(int), axis=0, mode="clip")
    return None


def _gather_colors(
    elements: Mapping[str, Element], face_element: Element, triangulation: Triangulation
) -> NDArray | None:
    """Return corner colors (F, 3, 3): those of the vertices, or else those of the faces."""
    vertex_colors = _read_colors(elements["vertex"], elements.get("material"))
    face_colors = _read_colors(face_element, elements.get("material"))
    if face_colors is not None and (vertex_colors is None or is_placeholder_color(vertex_colors)):
        return triangulation.gather_polygon_values(face_colors)[:, None].repeat(3, axis=1)
    return None if vertex_colors is None else vertex_colors[triangulation.faces]


def _read_corner_uvs(
    vertex_element: Element, face_element: Element, polygons: ListColumn
) -> NDArray | None:
    """Return the UVs (C, 2) of all corners, with NaN for a face that has none."""
    if "texcoord" not in face_element.lists:
        vertex_uvs = _stack_columns(vertex_element, UV_NAMES)
        return None if vertex_uvs is None else vertex_uvs[polygons.values.astype(np.int64)]
    values, lengths = face_element.lists["texcoord"]
    is_complete = lengths == 2 * polygons.lengths
    starts = lengths.cumsum() - lengths
    uvs = np.full((len(polygons.values), 2), np.nan, np.float32)
    value_indices = expand_ranges(starts[is_complete], lengths[is_complete])
    uvs[np.repeat(is_complete, polygons.lengths)] = values[value_indices].reshape(-1, 2)
    return uvs
