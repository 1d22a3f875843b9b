"""The record of dataset files that could not be used."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from egoview.core.formatting import format_truncated_list
from egoview.core.runtime.logging_setup import get_logger

logger = get_logger(__name__)


@dataclass(frozen=True)
class SkippedFile:
    """A file that was left out of a world or of clips.

    Attributes:
        file: Its path, relative to the dataset directory.
        reason: A phrase that follows the path, such as "is empty".
    """

    file: str
    reason: str


def log_skipped_files(skipped: Sequence[SkippedFile], dataset_path: Path | str) -> None:
    """Log a warning that lists the first few skipped files, if there are any."""
    if skipped:
        lines = [f"\n  {entry.file} ({entry.reason})" for entry in skipped]
        listing = format_truncated_list(lines, 3)
        logger.warning(f"Skipped {len(skipped):,} of the files in {dataset_path}:{listing}")
