"""Loading of user-defined classes and functions that are named as `my_file.py:Name`."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from egoview.core.errors import UsageError
from egoview.core.hashing import compute_hash


def is_plugin(name: str) -> bool:
    """Return whether `name` has the form `my_file.py:Name`."""
    return name.rpartition(":")[0].endswith(".py")


def load_plugin(name: str) -> Any:
    """Import the file in `my_file.py:Name`, and return its attribute `Name`.

    This executes the file, so `name` must come from the user, never from a stored run.

    Raises:
        UsageError: The file or the attribute does not exist.
    """
    filename, _, attribute = name.rpartition(":")
    path = Path(filename).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"{name}: there is no file {path}")
    source = path.read_bytes()
    module_name = f"egoview_plugin_{compute_hash(str(path), source)}"
    if module_name not in sys.modules:
        _import_source(module_name, path, source)
    if not hasattr(sys.modules[module_name], attribute):
        raise UsageError(f"{name}: {path.name} defines no {attribute}")
    return getattr(sys.modules[module_name], attribute)


def _import_source(module_name: str, path: Path, source: bytes) -> None:
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Like a script, the file can import the other modules in its directory.
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[module_name]
        raise
    finally:
        sys.path.remove(str(path.parent))
