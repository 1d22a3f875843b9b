"""Parses Wavefront OBJ meshes, with polygons, vertex colors and materials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.mesh import DEFAULT_GRAY, Mesh
from egoview.envs.formats.materials import (
    Material,
    MaterialApplier,
    group_faces,
    parse_material_library,
    select_faces,
)
from egoview.envs.formats.mesh_headers import validate_triangle_count
from egoview.envs.formats.mesh_references import qualify_reference, split_reference
from egoview.envs.formats.mesh_text import (
    NEWLINE,
    SPACE,
    decode_name,
    find_tokens,
    normalize_line_endings,
    parse_number_rows,
    parse_numbers,
    remove_comments,
    split_into_chunks,
)
from egoview.envs.formats.polygons import quantize_colors, triangulate_polygons

CONTINUATION_PATTERN = re.compile(rb"(?m)^[ \t]*(?:v|vt|f)[ \t](?:[^\n]*\\\n)+")
"""A statement's lines that end with a backslash. In a comment, a backslash ends a Windows path."""
SLASH = ord("/")
MISSING_UV_INDEX = -1


@dataclass
class _ObjContents:
    """The statements of an OBJ file. The lists of arrays have an entry for each chunk of text.

    Attributes:
        vertices: (V, 3) positions.
        colors: (V, 3) vertex colors, with NaN where a vertex has none, or None if none has.
        uvs: (T, 2) texture coordinates.
        vertex_indices: (C,) for each corner of each polygon, from 0.
        uv_indices: (C,) likewise, or `MISSING_UV_INDEX`.
        corner_counts: (P,) for each polygon.
        material_statements: The number of preceding polygons, and the `mtllib` or `usemtl` line.
    """

    vertices: list[NDArray] = field(default_factory=list)
    colors: list[NDArray | None] = field(default_factory=list)
    uvs: list[NDArray] = field(default_factory=list)
    vertex_indices: list[NDArray] = field(default_factory=list)
    uv_indices: list[NDArray] = field(default_factory=list)
    corner_counts: list[NDArray] = field(default_factory=list)
    material_statements: list[tuple[int, bytes]] = field(default_factory=list)
    vertex_count: int = 0
    uv_count: int = 0
    polygon_count: int = 0


