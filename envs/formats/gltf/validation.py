"""Refuses a glTF file from its JSON alone, before any buffer or image is decoded."""

from egoview.core.errors import DataError
from egoview.envs.formats import mesh_headers
from egoview.envs.formats.gltf.document import Document, JsonObject
from egoview.envs.formats.gltf.materials import MATERIAL_EXTENSIONS
from egoview.envs.formats.gltf.nodes import NODE_EXTENSIONS, count_instances
from egoview.envs.formats.gltf.primitives import DRACO_EXTENSION, count_triangles

SUPPORTED_EXTENSIONS = (
    "KHR_mesh_quantization",
    DRACO_EXTENSION,
    *MATERIAL_EXTENSIONS,
    *NODE_EXTENSIONS,
)
MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")


def validate_document(document: Document) -> None:
    """Raise `DataError` if a file requires an unsupported extension, or exceeds a size limit."""
    _validate_required_extensions(document.root)
    _validate_element_counts(document)
    count_document_triangles(document)


def count_document_triangles(document: Document) -> int:
    """Return the triangle count of all nodes and instances, or raise `DataError` past the limit."""
    triangle_counts = {
        index: sum(count_triangles(document, primitive) for primitive in mesh["primitives"])
        for index, mesh in enumerate(document.root.get("meshes", ()))
    }
    triangle_count = sum(
        triangle_counts.get(node["mesh"], 0) * count_instances(document, node)
        for node in document.root.get("nodes", ())
        if "mesh" in node
    )
    mesh_headers.validate_triangle_count(triangle_count)
    return triangle_count


def _validate_required_extensions(root: JsonObject) -> None:
    required_names = root.get("extensionsRequired", ())
    unsupported_names = [name for name in required_names if name not in SUPPORTED_EXTENSIONS]
    if not unsupported_names:
        return
    names = ", ".join(unsupported_names)
    if any(name in MESHOPT_EXTENSIONS for name in unsupported_names):
        raise DataError(
            f"is compressed with meshopt (it requires {names}). "
            "Export it uncompressed, or with Draco."
        )
    raise DataError(f"requires glTF extensions that are not supported: {names}")


def _validate_element_counts(document: Document) -> None:
    counts = [accessor["count"] for accessor in document.root.get("accessors", ())]
    if min(counts, default=0) < 0:
        raise DataError(f"has a header that declares {min(counts):,} elements")
    max_count = document.byte_count
    if DRACO_EXTENSION in document.root.get("extensionsUsed", ()):
        max_count = 3 * mesh_headers.MAX_TRIANGLE_COUNT
    if max(counts, default=0) > max_count:
        raise DataError(
            f"has a header that declares {max(counts):,} elements, "
            f"but a size of {document.byte_count:,} bytes"
        )
