"""`egoview demo`."""

from dataclasses import dataclass
from pathlib import Path

from egoview.agents.training.options import TrainOptions
from egoview.core.training.run_directory import find_unused_path, validate_output_path
from egoview.core.validation import PathLike, validate_positive_float
from egoview.scripts.commands.base import command
from egoview.scripts.commands.pretrain import pretrain
from egoview.scripts.reporting.summaries import DemoSummary

DEFAULT_OUTPUT_DIRECTORY = Path("runs/demo")
PRETRAINING_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class DemoCommand:
    """Run self-supervised pretraining, agent training and evaluation on the built-in toys.

    Attributes:
        out: The run directory to write. By default runs/demo, or the next unused name. The
            pretrained encoder is a run inside it.
        minutes: The training budget in minutes, for the encoder and the agent together.
        seed: The random seed of training.
        device: "cpu", "cuda", "cuda:1" or another torch device. "auto" uses a GPU if there is one.
    """

    out: PathLike | None = None
    minutes: float = 1.5
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        validate_positive_float("minutes", self.minutes)


@command(DemoCommand)
def demo(options: DemoCommand) -> DemoSummary:
    """Run the demo.

    Returns:
        The result of `evaluate` on the test split, with that of `probe` under "probe".

    Raises:
        UsageError: An option is invalid, or `out` is in use.
    """
    run_directory = validate_output_path(
        find_unused_path(DEFAULT_OUTPUT_DIRECTORY) if options.out is None else options.out
    )

    from egoview.agents.evaluation.evaluator import run_evaluation
    from egoview.agents.training.trainer import Trainer
    from egoview.envs.video.data_source import ClipSource
    from egoview.envs.worlds.loading import open_world
    from egoview.scripts.experiments.probe_runner import ProbeSettings, run_probe
    from egoview.scripts.reporting.evaluation_report import write_report
    from egoview.scripts.reporting.probe_report import build_encoder_report

    world = open_world("toys")
    encoder_run = pretrain(
        world,
        run_directory / "encoder",
        minutes=PRETRAINING_FRACTION * options.minutes,
        batch=128,
        length=24,
        seed=options.seed,
        device=options.device,
        report=False,
    )
    probe_settings = ProbeSettings(split="test", device=options.device)
    probe_results = run_probe({"equisteady": encoder_run}, ClipSource(world), None, probe_settings)

    train_options = TrainOptions(
        encoder=encoder_run,
        finetune="all",
        grid="12x5",
        minutes=(1 - PRETRAINING_FRACTION) * options.minutes,
        seed=options.seed,
        device=options.device,
    )
    agent = Trainer(world, train_options).train_agent("planner", run_directory)
    evaluation = run_evaluation(agent, open_world(world, "test"), "test")
    summary = evaluation.summarize()
    report_path = run_directory / "report-test.html"
    write_report(report_path, evaluation, summary, build_encoder_report(probe_results, encoder_run))
    return {**summary, "probe": probe_results.summarize(), "report": str(report_path)}
