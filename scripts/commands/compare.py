"""`egoview compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from egoview.agents.training.options import TrainOptions
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.training.resume import lock_directory
from egoview.core.training.run_directory import validate_output_path
from egoview.core.validation import PathLike, validate_int
from egoview.envs.tasks.recognition_options import DEFAULT_GLIMPSE_COUNT
from egoview.envs.worlds.options import DataOptions, WorldOrPath
from egoview.scripts.commands.base import MULTIPLE_VALUES, PYTHON_ONLY, command
from egoview.scripts.commands.evaluation_options import EvaluationOptions
from egoview.scripts.commands.pretrain import pretrain
from egoview.scripts.reporting.summaries import ReportedEvaluationSummary

if TYPE_CHECKING:
    from egoview.agents.evaluation.results import AgentGroups, Evaluation
    from egoview.agents.policies.registry import PolicyLike
    from egoview.core.data.world import World
    from egoview.representations.loading import EncoderLike
    from egoview.scripts.experiments.run_groups import RunOrAgent

DEFAULT_AGENTS = ("planner", "lookahead", "random")
DEFAULT_STEPS = 2000


@dataclass(frozen=True)
class CompareCommand(EvaluationOptions, TrainOptions, DataOptions):
    """Train agents with equal budgets, or load runs, and evaluate all from the same viewpoints.

    Attributes:
        data: The dataset to train and evaluate on, as for train.
        out: A new directory for the runs, the tables, the plots and report.html.
        agents: Any agents that train accepts, and the upper bounds oracle and all-views. The others
            are compared with the first. By default planner, lookahead and random, unless runs are
            given. In Python, a dict can name them.
        encoders: Any encoders that train accepts, or self-supervised pretraining methods such as
            equisteady. Pretraining uses 3/4 of the budget, and the whole train split without its
            labels. In Python, a dict can name them.
        augmentation: The strength of the data augmentation in that pretraining, as for pretrain.
        seeds: The number of training runs of each combination, with consecutive seeds.
        runs: Finished runs to evaluate. Runs that differ only in their seed share a row. Append
            custom code as RUN::my_file.py:Name. In Python, also any objects with a `predict`
            method, or a dict from row names to lists of these.
        folds: The number of cross-validation folds over all scenes, instead of the dataset's
            splits.
        encoder: The environment's `encoder` setting, for agents that are not runs.
        glimpses: The number of glimpses (views) per episode. By default 3, or the first run's.
        steps: The training budget of each run in optimizer steps. By default 2,000, unless minutes
            is given.
        seed: The first training seed. It also selects the initial viewpoints of the evaluation.
        resume: Keep the finished runs in the output directory, continue the others from their last
            checkpoints, and evaluate all of them again.
    """

    data: WorldOrPath
    out: PathLike
    _: KW_ONLY
    agents: "PolicyLike | Sequence[PolicyLike] | Mapping[str, PolicyLike]" = field(
        default=(), metadata=MULTIPLE_VALUES
    )
    encoders: "EncoderLike | Sequence[EncoderLike] | Mapping[str, EncoderLike]" = field(
        default=("cnn",), metadata=MULTIPLE_VALUES
    )
    augmentation: float | None = None
    seeds: int = 3
    runs: "RunOrAgent | Sequence[RunOrAgent] | Mapping[str, RunOrAgent | list[RunOrAgent]]" = field(
        default=(), metadata=MULTIPLE_VALUES
    )
    folds: int | None = None
    # `agents` and `encoders` replace these two options of `train`.
    agent: "PolicyLike" = field(default="planner", init=False)
    encoder: "EncoderLike | None" = field(  # type: ignore[assignment]
        default=None, metadata=PYTHON_ONLY
    )
    glimpses: int | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        EvaluationOptions.__post_init__(self)
        TrainOptions.__post_init__(self)
        validate_int("seeds", self.seeds)

    def build_train_options(self) -> TrainOptions:
        """Return the options that all the training runs share."""
        keywords = {option.name: getattr(self, option.name) for option in fields(TrainOptions)}
        del keywords["encoder"]
        if self.glimpses is None:
            keywords["glimpses"] = DEFAULT_GLIMPSE_COUNT
        if self.budget.is_unlimited:
            keywords["steps"] = DEFAULT_STEPS
        return TrainOptions(**keywords)


@command(CompareCommand, unknown_keyword_error=UsageError)
def compare(options: CompareCommand) -> ReportedEvaluationSummary:
    """Compare agents.

    Returns:
        The dict that `--json` prints, with each row's metrics under "policies".

    Raises:
        UsageError: An option is invalid, `out` is in use, or a resumed comparison's options differ.
        DataError: The dataset or a run cannot be read.
    """
    from egoview.agents.evaluation.evaluator import evaluate_agent_groups
    from egoview.envs.worlds.loading import open_world
    from egoview.scripts.experiments.evaluation_data import open_evaluation_split
    from egoview.scripts.experiments.experiment_grid import ExperimentGrid
    from egoview.scripts.experiments.experiment_plan import PLAN_FILENAME, is_resumable
    from egoview.scripts.experiments.run_groups import load_run_groups
    from egoview.scripts.reporting.episode_export import export_episodes, validate_episode_paths
    from egoview.scripts.reporting.evaluation_outputs import (
        OUTPUT_FILENAMES,
        write_evaluation_outputs,
    )

    output_directory = Path(options.out).expanduser()
    trains_agents = bool(options.agents or not options.runs)
    is_resuming = options.resume and trains_agents and is_resumable(output_directory)
    validate_output_path(options.out, resume=is_resuming)
    run_groups = load_run_groups(_wrap_single_item(options.runs), options.device)
    settings = options.get_observation_settings(options.encoder)
    _validate_against_runs(options, run_groups, settings)

    if trains_agents:
        world, split = open_world(options.data, **options.get_data_keywords()), options.split
        settings["glimpses"] = options.glimpses  # The other settings are those of training.
    else:
        first_run = next(iter(run_groups.values()))[0].run
        world, split = open_evaluation_split(
            options.data, options.split, first_run, options.get_data_keywords()
        )
        settings |= options.get_env_settings()
    split = split or "test"
    data_path = world.source.get("data")
    validate_output_path(options.out, data_path, resume=is_resuming)
    episode_paths = validate_episode_paths(options.episodes, data_path)

    def evaluate_groups(groups: "AgentGroups", split_world: "World", name: str) -> "Evaluation":
        return evaluate_agent_groups(
            groups, split_world, name, options.starts, options.seed, options.confidence, **settings
        )

    with lock_directory(output_directory):
        if not is_resuming and (output_directory / PLAN_FILENAME).exists():
            validate_output_path(options.out)  # Another job wrote there before the lock was taken.
        if trains_agents:
            grid = ExperimentGrid(
                agents=_wrap_single_item(options.agents) or DEFAULT_AGENTS,
                encoders=_wrap_single_item(options.encoders),
                seed_count=options.seeds,
                fold_count=options.folds,
                train_options=options.build_train_options(),
                data_options=options,
                augmentation=options.augmentation,
                pretrain=pretrain,
            )
            evaluation = grid.run(world, split, output_directory, run_groups, evaluate_groups)
        else:
            evaluation = evaluate_groups(run_groups, world, split)
        if is_resuming:
            for filename in OUTPUT_FILENAMES:
                (output_directory / filename).unlink(missing_ok=True)
        summary = write_evaluation_outputs(output_directory, evaluation)
    for path in episode_paths:
        export_episodes(path, evaluation)
    return summary


def _wrap_single_item(value: object) -> Sequence[Any] | Mapping[str, Any]:
    return value if isinstance(value, list | tuple | Mapping) else [value]


def _validate_against_runs(
    options: CompareCommand, run_groups: "AgentGroups", observation_settings: Mapping[str, object]
) -> None:
    """Raise `UsageError` for options that conflict with the `runs` option."""
    all_are_runs = all(agent.run for agents in run_groups.values() for agent in agents)
    if observation_settings and all_are_runs:
        raise UsageError(
            f"{next(iter(observation_settings))} is for agents that are not runs. To choose the "
            f"encoders of the agents that are trained, use {format_option('encoders')}"
        )
    if options.folds is not None and (run_groups or options.split):
        raise UsageError("folds defines the splits, so it cannot be combined with runs or split")
