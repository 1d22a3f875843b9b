"""Finds the material, texture and buffer files that a mesh file refers to."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from egoview.envs.formats.file_hashes import FileHashCache
from egoview.envs.formats.filesystem import find_referenced_file, read_bytes
from egoview.envs.formats.gltf.document import GLTF_SUFFIXES, read_external_uris
from egoview.envs.formats.mesh_references import (
    REFERENCE_READERS,
    qualify_reference,
    split_reference,
    strip_texture_options,
)
from egoview.envs.formats.meshes import convert_parser_errors


class MeshDependency(NamedTuple):
    """A file that a mesh refers to, directly or through a material file."""

    path: Path
    content_hash: str


type MeshDependencies = dict[str, MeshDependency]
"""Keyed by the name exactly as the referring file spells it."""


def read_dependency_names(path: Path) -> list[str]:
    """Return the distinct names of the files that a mesh or material file refers to."""
    suffix = path.suffix.lower()
    if suffix in GLTF_SUFFIXES:
        with convert_parser_errors(suffix):
            return read_external_uris(read_bytes(path))
    return REFERENCE_READERS[suffix](read_bytes(path)) if suffix in REFERENCE_READERS else []


def resolve_dependencies(
    path: Path, names: Sequence[str], hash_cache: FileHashCache
) -> tuple[MeshDependencies, list[str]]:
    """Locate and hash the transitive dependencies of a mesh file.

    Args:
        path: The mesh file.
        names: The result of `read_dependency_names(path)`.
        hash_cache: A cache whose `find_references` is `read_dependency_names`.

    Returns:
        The dependencies that exist, and the file names of those that are missing.
    """
    dependencies: MeshDependencies = {}
    missing_names = []
    pending = [(path.parent, "", name) for name in names]
    while pending:
        directory, referrer, name = pending.pop()
        reference = strip_texture_options(name)
        if (parts := split_reference(name)) and not find_referenced_file(directory, reference):
            pending += [(directory, referrer, part) for part in parts]
            continue
        dependency_path = _find_dependency(directory, reference)
        if dependency_path is None:
            missing_names.append(PureWindowsPath(reference).name)
            continue
        is_ambiguous = name in dependencies and dependencies[name].path != dependency_path
        key = qualify_reference(name, referrer) if is_ambiguous else name
        if key not in dependencies:
            content_hash, nested_names = hash_cache.hash_file(dependency_path)
            dependencies[key] = MeshDependency(dependency_path, content_hash)
            pending += [(dependency_path.parent, name, nested_name) for nested_name in nested_names]
    return dependencies, missing_names


def _find_dependency(directory: Path, reference: str) -> Path | None:
    # Exporters write paths that are valid only on their own machine, and glTF paths are URIs.
    filename = PureWindowsPath(reference).name
    candidates = (
        (directory, reference),
        (directory, unquote(reference)),
        (directory, filename),
        (directory.parent / "materials" / "textures", filename),
    )
    return next(filter(None, (find_referenced_file(*candidate) for candidate in candidates)), None)
