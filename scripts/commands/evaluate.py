"""`egoview evaluate`."""

import os
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, cast

from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.runtime.plugins import is_plugin
from egoview.core.training.run_directory import Run, find_unused_path, validate_output_path
from egoview.core.validation import PathLike
from egoview.envs.tasks.recognition_options import RecognitionOptions
from egoview.envs.worlds.options import DataOptions, WorldOrPath
from egoview.scripts.commands.base import PYTHON_ONLY, command
from egoview.scripts.commands.evaluation_options import EvaluationOptions
from egoview.scripts.reporting.summaries import ReportedEvaluationSummary

if TYPE_CHECKING:
    from egoview.agents.evaluation.predictor import Predictor
    from egoview.agents.evaluation.results import Evaluation
    from egoview.agents.policies.registry import PolicyLike
    from egoview.representations.loading import EncoderLike

logger = get_logger(__name__)


@dataclass(frozen=True)
class EvaluateCommand(EvaluationOptions, RecognitionOptions, DataOptions):
    """Evaluate an agent's accuracy after each glimpse, against random moves and a sweep.

    For a run, the dataset, log and environment options default to their values in training.

    Attributes:
        run: The run directory. In Python, also any object with a `predict` method.
        data: The dataset to evaluate on. By default the one that the run was trained on.
        baseline: Another run, which starts from the same viewpoints, for a paired comparison.
        bounds: Add the oracle and all-views upper bounds of the agent's recognizer.
        out: A new directory for report.html, the tables as JSON, CSV and LaTeX, and the plots as
            PDF. By default only the report is written, to report-test.html in the run directory.
        encoder: my_file.py:MyNet, required if the run was trained with your own encoder.
        policy: my_file.py:MyPolicy, required if the run was trained with your own policy.
        seed: Selects the initial viewpoints and the random moves.
        device: "cpu", "cuda", "cuda:1" or another torch device. "auto" uses a GPU if there is one.
        glimpses: The number of glimpses (views) per episode. By default as in training.
        reward: The environment's `reward` setting.
    """

    run: "PathLike | Predictor"
    data: WorldOrPath | None = None
    _: KW_ONLY
    baseline: "PathLike | Predictor | None" = None
    bounds: bool = False
    out: PathLike | None = None
    encoder: "EncoderLike | None" = None
    policy: "PolicyLike | None" = None
    seed: int = 0
    device: str = "auto"
    reward: str | None = field(default=None, metadata=PYTHON_ONLY)
    # None selects the run's value.
    glimpses: int | None = None  # type: ignore[assignment]
    split_by: str | None = None  # type: ignore[assignment]


@command(EvaluateCommand, unknown_keyword_error=UsageError)
def evaluate(options: EvaluateCommand) -> ReportedEvaluationSummary:
    """Evaluate an agent.

    Returns:
        The dict that `--json` prints, with each policy's metrics under "policies".

    Raises:
        UsageError: An option is invalid, or `out` is in use.
        DataError: The run or the dataset cannot be read, or all its scenes were seen in training.
    """
    stored_run = Run.open(options.run) if isinstance(options.run, str | os.PathLike) else None
    if options.policy is not None and stored_run is None:
        raise UsageError(
            "policy applies only to a run directory. For a loaded agent, pass it to load_agent."
        )
    if options.out is not None:
        validate_output_path(options.out)

    from egoview.agents.evaluation.evaluator import run_evaluation
    from egoview.agents.evaluation.results import EvaluatedAgent
    from egoview.agents.loading import load_agent
    from egoview.scripts.experiments.evaluation_data import open_evaluation_split
    from egoview.scripts.reporting.episode_export import export_episodes, validate_episode_paths
    from egoview.scripts.reporting.evaluation_outputs import write_evaluation_outputs

    if stored_run:
        agent: Predictor = load_agent(
            stored_run, encoder=options.encoder, policy=options.policy, device=options.device
        )
    else:
        agent = cast("Predictor", options.run)
    baseline = _load_baseline(options)
    data_keywords = options.get_data_keywords()
    if options.split_by is not None:  # Even "scene" overrides the run's value.
        data_keywords["split_by"] = options.split_by
    world, split = open_evaluation_split(
        options.data, options.split, EvaluatedAgent(agent).run, data_keywords
    )
    data_path = world.source.get("data")
    output_directory = None if options.out is None else validate_output_path(options.out, data_path)
    episode_paths = validate_episode_paths(options.episodes, data_path)

    evaluation = run_evaluation(
        agent,
        world,
        split,
        baseline,
        options.bounds,
        starts=options.starts,
        seed=options.seed,
        confidence=options.confidence,
        reward=options.reward,
        **options.get_env_settings(),
        # A run contains its encoder. For another agent, the environment applies it.
        **options.get_observation_settings(None if stored_run else options.encoder),
    )
    if output_directory:
        summary = write_evaluation_outputs(output_directory, evaluation)
    else:
        summary = _add_report_to_run(stored_run, evaluation)
    for path in episode_paths:
        export_episodes(path, evaluation)
    return summary


def _load_baseline(options: EvaluateCommand) -> "Predictor | None":
    """Return the baseline agent. A run with a custom encoder uses the same one as the main run."""
    from egoview.agents.loading import load_agent, load_agent_from_spec
    from egoview.representations.encoders.config import has_custom_network

    baseline = options.baseline
    if isinstance(baseline, str) and is_plugin(baseline):
        return load_agent_from_spec(baseline, options.device)
    if isinstance(baseline, str | os.PathLike):
        needs_encoder = has_custom_network(Run.open(baseline).config["encoder"])
        encoder = options.encoder if needs_encoder else None
        return load_agent(baseline, encoder=encoder, device=options.device)
    return baseline


def _add_report_to_run(run: Run | None, evaluation: "Evaluation") -> ReportedEvaluationSummary:
    """Write the report into the directory of `run` if possible, and return the summary."""
    from egoview.scripts.reporting.evaluation_report import write_report

    summary: ReportedEvaluationSummary = {**evaluation.summarize(), "report": None}
    if run and os.access(run.path, os.W_OK):
        report_path = find_unused_path(run.path / f"report-{evaluation.split}.html")
        write_report(report_path, evaluation, summary)
        summary["report"] = str(report_path)
    elif run:
        logger.warning(f"{run} is not writable. For a report, pass {format_option('out', 'DIR')}.")
    return summary
