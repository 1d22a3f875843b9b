"""`World`: labeled scenes, and a camera that moves in them."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import Array, NDArray, get_array_namespace
from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.embodiment import Embodiment, HookEmbodiment, sample_sphere_angles
from egoview.core.data.overview_image import Overview, tile_views
from egoview.core.data.renderer import AssetRenderer, Renderer
from egoview.core.data.scene_index import EMPTY_SCENE_INDEX, SceneIndex
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.data.training_hashes import parse_frame_ranges
from egoview.core.errors import UsageError
from egoview.core.geometry.pose_layout import PoseLayout
from egoview.core.hashing import compute_hash
from egoview.core.validation import Size, validate_fov, validate_image_size

if TYPE_CHECKING:
    import torch

HASHED_VIEW_COUNT = 8
"""A scene without a content hash is identified by a hash of this many small views."""
HASHED_VIEW_SIZE = 16
_SCENE_INDEX_FIELDS = ("names", "classes", "labels", "hashes", "splits", "ids", "skipped")
"""The fields of `SceneIndex` that are also attributes of `World`."""
_DERIVED_ATTRIBUTES = ("embodiment", "_base_embodiment", "_device_world", "_fits_on_device")
"""The cached properties of `World`, which depend on its scenes, its device and its process."""

type ViewSplitter = Callable[[World, str], World | None]
"""Returns the same scenes with only one split's views, or None if a scene has no view in it."""


