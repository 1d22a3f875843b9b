"""The JSON objects that the commands return and that `--json` prints. Their keys are public."""

from typing import TYPE_CHECKING, NotRequired, TypedDict

from egoview.agents.evaluation.summary import EvaluationSummary
from egoview.core.runtime.plugins import is_plugin
from egoview.core.training.run_config import TrainingRecord
from egoview.core.training.run_directory import Run
from egoview.representations.encoders.config import list_nested_configs
from egoview.representations.evaluation.results import EncoderSummary, ProbeDescription

if TYPE_CHECKING:
    from egoview.core.data.clips import Clips
    from egoview.envs.recordings.optical_flow_check import FlowCheckSummary

REPORT_FILENAME = "report.html"


class ReportedEvaluationSummary(EvaluationSummary):
    """The result of `evaluate` and `compare`. `report` is the path of the HTML report, if any."""

    report: str | None


class ProbeSummary(ProbeDescription):
    """The metrics of each encoder and control, and the data that they were measured on."""

    data: str | None
    labelled: str | None
    split: str
    split_by: str
    encoders: dict[str, EncoderSummary]
    controls: dict[str, EncoderSummary]


class ReportedProbeSummary(ProbeSummary):
    """The result of `probe`. `report` is the path of the HTML report, if any."""

    report: str | None


class DemoSummary(ReportedEvaluationSummary):
    """The result of `demo`: the agent's evaluation, and the probe of its encoder."""

    probe: ProbeSummary


class SkippedFileSummary(TypedDict):
    """A file that could not be read."""

    file: str
    reason: str


class GroupingSummary(TypedDict):
    """The groups of related scenes or clips that one `reason` keeps in one split.

    `scenes` counts the members of all the `groups`, and `examples` names some members of a few.
    """

    reason: str
    groups: int
    scenes: int
    examples: list[list[str]]


class DatasetSummary(TypedDict):
    """The keys of `inspect` for any dataset.

    `splits` and `per_class` count scenes for a world, and frames for clips. `sheet` is the path of
    the preview image.
    """

    kind: str
    scenes: int
    classes: list[str]
    unlabelled: int
    splits: dict[str, int]
    per_class: dict[str, dict[str, int]]
    grouping: list[GroupingSummary]
    skipped: list[SkippedFileSummary]
    sheet: str


class WorldSummary(DatasetSummary):
    """The result of `inspect` for a world. `grid` is the default (azimuths, elevations)."""

    grid: list[int]


class ClipsSummary(DatasetSummary):
    """The result of `inspect` for clips.

    `posed` and `commanded` count the frames that have a pose and a motor command. `columns` maps
    each role to its column of the logs, and `unused` lists the other columns. `camera` is
    the one of `cameras` that was read, and `notes` are the readers' remarks.
    """

    clips: int
    frames: int
    seconds: float | None
    gaps: int
    posed: int
    metric: bool | None
    commands: list[str]
    commanded: int
    turning: "FlowCheckSummary | None"
    columns: NotRequired[dict[str, str]]
    unused: NotRequired[list[str]]
    camera: NotRequired[str | None]
    cameras: NotRequired[list[str]]
    notes: NotRequired[list[str]]


class RecordingSummary(TypedDict):
    """What `egoview record --json` prints."""

    out: str
    clips: int
    frames: int
    classes: list[str]
    commands: list[str]


class RunSummary(TrainingRecord):
    """What `egoview train --json` and `egoview pretrain --json` print.

    `own_code` maps "encoder" and "policy" to the `file.py:Name` that loading the run requires.
    """

    run: str
    report: str | None
    classes: list[str]
    own_code: dict[str, str]


def summarize_recording(clips: "Clips") -> RecordingSummary:
    """Return the summary of clips that `record` has written."""
    return {
        "out": clips.source["out"],
        "clips": len(clips),
        "frames": len(clips.frames),
        "classes": clips.classes,
        "commands": clips.command_names,
    }


def summarize_run(run: Run) -> RunSummary:
    """Return the summary of a finished training or pretraining run."""
    report_path = run.path / REPORT_FILENAME
    network_config = list_nested_configs(run.config["encoder"])[-1]
    component_names = {
        "encoder": network_config["name"].rpartition("::")[2],
        "policy": run.config.get("agent", ""),
    }
    return {
        "run": str(run),
        "report": str(report_path) if report_path.exists() else None,
        "classes": run.config.get("classes") or run.config["encoder"]["classes"],
        "own_code": {role: name for role, name in component_names.items() if is_plugin(name)},
        **run.config["training"],
    }
