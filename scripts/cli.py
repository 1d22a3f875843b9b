"""The `egoview` command line. Each subcommand calls the public function of the same name."""

import contextlib
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import tyro

from egoview.core.errors import EgoviewError, UsageError
from egoview.core.formatting import escape_strings, use_command_line_spelling
from egoview.core.runtime.distributed import get_launch_rank, get_launch_world_size
from egoview.core.runtime.logging_setup import get_logger, print_logs_to_stderr
from egoview.core.runtime.process import configure_process
from egoview.scripts.cli_arguments import build_arguments_class, flatten_arguments
from egoview.scripts.commands.base import OPTIONS_CLASSES
from egoview.scripts.reporting.summaries import summarize_recording, summarize_run

logger = get_logger(__name__)

DESCRIPTION = """\
Embodied active vision: self-supervised learning from ego-motion, and next-best-view agents.
`egoview COMMAND --help` lists a command's options, and `egoview --version` prints the version."""
EXIT_CODE_ERROR = 1
EXIT_CODE_INTERRUPTED = 130


@dataclass(frozen=True)
class Subcommand:
    """A public function, and how the command line runs it.

    Attributes:
        name: The name of the function, and of its module in `scripts/commands`.
        printer_name: The function in `reporting/console.py` that prints the JSON summary as text.
        summarize: Converts the function's result to JSON, unless it is JSON already.
        uses_torch: Whether to tune the process for torch, which imports it.
        supports_torchrun: Whether it can run in several processes.
    """

    name: str
    printer_name: str
    summarize: Callable[[Any], Mapping[str, object]] | None = None
    uses_torch: bool = True
    supports_torchrun: bool = False

    @property
    def function(self) -> Callable[..., Any]:
        """The public function. It is imported on demand, to keep start-up fast."""
        return getattr(import_module(f"egoview.scripts.commands.{self.name}"), self.name)


SUBCOMMANDS = (
    Subcommand("demo", "print_evaluation"),
    Subcommand("inspect", "print_dataset", uses_torch=False),
    Subcommand("record", "print_recording", summarize_recording, uses_torch=False),
    Subcommand("pretrain", "print_pretraining", summarize_run, supports_torchrun=True),
    Subcommand("probe", "print_probe"),
    Subcommand("train", "print_training", summarize_run, supports_torchrun=True),
    Subcommand("evaluate", "print_evaluation"),
    Subcommand("compare", "print_evaluation"),
    Subcommand("cache", "print_caches", uses_torch=False),
)


def parse_command_line(arguments: Sequence[str]) -> tuple[Subcommand, dict[str, Any]]:
    """Return the selected subcommand, and its options by name, including `json`.

    Raises:
        SystemExit: The arguments are invalid, or help was requested and printed.
    """
    if (escaped_arguments := escape_strings(arguments)) != list(arguments):
        parse_command_line(escaped_arguments)  # tyro's error messages quote the arguments.
    # Building the flags of every subcommand is slow, and needed only if none of them is named.
    named_subcommands = [
        subcommand for subcommand in SUBCOMMANDS if subcommand.name in arguments[:1]
    ]
    subcommands_by_class = {
        build_arguments_class(OPTIONS_CLASSES[subcommand.function]): subcommand
        for subcommand in named_subcommands or SUBCOMMANDS
    }
    parsed_arguments = tyro.extras.subcommand_cli_from_dict(
        {subcommand.name: cls for cls, subcommand in subcommands_by_class.items()},
        prog="egoview",
        description=DESCRIPTION,
        args=arguments,
        config=(tyro.conf.OmitArgPrefixes,),
    )
    return subcommands_by_class[type(parsed_arguments)], flatten_arguments(parsed_arguments)


def _run_subcommand(subcommand: Subcommand, keywords: dict[str, Any]) -> None:
    prints_json = keywords.pop("json")
    if get_launch_world_size() > 1 and not subcommand.supports_torchrun:
        raise UsageError(f"{subcommand.name} runs in one process. Start it without torchrun.")
    # Anything that a library or the user's code prints would corrupt the JSON on standard output.
    with contextlib.redirect_stdout(sys.stderr):
        if subcommand.uses_torch:
            configure_process()
        result = subcommand.function(**keywords)
    if get_launch_rank() != 0:
        return
    summary = subcommand.summarize(result) if subcommand.summarize else result
    if prints_json:
        print(json.dumps(summary))
    else:
        from egoview.scripts.reporting import console

        getattr(console, subcommand.printer_name)(escape_strings(summary))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line on `arguments`, by default `sys.argv[1:]`.

    Raises:
        SystemExit: With status 1 after an error that the user can correct, which is printed without
            a traceback; 2 for invalid arguments; or 130 after an interrupt.
    """
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["--version"]:
        from importlib.metadata import version

        print(f"egoview {version('egoview')}")
        return
    with print_logs_to_stderr(), use_command_line_spelling():
        try:
            _run_subcommand(*parse_command_line(arguments))
        except (EgoviewError, OSError) as error:
            logger.error(f"error: {error}")
            sys.exit(EXIT_CODE_ERROR)
        except KeyboardInterrupt:
            logger.error("Interrupted.")
            sys.exit(EXIT_CODE_INTERRUPTED)
