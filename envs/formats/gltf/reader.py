"""Decodes the default scene of a glTF file to meshes in world coordinates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.mesh import Mesh, TextureMap
from egoview.envs.formats import mesh_headers
from egoview.envs.formats.gltf.document import Document
from egoview.envs.formats.gltf.materials import MaterialReader
from egoview.envs.formats.gltf.nodes import (
    Node,
    apply_skin,
    read_instance_transforms,
    read_joint_transforms,
    resolve_nodes,
)
from egoview.envs.formats.gltf.primitives import Primitive, count_triangles
from egoview.envs.formats.gltf.validation import validate_document


def decode_gltf(data: bytes, dependencies: Mapping[str, bytes]) -> list[Mesh]:
    """Return a mesh for each primitive of each visible node, in the file's axes and units.

    Args:
        data: The contents of a .gltf or .glb file.
        dependencies: The contents of its external buffers and images, by URI.

    Raises:
        DataError: The file is malformed, requires an unsupported extension, or exceeds a limit.
    """
    try:
        document = Document(data, dependencies)
        validate_document(document)
        return _SceneReader(document).read_meshes()
    except KeyError as error:
        raise DataError(f"is not valid glTF: {error} is missing or unknown") from None


class _SceneReader:
    """Reads the meshes of a scene. Nodes with the same mesh share its decoded primitives."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._nodes = resolve_nodes(document)
        self._materials = MaterialReader(document)
        self._primitives: dict[tuple[int, tuple[float, ...]], list[tuple[Primitive, Mesh]]] = {}
        self._triangle_count = 0

    def read_meshes(self) -> list[Mesh]:
        return [
            replace(mesh, node_path=node.path)
            for node in self._nodes.values()
            if "mesh" in node.entry and node.is_in_scene and node.is_visible
            for mesh in self._read_node_meshes(node)
        ]

    def _read_node_meshes(self, node: Node) -> Iterator[Mesh]:
        for primitive, mesh in self._read_primitives(node):
            if "skin" in node.entry and primitive.has_attribute("JOINTS_0"):
                # The joints alone position a skinned mesh, without the transform of its node.
                self._add_triangle_count(len(mesh.faces))
                joints = read_joint_transforms(self._document, node.entry["skin"], self._nodes)
                skinned = replace(mesh, vertices=apply_skin(primitive, mesh.vertices, joints))
                yield _reverse_winding(skinned) if _is_mirroring(joints).all() else skinned
                continue
            transforms = read_instance_transforms(self._document, node)
            self._add_triangle_count(len(mesh.faces) * len(transforms))
            is_mirrored = _is_mirroring(transforms)
            if not is_mirrored.all():
                yield _instantiate_mesh(mesh, transforms[~is_mirrored])
            if is_mirrored.any():
                yield _instantiate_mesh(_reverse_winding(mesh), transforms[is_mirrored])

    def _add_triangle_count(self, triangle_count: int) -> None:
        # Draco data can hold more triangles than the JSON declares.
        self._triangle_count += triangle_count
        mesh_headers.validate_triangle_count(self._triangle_count)

    def _read_primitives(self, node: Node) -> list[tuple[Primitive, Mesh]]:
        """Return the triangle primitives of a node's mesh, each also as a `Mesh` in local axes."""
        mesh_entry = self._document.get_entry("meshes", node.entry["mesh"])
        morph_weights = tuple(node.entry.get("weights") or mesh_entry.get("weights") or ())
        key = node.entry["mesh"], morph_weights
        if key not in self._primitives:
            self._primitives[key] = []
            for entry in mesh_entry["primitives"]:
                if count_triangles(self._document, entry):
                    primitive = Primitive(self._document, entry, morph_weights)
                    mesh = Mesh(primitive.read_attribute("POSITION"), primitive.faces)
                    mesh = self._materials.apply_material(mesh, primitive, entry.get("material"))
                    self._primitives[key].append((primitive, mesh))
        return self._primitives[key]


def _is_mirroring(transforms: NDArray) -> NDArray:
    """Return whether each of `transforms` (N, 4, 4) turns front faces into back faces."""
    return np.linalg.det(transforms[:, :3, :3]) < 0


def _reverse_winding(mesh: Mesh) -> Mesh:
    return _select_corners(mesh, np.s_[:, ::-1])


def _instantiate_mesh(mesh: Mesh, transforms: NDArray) -> Mesh:
    """Return one mesh with a copy of `mesh` for each of `transforms` (I, 4, 4)."""
    vertices = mesh.vertices @ transforms[:, :3, :3].swapaxes(1, 2) + transforms[:, None, :3, 3]
    if len(transforms) > 1:
        instance_indices, face_indices = np.indices((len(transforms), len(mesh.faces)))
        mesh = _select_corners(mesh, (face_indices.ravel(),))
        first_vertices = len(mesh.vertices) * instance_indices.reshape(-1, 1)
        mesh = replace(mesh, faces=mesh.faces + first_vertices)
    return replace(mesh, vertices=vertices.reshape(-1, 3))


def _select_corners(mesh: Mesh, index: tuple[NDArray | slice, ...]) -> Mesh:
    """Return `mesh` with `index` applied to each array whose first axes are face and corner."""

    def select_map(texture_map: TextureMap) -> TextureMap:
        return texture_map._replace(uv=texture_map.uv[index])

    colors, opacity = mesh.colors, mesh.opacity
    if opacity is not None:
        opacity = opacity._replace(
            texture_map=select_map(opacity.texture_map), corner_alphas=opacity.corner_alphas[index]
        )
    return replace(
        mesh,
        faces=mesh.faces[index],
        colors=colors if colors is None or colors.ndim == 1 else colors[index],
        uv=None if mesh.uv is None else mesh.uv[index],
        emission=None if mesh.emission is None else select_map(mesh.emission),
        opacity=opacity,
    )
