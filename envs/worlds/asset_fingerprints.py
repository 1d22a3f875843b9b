"""The fingerprints of panoramas and meshes, computed from their cached assets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.asset_cache import AssetCache, Variant
from egoview.core.data.fingerprints import (
    PANORAMA_KIND,
    PANORAMA_THUMBNAIL_SIZE,
    FingerprintKind,
    compute_panorama_fingerprints,
    create_thumbnail,
)
from egoview.core.data.frames import Frames
from egoview.core.data.mesh_fingerprints import MESH_KIND
from egoview.core.hashing import compute_hash
from egoview.envs.formats.fingerprint_cache import DatasetFingerprints
from egoview.envs.rendering.mipmaps import unpack_mip_level

FINGERPRINT_MIP_WIDTH = 90
"""This level is built together with the default one."""


def create_panorama_fingerprints(assets: AssetCache, root: Path | None) -> DatasetFingerprints:
    """Return the fingerprints of the panoramas whose mip levels are in `assets`."""
    return _create_fingerprints(PANORAMA_KIND, partial(_compute_panoramas, assets), assets, root)


def create_mesh_fingerprints(
    assets: AssetCache, variant: Variant, root: Path
) -> DatasetFingerprints:
    """Return the fingerprints of the packed models that are `variant` of `assets`."""
    return _create_fingerprints(MESH_KIND, partial(_compute_meshes, assets, variant), assets, root)


def _create_fingerprints(
    kind: FingerprintKind,
    compute_vectors: Callable[[], NDArray],
    assets: AssetCache,
    root: Path | None,
) -> DatasetFingerprints:
    # The name of the store is a hash that includes the version of its assets.
    content_key = compute_hash(assets.store.path.name, assets.hashes)
    scene_bounds = np.arange(len(assets.hashes) + 1)
    return DatasetFingerprints(kind, compute_vectors, scene_bounds, root, content_key)


def _compute_panoramas(assets: AssetCache) -> NDArray:
    def read_thumbnails(scene_ids: NDArray) -> NDArray:
        images = map(unpack_mip_level, assets.get_blobs(scene_ids, FINGERPRINT_MIP_WIDTH))
        return np.array([create_thumbnail(image, PANORAMA_THUMBNAIL_SIZE) for image in images])

    scene_ids = np.arange(len(assets.hashes))
    return compute_panorama_fingerprints(
        Frames(read_thumbnails, scene_ids, PANORAMA_THUMBNAIL_SIZE)
    )


def _compute_meshes(assets: AssetCache, variant: Variant) -> NDArray:
    from egoview.envs.worlds.model_fingerprints import compute_model_fingerprint

    models = assets.get_blobs(np.arange(len(assets.hashes)), variant)
    return np.array([compute_model_fingerprint(model) for model in models])
