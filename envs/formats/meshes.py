"""Decodes mesh files to `Mesh` objects in OpenCV's axes."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from egoview.core.errors import DataError
from egoview.core.geometry.mesh import Mesh
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE
from egoview.envs.formats import mesh_headers
from egoview.envs.formats.filesystem import stat_file
from egoview.envs.formats.gltf.document import GLTF_SUFFIXES, Document, read_json_bytes
from egoview.envs.formats.images import IMAGE_SUFFIXES, estimate_image_memory

DEFAULT_UP_AXES = {".glb": "y", ".gltf": "y", ".obj": "y", ".ply": "y", ".off": "z", ".stl": "z"}
MESH_SUFFIXES = tuple(DEFAULT_UP_AXES)
TEXTURE_SUFFIXES = (*IMAGE_SUFFIXES, ".tga", ".dds", ".gif")
ROTATIONS_TO_OPENCV = {
    "y": np.array([[1, 0, 0], [0, -1, 0], [0, 0, -1]]),
    "z": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
}
"""By up axis."""
MEMORY_PER_FILE_BYTE = {".glb": 36, ".gltf": 36, ".obj": 18, ".ply": 30, ".off": 16, ".stl": 16}
"""Peak bytes of memory per byte of file, measured on dense meshes."""
MEMORY_PER_TRIANGLE = 600
"""Peak bytes for glTF, in which compression and instancing make triangles independent of size."""


def validate_mesh_file_size(path: Path) -> int:
    """Return the size of a mesh file in bytes, or raise `DataError` if it exceeds the limit."""
    size, max_size = stat_file(path).st_size, mesh_headers.MAX_FILE_BYTES
    if size > max_size:
        raise DataError(f"has a size of {size / 1e9:.1f} GB; the limit is {max_size / 1e9:g} GB")
    return size


def estimate_mesh_memory(path: Path, dependency_paths: Sequence[Path]) -> int:
    """Return the peak bytes needed to decode and pack a mesh file and its textures."""
    byte_count = MEMORY_PER_FILE_BYTE[path.suffix.lower()] * validate_mesh_file_size(path)
    for dependency_path in dependency_paths:
        if dependency_path.suffix.lower() in TEXTURE_SUFFIXES:
            try:
                byte_count += estimate_image_memory(dependency_path)
            except DataError as error:
                raise DataError(f"has the texture {dependency_path.name}, which {error}") from None
        elif path.suffix.lower() in GLTF_SUFFIXES:
            byte_count += MEMORY_PER_FILE_BYTE[".glb"] * validate_mesh_file_size(dependency_path)
    if path.suffix.lower() in GLTF_SUFFIXES:
        return max(byte_count, MEMORY_PER_TRIANGLE * _count_gltf_triangles(path))
    return byte_count


def _count_gltf_triangles(path: Path) -> int:
    """Return the number of triangles that a file declares, or 0 if decoding will refuse it."""
    from egoview.envs.formats.gltf.validation import count_document_triangles

    try:
        with convert_parser_errors(path.suffix):
            return count_document_triangles(Document(read_json_bytes(path), {}))
    except DataError:
        return 0


@contextmanager
def convert_parser_errors(suffix: str) -> Iterator[None]:
    """Re-raise the errors from parsing a file with this suffix as `DataError`."""
    try:
        yield
    except DataError, MemoryError:
        raise
    except Exception as error:  # On malformed input, trimesh's parsers raise arbitrary types.
        raise DataError(f"cannot be read as {suffix[1:].upper()} ({error})") from None


def decode_mesh(
    data: bytes, suffix: str, dependencies: Mapping[str, bytes], up_axis: str
) -> list[Mesh]:
    """Return the meshes in a file, rotated to OpenCV's axes.

    Args:
        data: The file's contents.
        suffix: One of `MESH_SUFFIXES`.
        dependencies: The contents of its material and texture files, by referenced name.
        up_axis: The file's up axis: "y" or "z".

    Raises:
        DataError: The file is malformed, has no triangles, or exceeds a limit.
    """
    from egoview.envs.formats.gltf.reader import decode_gltf
    from egoview.envs.formats.obj import decode_obj
    from egoview.envs.formats.off import decode_off
    from egoview.envs.formats.ply import decode_ply

    with convert_parser_errors(suffix), np.errstate(all="ignore"):
        if suffix == ".off":
            meshes = [decode_off(data)]
        elif suffix in GLTF_SUFFIXES:
            meshes = decode_gltf(data, dependencies)
        elif suffix == ".obj":
            meshes = decode_obj(data, dependencies)
        elif suffix == ".ply":
            meshes = decode_ply(data, dependencies)
        else:
            meshes = _decode_stl(data)
    triangle_count = sum(len(mesh.faces) for mesh in meshes)
    if not triangle_count:
        raise DataError("has no triangles")
    mesh_headers.validate_triangle_count(triangle_count)
    for mesh in meshes:
        max_index = len(mesh.vertices) - 1
        if mesh.faces.min() < 0 or mesh.faces.max() > max_index:
            raise DataError(f"has a face with a vertex index outside the range 0 to {max_index}")
        # Scanners write NaN for the samples without depth, which no face uses.
        is_finite = np.abs(mesh.vertices) < MAX_MAGNITUDE
        if not is_finite.all() and not is_finite.all(axis=1)[mesh.faces].all():
            raise DataError("has a vertex that is not a finite number")
    rotation = ROTATIONS_TO_OPENCV[up_axis]
    with np.errstate(all="ignore"):
        return [replace(mesh, vertices=mesh.vertices @ rotation.T) for mesh in meshes]


def _decode_stl(data: bytes) -> list[Mesh]:
    import trimesh

    from egoview.envs.formats.mesh_text import decode_mesh_text

    if not mesh_headers.is_binary_stl(data):
        data = decode_mesh_text(data).encode()
    solids = trimesh.load_scene(io.BytesIO(data), "stl", process=False).geometry.values()
    return [
        Mesh(np.asarray(solid.vertices), np.asarray(solid.faces))
        for solid in solids
        if isinstance(solid, trimesh.Trimesh) and len(solid.faces)
    ]
