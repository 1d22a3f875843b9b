"""Names for the agents and encoders of a comparison, in its tables and its directory tree."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from egoview.agents.policies.registry import UPPER_BOUND_NAMES
from egoview.core.errors import UsageError
from egoview.core.runtime.plugins import is_plugin

PRETRAINING_DIRECTORY_NAME = "pretraining"
UPPER_BOUND_POLICY = "random"
"""The policy whose run provides the recognizer of the upper bounds."""


def get_display_name(component: object) -> str:
    """Return the short name of an agent or an encoder."""
    if isinstance(component, str | os.PathLike):
        text = str(component)
        return text.rpartition(":")[2] if is_plugin(text) else Path(component).name
    wrapped = getattr(component, "function", component)  # `from_function` encoders have one.
    return getattr(wrapped, "__name__", type(component).__name__)


def to_directory_name(name: str) -> str:
    """Return `name` in lower case, with underscores for characters that are unsafe in a path."""
    return re.sub(r"[^\w+.-]+", "_", name).strip("._").lower()


def name_components[Component](
    components: Sequence[Component] | Mapping[str, Component], option_name: str
) -> dict[str, Component]:
    """Return the agents or encoders by name. If short names collide, full paths are used.

    Raises:
        UsageError: Two of them would share a directory.
    """
    if isinstance(components, Mapping):
        names, values = list(map(str, components)), list(components.values())
    else:
        names, values = list(map(get_display_name, components)), list(components)
        if len(set(names)) < len(names):
            names = [
                str(value) if isinstance(value, str | os.PathLike) else name
                for name, value in zip(names, values, strict=True)
            ]
    directory_names = [*map(to_directory_name, names), PRETRAINING_DIRECTORY_NAME, ""]
    if any(value in UPPER_BOUND_NAMES for value in values) and UPPER_BOUND_POLICY not in values:
        directory_names.append(UPPER_BOUND_POLICY)
    if len(set(directory_names)) < len(directory_names):
        raise UsageError(
            f"{option_name} must have different names, got {', '.join(names)}. "
            "In Python, a dict can name them."
        )
    return dict(zip(names, values, strict=True))
