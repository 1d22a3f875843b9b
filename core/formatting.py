"""Text formatting for messages and CSV files."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

FORMULA_PREFIX = re.compile(r"[\t\r]|\s*[-=+@]")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Terminal controls, bidirectional overrides, and the surrogates of undecodable file names."""

_is_command_line = ContextVar("is_command_line", default=False)


@contextmanager
def use_command_line_spelling() -> Iterator[None]:
    """Make `format_option` return command-line flags within the block."""
    token = _is_command_line.set(True)
    try:
        yield
    finally:
        _is_command_line.reset(token)


def format_option(name: str, value: str | float | None = None) -> str:
    """Return an option as the user would type it: `fps=10` in Python, `--fps 10` in a shell.

    Without `value`, the result is `fps=` or `--fps`.
    """
    if not _is_command_line.get():
        if value is None:
            return f"{name}="
        return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"
    flag = name.replace("_", "-")
    if value is None or value is True:
        return f"--{flag}"
    if value is False:
        return f"--no-{flag}"
    return f"--{flag} {shlex.quote(str(value))}"


def format_count(count: int, noun: str, plural_suffix: str = "s") -> str:
    """Return a count and its noun, such as "1 scene" or "2,000 scenes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}{plural_suffix}"


def format_truncated_list(items: Collection[str], max_count: int = 4) -> str:
    """Return the first `max_count` items joined by commas, and the number of omitted items."""
    text = ", ".join(list(items)[:max_count])
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"


def escape_control_characters(text: str, allowed: str = "") -> str:
    """Return `text` for a terminal: control characters not in `allowed` become Python escapes."""
    return CONTROL_CHARACTER.sub(
        lambda match: match[0] if match[0] in allowed else ascii(match[0])[1:-1], text
    )


def escape_strings(value: Any) -> Any:
    """Return a JSON value with `escape_control_characters` applied to its strings and keys."""
    if isinstance(value, Mapping):
        return {escape_strings(key): escape_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escape_strings(item) for item in value]
    return escape_control_characters(value) if isinstance(value, str) else value


def escape_csv_cell(text: str) -> str:
    """Return `text`, prefixed with an apostrophe if a spreadsheet would read it as a formula."""
    return f"'{text}" if FORMULA_PREFIX.match(text) else text
