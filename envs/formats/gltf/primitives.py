"""The geometry of a glTF mesh primitive: its triangles and vertex attributes."""

from collections.abc import Sequence

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.gltf.document import (
    Document,
    JsonObject,
    dequantize,
    get_component_dtype,
    get_extension,
)

DRACO_EXTENSION = "KHR_draco_mesh_compression"
TRIANGLES_MODE = 4
STRIP_MODE = 5
FAN_MODE = 6


def count_triangles(document: Document, primitive: JsonObject) -> int:
    """Return the number of triangles that a primitive declares. Points and lines have none."""
    attributes, mode = primitive["attributes"], primitive.get("mode", TRIANGLES_MODE)
    if "POSITION" not in attributes or mode not in (TRIANGLES_MODE, STRIP_MODE, FAN_MODE):
        return 0
    accessor = document.get_entry("accessors", primitive.get("indices", attributes["POSITION"]))
    return accessor["count"] // 3 if mode == TRIANGLES_MODE else max(accessor["count"] - 2, 0)


class Primitive:
    """A primitive that has triangles, reduced to the vertices that they use.

    Args:
        document: The file.
        entry: An element of a mesh's `primitives`.
        morph_weights: The weight of each morph target.

    Attributes:
        faces: (F, 3) indices into the arrays from `read_attribute`.
    """

    def __init__(
        self, document: Document, entry: JsonObject, morph_weights: Sequence[float]
    ) -> None:
        self._document = document
        self._accessor_indices: dict[str, int] = entry["attributes"]
        self._morph_targets = list(zip(morph_weights, entry.get("targets", ()), strict=False))
        self._draco_attributes: dict[str, NDArray] = {}
        positions = document.get_entry("accessors", self._accessor_indices["POSITION"])
        self._vertex_count: int = positions["count"]
        if get_extension(entry, DRACO_EXTENSION) and "bufferView" not in positions:
            faces = self._decode_draco(entry)
        elif "indices" in entry:
            faces = _assemble_faces(document.read_accessor(entry["indices"])[:, 0], entry)
        else:
            faces = _assemble_faces(np.arange(self._vertex_count), entry)
        if faces.dtype.kind not in "iu" or faces.min() < 0 or faces.max() >= self._vertex_count:
            raise DataError(
                f"has a face with a vertex index outside the range 0 to {self._vertex_count - 1}"
            )
        is_used = np.zeros(self._vertex_count, bool)
        is_used[faces] = True
        self._used_vertices = np.flatnonzero(is_used)
        self.faces: NDArray = (np.cumsum(is_used) - 1)[faces]

    def has_attribute(self, name: str) -> bool:
        return name in self._accessor_indices

    def read_attribute(self, name: str) -> NDArray:
        """Return a vertex attribute, float64 (V, C), with the morph targets applied."""
        values = self._draco_attributes.get(name)
        if values is None:
            values = self._document.read_accessor(self._accessor_indices[name])
        values = self._select_used_vertices(name, values)
        for weight, target in self._morph_targets:
            if weight and name in target:
                deltas = self._select_used_vertices(
                    name, self._document.read_accessor(target[name])
                )
                values[:, : deltas.shape[1]] += weight * deltas
        return values

    def _select_used_vertices(self, name: str, values: NDArray) -> NDArray:
        if len(values) < self._vertex_count:
            raise DataError(
                f"has {len(values):,} values of {name} for {self._vertex_count:,} vertices"
            )
        return values[self._used_vertices].astype(np.float64)

    def _decode_draco(self, entry: JsonObject) -> NDArray:
        """Store the attributes of a compressed primitive, and return its faces (F, 3)."""
        import DracoPy

        extension = get_extension(entry, DRACO_EXTENSION)
        data = bytes(self._document.read_buffer_view(extension["bufferView"]))
        try:
            mesh = DracoPy.decode(data)
        except (DracoPy.FileTypeException, ValueError) as error:
            raise DataError(f"has Draco data that cannot be decoded ({error})") from None
        for name, unique_id in extension["attributes"].items():
            attribute = mesh.get_attribute_by_unique_id(unique_id)
            if attribute is None:
                raise DataError(f"has Draco data without the attribute {name}")
            accessor = self._document.get_entry("accessors", self._accessor_indices[name])
            values = attribute["data"]
            # DracoPy widens integers, to floats if they are signed, and may normalize those.
            if values.dtype.kind != "f" or np.abs(values).max() > 1:
                values = values.astype(get_component_dtype(accessor))
            self._draco_attributes[name] = dequantize(values, accessor)
        self._vertex_count = len(self._draco_attributes["POSITION"])
        return np.asarray(mesh.faces)


def _assemble_faces(indices: NDArray, entry: JsonObject) -> NDArray:
    """Return the triangles (F, 3) of a list, strip or fan of vertex `indices` (N,)."""
    mode = entry.get("mode", TRIANGLES_MODE)
    if mode == TRIANGLES_MODE:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    first = np.arange(len(indices) - 2)
    if mode == FAN_MODE:
        return indices[np.c_[first + 1, first + 2, np.zeros_like(first)]]
    # Every second triangle of a strip is reversed, so that all have the same winding order.
    return indices[np.c_[first, first + 1 + first % 2, first + 2 - first % 2]]
