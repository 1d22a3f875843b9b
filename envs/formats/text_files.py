"""Reading text and JSON files that are UTF-8, or UTF-16 with a byte-order mark."""

import json
from pathlib import Path

import webencodings

from egoview.core.errors import DataError
from egoview.envs.formats.filesystem import read_bytes

PREVIEW_LENGTH = 2**16
"""The length of the prefix of a file in which its header is searched for."""
NUL_SEARCH_LENGTH = 8
"""Only the start of a file is searched, because a power failure can leave NULs at its end."""
ENCODING_ADVICE = "Save the file as UTF-8 ('CSV UTF-8' in Excel)."


def read_text(path: Path) -> str:
    """Return the text of a file."""
    text = _decode_file(path, max_bytes=-1, errors="strict")
    if "\0" in text[:NUL_SEARCH_LENGTH]:
        raise DataError(
            f"{path}: has NUL characters, as UTF-32 does, and UTF-16 without a byte-order mark. "
            f"{ENCODING_ADVICE}"
        )
    return text


def read_text_preview(path: Path) -> str:
    """Return enough of a file to identify its purpose, even if `read_text` rejects its encoding."""
    text = _decode_file(path, PREVIEW_LENGTH, errors="replace")
    return text.replace("\0", "").lstrip("\N{REPLACEMENT CHARACTER}")


def _decode_file(path: Path, max_bytes: int, errors: str) -> str:
    try:
        text, _ = webencodings.decode(read_bytes(path, max_bytes), "utf-8", errors)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line_number}: is not valid {error.encoding.upper()}. {ENCODING_ADVICE}"
        ) from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    return text


def read_json(path: Path) -> object:
    """Return the parsed contents of a JSON file."""
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: is not valid JSON ({error})") from None
