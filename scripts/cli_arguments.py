"""Derives a command's flags from its options dataclass.

In Python many options also accept objects, and all are flat keywords. tyro gets a copy of the
dataclass with only the types that can be typed, and with a nested dataclass for each help heading.
"""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, field, fields, is_dataclass, make_dataclass
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, TypeAliasType, Union, get_args, get_origin

import tyro

from egoview.agents.training.options import TrainOptions
from egoview.envs.recordings.options import LogOptions
from egoview.envs.tasks.recognition_options import RecognitionOptions
from egoview.envs.video.options import ClipCameraOptions, ClipOptions
from egoview.envs.worlds.options import DataOptions
from egoview.representations.training.options import PretrainOptions
from egoview.scripts.commands.base import (
    MULTIPLE_VALUES,
    PYTHON_ONLY,
    REQUIRED_FLAG,
    parse_option_docs,
)
from egoview.scripts.commands.evaluation_options import EvaluationOptions
from egoview.scripts.commands.labeled_data_options import LabeledDataOptions

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

HEADINGS: "Mapping[type[DataclassInstance], str]" = {
    EvaluationOptions: "evaluation",
    TrainOptions: "training",
    PretrainOptions: "training",
    RecognitionOptions: "environment",
    LabeledDataOptions: "label",
    ClipOptions: "clip",
    ClipCameraOptions: "clip",
    DataOptions: "dataset",
    LogOptions: "log",
}
"""The help heading of each shared class, in display order. A base must follow its subclasses."""
JSON_FLAG = Annotated[
    bool,
    tyro.conf.arg(help="Print one JSON object instead of text.", help_behavior_hint=""),
    tyro.conf.FlagCreatePairsOff,
]

type FieldSpec = tuple[str, Any, Any]
"""The name, annotation and `dataclasses.field` that `make_dataclass` takes for a field."""


def build_arguments_class(options_class: "type[DataclassInstance]") -> type:
    """Return the dataclass that tyro parses for a command. It adds the field `json`."""
    docs = parse_option_docs(options_class)
    options = [
        option for option in fields(options_class) if option.init and option.metadata != PYTHON_ONLY
    ]
    positional_option = next((option for option in options if not option.kw_only), None)
    command_fields: list[FieldSpec] = []
    fields_by_heading: dict[str, list[FieldSpec]] = {heading: [] for heading in HEADINGS.values()}
    for option in options:
        spec = _build_field(option, docs.descriptions[option.name], option is positional_option)
        heading = _find_heading(options_class, option.name)
        (fields_by_heading[heading] if heading else command_fields).append(spec)
    command_fields.append(("json", JSON_FLAG, field(default=False)))
    for heading, specs in fields_by_heading.items():
        if specs:
            command_fields.append((heading, _make_dataclass(heading, specs), field()))
    # One paragraph, because the list of subcommands shows the whole description.
    return _make_dataclass(options_class.__name__, command_fields, " ".join(docs.summary.split()))


def _make_dataclass(name: str, specs: list[FieldSpec], docstring: str | None = None) -> type:
    # Generating the unused methods would slow down the start of every command.
    return make_dataclass(
        name, specs, namespace={"__doc__": docstring}, kw_only=True, repr=False, eq=False
    )


def flatten_arguments(arguments: object) -> dict[str, Any]:
    """Return the values of a parsed arguments dataclass by option name, without the headings."""
    keywords: dict[str, Any] = {}
    for name, value in vars(arguments).items():
        keywords |= vars(value) if is_dataclass(value) else {name: value}
    return keywords


def _find_heading(options_class: type, option_name: str) -> str | None:
    """Return the heading of the most basic shared class that has the option, if any."""
    for shared_class, heading in reversed(list(HEADINGS.items())):
        shared_names = {option.name for option in fields(shared_class)}
        if issubclass(options_class, shared_class) and option_name in shared_names:
            return heading
    return None


def _build_field(option: Field[Any], description: str, is_positional: bool) -> FieldSpec:
    default = MISSING if option.metadata == REQUIRED_FLAG else option.default
    value_type: Any
    if option.metadata == MULTIPLE_VALUES:
        value_type = list[str] if default is MISSING else tuple[str, ...]
    else:
        value_type = _select_value_type(option.type)
    # The description states what an empty default means, so tyro's "(default: None)" is hidden.
    hint = "" if default is None or default == () or value_type == list[str] else None
    metavar = option.name.upper() if is_positional else _format_metavar(value_type)
    help_config = tyro.conf.arg(help=description, metavar=metavar, help_behavior_hint=hint)
    annotation: Any = Annotated[value_type | None if default is None else value_type, help_config]
    if value_type is bool:  # Gives --x and --no-x even if the default is None.
        annotation = Annotated[annotation, tyro.conf.DisallowNone]
    if is_positional:
        annotation = Annotated[annotation, tyro.conf.Positional]
    return option.name, annotation, field() if default is MISSING else field(default=default)


def _iterate_union_members(annotation: object) -> Iterator[Any]:
    if isinstance(annotation, TypeAliasType):
        yield from _iterate_union_members(annotation.__value__)
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _iterate_union_members(member)
    elif annotation is not NoneType:
        yield annotation


def _select_value_type(annotation: object) -> Any:
    """Return `str` if an option accepts a string, and otherwise its first type.

    A quoted annotation names classes that are slow to import, which the command line gives
    by name or path.
    """
    members = list(_iterate_union_members(annotation))
    if any(member is str or isinstance(member, str) for member in members):
        return str
    return members[0]


def _format_metavar(value_type: Any) -> str | None:
    """Return a placeholder such as "INT", "FLOAT FLOAT" or "STR ...". A boolean flag has none."""
    if value_type is bool:
        return None
    item_types = get_args(value_type) or [value_type]
    return " ".join("..." if item is ... else item.__name__.upper() for item in item_types)
