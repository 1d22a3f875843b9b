"""Progress reports: a bar on a terminal, and periodic log records elsewhere."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from egoview.core.formatting import escape_control_characters
from egoview.core.runtime.logging_setup import get_logger

logger = get_logger(__name__)

INITIAL_DELAY_SECONDS = 1.0
"""Nothing is shown for work that ends within this time of its first update."""
BAR_INTERVAL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 15.0


class ProgressCallback(Protocol):
    def __call__(self, fraction: float, status_text: str = "") -> None:
        """Report the completed fraction of the work, from 0 to 1."""


class _ProgressDisplay:
    def __init__(self, title: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        self._title = escape_control_characters(title)
        self._time_column = TimeRemainingColumn(compact=True)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.percentage:3.0f}%"),
            self._time_column,
            TextColumn("left  {task.fields[status_text]}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        self._task_id = self._bar.add_task(self._title, total=1.0, status_text="")
        self._next_display_time: float | None = None

    def update(self, fraction: float, status_text: str = "") -> None:
        now = time.monotonic()
        is_bar_complete = fraction >= 1 and self._bar.live.is_started
        if self._next_display_time and now < self._next_display_time and not is_bar_complete:
            return
        status_text = escape_control_characters(status_text)
        self._bar.update(self._task_id, completed=fraction, status_text=status_text)
        if self._next_display_time is None:
            # Rich estimates the speed from the first update on, which excludes the warm-up.
            self._next_display_time = now + INITIAL_DELAY_SECONDS
        elif self._bar.console.is_terminal:
            self._bar.start()
            self._next_display_time = now + BAR_INTERVAL_SECONDS
        else:
            time_left = self._time_column.render(self._bar.tasks[0]).plain
            line = f"{self._title} {min(fraction, 1):4.0%}  {time_left} left  {status_text}"
            logger.info(line.rstrip())
            self._next_display_time = now + LOG_INTERVAL_SECONDS

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def track_progress(title: str, enabled: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that shows the completed fraction and the estimated time left.

    Nothing is shown unless `enabled` is true and the logger's level includes INFO.
    """
    if not (enabled and logger.isEnabledFor(logging.INFO)):
        yield lambda fraction, status_text="": None
        return
    display = _ProgressDisplay(title)
    try:
        yield display.update
    finally:
        display.close()
