"""Text tables and number formats, shared by the terminal, the HTML reports and LaTeX."""

from collections.abc import Sequence
from typing import NamedTuple

MISSING_VALUE = "-"
MIN_RELIABLE_SAMPLE_SIZE = 30
"""Results from fewer scenes or clips than this are printed with a warning."""


class TextTable(NamedTuple):
    """A table of formatted cells.

    Attributes:
        title: The heading.
        note: An explanation of the columns, shown below the table.
        rows: The header row, followed by the data rows.
    """

    title: str
    note: str
    rows: list[list[str]]


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage with one decimal and no percent sign."""
    return MISSING_VALUE if fraction is None else f"{100 * fraction:.1f}"


def format_number(value: float | None, digits: int = 2) -> str:
    """Return `value` with `digits` decimals."""
    return MISSING_VALUE if value is None else f"{value:z.{digits}f}"


def format_with_interval(value: float, interval: Sequence[float], sign: str = "") -> str:
    """Return a fraction and its confidence interval in percent. `sign="+"` marks a difference."""
    low, high = interval
    return f"{100 * value:{sign}z.1f} ({100 * low:z.1f} to {100 * high:z.1f})"
