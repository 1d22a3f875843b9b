"""The schema of a run's `config.json`, and its migration from earlier releases."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, Unpack, cast

from egoview.core.errors import DataError
from egoview.core.training.options import Budget, CommonTrainingOptions

RUN_FORMAT = 1
"""The version of config.json, the weights' names and checkpoint.pt."""

Job = dict[str, Any]
"""A command's arguments as JSON, with a hash of its dataset under "data"."""


class DataRecord(TypedDict):
    """The training dataset.

    Attributes:
        source: The arguments that open it again.
        kind: Its kind, such as "panoramas" or "recordings".
        version: The version of the world. Only in an agent's run.
        options: The options of `open_clips`. Only in a pretraining run, like the next two.
        patterns: The motion patterns that the user gave.
        gap: The frame gap that the user gave for those patterns.
    """

    source: Any
    kind: str
    version: NotRequired[Any]
    options: NotRequired[dict[str, Any]]
    patterns: NotRequired[Any]
    gap: NotRequired[int | None]


class LabeledDataRecord(TypedDict):
    """The labeled dataset of a pretraining run, and the number of labels used per class."""

    source: Any
    per_class: int | None


class BudgetRecord(TypedDict):
    steps: int | None
    minutes: float | None


class TrainingDetails(TypedDict, total=False):
    """The settings that are specific to `train` or to `pretrain`, named like their options.

    `pretraining` is the `Run.config_hash` of the run that an agent's encoder came from.
    """

    recipe: str
    method: str
    finetune: str | int | None
    mirror: bool
    light_jitter: float
    pose_jitter: float
    scenes_per_class: int | None
    gap: int | None
    batch: int | None
    augmentation: float | None
    pretraining: str | None


class TrainingRecord(TrainingDetails):
    """How a run was trained. `steps` and `seconds` are what it used of its `budget`."""

    rate_factor: float
    seed: int
    budget: BudgetRecord
    steps: int
    seconds: float
    pretraining_seconds: float | None
    device: str


class HashOnlyRunRecord(TypedDict):
    """The directory, dataset and training hashes of an encoder's run that has no fingerprints."""

    run: str
    data: str | None
    hashes: list[str]


class SeenRecord(TypedDict):
    """The content hashes of the data of each phase, which evaluation checks for leakage.

    Earlier releases wrote no `validation`. Perceptual fingerprints are in a separate file.
    """

    training: NotRequired[list[str]]
    validation: NotRequired[list[str]]
    pretraining: list[str]
    hash_only_runs: NotRequired[list[HashOnlyRunRecord]]


class RunDescription(TypedDict):
    """The part of config.json that a trainer provides.

    Attributes:
        encoder: The arguments that rebuild the encoder.
        data: The training dataset.
        training: The training settings and their cost.
        seen: The content hashes of the training data.
        labelled: The labeled dataset. Only in a pretraining run.
        agent: The name of the policy. Only in an agent's run, like all the following keys.
        features: The dimension of the encoder's output.
        classes: The class names, in the order of the logits.
        environment: The settings of the recognition task.
        fov: The camera's horizontal field of view in degrees, or None if it is unknown.
        moves: The action table.
        calibration: The fields of the agent's confidence calibration.
    """

    encoder: Any
    data: DataRecord
    training: TrainingRecord
    seen: SeenRecord
    labelled: NotRequired[LabeledDataRecord | None]
    agent: NotRequired[str]
    features: NotRequired[int]
    classes: NotRequired[list[str]]
    environment: NotRequired[dict[str, Any]]
    fov: NotRequired[float | None]
    moves: NotRequired[list[list[float]]]
    calibration: NotRequired[dict[str, Any]]


class RunConfig(RunDescription):
    """The contents of config.json.

    Attributes:
        format: The `RUN_FORMAT` in which it was written.
        egoview: The version of the package that wrote it.
        job: The arguments that a resumed command must repeat.
        world_size: The number of processes that trained it.
    """

    format: int
    egoview: str
    job: Job | None
    world_size: int


def build_training_record(
    options: CommonTrainingOptions,
    *,
    budget: Budget,
    steps: int,
    seconds: float,
    pretraining_seconds: float | None,
    device_type: str,
    **details: Unpack[TrainingDetails],
) -> TrainingRecord:
    """Return the "training" section of config.json.

    Args:
        options: The options of the command.
        budget: The budget that applied, which is a default if `options` has none.
        steps: The optimizer steps taken.
        seconds: The training time.
        pretraining_seconds: The time that had been spent on the encoder before this run.
        device_type: "cpu", "cuda" or another torch device type.
        details: The settings that are specific to the command.
    """
    return {
        **details,
        "rate_factor": options.rate_factor,
        "seed": options.seed,
        "budget": {"steps": budget.steps, "minutes": budget.minutes},
        "steps": steps,
        "seconds": round(seconds, 1),
        "pretraining_seconds": pretraining_seconds,
        "device": device_type,
    }


def require_supported_format(path: Path, run_format: int) -> None:
    """Raise `DataError` if `path` was written in a later format than this release reads."""
    if run_format > RUN_FORMAT:
        raise DataError(
            f"{path}: has run format {run_format}, and this release reads up to {RUN_FORMAT}. "
            "Upgrade egoview."
        )


def migrate_config(config: dict[str, Any]) -> RunConfig:
    """Add, in place, the keys that earlier releases did not write, and return `config`."""
    config.setdefault("job", None)
    config.setdefault("world_size", 1)
    config["training"].setdefault("pretraining_seconds", None)
    encoder_config = config["encoder"]
    while "network" in encoder_config:  # A pretrained encoder wraps the one that it started from.
        encoder_config.setdefault("decoder", None)
        encoder_config = encoder_config["network"]
    if "agent" in config:
        config.setdefault("calibration", {})
        if "fov" not in config:
            # The environment's fov does not describe the camera that took a set of photographs.
            is_view_set = config["data"]["kind"] == "views"
            config["fov"] = None if is_view_set else config["environment"]["fov"]
    return cast(RunConfig, config)
