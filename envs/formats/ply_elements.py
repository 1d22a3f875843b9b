"""Reads the elements of an ASCII or binary PLY file, whose lists may have any lengths."""

import re
import struct
from array import array
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.mesh_headers import validate_line_count, validate_triangle_count
from egoview.envs.formats.mesh_references import get_ply_header
from egoview.envs.formats.mesh_text import (
    decode_mesh_text,
    normalize_line_endings,
    parse_number_rows,
    split_into_chunks,
)
from egoview.envs.formats.polygons import expand_ranges

BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {
    "ascii": "=",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
C_TYPE_NAMES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}
SIZED_TYPE_PATTERN = re.compile(r"u?int(8|16|32|64)|float(16|32|64)")


class Property(NamedTuple):
    """A column of an element. `length_dtype` is None unless it is a list."""

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None


class ElementHeader(NamedTuple):
    name: str
    row_count: int
    properties: list[Property]


class ListColumn(NamedTuple):
    """The concatenated `values` of N lists, and their `lengths` (N,)."""

    values: NDArray
    lengths: NDArray


class Element(NamedTuple):
    """The scalar columns (N,) and the list columns of an element, by lower-case name."""

    scalars: dict[str, NDArray]
    lists: dict[str, ListColumn]


class _AsciiBody:
    """The numbers after the header, with a line for each row. An offset counts numbers."""

    def __init__(self, text: bytes, headers: list[ElementHeader]) -> None:
        text = normalize_line_endings(text)
        counts = {f"{header.name} elements": header.row_count for header in headers}
        validate_line_count(counts, text.count(b"\n") + (not text.endswith(b"\n")))
        self._rows = parse_number_rows(split_into_chunks(text), sum(counts.values()))
        validate_line_count(counts, len(self._rows.starts))

    def locate_rows(self, header: ElementHeader) -> tuple[NDArray, NDArray]:
        """Consume an element, and return the offsets at which its rows start and end."""
        rows = self._rows.select(slice(header.row_count))
        self._rows = self._rows.select(slice(header.row_count, None))
        return rows.starts, rows.starts + rows.lengths

    def get_size(self, dtype: np.dtype) -> int:
        return 1

    def read_values(self, offsets: NDArray, dtype: np.dtype) -> NDArray:
        values = self._rows.values[offsets]
        # A file may declare an integer type for fractions or for values outside its range.
        converted = values.astype(dtype)
        return converted if dtype.kind == "f" or (converted == values).all() else values


class _BinaryBody:
    """The bytes after the header. An offset counts bytes from the start of the file."""

    def __init__(self, data: bytes, offset: int) -> None:
        self._data = data
        self._offset = offset

    def locate_rows(self, header: ElementHeader) -> tuple[NDArray, NDArray]:
        """Consume an element, and return the offsets at which its rows start and end."""
        min_row_bytes = sum(
            (item.length_dtype or item.dtype).itemsize for item in header.properties
        )
        if self._offset + header.row_count * min_row_bytes > len(self._data):
            raise self._build_truncation_error(header)
        try:
            boundaries = self._locate_equal_rows(header)
            if boundaries is None:
                boundaries = np.frombuffer(self._scan_rows(header, header.row_count), np.int64)
        except struct.error, OverflowError:
            raise self._build_truncation_error(header) from None
        self._offset = int(boundaries[-1])
        if self._offset > len(self._data):
            raise self._build_truncation_error(header)
        return boundaries[:-1], boundaries[1:]

    def get_size(self, dtype: np.dtype) -> int:
        return dtype.itemsize

    def read_values(self, offsets: NDArray, dtype: np.dtype) -> NDArray:
        shape = (len(self._data) - dtype.itemsize + 1,)
        values_at_each_byte = np.ndarray(shape, dtype, self._data, strides=(1,))
        return values_at_each_byte[offsets].astype(dtype.newbyteorder("="), copy=False)

    def _locate_equal_rows(self, header: ElementHeader) -> NDArray | None:
        """Return the row boundaries if all rows have the list lengths of the first one."""
        start, end = self._scan_rows(header, 1)
        if start + (end - start) * header.row_count > len(self._data):
            return None
        boundaries = start + (end - start) * np.arange(header.row_count + 1)
        column_offset = 0
        for _, dtype, length_dtype in header.properties:
            if length_dtype is None:
                column_offset += dtype.itemsize
                continue
            lengths = self.read_values(boundaries[:-1] + column_offset, length_dtype)
            if (lengths != lengths[0]).any():
                return None
            column_offset += length_dtype.itemsize + int(lengths[0]) * dtype.itemsize
        return boundaries

    def _scan_rows(self, header: ElementHeader, row_count: int) -> "array[int]":
        """Return the boundaries of `row_count` rows, each of which depends on the one before."""
        lists, scalar_bytes = [], 0
        for _, dtype, length_dtype in header.properties:
            if length_dtype is None:
                scalar_bytes += dtype.itemsize
                continue
            code = {1: "B", 2: "H", 4: "I", 8: "Q"}[length_dtype.itemsize]
            length_format = struct.Struct(
                f"{length_dtype.str[0].replace('|', '<')}{scalar_bytes}x{code}"
            )
            lists.append((length_format.unpack_from, length_format.size, dtype.itemsize))
            scalar_bytes = 0
        data, offset = self._data, self._offset
        boundaries = array("q", [offset])
        for _ in range(row_count):
            for unpack_length, prefix_bytes, item_bytes in lists:
                offset += prefix_bytes + item_bytes * unpack_length(data, offset)[0]
            offset += scalar_bytes
            boundaries.append(offset)
        return boundaries

    def _build_truncation_error(self, header: ElementHeader) -> DataError:
        return DataError(
            f"has a header that declares {header.row_count:,} {header.name} elements, "
            f"but a size of {len(self._data):,} bytes"
        )


