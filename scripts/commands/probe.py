"""`egoview probe`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from egoview.core.cache.directories import CacheDirectory
from egoview.core.errors import UsageError
from egoview.core.hashing import compute_hash
from egoview.core.training.run_config import DataRecord
from egoview.core.training.run_directory import (
    CONFIG_FILENAME,
    Run,
    find_unused_path,
    validate_output_path,
)
from egoview.core.validation import PathLike, Size
from egoview.envs.video.options import ClipOptions
from egoview.scripts.commands.base import MULTIPLE_VALUES, command
from egoview.scripts.commands.labeled_data_options import LabeledDataOptions
from egoview.scripts.reporting.summaries import REPORT_FILENAME, ProbeSummary, ReportedProbeSummary
from egoview.scripts.reporting.table_export import write_results_json

if TYPE_CHECKING:
    from egoview.core.data.clips import Clips
    from egoview.envs.video.data_source import ClipSource
    from egoview.envs.worlds.options import WorldOrPath
    from egoview.representations.loading import EncoderLike
    from egoview.representations.motion.clip_motion import PatternsLike


@dataclass(frozen=True)
class ProbeCommand(LabeledDataOptions, ClipOptions):
    """Evaluate frozen encoders: few-shot linear probe, equivariance, invariance and rank.

    Only held-out frames are used. An untrained network and raw pixels are added as controls.

    Attributes:
        encoders: Run directories, built-in encoders such as hog, timm:NAME, torchvision:NAME or
            my_file.py:MyNet. In Python, also modules, or a dict that names the encoders.
        data: The dataset: recordings, a world, or an image folder with a subdirectory per class.
            By default the first run's. A run's dataset is opened with that run's options.
        labels_per_class: The number of labeled images per class in a few-shot draw. By default 6,
            or the size of the smallest class.
        draws: The number of random draws of the labeled images. Draw n has the same images as
            pretraining with seed n.
        split: The split to evaluate on: test or val. Labels and motion patterns come from train.
        size: The side of a frame in pixels. By default each encoder's input size.
        frames: The maximum number of video frames to evaluate on. Lower it for a large encoder.
        gap: The maximum number of frames between the two frames of a pair, when motion patterns
            are discovered.
        patterns: The ego-motion patterns for equivariance, such as "30,0;0,20". By default they are
            found by clustering the motions.
        seed: Selects the camera trajectories in a world, and the scenes of a built-in world. By
            default the run's, or 0.
        out: A new directory for report.html and results.json. By default the report is added to
            the first run's directory, or else to the cache.
        device: "cpu", "cuda", "cuda:1" or another torch device. "auto" uses a GPU if there is one.
        report: Write the HTML report.
        labelled: The labeled dataset for the few-shot accuracy: a world, or an image folder with a
            subdirectory per class. By default the main dataset, if it has labels.
    """

    encoders: "EncoderLike | Sequence[EncoderLike] | Mapping[str, EncoderLike]" = field(
        metadata=MULTIPLE_VALUES
    )
    data: "WorldOrPath | Clips | None" = None
    _: KW_ONLY
    labels_per_class: int | None = None
    draws: int = 20
    split: str = "test"
    size: Size | None = None
    frames: int = 50_000
    gap: int | None = None
    patterns: "PatternsLike | None" = None
    seed: int | None = None
    out: PathLike | None = None
    device: str = "auto"
    report: bool = True


@command(ProbeCommand, unknown_keyword_error=UsageError)
def probe(options: ProbeCommand) -> ReportedProbeSummary:
    """Evaluate frozen encoders.

    Returns:
        The dict that `--json` prints, with each encoder's metrics under "encoders" and "controls".

    Raises:
        UsageError: An option is invalid, or an encoder returns non-finite features.
        DataError: The dataset cannot be read, or all its frames were seen in training.
    """
    if options.out is not None:
        validate_output_path(options.out)

    from egoview.envs.video.data_source import ClipSource, get_stored_options
    from egoview.scripts.experiments.evaluation_data import get_training_dataset
    from egoview.scripts.experiments.probe_runner import ProbeSettings, name_encoders, run_probe

    encoders = name_encoders(options.encoders)
    runs = _open_runs(encoders.values())
    data = get_training_dataset(runs[0] if runs else None) if options.data is None else options.data
    # Other options than the run's would change the splits, or the meaning of the motions.
    data_record = _find_data_record(data, runs)
    clip_keywords = get_stored_options(data_record or {}) | options.get_given_kwargs()
    if options.seed is not None:
        clip_keywords["seed"] = options.seed
    source = ClipSource(data, clip_keywords)
    labeled_source = options.create_labeled_source(source)
    if options.out is not None:
        for dataset in filter(None, (source, labeled_source)):
            validate_output_path(options.out, dataset.path)

    patterns, gap = options.patterns, options.gap
    if data_record and patterns is None and gap is None:
        patterns, gap = data_record.get("patterns"), data_record.get("gap")
    settings = ProbeSettings(
        split=options.split,
        size=options.size,
        device=options.device,
        labels_per_class=options.labels_per_class,
        draw_count=options.draws,
        max_frame_count=options.frames,
        patterns=patterns,
        gap=gap,
    )
    results = run_probe(encoders, source, labeled_source, settings)

    metrics = results.summarize()
    summary: ReportedProbeSummary = {**metrics, "report": None}
    output_directory = None if options.out is None else Path(options.out).expanduser()
    report_path = None
    if options.report and output_directory:
        report_path = output_directory / REPORT_FILENAME
    elif options.report:
        report_path = _choose_default_report_path(runs, options.split, metrics, source)
    summary["report"] = str(report_path) if report_path else None
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
        write_results_json(output_directory, summary)
    if report_path:
        from egoview.scripts.reporting.probe_report import write_probe_report

        write_probe_report(report_path, results)
    return summary


def _open_runs(encoders: "Iterable[EncoderLike]") -> list[Run]:
    """Return the runs among `encoders`, which may be followed by `::my_file.py:MyNet`."""
    runs = []
    for encoder in encoders:
        if isinstance(encoder, str | os.PathLike):
            directory = Path(os.fspath(encoder).partition("::")[0]).expanduser()
            # Before Python 3.14, Path.is_file raises an error for a name that is not a valid path.
            if os.path.isfile(directory / CONFIG_FILENAME):  # noqa: PTH113
                runs.append(Run.open(directory))
    return runs


def _find_data_record(data: "WorldOrPath | Clips", runs: list[Run]) -> DataRecord | None:
    """Return the "data" section of the config of the first run that was trained on `data`."""
    from egoview.envs.video.data_source import get_dataset_name

    dataset_name = get_dataset_name(data)
    for run in runs:
        if dataset_name and run.config["data"]["source"].get("data") == dataset_name:
            return run.config["data"]
    return None


def _choose_default_report_path(
    runs: list[Run], split: str, summary: ProbeSummary, source: "ClipSource"
) -> Path:
    """Return an unused path in the first run's directory, or else a path in the cache."""
    if runs and os.access(runs[0].path, os.W_OK):
        return find_unused_path(runs[0].path / f"probe-{split}.html")
    path = CacheDirectory("sheets", compute_hash(summary), source.path).register_file("probe.html")
    path.unlink(missing_ok=True)  # An earlier report of the same results.
    return path
