"""Validates the sizes that a mesh file declares, before any memory is allocated for them."""

import re

from egoview.core.errors import DataError

MAX_TRIANGLE_COUNT = 2**24
MAX_FILE_BYTES = 4 * 10**9
STL_HEADER_BYTES = 84
STL_TRIANGLE_BYTES = 50
STL_PROBE_BYTES = 4096


def validate_triangle_count(triangle_count: int) -> None:
    """Raise `DataError` if `triangle_count` exceeds `MAX_TRIANGLE_COUNT`."""
    if triangle_count > MAX_TRIANGLE_COUNT:
        raise DataError(f"has {triangle_count:,} triangles; the limit is {MAX_TRIANGLE_COUNT:,}")


def validate_line_count(declared_counts: dict[str, int], line_count: int) -> None:
    """Raise `DataError` unless a text file has a line for each element that its header declares."""
    if line_count < sum(declared_counts.values()):
        counts = " and ".join(f"{count:,} {name}" for name, count in declared_counts.items())
        raise DataError(f"has a header that declares {counts}, but {line_count:,} lines follow")


def is_binary_stl(data: bytes) -> bool:
    """Return whether an STL file is binary, after validating its triangle count.

    A binary file may also start with "solid", so the format is detected from the file's length.
    """
    triangle_count = int.from_bytes(data[STL_HEADER_BYTES - 4 : STL_HEADER_BYTES], "little")
    if len(data) == STL_HEADER_BYTES + STL_TRIANGLE_BYTES * triangle_count:
        validate_triangle_count(triangle_count)
        return True
    has_ascii_facet = re.search(rb"(?i)facet\s+normal", data[:STL_PROBE_BYTES]) is not None
    if not has_ascii_facet and len(data) >= STL_HEADER_BYTES:
        raise DataError(
            f"has a header that declares {triangle_count:,} triangles, "
            f"but a size of {len(data):,} bytes"
        )
    validate_triangle_count(data.count(b"endfacet"))
    return False
