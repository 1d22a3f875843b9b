"""Opening the images of the HEIF container family, AVIF and HEIC, with a limit on their threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import IO

from PIL import Image

from egoview.core.errors import DataError, UsageError
from egoview.core.runtime.thread_pool import get_task_thread_count
from egoview.core.validation import require_extra

AVIF_BRANDS = {b"avif", b"avis"}
HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
MAX_FILE_TYPE_BYTES = 256

_option_lock = threading.Lock()


def open_heif_image(file: IO[bytes]) -> Image.Image | None:
    """Open an AVIF or HEIC image lazily, or return None if `file` has another format.

    No opener is registered with Pillow, since that would affect the whole process.

    Raises:
        DataError: The image is HEIC, and the `heif` extra is not installed.
    """
    brands = _read_brands(file)
    if brands & AVIF_BRANDS:
        from PIL import AvifImagePlugin

        with _limit_decoder_threads(AvifImagePlugin, "DEFAULT_MAX_THREADS"):
            return AvifImagePlugin.AvifImageFile(file)
    if brands & HEIC_BRANDS:
        try:
            require_extra("heif", "pillow_heif", "is a HEIC image, which")
        except UsageError as error:
            raise DataError(str(error)) from None
        import pillow_heif

        with _limit_decoder_threads(pillow_heif.options, "DECODE_THREADS"):
            return pillow_heif.HeifImageFile(file)
    return None


def _read_brands(file: IO[bytes]) -> set[bytes]:
    """Return the major and compatible brands in the `ftyp` box of `file`, and rewind it."""
    file.seek(0)
    header = file.read(MAX_FILE_TYPE_BYTES)
    file.seek(0)
    if header[4:8] != b"ftyp":
        return set()
    box = header[: int.from_bytes(header[:4])]
    return {box[start : start + 4] for start in range(8, len(box), 4)}


@contextmanager
def _limit_decoder_threads(module: ModuleType, option_name: str) -> Iterator[None]:
    """Set a module's thread count option while a decoder is constructed, which copies it.

    Neither library takes the thread count as an argument.
    """
    with _option_lock:
        previous_value = getattr(module, option_name)
        setattr(module, option_name, get_task_thread_count())
        try:
            yield
        finally:
            setattr(module, option_name, previous_value)
