"""`egoview cache`."""

import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from egoview.core.cache.cleanup import CacheReport, scan_caches
from egoview.core.cache.directories import get_cache_root
from egoview.core.errors import UsageError
from egoview.core.validation import PathLike, validate_choice
from egoview.scripts.commands.base import command

CACHE_KINDS = ("meshes", "panoramas", "frames", "tables", "digests", "kernels", "sheets")
"""In addition, each built-in world has a kind with its own name."""


@dataclass(frozen=True)
class CacheCommand:
    """List the disk caches, or clear those that are not in use.

    Attributes:
        data: Select only the caches of this dataset, or of all datasets in this directory, even if
            it no longer exists.
        kind: Select only this kind of cache, as listed: meshes, frames, tables and so on.
        clear: Delete the selected caches, except those that a running program has open.
    """

    data: PathLike | None = None
    _: KW_ONLY
    kind: str | None = None
    clear: bool = False


@command(CacheCommand)
def cache(options: CacheCommand) -> CacheReport:
    """List or clear the disk caches.

    Returns:
        A dict with the cache root as "folder", the selected "caches", the "bytes" of those that
        remain, and "cleared_bytes".

    Raises:
        UsageError: `data` or `kind` is invalid.
    """
    from egoview.envs.worlds.registry import BUILT_IN_NAMES

    data = options.data
    if options.kind is not None:
        validate_choice("kind", options.kind, (*CACHE_KINDS, *BUILT_IN_NAMES))
    if data is not None and not (isinstance(data, str | os.PathLike) and os.fspath(data)):
        raise UsageError(f"data must be a path or the name of a built-in world, got {data!r}")

    def is_selected(kind: str, datasets: list[str]) -> bool:
        if options.kind not in (None, kind):
            return False
        if data is None:
            return True
        if data in BUILT_IN_NAMES:
            return data in datasets
        return any(_contains_dataset(data, dataset) for dataset in datasets)

    root = get_cache_root()
    caches = scan_caches(root, is_selected, options.clear)
    cleared_bytes = sum(info["bytes"] for info in caches if info["cleared"])
    return {
        "folder": str(root),
        "caches": caches,
        "bytes": sum(info["bytes"] for info in caches if not info["cleared"]),
        "cleared_bytes": cleared_bytes if options.clear else None,
    }


def _contains_dataset(data: PathLike, dataset: str) -> bool:
    """Return whether a cache's `dataset` is at or under the path `data`."""
    if not Path(dataset).is_absolute():
        return data == dataset
    selected_path = Path(data).expanduser()
    dataset_path = Path(dataset).resolve()
    # The cache of a single file is recorded under the file's directory.
    if selected_path.is_file() and dataset_path == selected_path.parent.resolve():
        return True
    return dataset_path.is_relative_to(selected_path.resolve())
