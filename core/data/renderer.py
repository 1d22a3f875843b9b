"""The interface of the part of a world that produces images."""

import copy
from abc import ABC, abstractmethod
from typing import Protocol, Self

from egoview.core.arrays import Array, NDArray
from egoview.core.cache.asset_cache import AssetCache, Variant
from egoview.core.data.overview_image import Overview


class Renderer(ABC):
    """Renders the scenes of a whole dataset, which it addresses by id.

    Arguments have been validated. Only `render_images` is required. A method that returns None
    leaves the result to `World`'s default.

    Attributes:
        kind: The name of the kind of scene, such as "meshes".
        cache_key: A hash of everything that the images depend on. With one, views are cached on
            disk.
        content_key: A hash of the scenes' sources, which unlike `cache_key` is the same in every
            release.
        has_layers: Whether `render_layers` is implemented.
        has_faces: Whether `get_faces` is implemented.
        is_photographic: Whether scenes are stored as images, rather than as geometry.
    """

    kind = "custom"
    cache_key: str | None = None
    content_key: str | None = None
    has_layers = False
    has_faces = False
    is_photographic = False

    @abstractmethod
    def render_images(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> Array:
        """Return uint8 RGB images (N, height, width, 3) of `scene_ids` (N,) from `poses` (N, P)."""

    def render_layers(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> dict[str, Array]:
        """Return "image", "depth" and "masks", as `World.render_layers` describes them."""
        raise NotImplementedError

    def get_faces(self, scene_id: int) -> tuple[NDArray, NDArray | None]:
        """Return the corners (F, 3, 3) of a scene's coarsest triangles, and any corner colors."""
        raise NotImplementedError

    def prepare_scenes(self, scene_ids: NDArray) -> None:  # noqa: B027
        """Build in advance whatever the first rendering of these scenes would build."""

    def compute_effective_fov(
        self, size: tuple[int, int], fov: float, image_fov: float | None
    ) -> float | None:
        """See `World.compute_effective_fov`."""
        return fov

    def get_object_names(self, scene_id: int) -> list[str] | None:
        """Return the name of each value in a scene's masks."""
        return None

    def render_overview(
        self, scene_id: int, poses: NDArray, size: tuple[int, int], fov: float
    ) -> Overview | None:
        """Return an image of a whole scene, with the outline of the glimpse at each of `poses`."""
        return None

    def get_image_hashes(self, scene_ids: NDArray) -> list[list[str]] | None:
        """Return for each scene the hashes of the separate images that it consists of."""
        return None

    def get_recording_hashes(self, scene_ids: NDArray) -> list[str] | None:
        """Return for each scene the hash of the recorded clip that it was made from."""
        return None


class AssetBuffers(Protocol):
    """The inputs of a rendering kernel: an `AssetCache`, or its copy on a GPU."""

    def get_buffer_and_offsets(self, indices: Array, variant: Variant) -> tuple[Array, Array]:
        """Return the buffer of 32-bit words, and the offset of each item's asset in it."""

    def get_shared_buffer(self, buffer: NDArray) -> Array:
        """Return `buffer`, which all the items share, in the same memory as the assets."""


class AssetRenderer[Assets: AssetCache](Renderer):
    """A renderer whose kernels read from an `AssetCache`, and can therefore run on a GPU.

    Attributes:
        assets: The cache in host memory.
        buffers: What the kernels read, which is `assets` unless this is a copy for a GPU.
    """

    def __init__(self, assets: Assets) -> None:
        self.assets = assets
        self.buffers: AssetBuffers = assets

    def with_buffers(self, buffers: AssetBuffers) -> Self:
        """Return a copy whose kernels read from `buffers`."""
        renderer = copy.copy(self)
        renderer.buffers = buffers
        return renderer
