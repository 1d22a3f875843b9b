"""`egoview train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from egoview.agents.training.options import TrainOptions
from egoview.core.formatting import format_count, format_option
from egoview.core.hashing import compute_hash
from egoview.core.runtime.distributed import join_process_group
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.training.resume import acquire_run_directory, describe_job
from egoview.core.training.run_directory import Run, validate_output_path
from egoview.core.validation import PathLike
from egoview.envs.worlds.options import DataOptions, WorldOrPath
from egoview.scripts.commands.base import command
from egoview.scripts.reporting.summaries import REPORT_FILENAME

if TYPE_CHECKING:
    from egoview.agents.agent import Agent
    from egoview.agents.training.trainer import Trainer

logger = get_logger(__name__)

REPORT_STARTS_PER_SCENE = 12
MIN_PHOTOGRAPHIC_SCENES_FOR_CNN = 500
"""With fewer training scenes than this, a pretrained encoder usually beats a new network."""
RECOMMENDED_ENCODER = "timm:vit_small_patch14_dinov2.lvd142m"


@dataclass(frozen=True)
class TrainCommand(TrainOptions, DataOptions):
    """Train an active recognition agent, which selects next-best views, and evaluate it on val.

    Attributes:
        data: The dataset: a directory of panoramas, meshes, object views or pan-tilt recordings, a
            CSV file that lists them, or the built-in toys, rooms or room-panoramas.
        out: The run directory to write. It must be new or empty.
    """

    data: WorldOrPath
    out: PathLike


@command(TrainCommand)
def train(options: TrainCommand) -> Run:
    """Train an agent.

    Returns:
        The finished run, which `load_agent` and `evaluate` accept.

    Raises:
        UsageError: An option is invalid, `out` is in use, or a resumed job's options differ.
        DataError: The dataset cannot be used for recognition.
    """
    distributed = join_process_group()
    validate_output_path(options.out, resume=options.resume)

    from egoview.agents.training.trainer import Trainer
    from egoview.envs.worlds.loading import open_world

    world = open_world(options.data, **options.get_data_keywords())
    run_directory = validate_output_path(
        options.out, world.source.get("data"), resume=options.resume
    )
    trainer = Trainer(world, options)
    job = describe_job(vars(options), _compute_data_hash(trainer))
    with acquire_run_directory(run_directory, job, options.resume, distributed) as checkpoints:
        if isinstance(checkpoints, Run):  # The job had already finished.
            return checkpoints
        agent = trainer.train_agent(
            options.agent, run_directory, checkpoints, distributed=distributed
        )
        if distributed.is_main_process:
            _write_validation_report(agent, trainer, run_directory / REPORT_FILENAME)
            _recommend_pretrained_encoder(trainer)
    assert agent.run is not None
    return agent.run


def _compute_data_hash(trainer: "Trainer") -> str:
    """Return a hash of the training scenes and of the options that they were opened with."""
    train_world = trainer.train_world
    source = describe_job(trainer.world.source, trainer.world.version)
    return compute_hash(train_world.hashes or train_world.names, train_world.labels, source)


def _write_validation_report(agent: "Agent", trainer: "Trainer", path: Path) -> None:
    """Evaluate `agent` on val, or on train if there is no val split, and log its accuracy."""
    from egoview.agents.evaluation.evaluator import run_evaluation
    from egoview.scripts.reporting.evaluation_report import write_report

    if trainer.val_world is None:
        world, split = trainer.train_world, "train"
    else:
        world, split = trainer.val_world, "val"
    evaluation = run_evaluation(agent, world, split, starts=REPORT_STARTS_PER_SCENE)
    summary = evaluation.summarize()
    write_report(path, evaluation, summary)
    accuracies = summary["policies"]["agent"]["accuracy"]
    logger.info(
        f"On {split}: {accuracies[-1]:.1%} accuracy after "
        f"{format_count(len(accuracies), 'glimpse')}, in "
        f"{format_count(summary['scenes'], 'scene')} "
        f"(majority class: {summary['commonest']:.0%}). Report: {path}"
    )


def _recommend_pretrained_encoder(trainer: "Trainer") -> None:
    has_few_scenes = len(trainer.train_world) < MIN_PHOTOGRAPHIC_SCENES_FOR_CNN
    if trainer.world.is_photographic and has_few_scenes and trainer.options.encoder == "cnn":
        logger.info(
            "With so few training scenes, a pretrained encoder is usually more accurate: "
            f"{format_option('encoder', RECOMMENDED_ENCODER)}"
        )
