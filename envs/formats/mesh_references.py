"""Reads the names of the material and texture files that OBJ, MTL and PLY files refer to."""

import re
from collections.abc import Callable
from functools import partial

from egoview.envs.formats.mesh_text import decode_name, normalize_line_endings

LIBRARY_PATTERN = re.compile(rb"mtllib[ \t]+([^\r\n]+)")
TEXTURE_PATTERN = re.compile(rb"map_Kd[ \t]+([^\r\n]+)", re.IGNORECASE)
PLY_TEXTURE_PATTERN = re.compile(rb"comment[ \t]+TextureFile[ \t]+([^\r\n]+)", re.IGNORECASE)
LIBRARY_NAME_PATTERN = re.compile(r'"([^"]+)"|(\S.*?\.mtl)(?!\S)', re.IGNORECASE)
MAX_REFERENCE_LENGTH = 4096
NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
TEXTURE_OPTION_PATTERN = re.compile(
    r"(?<!\S)-(?P<name>[a-z]+)(?P<values>"
    rf"(?:\s+(?:{NUMBER}|on|off)(?!\S)){{1,3}}"
    r"|(?:(?<=imfchan)|(?<=type)|(?<=colorspace))\s+\S+)",
    re.IGNORECASE,
)
"""An option beside a texture's name in an MTL file, such as `-s 2 2 1` or `-clamp on`."""


def find_names(pattern: re.Pattern[bytes], data: bytes) -> list[str]:
    """Return the distinct names that `pattern` captures in a file."""
    names = pattern.findall(normalize_line_endings(data))
    return list(dict.fromkeys(map(decode_name, names)))


def get_ply_header(data: bytes) -> bytes:
    """Return a PLY file up to the line after `end_header`, or b"" if it has no such line."""
    terminator = re.search(rb"[\r\n][ \t]*end_header[ \t]*(?:\r*\n|\r)", data)
    return data[: terminator.end()] if terminator else b""


def split_reference(reference: str) -> list[str]:
    """Return the material files that one `mtllib` line lists, or [] if it is a single name.

    Names may contain spaces, so each ends at its suffix or its closing quote.
    """
    matches = LIBRARY_NAME_PATTERN.findall(reference[:MAX_REFERENCE_LENGTH])
    names = [quoted_name or name for quoted_name, name in matches]
    return names if ".mtl" in reference.lower() and names != [reference.strip('"')] else []


def qualify_reference(reference: str, library_name: str) -> str:
    """Return the key of a texture whose name another material file uses for a different file."""
    return f"{reference} # in {library_name}"


def strip_texture_options(reference: str) -> str:
    """Return the file name in a reference, without options, quotes or a trailing comment."""
    name = TEXTURE_OPTION_PATTERN.sub("", reference[:MAX_REFERENCE_LENGTH])
    return re.sub(r"(\.\w+\"?)\s+#.*", r"\1", name).strip().strip('"')


def parse_texture_options(reference: str) -> dict[str, list[str]]:
    """Return the values of each option in a `map_Kd` line, in lower case."""
    matches = TEXTURE_OPTION_PATTERN.findall(reference[:MAX_REFERENCE_LENGTH].lower())
    return {name: values.split() for name, values in matches}


REFERENCE_READERS: dict[str, Callable[[bytes], list[str]]] = {
    ".obj": partial(find_names, LIBRARY_PATTERN),
    ".mtl": partial(find_names, TEXTURE_PATTERN),
    ".ply": lambda data: find_names(PLY_TEXTURE_PATTERN, get_ply_header(data)),
}
"""By suffix. Each returns the distinct references in a file, as the file spells them."""
