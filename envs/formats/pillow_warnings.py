"""Thread-local suppression of Pillow's `DecompressionBombWarning`.

Pillow warns from half of its pixel limit, which a 16K panorama exceeds. The warning is redundant
here, because `images.validate_declared_size` checks every image before it is decoded.

`warnings.catch_warnings` is unsuitable: it replaces and restores the list of filters of the whole
process, so overlapping blocks in the decoding threads would lose or leak filters.
"""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import cast

from PIL import Image

_MATCH_ALWAYS = re.compile("").match
_MATCH_NEVER = re.compile("(?!)").match


class _ThreadLocalPattern(threading.local):
    """The message pattern of a warning filter, with a separate `match` function in each thread.

    `match` is never a Python function, which would let another thread change the list of filters
    while `warnings.warn` iterates over it.
    """

    match: Callable[[str], re.Match[str] | None] = _MATCH_NEVER


_MESSAGE_PATTERN = _ThreadLocalPattern()
_IGNORE_FILTER = ("ignore", _MESSAGE_PATTERN, Image.DecompressionBombWarning, None, 0)


@contextmanager
def ignore_decompression_bomb_warning() -> Iterator[None]:
    """Ignore `DecompressionBombWarning` in the calling thread only, until the block exits.

    Each block adds one filter and removes one, so blocks may nest and overlap across threads.
    Pillow's `DecompressionBombError` is still raised.
    """
    filters = cast(list[object], warnings.filters)
    previous_match = _MESSAGE_PATTERN.match
    _MESSAGE_PATTERN.match = _MATCH_ALWAYS
    filters.insert(0, _IGNORE_FILTER)
    try:
        yield
    finally:
        _MESSAGE_PATTERN.match = previous_match
        with suppress(ValueError):  # Another thread may have called `warnings.resetwarnings`.
            filters.remove(_IGNORE_FILTER)