class _Lines:
    """A chunk of text, from which the lines of one keyword are selected with array operations."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._characters = np.frombuffer(text, np.uint8)
        self._ends = np.flatnonzero(self._characters == NEWLINE) + 1
        self._lengths = np.diff(self._ends, prepend=0)
        self._starts = self._ends - self._lengths

    def find_keyword(self, keyword: bytes) -> NDArray:
        """Return the indices of the lines whose first token is `keyword`."""
        indices = np.flatnonzero(self._lengths > len(keyword) + 1)
        for offset, character in enumerate(keyword):
            indices = indices[self._characters[self._starts[indices] + offset] == character]
        return indices[self._characters[self._starts[indices] + len(keyword)] <= SPACE]

    def get_line(self, index: int) -> bytes:
        return self._text[self._starts[index] : self._ends[index]]

    def join_arguments(self, indices: NDArray, keyword: bytes) -> bytes:
        """Return the lines at `indices`, without their `keyword` and comments."""
        if not len(indices):
            return b""
        is_selected = np.zeros(len(self._starts), bool)
        is_selected[indices] = True
        is_kept = np.repeat(is_selected, self._lengths)
        for offset in range(len(keyword)):
            is_kept[self._starts[indices] + offset] = False
        return remove_comments(self._characters[is_kept].tobytes())


def decode_obj(data: bytes, dependencies: Mapping[str, bytes]) -> list[Mesh]:
    """Return a mesh for each material of an OBJ file, in the file's own axes.

    Args:
        data: The file's contents.
        dependencies: The contents of its material and texture files, by reference.

    Raises:
        ValueError: The file is malformed.
        DataError: It has too many triangles, or a texture is unreadable.
    """
    contents = _parse_statements(data)
    if not contents.polygon_count:
        return []
    materials, material_ids = _assign_materials(contents, dependencies)
    applier = MaterialApplier(dependencies)
    colors = _merge_vertex_colors(contents)
    vertices = _merge_chunks(contents.vertices)
    vertex_indices = _merge_chunks(contents.vertex_indices)
    if (
        len(vertex_indices)
        and vertex_indices.min() == -1
        and vertex_indices.max() < len(vertices) - 1
    ):
        vertex_indices += 1  # Some scripts count from 0.
    triangulation = triangulate_polygons(
        vertices, vertex_indices, _merge_chunks(contents.corner_counts)
    )
    faces, uv = triangulation.faces, None
    if not len(faces):
        return []
    if any(map(applier.has_texture, materials)):
        uv_indices = _merge_chunks(contents.uv_indices)
        uv_indices[(uv_indices < 0) | (uv_indices >= contents.uv_count)] = MISSING_UV_INDEX
        uvs = np.concatenate([*contents.uvs, np.full((1, 2), np.nan)])
        uv = uvs[triangulation.gather_corner_values(uv_indices)]
    mesh = Mesh(vertices, faces, None if colors is None else colors[faces], uv)
    # Of coincident faces, the first is drawn, which is the one with the later material.
    return [
        part
        for material_id, rows in group_faces(triangulation.gather_polygon_values(material_ids))[
            ::-1
        ]
        for part in applier.apply_material(select_faces(mesh, rows), materials[material_id])
    ]


def _merge_chunks(chunks: list[NDArray]) -> NDArray:
    """Return the concatenation of `chunks`, and empty the list to free their memory."""
    merged = np.concatenate(chunks)
    chunks.clear()
    return merged


def _merge_vertex_colors(contents: _ObjContents) -> NDArray | None:
    """Return uint8 (V, 3), or None if no vertex has a color."""
    if all(colors is None for colors in contents.colors):
        return None
    values = np.concatenate(
        [
            np.full(vertices.shape, np.nan) if colors is None else colors
            for vertices, colors in zip(contents.vertices, contents.colors, strict=True)
        ]
    )
    colors = quantize_colors(values)
    colors[np.isnan(values).any(axis=1)] = DEFAULT_GRAY
    return colors


def _parse_statements(data: bytes) -> _ObjContents:
    text = normalize_line_endings(data)
    if b"\\" in text and b"\\\n" in text:
        text = CONTINUATION_PATTERN.sub(lambda match: match[0].replace(b"\\\n", b" "), text)
    contents = _ObjContents()
    for chunk in split_into_chunks(text):
        is_indented = chunk[:1] in b" \t" or b"\n " in chunk or b"\n\t" in chunk
        _parse_chunk(
            _Lines(re.sub(rb"(?m)^[ \t]+", b"", chunk) if is_indented else chunk), contents
        )
        validate_triangle_count(contents.polygon_count)
    return contents


def _parse_chunk(lines: _Lines, contents: _ObjContents) -> None:
    """Append the statements in `lines` to `contents`."""
    vertex_lines, uv_lines, face_lines = map(lines.find_keyword, (b"v", b"vt", b"f"))
    vertex_rows = parse_number_rows([lines.join_arguments(vertex_lines, b"v")])
    if len(vertex_rows.lengths) < len(vertex_lines) or (vertex_rows.lengths < 3).any():
        raise ValueError("a vertex has fewer than 3 coordinates")
    contents.vertices.append(vertex_rows.get_columns(0, 3))
    has_colors = (vertex_rows.lengths >= 6).any()
    contents.colors.append(vertex_rows.get_columns(3, 3) if has_colors else None)

    uv_rows = parse_number_rows([lines.join_arguments(uv_lines, b"vt")])
    if len(uv_rows.lengths) < len(uv_lines):
        raise ValueError("a vt line has no coordinates")
    contents.uvs.append(np.nan_to_num(uv_rows.get_columns(0, 2)))

    vertex_indices, uv_indices, corner_counts = _parse_faces(lines.join_arguments(face_lines, b"f"))
    for indices, defining_lines, previous_count in (
        (vertex_indices, vertex_lines, contents.vertex_count),
        (uv_indices, uv_lines, contents.uv_count),
    ):
        # A negative index counts back from its own line.
        if (is_relative := indices < 0).any():
            counts = previous_count + np.searchsorted(defining_lines, face_lines)
            indices[is_relative] += np.repeat(counts, corner_counts)[is_relative] + 1
            indices[is_relative & (indices == 0)] = -1
        indices -= 1
    contents.vertex_indices.append(vertex_indices)
    contents.uv_indices.append(uv_indices)
    contents.corner_counts.append(corner_counts)

    material_lines = np.union1d(lines.find_keyword(b"mtllib"), lines.find_keyword(b"usemtl"))
    polygon_counts = contents.polygon_count + np.searchsorted(face_lines, material_lines)
    statements = map(lines.get_line, material_lines.tolist())
    contents.material_statements += zip(polygon_counts.tolist(), statements, strict=True)
    contents.vertex_count += len(vertex_lines)
    contents.uv_count += len(uv_lines)
    contents.polygon_count += len(face_lines)


def _parse_faces(text: bytes) -> tuple[NDArray, NDArray, NDArray]:
    """Return each corner's vertex and UV number, and each line's corner count.

    A corner is `v`, `v/vt`, `v//vn` or `v/vt/vn`. A missing UV number is 0.
    """
    corner_offsets, corner_counts = find_tokens(text)
    if b"/" not in text:
        numbers = parse_numbers(text, len(corner_offsets), np.int64)
        return numbers, np.zeros_like(numbers), corner_counts
    separated_text = text.replace(b"/", b" ")
    number_offsets = find_tokens(separated_text)[0]
    numbers = parse_numbers(separated_text, len(number_offsets), np.int64)
    # Each line starts with the space after its keyword, so no offset is 0.
    characters = np.frombuffer(text, np.uint8)
    follows_slash = characters[number_offsets - 1] == SLASH
    first_fields = np.flatnonzero(~follows_slash)
    if len(first_fields) != len(corner_offsets):
        raise ValueError("a face has a corner with no vertex index")
    follows_one_slash = np.append(follows_slash & (characters[number_offsets - 2] != SLASH), False)
    second_numbers = numbers.take(first_fields + 1, mode="clip")
    return (
        numbers[first_fields],
        second_numbers * follows_one_slash[first_fields + 1],
        corner_counts,
    )


def _assign_materials(
    contents: _ObjContents, dependencies: Mapping[str, bytes]
) -> tuple[list[Material], NDArray]:
    """Return the materials in the order of their first use, and each polygon's index into them."""
    libraries: dict[str, dict[str, Material]] = {}
    uses = [(0, "", "")]
    library_name = ""
    for polygon_count, line in contents.material_statements:
        keyword, *arguments = line.split()
        if keyword == b"usemtl":
            uses.append((polygon_count, library_name, decode_name(b" ".join(arguments))))
        elif (library_name := decode_name(line.removeprefix(keyword))) not in libraries:
            libraries[library_name] = _read_libraries(library_name, dependencies)
    all_materials = {
        name: material for library in libraries.values() for name, material in library.items()
    }
    by_folded_name = {name.casefold(): material for name, material in all_materials.items()}
    # Concatenated files repeat names, so the latest `mtllib` line takes precedence.
    used_materials = [
        libraries.get(library_name, {}).get(name)
        or all_materials.get(name)
        or by_folded_name.get(name.casefold())
        or by_folded_name.get(name.partition(" #")[0].casefold())
        for _, library_name, name in uses
    ]
    default_material = Material()
    if not any(used_materials):
        textured = [material for material in all_materials.values() if material.texture_reference]
        candidates = textured or list(all_materials.values())
        if len(candidates) == 1:
            default_material = candidates[0]
    resolved = [material or default_material for material in used_materials]
    distinct = {id(material): material for material in resolved}
    ids = {key: index for index, key in enumerate(distinct)}
    run_lengths = np.diff([start for start, _, _ in uses], append=contents.polygon_count)
    run_ids = np.array([ids[id(material)] for material in resolved], np.int32)
    return list(distinct.values()), np.repeat(run_ids, run_lengths)


def _read_libraries(reference: str, dependencies: Mapping[str, bytes]) -> dict[str, Material]:
    """Return the materials of the files on one `mtllib` line, the first taking precedence."""
    materials: dict[str, Material] = {}
    for name in [reference] if reference in dependencies else split_reference(reference):
        for material_name, material in parse_material_library(dependencies.get(name, b"")).items():
            key = qualify_reference(material.texture_reference or "", name)
            materials.setdefault(
                material_name, Material(material.color, key) if key in dependencies else material
            )
    return materials
