"""`egoview pretrain`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from egoview.core.errors import UsageError
from egoview.core.hashing import compute_hash
from egoview.core.runtime.distributed import join_process_group
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.training.resume import acquire_run_directory, describe_job
from egoview.core.training.run_config import Job
from egoview.core.training.run_directory import Run, validate_output_path
from egoview.core.validation import PathLike, Size
from egoview.envs.video.options import ClipOptions
from egoview.representations.training.options import PretrainOptions
from egoview.scripts.commands.base import command
from egoview.scripts.commands.labeled_data_options import LabeledDataOptions
from egoview.scripts.reporting.summaries import REPORT_FILENAME

if TYPE_CHECKING:
    from egoview.core.data.clips import Clips
    from egoview.envs.video.data_source import ClipSource
    from egoview.envs.worlds.options import WorldOrPath
    from egoview.representations.encoders.pretrained import PretrainedEncoder

logger = get_logger(__name__)


@dataclass(frozen=True)
class PretrainCommand(PretrainOptions, LabeledDataOptions, ClipOptions):
    """Pretrain an encoder, self-supervised from video and ego-motion, and probe it on val.

    Attributes:
        data: The dataset: recordings, a directory of videos, or a world, in which clips are
            rendered along generated camera trajectories.
        out: The run directory to write. It must be new or empty.
        size: The side of a frame in pixels. By default 32, and 112 for timm and torchvision
            encoders.
        report: Probe the encoder on val, and write report.html.
        labelled: A labeled dataset on which a classifier is trained jointly: a world, or an image
            folder with a subdirectory per class.
    """

    data: "WorldOrPath | Clips"
    out: PathLike
    _: KW_ONLY
    size: Size | None = None
    report: bool = True


@command(PretrainCommand, unknown_keyword_error=UsageError)
def pretrain(options: PretrainCommand) -> Run:
    """Pretrain an encoder.

    Returns:
        The finished run, which `load_encoder`, `probe` and the `encoder` of `train` accept.

    Raises:
        UsageError: An option is invalid, `out` is in use, or a resumed job's options differ.
        DataError: The dataset cannot be read, or lacks what the method needs.
    """
    distributed = join_process_group()
    validate_output_path(options.out, resume=options.resume)

    from egoview.envs.video.data_source import ClipSource
    from egoview.representations.loading import resolve_image_size
    from egoview.representations.training.pretraining import (
        pretrain_encoder,
        resolve_objective_class,
    )

    is_supervised = resolve_objective_class(options).sample is None
    source = ClipSource(options.data, options.get_given_kwargs())
    size = resolve_image_size(options.encoder, options.size, options.data)
    clips = source.open_split("train", size)
    labeled_source = options.create_labeled_source(source)
    if labeled_source is None and (is_supervised or options.labels_per_class is not None):
        labeled_source = source
    labeled_clips = labeled_source.open_split("train", size) if labeled_source else None
    datasets = [clips] if labeled_clips is None else [clips, labeled_clips]
    for dataset in datasets:
        run_directory = validate_output_path(
            options.out, dataset.source.get("data"), resume=options.resume
        )

    job = _describe_pretraining_job(options, datasets, size)
    with acquire_run_directory(run_directory, job, options.resume, distributed) as checkpoints:
        if isinstance(checkpoints, Run):  # The job had already finished.
            return checkpoints
        run, encoder = pretrain_encoder(
            clips,
            options,
            checkpoints,
            distributed,
            labeled_clips=labeled_clips,
            data_options=source.options,
        )
        if options.report and distributed.is_main_process:
            report_path = run_directory / REPORT_FILENAME
            _write_validation_report(report_path, encoder, run, source, labeled_source)
    return run


def _describe_pretraining_job(
    options: PretrainCommand, datasets: "list[Clips]", size: tuple[int, int]
) -> Job:
    contents = [(sorted(clips.get_content_hashes()), clips.labels.tolist()) for clips in datasets]
    arguments = dict(vars(options))
    # In a stored job, `crop` is nested under "options".
    del arguments["crop"]
    arguments["options"] = {} if options.crop is None else {"crop": options.crop}
    return describe_job(arguments, compute_hash(contents, size))


def _write_validation_report(
    path: Path,
    encoder: "PretrainedEncoder",
    run: Run,
    source: "ClipSource",
    labeled_source: "ClipSource | None",
) -> None:
    from egoview.scripts.experiments.probe_runner import probe_on_val
    from egoview.scripts.reporting.probe_report import write_probe_report

    write_probe_report(path, probe_on_val(encoder, run, source, labeled_source), run)
    logger.info(f"Report: {path}")
