"""Opens the dataset on which a run is evaluated, with the options that it was trained with."""

from pathlib import Path
from typing import Any

from egoview.core.data.scene_splits import get_single_split
from egoview.core.data.world import World
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.training.run_directory import Run
from egoview.envs.formats.filesystem import to_absolute_path
from egoview.envs.formats.manifest_search import find_held_out_split
from egoview.envs.formats.split_names import parse_split_name
from egoview.envs.worlds.loading import open_world
from egoview.envs.worlds.options import DataKeywords, WorldOrPath
from egoview.envs.worlds.registry import accepts_room_options, get_built_in_version, is_built_in

logger = get_logger(__name__)


def get_training_dataset(run: Run | None) -> str:
    """Return the path or the built-in name of the dataset that `run` was trained on.

    Raises:
        UsageError: There is no run, or it was trained on data from arrays or from a function.
        DataError: The path no longer exists.
    """
    data = run.config["data"]["source"].get("data") if run else None
    option = format_option("data", "PATH")
    if data is None:
        raise UsageError(f"{option} is required, because no run records a dataset to evaluate on")
    if not is_built_in(data) and not Path(data).exists():
        raise DataError(
            f"{data}: the run's dataset does not exist. If it has moved, pass {option}."
        )
    return str(data)


def open_evaluation_split(
    data: WorldOrPath | None, split: str | None, run: Run | None, overrides: DataKeywords
) -> tuple[World, str]:
    """Return the scenes to evaluate on, and the name of their split.

    Args:
        data: The dataset. None selects the run's.
        split: By default "test", or the only split of an open world. A path that is named like a
            held-out split, such as test.csv or data/test, is evaluated whole.
        run: Provides the options with which the dataset is opened.
        overrides: Options that take precedence over the run's.
    """
    if isinstance(data, World):
        if split is None and (single_split := get_single_split(data.splits)):
            return data, single_split
        return open_world(data, split or "test", **overrides), split or "test"

    keywords: dict[str, Any] = dict(run.config["data"]["source"]) if run else {}
    training_data = keywords.pop("data", None)
    if data is None:
        data = get_training_dataset(run)
        assert run is not None
        if is_built_in(data) and get_built_in_version(data) != run.config["data"]["version"]:
            logger.warning(
                f"The built-in {data} has changed since {run} was trained, so the run is "
                "evaluated on different scenes."
            )
    elif not accepts_room_options(data):
        keywords.pop("count", None)
        keywords.pop("furniture", None)
    keywords.update(overrides)
    if split is None and not is_built_in(data):
        path = to_absolute_path(data)
        if str(path) != training_data and (whole_split := find_held_out_split(path)):
            name = parse_split_name(path.name) if whole_split == "all" else None
            return open_world(data, whole_split, **keywords), name.split if name else whole_split
    return open_world(data, split or "test", **keywords), split or "test"
