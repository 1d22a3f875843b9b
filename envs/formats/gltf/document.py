"""The container of a glTF file: its JSON, its buffers, and the accessors that read them."""

import base64
import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError

type JsonObject = dict[str, Any]

GLTF_SUFFIXES = (".glb", ".gltf")
GLB_MAGIC = b"glTF"
GLB_HEADER_BYTES = 12
CHUNK_HEADER = struct.Struct("<I4s")
COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


def read_json_bytes(path: Path) -> bytes:
    """Return a .gltf file, or a .glb file without its binary chunk."""
    with path.open("rb") as file:
        header = file.read(GLB_HEADER_BYTES + CHUNK_HEADER.size)
        if not header.startswith(GLB_MAGIC):
            return header + file.read()
        length, _ = CHUNK_HEADER.unpack_from(header, GLB_HEADER_BYTES)
        return header + file.read(min(length, path.stat().st_size))


def parse_container(data: bytes) -> tuple[JsonObject, memoryview | None]:
    """Return the JSON of a .gltf or .glb file, and the binary chunk if it has one."""
    if not data.startswith(GLB_MAGIC):
        return _parse_json(data), None
    _validate_version(str(int.from_bytes(data[len(GLB_MAGIC) : 8], "little")))
    chunks: dict[bytes, memoryview] = {}
    offset = GLB_HEADER_BYTES
    # The JSON chunk is the first, and the binary chunk is the second.
    for _ in range(2):
        if offset + CHUNK_HEADER.size <= len(data):
            length, chunk_type = CHUNK_HEADER.unpack_from(data, offset)
            offset += CHUNK_HEADER.size + length
            chunks[chunk_type] = memoryview(data)[offset - length : offset]
    if b"JSON" not in chunks:
        raise ValueError("it has no JSON chunk")
    return _parse_json(bytes(chunks[b"JSON"]).rstrip(b"\0")), chunks.get(b"BIN\0")


def _parse_json(data: bytes) -> JsonObject:
    root = json.loads(data)
    if not isinstance(root, dict):
        raise ValueError("its JSON is not an object")
    _validate_version(str(root.get("asset", {}).get("version", "2.0")))
    return root


def _validate_version(version: str) -> None:
    if version.partition(".")[0] != "2":
        raise DataError(f"has the glTF version {version}. Export it as glTF 2.0.")


def _is_data_uri(uri: str) -> bool:
    return uri[:5].lower() == "data:"


def read_external_uris(data: bytes) -> list[str]:
    """Return the distinct URIs of the buffers and images that are outside a glTF file."""
    root, _ = parse_container(data)
    uris = (entry.get("uri") for key in ("buffers", "images") for entry in root.get(key, ()))
    return list(dict.fromkeys(uri for uri in uris if uri and not _is_data_uri(uri)))


def get_extension(entry: JsonObject, name: str) -> JsonObject:
    """Return the properties of one extension of `entry`, which are empty if it is absent."""
    return entry.get("extensions", {}).get(name, {})


def dequantize(values: NDArray, accessor: JsonObject) -> NDArray:
    """Return `values`, scaled to [0, 1] or [-1, 1] if `accessor` has normalized integers."""
    if accessor.get("normalized") and values.dtype.kind in "iu":
        return np.maximum(values / np.iinfo(values.dtype).max, -1)
    return values


class Document:
    """A parsed glTF file. Its buffers are decoded when they are first used.

    Args:
        data: The contents of a .gltf or .glb file.
        dependencies: The contents of its external files, by URI. No other URI is followed.

    Attributes:
        root: The top-level JSON object.
        byte_count: The size of the file and its dependencies.
    """

    def __init__(self, data: bytes, dependencies: Mapping[str, bytes]) -> None:
        self.root, self._binary_chunk = parse_container(data)
        self.byte_count = len(data) + sum(map(len, dependencies.values()))
        self._dependencies = dependencies
        self._buffers: dict[int, memoryview] = {}

    def get_entry(self, collection: str, index: int) -> JsonObject:
        """Return an element of a top-level array, such as "nodes"."""
        entries = self.root.get(collection, ())
        if not isinstance(index, int) or not 0 <= index < len(entries):
            raise DataError(f"refers to {collection}[{index}], which does not exist")
        return entries[index]

    def read_uri(self, uri: str) -> bytes | None:
        """Return the contents of a data URI or an external file, or None if that is missing."""
        if not _is_data_uri(uri):
            return self._dependencies.get(uri)
        media_type, _, payload = uri.partition(",")
        contents = unquote_to_bytes(payload)
        # Some exporters omit the padding, and any excess is ignored.
        return base64.b64decode(contents + b"==") if media_type.endswith(";base64") else contents

    def read_buffer_view(self, index: int) -> memoryview:
        view = self.get_entry("bufferViews", index)
        buffer = self._read_buffer(view["buffer"])
        start = view.get("byteOffset", 0)
        end = start + view["byteLength"]
        if not 0 <= start <= end <= len(buffer):
            raise DataError(
                f"has bufferViews[{index}] at bytes {start:,} to {end:,} "
                f"of a buffer of {len(buffer):,} bytes"
            )
        return buffer[start:end]

    def read_accessor(self, index: int) -> NDArray:
        """Return an accessor's elements (N, C), as floats if they are normalized."""
        accessor = self.get_entry("accessors", index)
        dtype = get_component_dtype(accessor)
        shape = accessor["count"], COMPONENT_COUNTS[accessor["type"]]
        if "bufferView" in accessor:
            values = self._read_elements(accessor, shape, dtype)
        else:
            values = np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            count, index_dtype = sparse["count"], get_component_dtype(sparse["indices"])
            indices = self._read_elements(sparse["indices"], (count, 1), index_dtype)[:, 0]
            values = values.copy()
            values[indices] = self._read_elements(sparse["values"], (count, shape[1]), dtype)
        return dequantize(values, accessor)

    def _read_buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.get_entry("buffers", index).get("uri")
            contents = self.read_uri(uri) if uri else self._binary_chunk if index == 0 else None
            if contents is None:
                raise DataError(f"lacks its buffer {uri or index}")
            self._buffers[index] = memoryview(contents)
        return self._buffers[index]

    def _read_elements(
        self, source: JsonObject, shape: tuple[int, int], dtype: np.dtype
    ) -> NDArray:
        """Return a view of the elements at the `bufferView` and `byteOffset` of `source`."""
        view_index, offset = source["bufferView"], source.get("byteOffset", 0)
        data = self.read_buffer_view(view_index)
        element_bytes = shape[1] * dtype.itemsize
        stride = self.get_entry("bufferViews", view_index).get("byteStride") or element_bytes
        end = offset + stride * (shape[0] - 1) + element_bytes
        if offset < 0 or stride < element_bytes or end > len(data):
            raise DataError(
                f"declares {shape[0]:,} elements with a stride of {stride} bytes, "
                f"which do not fit in the {len(data):,} bytes of bufferViews[{view_index}]"
            )
        return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))


def get_component_dtype(entry: JsonObject) -> np.dtype:
    if entry["componentType"] not in COMPONENT_DTYPES:
        raise DataError(f"has the unknown componentType {entry['componentType']}")
    return np.dtype(COMPONENT_DTYPES[entry["componentType"]])
