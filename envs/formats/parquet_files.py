"""Reading numeric columns and embedded images from Parquet files, with pyarrow."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.filesystem import find_referenced_file, open_file, read_bytes
from egoview.envs.formats.images import decode_image
from egoview.envs.formats.videos import MAX_FRAME_COUNT

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

IMAGE_BATCH_SIZE = 32
IMAGE_STREAM_MEMORY_BYTES = 2**28
GIT_LFS_PREFIX = b"version https://git-lfs"


@contextmanager
def _open_parquet_file(path: Path) -> Iterator["pq.ParquetFile"]:
    """Open a file whose header is within the limits. Errors omit the path."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_file(path) as file:
        try:
            parquet_file = pq.ParquetFile(file)
            if parquet_file.metadata.num_rows > MAX_FRAME_COUNT:
                raise DataError(f"has more rows than the limit of {MAX_FRAME_COUNT:,}")
            yield parquet_file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            file.seek(0)
            if file.read(len(GIT_LFS_PREFIX)) == GIT_LFS_PREFIX:
                raise DataError("is a Git LFS pointer; run git lfs pull") from None
            reason = str(error).partition("\n")[0]
            raise DataError(f"is a corrupt Parquet file ({reason})") from None


def _read_columns(parquet_file: "pq.ParquetFile", names: Collection[str]) -> "pa.Table":
    present_names = [name for name in parquet_file.schema_arrow.names if name in names]
    # A name also selects the columns that it is a dotted prefix of.
    table = parquet_file.read(columns=present_names, use_threads=False)
    table.validate(full=True)
    return table.select(present_names)


def read_parquet_rows(path: Path, column_names: Collection[str]) -> list[dict[str, Any]]:
    """Return the rows as dicts, with those of `column_names` that exist. Errors omit the path."""
    with _open_parquet_file(path) as parquet_file:
        return list(_read_columns(parquet_file, column_names).to_pylist())


def read_numeric_columns(path: Path, column_names: Collection[str]) -> dict[str, NDArray]:
    """Return those of `column_names` that exist, as float64 (rows, values), with NaN for nulls.

    Raises:
        DataError: The file is corrupt, or a column is not numeric. The message omits the path.
    """
    with _open_parquet_file(path) as parquet_file:
        table = _read_columns(parquet_file, column_names)
        if not table.num_rows:
            raise DataError("has no rows")
        return {name: _convert_column(table[name], name) for name in table.column_names}


def _convert_column(column: "pa.ChunkedArray", name: str) -> NDArray:
    import pyarrow as pa

    values = column.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while hasattr(values, "value_lengths"):
        lengths = np.asarray(values.value_lengths().fill_null(-1))
        if lengths.min(initial=0) < 0 or len(np.unique(lengths)) > 1:
            raise DataError(f"the rows of the column {name} differ in length")
        values = values.flatten()
    type_checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    if not len(values) or not any(is_type(values.type) for is_type in type_checks):
        raise DataError(f"the column {name} must hold numbers, got {column.type}")
    with np.errstate(invalid="ignore"):  # A signaling NaN warns when it is converted.
        array: NDArray = values.to_numpy(zero_copy_only=False).astype(float)
    return array.reshape(len(column), -1)


@dataclass(frozen=True)
class ParquetImageStream:
    """The images in one column, as Hugging Face datasets store them. Unreadable ones are omitted.

    Attributes:
        path: The Parquet file.
        key: The column, whose cells have encoded "bytes", or a "path" relative to `root`.
        root: The dataset's directory.
        interval_ns: Row `i` has the time `i * interval_ns`.
    """

    path: Path
    key: str
    root: Path
    interval_ns: int

    def estimate_memory(self) -> float:
        return IMAGE_STREAM_MEMORY_BYTES

    def read_frames(self) -> Iterator[tuple[NDArray, int]]:
        with _open_parquet_file(self.path) as parquet_file:
            if self.key not in parquet_file.schema_arrow.names:
                raise DataError("is not a column")
            batches = parquet_file.iter_batches(
                IMAGE_BATCH_SIZE, columns=[self.key], use_threads=False
            )
            cells = (cell for batch in batches for cell in batch[self.key].to_pylist())
            for row_index, cell in enumerate(cells):
                if (image := self._decode_cell(cell)) is not None:
                    yield image, row_index * self.interval_ns

    def _decode_cell(self, cell: object) -> NDArray | None:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        try:
            if isinstance(cell, str) and (file := find_referenced_file(self.root, cell)):
                cell = read_bytes(file)
            return decode_image(cell) if isinstance(cell, bytes) else None
        except DataError:
            return None
