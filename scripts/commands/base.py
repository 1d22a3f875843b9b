"""Defines a command by one options dataclass, from which its function and its flags are derived.

The fields are the function's parameters and the command line's flags. Each is documented once, in
the `Attributes:` section of the class that declares it, or of a subclass that changes its meaning.
"""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING, NamedTuple

import docstring_parser

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

PYTHON_ONLY = {"python_only": True}
"""Field metadata: the option has no command-line flag."""
MULTIPLE_VALUES = {"multiple_values": True}
"""Field metadata: the flag takes any number of strings."""
REQUIRED_FLAG = {"required_flag": True}
"""Field metadata: the option has a default in Python only."""
DOCSTRING_WIDTH = 96

OPTIONS_CLASSES: "dict[Callable[..., object], type[DataclassInstance]]" = {}
"""The options dataclass of each function that `command` has created."""


class OptionDocs(NamedTuple):
    """A command's description, and the description of each of its options by name."""

    summary: str
    descriptions: dict[str, str]


def parse_option_docs(options_class: type) -> OptionDocs:
    """Return the documentation of an options dataclass, including that of inherited fields."""
    descriptions = {}
    summary = ""
    for base in reversed(options_class.__mro__[:-1]):
        docstring = docstring_parser.parse(base.__doc__ or "", docstring_parser.Style.GOOGLE)
        summary = (docstring.description or "").strip()
        for attribute in docstring.params:
            descriptions[attribute.arg_name] = " ".join((attribute.description or "").split())
    return OptionDocs(summary, descriptions)


def _build_docstring(options_class: type, implementation_docstring: str) -> str:
    """Return the class's summary, an `Args:` section, and the implementation's other sections."""
    docs = parse_option_docs(options_class)
    lines = [docs.summary, "", "Args:"]
    for name in inspect.signature(options_class).parameters:
        entry = f"{name}: {docs.descriptions[name]}"
        lines += textwrap.wrap(
            entry, DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    _, _, sections = implementation_docstring.partition("\n\n")
    return "\n".join([*lines, "", sections]).rstrip()


def command[**P, Options, Result](
    options_class: Callable[P, Options], unknown_keyword_error: type[Exception] = TypeError
) -> Callable[[Callable[[Options], Result]], Callable[P, Result]]:
    """Return a decorator that turns `function(options)` into `function(*args, **keywords)`.

    The result has the parameters of the dataclass's constructor, for type checkers, `help` and
    `inspect.signature` alike.

    Args:
        options_class: The command's dataclass.
        unknown_keyword_error: The exception that a keyword which is not a field raises.
    """
    assert isinstance(options_class, type)
    option_names = {option.name for option in fields(options_class) if option.init}

    def decorate(implementation: Callable[[Options], Result]) -> Callable[P, Result]:
        name = implementation.__name__

        @wraps(implementation)
        def run_command(*args: P.args, **keywords: P.kwargs) -> Result:
            unknown_names = sorted(keywords.keys() - option_names)
            if unknown_names:
                raise unknown_keyword_error(
                    f"{name} has no option {unknown_names[0]}; "
                    f"its options are {', '.join(sorted(option_names))}"
                )
            return implementation(options_class(*args, **keywords))

        signature = inspect.signature(options_class).replace(
            return_annotation=inspect.signature(implementation).return_annotation
        )
        vars(run_command)["__signature__"] = signature
        run_command.__doc__ = _build_docstring(options_class, inspect.getdoc(implementation) or "")
        OPTIONS_CLASSES[run_command] = options_class
        return run_command

    return decorate
