"""Control characters in users' text never reach the terminal."""

import json

import pytest

import egoview
from egoview.core.formatting import escape_control_characters
from egoview.core.runtime import progress
from egoview.core.runtime.logging_setup import get_logger
from egoview.scripts.cli import main

NAME = "a\x1b[2J\x07\x9b\r\u202eé"
ESCAPED_NAME = r"a\x1b[2J\x07\x9b\r\u202eé"


def test_escape_control_characters_keeps_printable_text():
    assert escape_control_characters(f"{NAME} 部屋\n\udcff") == rf"{ESCAPED_NAME} 部屋\n\udcff"


def test_errors_logs_and_progress_escape_names(caplog, monkeypatch):
    monkeypatch.setattr(progress, "INITIAL_DELAY_SECONDS", 0)
    assert str(egoview.DataError(NAME)) == ESCAPED_NAME
    get_logger("egoview.test").warning("%s", NAME)
    with progress.track_progress(NAME) as update_progress:
        update_progress(0.1)
        update_progress(0.2, NAME)
    assert caplog.text.count(ESCAPED_NAME) == 3


def test_inspect_escapes_names_in_text_but_not_in_json(tmp_path, capsys, write_noise_image):
    for name in (NAME, "b"):
        write_noise_image(tmp_path / name / "0.png", (16, 32))
    (tmp_path / "b" / f"{NAME}.png").write_text("not an image")
    main(["inspect", str(tmp_path)])
    output, error_output = capsys.readouterr()
    assert f"{ESCAPED_NAME}.png" in output
    assert (output + error_output).replace("\n", "").isprintable()
    main(["inspect", str(tmp_path), "--json"])
    assert json.loads(capsys.readouterr().out)["classes"] == [NAME, "b"]


@pytest.mark.parametrize("arguments", [["inspect", NAME], ["inspect", "a", NAME]])
def test_command_line_error_escapes_arguments(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert "\x1b[2J" not in "".join(capsys.readouterr())
