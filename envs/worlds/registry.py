"""The registry of world types. To add one, write its module and an entry in `WORLD_TYPES`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.world import World
from egoview.core.errors import DataError
from egoview.core.validation import PathLike
from egoview.envs.formats.filesystem import to_absolute_path
from egoview.envs.worlds.options import DataOptions

if TYPE_CHECKING:
    from egoview.envs.formats.dataset_index import DatasetIndex
    from egoview.envs.recordings.discovery import DiscoveredRecordings


@dataclass(frozen=True, kw_only=True)
class WorldRequest:
    """A validated request for a world. It has a built-in name, a dataset index or recordings.

    Attributes:
        source: The source that the world is to have.
        options: The data options, as the user gave them.
        built_in_name: The name of a built-in world.
        dataset_index: The scenes that were found at a path.
        recordings: The recordings with logs that were found at a path.
        seed: The seed of a built-in world.
        room_count: The number of rooms to generate.
        furniture: The meshes to furnish those rooms with.
    """

    source: DatasetSource
    options: DataOptions
    built_in_name: str | None = None
    dataset_index: "DatasetIndex | None" = None
    recordings: "DiscoveredRecordings | None" = None
    seed: int = 0
    room_count: int = 0
    furniture: World | None = None


@dataclass(frozen=True, kw_only=True)
class WorldType:
    """One type of world.

    Attributes:
        module_name: The module in this package, which is imported only when it is needed. It
            defines `load_world(request)`, and in a built-in world the generator's `VERSION`.
        detect_dataset: Returns whether the files of a request are of this type. None in a
            built-in world, which is requested by its name.
        default_room_count: The default `count`, in a type that accepts `count` and `furniture`.
    """

    module_name: str
    detect_dataset: Callable[[WorldRequest], bool] | None = None
    default_room_count: int | None = None

    @property
    def version(self) -> int:
        """The version of a built-in world's generator."""
        return self._import_module().VERSION

    def load_world(self, request: WorldRequest) -> World:
        """Return the whole world, with the split of each scene assigned."""
        return self._import_module().load_world(request)

    def _import_module(self) -> ModuleType:
        return import_module(f"{__package__}.{self.module_name}")


def _make_kind_detector(kind: str) -> Callable[[WorldRequest], bool]:
    return lambda request: request.dataset_index is not None and request.dataset_index.kind == kind


def _has_recordings(request: WorldRequest) -> bool:
    return request.recordings is not None


WORLD_TYPES = {
    "panoramas": WorldType(
        module_name="panoramas", detect_dataset=_make_kind_detector("panoramas")
    ),
    "meshes": WorldType(module_name="meshes", detect_dataset=_make_kind_detector("meshes")),
    "views": WorldType(module_name="view_sets", detect_dataset=_make_kind_detector("views")),
    "pan-tilt": WorldType(module_name="pan_tilt", detect_dataset=_has_recordings),
    "toys": WorldType(module_name="toys"),
    "rooms": WorldType(module_name="rooms", default_room_count=2000),
    "room-panoramas": WorldType(module_name="room_panoramas", default_room_count=5000),
}
BUILT_IN_NAMES = tuple(
    name for name, world_type in WORLD_TYPES.items() if world_type.detect_dataset is None
)
ROOM_WORLD_NAMES = tuple(
    name for name, world_type in WORLD_TYPES.items() if world_type.default_room_count
)


def detect_world_type(request: WorldRequest) -> WorldType:
    """Return the type that loads `request`."""
    if request.built_in_name is not None:
        return WORLD_TYPES[request.built_in_name]
    return next(
        world_type
        for world_type in WORLD_TYPES.values()
        if world_type.detect_dataset and world_type.detect_dataset(request)
    )


def is_built_in(data: object) -> bool:
    """Return whether `data` is the name of a built-in world. A `Path` never is."""
    return isinstance(data, str) and data in BUILT_IN_NAMES


def accepts_room_options(data: object) -> bool:
    """Return whether `data` names a built-in world that accepts `count` and `furniture`."""
    return isinstance(data, str) and data in ROOM_WORLD_NAMES


def get_built_in_version(name: str) -> int:
    """Return the current version of a built-in world's generator."""
    return WORLD_TYPES[name].version


def resolve_dataset_path(data: PathLike) -> Path:
    """Return the absolute path of a dataset.

    Raises:
        DataError: The path does not exist.
    """
    path = to_absolute_path(data)
    if path.exists():
        return path
    if path.is_symlink():
        raise DataError(f"{path}: is a broken symlink")
    raise DataError(
        f"{path}: no such file or directory, and not a built-in world ({', '.join(BUILT_IN_NAMES)})"
    )
