"""The world of meshes, which a camera orbits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from egoview.core.arrays import Array, NDArray
from egoview.core.cache.asset_cache import AssetCache, Variant
from egoview.core.cache.blob_store import BlobStore
from egoview.core.data.embodiment import ORBIT_DISTANCE, Embodiment
from egoview.core.data.renderer import AssetRenderer
from egoview.core.data.world import World
from egoview.core.formatting import format_truncated_list
from egoview.core.geometry.cameras import compute_focal_length, make_orbit_cameras
from egoview.core.hashing import compute_hash
from egoview.core.runtime.logging_setup import get_logger
from egoview.envs.formats.dataset_index import DatasetIndex
from egoview.envs.formats.file_hashes import FileHashCache, read_verified_bytes
from egoview.envs.formats.mesh_dependencies import (
    MeshDependencies,
    read_dependency_names,
    resolve_dependencies,
)
from egoview.envs.formats.meshes import (
    DEFAULT_UP_AXES,
    decode_mesh,
    estimate_mesh_memory,
    validate_mesh_file_size,
)
from egoview.envs.worlds.asset_fingerprints import create_mesh_fingerprints
from egoview.envs.worlds.registry import WorldRequest
from egoview.envs.worlds.scene_files import build_scene_index, drop_unreadable_files

logger = get_logger(__name__)

MESH_CACHE_VERSION = 5
"""Increment this when a change alters the models or their images, so that caches are rebuilt."""
CONTENT_KEY_SALT = 3
"""Runs identify furnished rooms by hashes that include this value, so it must never change."""
MODEL_VARIANT = "model"


class MeshRenderer(AssetRenderer[AssetCache]):
    """Renders meshes that fit the unit sphere. Pose (0, 0) sees a mesh's front.

    Args:
        assets: The packed model of each scene.
        scene_hashes: The content hash of each scene.
    """

    kind = "meshes"
    has_layers = True
    has_faces = True

    def __init__(self, assets: AssetCache, scene_hashes: list[str]) -> None:
        super().__init__(assets)
        self.content_key = compute_hash(self.kind, scene_hashes, CONTENT_KEY_SALT, assets.hashes)
        self.cache_key = compute_hash(self.content_key, MESH_CACHE_VERSION)

    def render_images(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> Array:
        return self._rasterize(scene_ids, poses, size, fov, with_layers=False)["image"]

    def render_layers(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> dict[str, Array]:
        return self._rasterize(scene_ids, poses, size, fov, with_layers=True)

    def _rasterize(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float, with_layers: bool
    ) -> dict[str, Array]:
        from egoview.envs.rendering.mesh_packing import select_lod
        from egoview.envs.rendering.rasterizer import render_models

        lod = select_lod(ORBIT_DISTANCE / compute_focal_length(size[1], fov))
        buffer, offsets = self.buffers.get_buffer_and_offsets(scene_ids, MODEL_VARIANT)
        cameras = make_orbit_cameras(poses, ORBIT_DISTANCE)
        return render_models(buffer, offsets, cameras, size, fov, lod, with_layers=with_layers)

    def get_faces(self, scene_id: int) -> tuple[NDArray, NDArray | None]:
        from egoview.envs.rendering.model_format import LOD_COUNT, unpack_faces

        return unpack_faces(self.assets.get_buffer_from(scene_id, MODEL_VARIANT), LOD_COUNT - 1)


@dataclass(frozen=True)
class MeshFile:
    """A mesh file, with the materials and textures that it refers to."""

    path: Path
    file_hash: str
    dependencies: MeshDependencies
    up_axis: str

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def scene_hash(self) -> str:
        """The hash of the file together with its dependencies."""
        hashes = [dependency.content_hash for dependency in self.dependencies.values()]
        return compute_hash(self.file_hash, hashes) if hashes else self.file_hash


class MeshFileAssets(AssetCache):
    """The packed model of each mesh file."""

    def __init__(self, root: Path, mesh_files: Sequence[MeshFile]) -> None:
        keys = [f"{file.scene_hash}{file.suffix}/{file.up_axis}" for file in mesh_files]
        store = BlobStore("meshes", str(root), MESH_CACHE_VERSION, dataset=root)
        super().__init__(keys, store, "meshes")
        self._mesh_files = list(mesh_files)

    def get_item_name(self, index: int) -> str:
        return str(self._mesh_files[index].path)

    def estimate_memory(self, index: int, variant: Variant) -> float:
        file = self._mesh_files[index]
        dependency_paths = [dependency.path for dependency in file.dependencies.values()]
        return estimate_mesh_memory(file.path, dependency_paths)

    def build_assets(self, index: int, variant: Variant) -> dict[str, NDArray]:
        from egoview.envs.rendering.mesh_packing import pack_meshes

        file = self._mesh_files[index]
        dependency_bytes = {
            name: read_verified_bytes(dependency.path, dependency.content_hash)
            for name, dependency in file.dependencies.items()
        }
        meshes = decode_mesh(
            read_verified_bytes(file.path, file.file_hash),
            file.suffix,
            dependency_bytes,
            file.up_axis,
        )
        return {MODEL_VARIANT: pack_meshes(meshes)}


def load_world(request: WorldRequest) -> World:
    """Return the world of a dataset of mesh files, all of which are decoded now."""
    dataset_index = request.dataset_index
    assert dataset_index is not None
    mesh_files = _hash_mesh_files(dataset_index, request.options.up)
    assets = MeshFileAssets(dataset_index.root, list(mesh_files.values()))
    errors = assets.build_missing(range(len(mesh_files)), MODEL_VARIANT)
    drop_unreadable_files(dataset_index, mesh_files, errors)
    if errors:
        assets = MeshFileAssets(dataset_index.root, list(mesh_files.values()))
    scene_hashes = [file.scene_hash for file in mesh_files.values()]
    fingerprints = create_mesh_fingerprints(assets, MODEL_VARIANT, dataset_index.root)
    return World.from_parts(
        build_scene_index(dataset_index, scene_hashes, fingerprints),
        MeshRenderer(assets, scene_hashes),
        Embodiment(),
        source=request.source,
    )


def _hash_mesh_files(dataset_index: DatasetIndex, up_axis: str | None) -> dict[Path, MeshFile]:
    """Return the readable mesh files by relative path, and record the others as skipped."""
    root = dataset_index.root
    hash_cache = FileHashCache(root, read_dependency_names)
    mesh_files: dict[Path, MeshFile] = {}
    problems: list[str] = []

    def hash_mesh_file(file: Path) -> str:
        path = root / file
        validate_mesh_file_size(path)
        file_hash, dependency_names = hash_cache.hash_file(file)
        dependencies: MeshDependencies = {}
        if dependency_names:
            dependencies, missing_names = resolve_dependencies(path, dependency_names, hash_cache)
            # The glTF reader reports a missing buffer itself, if the scene needs it.
            missing_names = [name for name in missing_names if not name.lower().endswith(".bin")]
            if missing_names:
                problems.append(f"{file.as_posix()} lacks {missing_names[0]}")
        file_up_axis = up_axis or DEFAULT_UP_AXES[file.suffix.lower()]
        mesh_files[file] = MeshFile(path, file_hash, dependencies, file_up_axis)
        return mesh_files[file].scene_hash

    # Files are hashed in parallel, so only this result has them in the dataset's order.
    scene_hashes = hash_cache.hash_files(
        dataset_index.files, dataset_index.skip_file, hash_mesh_file
    )
    if problems:
        logger.warning(
            f"Some materials or textures in {root} are missing, so those surfaces are plain: "
            f"{format_truncated_list(problems, 3)}"
        )
    return {file: mesh_files[file] for file in scene_hashes}
