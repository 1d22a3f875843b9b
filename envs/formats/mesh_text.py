"""Splits the text of mesh files into rows of numbers, with no Python code for each line."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray

CHUNK_BYTES = 2**19
"""Text is parsed in chunks of about this size, whose temporary arrays fit the processor's cache."""
NEWLINE = ord("\n")
SPACE = ord(" ")
"""All other whitespace has smaller character codes."""
MAX_QUOTED_LENGTH = 20


class NumberRows(NamedTuple):
    """Rows of numbers, of any lengths.

    Attributes:
        values: (sum of lengths,) the concatenated rows.
        starts: (N,) the index in `values` at which each row starts.
        lengths: (N,) the number of values in each row.
    """

    values: NDArray
    starts: NDArray
    lengths: NDArray

    def select(self, rows: slice | NDArray) -> "NumberRows":
        """Return the rows that a slice, a mask or indices select. They share `values`."""
        return NumberRows(self.values, self.starts[rows], self.lengths[rows])

    def get_columns(self, first_column: int | NDArray, column_count: int) -> NDArray:
        """Return (N, column_count) values from `first_column` on, with NaN past a row's end."""
        table = np.empty((len(self.starts), column_count))
        for column in range(column_count):
            offsets = first_column + column
            values = self.values.take(self.starts + offsets, mode="clip")
            table[:, column] = np.where(offsets < self.lengths, values, np.nan)
        return table


def normalize_line_endings(data: bytes) -> bytes:
    """Return text as UTF-8 or a local encoding, with Unix line endings and no byte order mark."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def decode_mesh_text(data: bytes) -> str:
    """Return `data` as text with Unix line endings.

    Invalid UTF-8 is replaced, because exporters write comments and names in the local encoding.
    """
    return normalize_line_endings(data).decode(errors="replace")


def decode_name(name: bytes) -> str:
    """Return the name of a file or a material, which is in UTF-8 or else in Windows-1252."""
    try:
        return name.decode().strip()
    except UnicodeDecodeError:
        return name.decode("cp1252", "replace").strip()


def remove_comments(text: bytes) -> bytes:
    return re.sub(rb"#[^\n]*", b"", text) if b"#" in text else text


def split_into_chunks(text: bytes, start: int = 0) -> Iterator[bytes]:
    """Yield `text` from `start` on, in chunks of whole lines that each end with a newline."""
    while start < len(text):
        end = text.find(b"\n", start + CHUNK_BYTES) + 1 or len(text)
        chunk = text[start:end]
        yield chunk if chunk.endswith(b"\n") else chunk + b"\n"
        start = end


def find_tokens(text: bytes) -> tuple[NDArray, NDArray]:
    """Return the offset of each whitespace-separated token, and each line's token count."""
    characters = np.frombuffer(text, np.uint8)
    is_start = characters > SPACE
    is_start[1:] &= characters[:-1] <= SPACE
    offsets = np.flatnonzero(is_start)
    line_ends = np.flatnonzero(characters == NEWLINE)
    return offsets, np.diff(np.searchsorted(offsets, line_ends), prepend=0)


def parse_numbers(text: bytes, token_count: int, dtype: type = np.float64) -> NDArray:
    """Return the `token_count` whitespace-separated numbers of `text`, or raise `ValueError`."""
    if not token_count:
        return np.empty(0, dtype)
    try:
        values: NDArray
        if dtype is np.int64:
            values = np.fromstring(text, dtype, sep=" ")
        else:
            # np.fromstring reacquires the GIL for each float, which stalls concurrent decoding.
            values = np.loadtxt([text.replace(b"\n", b" ")], dtype, comments=None, ndmin=1)
        if len(values) == token_count:
            return values
    except ValueError:
        pass
    kind, convert = ("an integer", int) if dtype is np.int64 else ("a number", float)
    for token in text.split():
        try:
            convert(token)
        except ValueError:
            quoted_token = repr(decode_name(token[:MAX_QUOTED_LENGTH]))
            raise ValueError(f"expected {kind}, got {quoted_token}") from None
    raise ValueError("it has a malformed number")


def parse_number_rows(chunks: Iterable[bytes], max_row_count: int | None = None) -> NumberRows:
    """Return a row of float64 for each line that is not blank, or raise `ValueError`.

    Args:
        chunks: Whole lines, as from `split_into_chunks`.
        max_row_count: Any text after this many rows is ignored.
    """
    values, lengths = [np.empty(0)], [np.empty(0, np.int64)]
    remaining_count = np.inf if max_row_count is None else max_row_count
    for chunk in chunks:
        offsets, token_counts = find_tokens(chunk)
        token_counts, text = token_counts[token_counts > 0], chunk
        if len(token_counts) > remaining_count:
            token_counts = token_counts[: int(remaining_count)]
            text = chunk[: offsets[token_counts.sum()]]
        remaining_count -= len(token_counts)
        # Integers are parsed several times faster than floats.
        is_integral = not text.translate(None, b"0123456789 \t\n")
        numbers = parse_numbers(text, token_counts.sum(), np.int64 if is_integral else np.float64)
        values.append(numbers)
        lengths.append(token_counts)
    all_lengths = np.concatenate(lengths)
    return NumberRows(np.concatenate(values), all_lengths.cumsum() - all_lengths, all_lengths)
