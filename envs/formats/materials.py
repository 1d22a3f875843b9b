"""The materials of OBJ and PLY files, and how they combine with vertex colors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.mesh import Mesh, Sampler, WrapMode
from egoview.envs.formats.images import convert_to_rgb, open_image
from egoview.envs.formats.mesh_references import (
    NUMBER,
    TEXTURE_PATTERN,
    parse_texture_options,
    strip_texture_options,
)
from egoview.envs.formats.mesh_text import decode_name, normalize_line_endings
from egoview.envs.formats.polygons import quantize_colors

CLAMP_SAMPLER = Sampler(wrap_u=WrapMode.CLAMP, wrap_v=WrapMode.CLAMP)
DECIMAL_COMMA_PATTERN = re.compile(r"(?<!\S)(\d+),(\d+)(?!\S)")
MAX_COMPARED_FACE_COUNT = 1024
MAX_BAKED_COLOR_DIFFERENCE = 32
"""Vertex colors with a smaller median difference from the texture are a copy of it."""


@dataclass(frozen=True)
class Material:
    """The appearance of a group of faces.

    Attributes:
        color: uint8 RGB (3,) of the faces that have neither a texture nor vertex colors.
        texture_reference: The texture's key in the dependencies, which includes its options.
    """

    color: NDArray | None = None
    texture_reference: str | None = None


def parse_material_library(data: bytes) -> dict[str, Material]:
    """Return the materials of an MTL file by name. Malformed colors are ignored."""
    materials: dict[str, Material] = {}
    name = ""
    for line in normalize_line_endings(data).split(b"\n"):
        keyword, *arguments = line.split() or [b""]
        material = materials.get(name, Material())
        if keyword.lower() == b"newmtl":
            name = decode_name(b" ".join(arguments))
            materials[name] = Material()
        elif keyword.lower() == b"kd":
            statement = DECIMAL_COMMA_PATTERN.sub(r"\1.\2", decode_name(line).partition("#")[0])
            texts = re.findall(NUMBER, statement.lower())[:3]
            if len(texts) in (1, 3) and b"spectral" not in line:
                color = quantize_colors(np.resize(np.array(texts, float), 3))
                materials[name] = replace(material, color=color)
        elif match := TEXTURE_PATTERN.match(line.lstrip()):
            materials[name] = replace(material, texture_reference=decode_name(match[1]))
    return materials


def is_placeholder_color(colors: NDArray) -> bool:
    """Return whether `colors` (..., 3) are one gray, which exporters write if there are none."""
    return bool((colors == colors.flat[0]).all())


class MaterialApplier:
    """Applies materials to meshes, decoding each texture once.

    Args:
        dependencies: The contents of the texture files, by reference.
    """

    def __init__(self, dependencies: Mapping[str, bytes]) -> None:
        self._dependencies = dependencies
        self._textures: dict[bytes, NDArray] = {}

    def has_texture(self, material: Material) -> bool:
        return material.texture_reference in self._dependencies

    def apply_material(self, mesh: Mesh, material: Material) -> list[Mesh]:
        """Return the textured and the untextured part of `mesh`, if it has them.

        A face with NaN in `mesh.uv` is untextured. Corner colors replace the material's color, and
        tint its texture unless they are a copy of it.
        """
        if mesh.uv is None or not self.has_texture(material):
            return [_apply_color(mesh, material)]
        is_textured = np.isfinite(mesh.uv).all(axis=(1, 2))
        if is_textured.all():
            return [self._apply_texture(mesh, material)]
        parts = [_apply_color(select_faces(mesh, ~is_textured), material)]
        if is_textured.any():
            parts.insert(0, self._apply_texture(select_faces(mesh, is_textured), material))
        return parts

    def _apply_texture(self, mesh: Mesh, material: Material) -> Mesh:
        assert mesh.uv is not None
        assert material.texture_reference is not None
        texture = self._decode_texture(material.texture_reference)
        options = parse_texture_options(material.texture_reference)
        uv, colors = mesh.uv, mesh.colors
        if "s" in options or "o" in options:
            uv = uv * _parse_uv_option(options, "s", 1) + _parse_uv_option(options, "o", 0)
        if colors is not None and (is_placeholder_color(colors) or _is_baked(colors, uv, texture)):
            colors = None
        mesh = replace(mesh, colors=colors, uv=uv, texture=texture)
        is_clamped = options.get("clamp") in (["on"], ["1"])
        return replace(mesh, sampler=CLAMP_SAMPLER) if is_clamped else mesh

    def _decode_texture(self, reference: str) -> NDArray:
        data = self._dependencies[reference]
        if data not in self._textures:
            try:
                with open_image(data) as image:
                    self._textures[data] = convert_to_rgb(image, ignore_alpha=True)
            except DataError as error:
                name = PureWindowsPath(strip_texture_options(reference)).name
                raise DataError(f"has the texture {name}, which {error}") from None
        return self._textures[data]


def select_faces(mesh: Mesh, rows: NDArray) -> Mesh:
    """Return the faces that a mask or indices select, with only their vertices."""
    faces = mesh.faces[rows]
    if len(faces) == len(mesh.faces):
        return mesh
    vertex_indices, corners = np.unique(faces, return_inverse=True)
    colors, uv = (None if values is None else values[rows] for values in (mesh.colors, mesh.uv))
    return Mesh(mesh.vertices[vertex_indices], corners.reshape(-1, 3), colors, uv)


def group_faces(group_ids: NDArray) -> list[tuple[int, NDArray]]:
    """Return each distinct value of `group_ids` (F,), ascending, with the indices that have it."""
    order = np.argsort(group_ids, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1)
    return [(int(group_ids[rows[0]]), rows) for rows in groups]


def _apply_color(mesh: Mesh, material: Material) -> Mesh:
    colors = mesh.colors
    if material.color is not None and (colors is None or is_placeholder_color(colors)):
        colors = material.color
    return replace(mesh, colors=colors, uv=None)


def _parse_uv_option(options: Mapping[str, list[str]], name: str, default: float) -> list[float]:
    values = [float(text) for text in options.get(name, ()) if text not in ("on", "off")]
    return [*values, default, default][:2]


def _is_baked(colors: NDArray, uv: NDArray, texture: NDArray) -> bool:
    """Return whether corner colors repeat the texture, as in scans. Tinting would square them."""
    rows = slice(None, None, len(uv) // MAX_COMPARED_FACE_COUNT + 1)
    # Half way to the face's center, a corner is clear of the texture's seams.
    inner_uv = np.nan_to_num(uv[rows] + uv[rows].mean(axis=1, keepdims=True)) / 2 % 1
    height, width = texture.shape[:2]
    texels = texture[
        ((1 - inner_uv[..., 1]) * (height - 1)).round().astype(int),
        (inner_uv[..., 0] * (width - 1)).round().astype(int),
    ]
    differences = np.abs(texels.astype(int) - colors[rows]).max(axis=2)
    return bool(np.median(differences) < MAX_BAKED_COLOR_DIFFERENCE)
