"""The spelling of options in messages, and progress reports."""

import re
from itertools import count
from types import SimpleNamespace

import pytest

from egoview.core.formatting import format_option, use_command_line_spelling
from egoview.core.runtime import progress


@pytest.mark.parametrize(
    ("value", "expected_python", "expected_shell"),
    [
        (None, "split_by=", "--split-by"),
        (True, "split_by=True", "--split-by"),
        (False, "split_by=False", "--no-split-by"),
        (10, "split_by=10", "--split-by 10"),
        ("a b", 'split_by="a b"', "--split-by 'a b'"),
    ],
)
def test_format_option_uses_spelling_of_caller(value, expected_python, expected_shell):
    with use_command_line_spelling():
        assert format_option("split_by", value) == expected_shell
    assert format_option("split_by", value) == expected_python


def test_track_progress_logs_time_left_periodically_without_terminal(monkeypatch, caplog):
    ticks = count()
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    with progress.track_progress("Rendering") as update_progress:
        for done_count in range(1, 21):
            update_progress(done_count / 20, "views")
    assert len(caplog.messages) == 2
    assert re.fullmatch(r"Rendering  85%  \d\d:\d\d left  views", caplog.messages[1])