def read_ply_elements(data: bytes) -> dict[str, Element]:
    """Return the non-empty elements of a PLY file by name, or {} for a point cloud.

    Raises:
        ValueError: The file is malformed.
        DataError: The file is truncated, or declares too many faces.
    """
    header_bytes = get_ply_header(data)
    if not header_bytes:
        raise ValueError("it has no end_header")
    encoding, headers = _parse_header(decode_mesh_text(header_bytes))
    row_counts = {header.name: header.row_count for header in headers}
    validate_triangle_count(row_counts.get("face", 0))
    if not row_counts.keys() & {"face", "tristrips"}:
        return {}
    body: _AsciiBody | _BinaryBody
    if encoding == "ascii":
        body = _AsciiBody(data[len(header_bytes) :], headers)
    else:
        body = _BinaryBody(data, len(header_bytes))
    return {header.name: _read_element(body, header) for header in headers}


def _parse_header(text: str) -> tuple[str, list[ElementHeader]]:
    """Return the encoding, and the elements that have rows and properties."""
    encoding = None
    headers: list[ElementHeader] = []
    for line in text.lower().split("\n"):
        match line.split():
            case ["format", name, *_] if name in BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                headers.append(ElementHeader(name, int(count), []))
            case ["property", "list", length_type, item_type, name] if encoding and headers:
                length_dtype, dtype = _parse_types(encoding, length_type, item_type)
                headers[-1].properties.append(Property(name, dtype, length_dtype))
            case ["property", value_type, name] if encoding and headers:
                (dtype,) = _parse_types(encoding, value_type)
                headers[-1].properties.append(Property(name, dtype, None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the invalid line {line[:80]!r}")
    if encoding is None:
        raise ValueError("its header has no format line")
    return encoding, [header for header in headers if header.row_count and header.properties]


def _parse_types(encoding: str, *type_names: str) -> Iterator[np.dtype]:
    for type_name in type_names:
        sized_name = C_TYPE_NAMES.get(type_name, type_name)
        if not SIZED_TYPE_PATTERN.fullmatch(sized_name):
            raise ValueError(f"its header has the unknown type {type_name[:80]!r}")
        yield np.dtype(sized_name).newbyteorder(BYTE_ORDERS[encoding])


def _read_element(body: _AsciiBody | _BinaryBody, header: ElementHeader) -> Element:
    offsets, ends = body.locate_rows(header)
    element = Element({}, {})

    def advance_offsets(sizes: int | NDArray) -> NDArray:
        """Move past a value in each row, and return the offsets of the values."""
        nonlocal offsets
        previous_offsets, offsets = offsets, offsets + sizes
        if (offsets > ends).any() or (offsets < previous_offsets).any():
            raise ValueError(f"a {header.name} element has fewer values than the header declares")
        return previous_offsets

    for name, dtype, length_dtype in header.properties:
        size = body.get_size(dtype)
        if length_dtype is None:
            element.scalars[name] = body.read_values(advance_offsets(size), dtype)
            continue
        length_offsets = advance_offsets(body.get_size(length_dtype))
        lengths = body.read_values(length_offsets, length_dtype).astype(np.int64)
        item_offsets = expand_ranges(advance_offsets(size * lengths), lengths, size)
        element.lists[name] = ListColumn(body.read_values(item_offsets, dtype), lengths)
    return element
