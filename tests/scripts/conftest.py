import json

import pytest


@pytest.fixture
def run_cli(capsys):
    """A function that runs the command line and returns its output, parsed if it is JSON."""
    from egoview.scripts.cli import main

    def run_command(*arguments):
        main(list(map(str, arguments)))
        stdout = capsys.readouterr().out
        return json.loads(stdout) if "--json" in arguments else stdout

    return run_command
