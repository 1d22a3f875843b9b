"""`egoview inspect`."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from egoview.core.cache.directories import CacheDirectory
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.hashing import compute_hash
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.training.run_directory import validate_output_path
from egoview.core.validation import PathLike
from egoview.envs.worlds.options import DataOptions
from egoview.scripts.commands.base import command
from egoview.scripts.reporting.summaries import (
    ClipsSummary,
    DatasetSummary,
    GroupingSummary,
    WorldSummary,
)

if TYPE_CHECKING:
    from egoview.core.data.clips import Clips
    from egoview.core.data.relations import Relation
    from egoview.core.data.world import World
    from egoview.envs.recordings.discovery import DiscoveredRecordings
    from egoview.envs.worlds.options import WorldOrPath

logger = get_logger(__name__)

PREVIEW_FRAME_SIZE = (72, 96)
PREVIEW_FILENAME = "contact-sheet.png"
UNSUPPORTED_PREVIEW_SUFFIXES = (".jpg", ".jpeg", ".pdf", ".svg", ".html")
SPLIT_DISPLAY_ORDER = ("train", "val", "test", "twin", "gap", "all")
MAX_EXAMPLE_COUNT = 5
"""The number of groups that are listed for each reason, and of members for each group."""


@dataclass(frozen=True)
class InspectCommand(DataOptions):
    """Summarize a dataset's classes, splits and skipped files, and draw a preview image.

    Attributes:
        data: The dataset: a directory or file of panoramas, meshes, object views or recordings, a
            CSV file that lists them, or the built-in toys, rooms or room-panoramas.
        out: A new PNG file or directory for the preview image. By default it is put in the cache.
    """

    data: "WorldOrPath | Clips"
    _: KW_ONLY
    out: PathLike | None = None


@command(InspectCommand)
def inspect(options: InspectCommand) -> WorldSummary | ClipsSummary:
    """Summarize a dataset.

    Returns:
        The dict that `--json` prints. "sheet" is the path of the preview image.

    Raises:
        UsageError: An option is invalid, or `out` is in use.
        DataError: The dataset cannot be read.
    """
    from egoview.core.data.clips import Clips
    from egoview.envs.recordings.options import parse_log_options
    from egoview.envs.video.loading import detect_recordings_at
    from egoview.envs.worlds.loading import open_world

    data = options.data
    if isinstance(data, Clips):
        return _inspect_clips(data, _resolve_preview_path(options.out, data.source))
    parse_log_options(options)  # Rejects invalid values before any file is read.
    if recordings := detect_recordings_at(data, options, options.kind):
        return _inspect_recordings(recordings, options)
    world = open_world(data, **options.get_data_keywords())
    return _inspect_world(world, _resolve_preview_path(options.out, world.source))


def _resolve_preview_path(output_path: PathLike | None, source: Mapping[str, object]) -> Path:
    """Return the PNG file to write for the dataset that `source` describes."""
    data_path = str(source["data"]) if "data" in source else None
    if output_path is None:
        cache_directory = CacheDirectory("sheets", compute_hash(source), data_path)
        return cache_directory.register_file(PREVIEW_FILENAME)
    path = validate_output_path(output_path, data_path)
    if path.suffix.lower() in UNSUPPORTED_PREVIEW_SUFFIXES:
        raise UsageError(f"out must be a PNG file or a directory, got {path.name}")
    return path if path.suffix.lower() == ".png" else path / PREVIEW_FILENAME


def _summarize_dataset(
    dataset: "World | Clips",
    labels: Sequence[int],
    relations: Sequence["Relation"],
    preview_path: Path,
) -> DatasetSummary:
    """`labels` and `dataset.splits` have an entry per scene of a world, or per frame of clips."""
    splits = dataset.splits.tolist()
    split_counts = Counter(splits)
    class_counts = Counter(zip(labels, splits, strict=True))
    split_names = [name for name in SPLIT_DISPLAY_ORDER if name in split_counts]
    return {
        "kind": dataset.kind,
        "scenes": len(dataset),
        "classes": dataset.classes,
        "unlabelled": int((dataset.labels < 0).sum()),
        "splits": {split: split_counts[split] for split in split_names},
        "per_class": {
            class_name: {split: class_counts[label, split] for split in split_names}
            for label, class_name in enumerate(dataset.classes)
        },
        "grouping": _summarize_grouping(relations, set(dataset.names)),
        "skipped": [{"file": entry.file, "reason": entry.reason} for entry in dataset.skipped],
        "sheet": str(preview_path),
    }


def _summarize_grouping(relations: Sequence["Relation"], names: set[str]) -> list[GroupingSummary]:
    """Return, for each reason, the groups that it forms among the scenes with these `names`."""
    from egoview.core.data.scene_splits import compute_split_groups

    names_by_reason: dict[str, list[str]] = defaultdict(list)
    for reason, *pair in relations:
        if names.issuperset(pair):
            names_by_reason[reason] += pair
    summaries: list[GroupingSummary] = []
    for reason, members in names_by_reason.items():
        roots = compute_split_groups(members, [str(index // 2) for index in range(len(members))])
        groups = defaultdict(list)
        for name, root in dict(zip(members, roots, strict=True)).items():
            groups[root].append(name)
        examples = [group[:MAX_EXAMPLE_COUNT] for group in groups.values()][:MAX_EXAMPLE_COUNT]
        summaries.append(
            {
                "reason": reason,
                "groups": len(groups),
                "scenes": len(set(members)),
                "examples": examples,
            }
        )
    return summaries


def _inspect_world(world: "World", preview_path: Path) -> WorldSummary:
    from egoview.scripts.reporting.world_preview import write_world_preview

    preview_path.parent.mkdir(parents=True, exist_ok=True)
    write_world_preview(preview_path, world)
    summary = _summarize_dataset(
        world, world.labels.tolist(), world.scene_index.relations, preview_path
    )
    return {**summary, "grid": list(world.embodiment.default_grid)}


def _inspect_recordings(
    recordings: "DiscoveredRecordings", options: InspectCommand
) -> ClipsSummary:
    from egoview.envs.video.loading import load_recorded_clips

    log_keywords = options.get_log_keywords()
    for name in options.get_data_keywords():
        if name != "kind" and name not in log_keywords:
            logger.warning(f"{format_option(name)} has no effect on recordings, and is ignored.")
    source = {"data": str(recordings.path), **log_keywords}
    preview_path = _resolve_preview_path(options.out, source)
    clips = load_recorded_clips(recordings, options, PREVIEW_FRAME_SIZE)
    summary = _inspect_clips(clips, preview_path)
    logs = [recording.log for recording in recordings.recordings if recording.log]
    axes_warnings = list(dict.fromkeys(log.axes_warning for log in logs if log.axes_warning))
    if axes_warnings and (turning := summary["turning"]):
        turning["warnings"] = [*axes_warnings, *turning["warnings"]]
        turning["verdict"] = " ".join([*axes_warnings, turning["verdict"]])
    summary["columns"] = dict(ChainMap(*(log.column_names_by_role for log in logs)))
    summary["unused"] = recordings.unused_columns
    summary["camera"] = ", ".join(recordings.selected_cameras) or None
    summary["cameras"] = recordings.camera_names
    summary["notes"] = recordings.notes
    return summary


def _inspect_clips(clips: "Clips", preview_path: Path) -> ClipsSummary:
    from egoview.envs.recordings.optical_flow_check import check_turns_against_flow
    from egoview.scripts.reporting.clips_preview import write_clips_preview

    flow_check = check_turns_against_flow(clips)
    preview_path.parent.mkdir(parents=True, exist_ok=True)
    write_clips_preview(preview_path, clips, flow_check)
    frame_indices, next_frame_indices = clips.pairs()
    frame_intervals = clips.times[next_frame_indices] - clips.times[frame_indices]
    segment_count = int(clips.stretch[-1]) + 1
    return {
        **_summarize_dataset(
            clips, clips.labels[clips.clip].tolist(), clips.identity.relations, preview_path
        ),
        "clips": len(clips),
        "frames": len(clips.frames),
        "seconds": float(frame_intervals.sum()) if clips.timed else None,
        "gaps": segment_count - len(clips),
        "posed": int(clips.posed.sum()),
        "metric": clips.metric if clips.posed.any() else None,
        "commands": clips.command_names,
        "commanded": int(clips.commanded.sum()),
        "turning": flow_check.summarize() if flow_check else None,
    }