class _MissingRenderer(Renderer):
    """The renderer of a subclass of `World`, which renders by overriding `draw` instead."""

    def render_images(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> Array:
        raise UsageError("a subclass of World must implement draw(ids, poses, size, fov)")


class World:
    """Labeled scenes, and a camera that moves in them.

    A world is a facade over three parts: a `SceneIndex`, a `Renderer` and an `Embodiment`. It knows
    nothing of episodes, does not change after construction, and has only batched methods.

    To define your own, subclass it, call `super().__init__` and override `draw`. The camera orbits
    each scene unless you also override `cameras`. For another embodiment, override `start` and
    `move`, and set `pose_names`, `move_names` and `fastest`. A pose ends with azimuth and
    elevation in degrees, and a move with their changes. A camera that walks has x and z before the
    angles of a pose, and a step in meters before those of a move. It also sets `default_stride`,
    returns None from `viewpoints`, and may override `places` and `overview`.

    Args:
        names: The name of each scene.
        classes: The class names.
        labels: For each scene, an index into `classes`, or -1. By default, all are -1.
        hashes: For each scene, a hash of its content, by which duplicates and leakage are found.

    Attributes:
        names, classes, labels, hashes, splits, ids, skipped: The fields of `scene_index`.
        kind: The kind of scene, such as "meshes".
        source: The arguments with which `open_world` opens the same data again.
        version: The version of the generator, in a built-in world.
        cache_key: A hash of everything that `draw` depends on. With one, views are cached on disk.
        output_device: The device on which `render` returns tensors, or None for NumPy arrays.
        view_splitter: How to split the views of each scene, in a world that can do so.
    """

    scene_index: SceneIndex = EMPTY_SCENE_INDEX
    scene_renderer: Renderer = _MissingRenderer()
    _embodiment_part: Embodiment | None = None
    """None in a subclass, whose methods and class attributes define its embodiment."""

    names: list[str]
    classes: list[str]
    labels: NDArray
    hashes: list[str]
    splits: NDArray
    ids: NDArray
    skipped: list[SkippedFile]

    kind = Renderer.kind
    version: int | None = None
    cache_key: str | None = None
    output_device: "torch.device | None" = None
    view_splitter: ViewSplitter | None = None

    # A subclass may set these. `Embodiment` documents them, with `fastest` as `max_command` and
    # `place_count` as `cell_count`.
    pose_names = Embodiment.layout.pose_names
    move_names = Embodiment.layout.action_names
    fastest = Embodiment.max_command
    place_count = Embodiment.cell_count
    default_grid = Embodiment.default_grid
    default_window = Embodiment.default_window
    default_stride = Embodiment.default_stride
    tilt_range = Embodiment.tilt_range
    azimuth_range = Embodiment.azimuth_range
    elevation_range = Embodiment.elevation_range

    def __init__(
        self,
        names: Sequence[str],
        classes: Sequence[str] = (),
        labels: ArrayLike | None = None,
        hashes: Sequence[str] = (),
    ) -> None:
        self._set_scene_index(SceneIndex.create(names, classes, labels, hashes))
        self.source: DatasetSource = {}

    @staticmethod
    def from_parts(
        scene_index: SceneIndex,
        renderer: Renderer,
        embodiment: Embodiment,
        *,
        source: DatasetSource | None = None,
        version: int | None = None,
        view_splitter: ViewSplitter | None = None,
    ) -> "World":
        """Return the world that consists of these parts. The keywords are its attributes."""
        world = World.__new__(World)
        world._set_scene_index(scene_index)
        world.scene_renderer = renderer
        world._embodiment_part = embodiment
        world.kind = renderer.kind
        world.cache_key = renderer.cache_key
        world.source = source or {}
        world.version = version
        world.view_splitter = view_splitter
        world.pose_names = embodiment.layout.pose_names
        world.move_names = embodiment.layout.action_names
        world.fastest = embodiment.max_command
        world.place_count = embodiment.cell_count
        world.default_grid = embodiment.default_grid
        world.default_window = embodiment.default_window
        world.default_stride = embodiment.default_stride
        world.tilt_range = embodiment.tilt_range
        world.azimuth_range = embodiment.azimuth_range
        world.elevation_range = embodiment.elevation_range
        return world

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<World of {self.kind}: {len(self)} scenes, {len(self.classes)} classes>"

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep `scene_index` consistent when user code assigns a field such as `splits`."""
        if name in _SCENE_INDEX_FIELDS:
            self.scene_index = replace(self.scene_index, **{name: value})
            self._clear_derived_attributes()
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return `self`: worlds do not change, and Gymnasium deep-copies its arguments."""
        return self

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key not in _DERIVED_ATTRIBUTES}

    @property
    def title(self) -> str:
        """The name of this world in messages."""
        return str(self.source.get("data", "the world"))

    @property
    def is_photographic(self) -> bool:
        """Whether the scenes are stored as images, rather than as geometry."""
        return self.scene_renderer.is_photographic

    @property
    def is_split_by_view(self) -> bool:
        """Whether every split has the same scenes, each with a part of its views."""
        return self.source.get("split_by") == "view"

    @property
    def has_faces(self) -> bool:
        """Whether `get_faces` is available."""
        return self.scene_renderer.has_faces

    @cached_property
    def embodiment(self) -> Embodiment:
        """How the camera moves in this world's scenes, including a subclass's overrides."""
        if self._embodiment_part is not None:
            return self._base_embodiment
        return HookEmbodiment(
            hooks=self,
            layout=self._base_embodiment.layout,
            scene_index=self.scene_index,
            max_command=self.fastest,
            cell_count=self.place_count,
            default_grid=self.default_grid,
            default_window=self.default_window,
            default_stride=self.default_stride,
            tilt_range=self.tilt_range,
            azimuth_range=self.azimuth_range,
            elevation_range=self.elevation_range,
        )

    @cached_property
    def _base_embodiment(self) -> Embodiment:
        """The embodiment that implements the motion methods that are not overridden."""
        if self._embodiment_part is not None:
            return replace(self._embodiment_part, scene_index=self.scene_index)
        layout = PoseLayout.from_names(tuple(self.pose_names), tuple(self.move_names))
        return Embodiment(layout=layout, scene_index=self.scene_index)

    # Copies

    def select(self, scenes: ArrayLike) -> Self:
        """Return a world of only the scenes at the indices `scenes`. It shares this one's caches.

        Raises:
            UsageError: `scenes` is not a one-dimensional array of valid indices.
        """
        return self._with_scene_index(self.scene_index.select(scenes))

    def with_splits(self, splits: NDArray) -> Self:
        """Return a copy in which the split of each scene is `splits` (N,)."""
        return self._with_scene_index(replace(self.scene_index, splits=splits))

    def to(self, device: "str | torch.device | None") -> Self:
        """Return the same world with tensors on `device`, or with NumPy arrays if it is None."""
        if device is not None:
            from egoview.core.runtime.devices import select_device

            device = select_device(device)
        if device == self.output_device:
            return self
        world = self._with_scene_index(self.scene_index)
        world.output_device = device
        return world

    def _with_scene_index(self, scene_index: SceneIndex) -> Self:
        world = copy.copy(self)
        world._set_scene_index(scene_index)
        return world

    def _set_scene_index(self, scene_index: SceneIndex) -> None:
        self.scene_index = scene_index
        vars(self).update({name: vars(scene_index)[name] for name in _SCENE_INDEX_FIELDS})
        self._clear_derived_attributes()

    def _clear_derived_attributes(self) -> None:
        for name in _DERIVED_ATTRIBUTES:
            vars(self).pop(name, None)

    def get_device_world(self, size: tuple[int, int], fov: float) -> Self | None:
        """Return a copy whose `ids`, `draw` and `embodiment` use tensors on `output_device`.

        Returns None if this world has no GPU kernels, or if the assets that images of this `size`
        and `fov` need do not fit on the device.
        """
        if self.output_device is None or (world := self._device_world) is None:
            return None
        if (size, fov) not in self._fits_on_device:
            from egoview.core.data.device_assets import AssetsTooLargeError
            from egoview.core.tensors import copy_to_device

            scene_indices = copy_to_device(np.zeros(1, np.int64), self.output_device)
            uniform_samples = copy_to_device(np.zeros((1, 2)), self.output_device)
            try:  # Rendering one view copies the assets of all the scenes.
                poses = world.start(scene_indices, uniform_samples)
                world.draw(world.ids[scene_indices], poses, size, fov)
                self._fits_on_device[size, fov] = True
            except AssetsTooLargeError:
                self._fits_on_device[size, fov] = False
        return world if self._fits_on_device[size, fov] else None

    @cached_property
    def _fits_on_device(self) -> dict[tuple[tuple[int, int], float], bool]:
        return {}

    @cached_property
    def _device_world(self) -> Self | None:
        from egoview.core.data.device_assets import DeviceAssetCache
        from egoview.core.runtime import devices
        from egoview.core.tensors import copy_to_device

        device, renderer = self.output_device, self.scene_renderer
        if device is None or not len(self) or not isinstance(renderer, AssetRenderer):
            return None
        if not devices.supports_cuda_kernels(device):
            return None
        buffers = DeviceAssetCache(renderer.assets, self.ids, device)
        device_ids: Array = copy_to_device(self.ids, device)
        world = self.to(None)._with_scene_index(replace(self.scene_index, ids=device_ids))
        world.scene_renderer = renderer.with_buffers(buffers)
        world._embodiment_part = self._base_embodiment.with_buffers(buffers)
        return world

    # Rendering

    def render(
        self, scenes: ArrayLike, poses: ArrayLike, size: Size = 64, fov: float = 60
    ) -> Array:
        """Render one image for each scene and pose.

        Args:
            scenes: (N,) scene indices.
            poses: (N, P), with the columns that `pose_names` names.
            size: The side of a square image in pixels, or (height, width).
            fov: The horizontal field of view in degrees.

        Returns:
            uint8 RGB (N, height, width, 3): a NumPy array, or a tensor on `output_device`.

        Raises:
            UsageError: An argument has the wrong shape or is out of range.
        """
        return self._render(scenes, poses, size, fov, with_layers=False)["image"]

    def render_layers(
        self, scenes: ArrayLike, poses: ArrayLike, size: Size = 64, fov: float = 60
    ) -> dict[str, Array]:
        """Render images with depth and instance segmentation. The arguments are as in `render`.

        Returns:
            "image" as from `render`; "depth", float32 (N, height, width), along the optical axis;
            and "masks", uint8 (N, height, width), which index `objects(scene)`. Depth and masks
            are 0 in the background.

        Raises:
            UsageError: The world has no geometry, or an argument is invalid.
        """
        return self._render(scenes, poses, size, fov, with_layers=True)

    def _render(
        self, scenes: Array, poses: Array, size: Size, fov: float, with_layers: bool
    ) -> dict[str, Array]:
        size, fov = validate_image_size(size), validate_fov(fov)
        if self.output_device is not None:
            from egoview.core.runtime.devices import explain_out_of_memory

            with explain_out_of_memory("the number of views in one call, or their size"):
                return self._render_tensors(scenes, poses, size, fov, with_layers)
        scene_ids = self.ids[self.scene_index.validate_indices(scenes)]
        poses = self.embodiment.layout.validate_poses(poses, len(scene_ids))
        return self._draw_outputs(scene_ids, poses, size, fov, with_layers)

    def _render_tensors(
        self, scenes: Array, poses: Array, size: tuple[int, int], fov: float, with_layers: bool
    ) -> dict[str, Array]:
        from egoview.core.data.device_assets import are_valid_tensors
        from egoview.core.tensors import copy_to_device

        assert self.output_device is not None
        to_device = partial(copy_to_device, device=self.output_device)
        device_world = self.get_device_world(size, fov)
        if device_world is None or not len(scenes):
            outputs = self.to(None)._render(scenes, poses, size, fov, with_layers)
            return {name: to_device(output) for name, output in outputs.items()}
        layout = self.embodiment.layout
        if not are_valid_tensors(scenes, poses, len(self), layout.pose_width):
            scenes = self.validate_scene_indices(scenes)
            poses = layout.validate_poses(poses, len(scenes))
        scene_ids = device_world.ids[to_device(scenes).long()]
        poses = to_device(poses).detach().double()
        return device_world._draw_outputs(scene_ids, poses, size, fov, with_layers)

    def _draw_outputs(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float, with_layers: bool
    ) -> dict[str, Array]:
        if with_layers:
            return self.draw_layers(scene_ids, poses, size, fov)
        if not len(scene_ids):
            return {"image": np.zeros((0, *size, 3), np.uint8)}
        return {"image": self.draw(scene_ids, poses, size, fov)}

    def draw(self, ids: Array, poses: Array, size: tuple[int, int], fov: float) -> Array:
        """Render from validated arguments. A subclass must override this.

        Args:
            ids: (N,) scene ids, which are indices into the whole dataset even after `select`.
            poses: (N, P) float64.
            size: (height, width).
            fov: The horizontal field of view in degrees.

        Returns:
            A NumPy array of uint8 RGB, (N, height, width, 3).
        """
        return self.scene_renderer.render_images(ids, poses, size, fov)

    def draw_layers(
        self, ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> dict[str, Array]:
        """Return the result of `render_layers` for the arguments of `draw`."""
        if not self.scene_renderer.has_layers:
            raise UsageError(f"{self.title} has no depth or masks. Only meshes and rooms do.")
        return self.scene_renderer.render_layers(ids, poses, size, fov)

    def objects(self, scene: int) -> list[str]:
        """Return the name of each value in the masks of the scene at index `scene`."""
        object_names = self.scene_renderer.get_object_names(self.ids[scene])
        return object_names or ["nothing", self.names[scene]]

    def get_faces(self, scene: int) -> tuple[NDArray, NDArray | None]:
        """Return the corners (F, 3, 3) of a mesh's coarsest triangles, and any corner colors."""
        return self.scene_renderer.get_faces(self.ids[scene])

    def prepare(self) -> None:
        """Build in advance whatever the first rendering of each scene would build."""
        self.scene_renderer.prepare_scenes(self.ids)

    def overview(
        self, scene: int, grid: NDArray, poses: NDArray, size: tuple[int, int], fov: float
    ) -> Overview:
        """Return an image of a whole scene, with the outline of the glimpse at each of `poses`.

        By default, it tiles the views from `grid` (V, 2).
        """
        scene_id = self.ids[scene]
        if overview := self.scene_renderer.render_overview(scene_id, poses, size, fov):
            return overview
        sets = self.embodiment.get_viewpoints(grid)
        viewpoints = grid if sets is None else sets.pose_sets[sets.set_indices[scene_id]]
        scenes = np.full(len(viewpoints), scene)
        render_views = partial(self.to(None).render, scenes, viewpoints, fov=fov)
        return tile_views(render_views, viewpoints, poses)

    def compute_effective_fov(
        self, size: tuple[int, int], fov: float, image_fov: float | None
    ) -> float | None:
        """Return the degrees that an image rendered with `fov` really spans, or None if unknown.

        `image_fov` is the field of view that the user states for the dataset's photographs.
        """
        return self.scene_renderer.compute_effective_fov(size, fov, image_fov)

    def validate_output(self, size: tuple[int, int], fov: float) -> None:
        """Check that a subclass's `draw` returns the right type, dtype and shape.

        Raises:
            UsageError: It does not, or it fails.
        """
        if self._embodiment_part is not None or not len(self):
            return
        scenes = np.zeros(2, np.int64)
        poses = self.start(scenes, np.array([[0.0, 0.5], [0.5, 0.5]]))
        expected_shape = (2, *size, 3)
        requirement = (
            f"given 2 scenes, poses of shape {poses.shape}, size={size} and fov={fov:g}, a world "
            f"must draw a NumPy array of uint8 {expected_shape}"
        )
        try:
            images = self.draw(self.ids[scenes], poses, size, fov)
        except (TypeError, IndexError, ValueError) as error:
            raise UsageError(f"{requirement}, but it raised: {error}") from error
        if not isinstance(images, np.ndarray):
            raise UsageError(f"{requirement}, got {type(images).__name__}")
        if (images.dtype, images.shape) != (np.uint8, expected_shape):
            raise UsageError(f"{requirement}, got {images.dtype} {images.shape}")

    def validate_scene_indices(self, scene_indices: ArrayLike) -> NDArray:
        """Return `scene_indices` as int64 (N,), after checking that they are in range."""
        return self.scene_index.validate_indices(scene_indices)

    # Motion. Users call and override these methods. The package calls `embodiment` instead.

    def start(self, scenes: Array, draws: Array) -> Array:
        """Return valid initial poses (N, P).

        Args:
            scenes: (N,) scene indices.
            draws: (N, 2) uniform samples in [0, 1), which determine the poses.
        """
        if self._embodiment_part is not None:
            return self._base_embodiment.sample_initial_poses(scenes, draws)
        # A subclass's `move` decides which poses are valid.
        poses = sample_sphere_angles(draws)
        return self.move(scenes, poses, get_array_namespace(poses).zeros_like(poses))

    def move(self, scenes: Array, poses: Array, moves: Array) -> Array:
        """Return the poses (N, P) that moves lead to.

        Args:
            scenes: (N,) scene indices.
            poses: (N, P), with the columns that `pose_names` names.
            moves: (N, A), with the columns that `move_names` names.
        """
        return self._base_embodiment.apply_action(scenes, poses, moves)

    def moved(self, before: Array, after: Array) -> Array:
        """Return the moves (N, A) that lead from the poses `before` to the poses `after`."""
        return self._base_embodiment.compute_actions(before, after)

    def cameras(self, scenes: Array, poses: Array) -> Array:
        """Return the camera-to-world matrices (N, 4, 4) of `poses`, in OpenCV's axes."""
        return self._base_embodiment.get_cameras(scenes, poses)

    def places(self, poses: Array) -> Array:
        """Return the index (N,), below `place_count`, of the novelty cell of each pose."""
        return self._base_embodiment.get_cell_indices(poses)

    def viewpoints(self, grid: NDArray) -> tuple[list[NDArray], NDArray] | None:
        """Return the `ViewpointSets` of a task with this `grid` (V, 2), or None for any pose."""
        return self._base_embodiment.get_viewpoints(grid)

    # Detection of train/test leakage

    def get_scene_hashes(self) -> list[list[str]]:
        """Return for each scene the hashes of its content. A run stores those it trained on."""
        return (
            self.scene_renderer.get_image_hashes(self.ids)
            or [[scene_hash] for scene_hash in self.hashes]
            or self._compute_view_hashes()
        )

    def _compute_view_hashes(self) -> list[list[str]]:
        """Return a hash of a few views of each scene, but none for scenes that look the same."""
        world = self.to(None)
        fractions = np.arange(HASHED_VIEW_COUNT) / HASHED_VIEW_COUNT
        uniform_samples = np.c_[fractions, (5 * fractions + 0.5) % 1]
        view_hashes = []
        for scene in range(len(self)):
            scenes = np.full(HASHED_VIEW_COUNT, scene)
            images = world.render(scenes, world.start(scenes, uniform_samples), HASHED_VIEW_SIZE)
            view_hashes.append(compute_hash(images))
        counts = Counter(view_hashes)
        return [[view_hash] if counts[view_hash] == 1 else [] for view_hash in view_hashes]

    def get_clip_hashes(self) -> list[list[str]]:
        """Return for each scene the hashes that clips of it have."""
        recording_hashes = self.scene_renderer.get_recording_hashes(self.ids)
        # When views are split, every split has a part of every recording.
        if recording_hashes is None or self.is_split_by_view:
            return [self.hashes[scene : scene + 1] for scene in range(len(self))]
        return [list(pair) for pair in zip(self.hashes, recording_hashes, strict=True)]

    def get_seen_mask(self, training_hashes: Set[str]) -> NDArray:
        """Return whether a run with these `training_hashes` saw each scene (N,), or a clip of it.

        A majority of a scene's images is enough, so that adding a view does not make it unseen.
        """
        seen_clip_hashes = {*training_hashes, *parse_frame_ranges(training_hashes)}

        def is_seen(scene_hashes: set[str], clip_hashes: list[str]) -> bool:
            if 2 * len(training_hashes & scene_hashes) > len(scene_hashes):
                return True
            return bool(scene_hashes) and not seen_clip_hashes.isdisjoint(clip_hashes)

        scene_hash_sets = map(set, self.get_scene_hashes())
        return np.array(list(map(is_seen, scene_hash_sets, self.get_clip_hashes(), strict=True)))
