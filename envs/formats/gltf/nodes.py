"""The scene graph of a glTF file: node transforms, visibility, instances and skins."""

from collections.abc import Mapping
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import import_rotation_class
from egoview.envs.formats.gltf.document import Document, JsonObject, get_extension
from egoview.envs.formats.gltf.primitives import Primitive

INSTANCING_EXTENSION = "EXT_mesh_gpu_instancing"
VISIBILITY_EXTENSION = "KHR_node_visibility"
NODE_EXTENSIONS = (INSTANCING_EXTENSION, VISIBILITY_EXTENSION)
TRS_KEYS = ("translation", "rotation", "scale")
MAX_NODE_PATH_LENGTH = 64
"""Deeper nodes keep the path of their ancestor, so that a long chain takes linear memory."""


class Node(NamedTuple):
    """A node, with the state that it inherits from its ancestors.

    Attributes:
        entry: Its JSON object.
        transform: (4, 4) node-to-world matrix.
        path: The names of its ancestors and itself.
        is_in_scene: Whether it belongs to the default scene.
        is_visible: Whether neither it nor an ancestor is hidden.
    """

    entry: JsonObject
    transform: NDArray
    path: tuple[str, ...]
    is_in_scene: bool
    is_visible: bool


def resolve_nodes(document: Document) -> dict[int, Node]:
    """Return every node by its index, in depth-first order.

    The default scene is the one that `scene` names, or the first. Without scenes, it is all nodes.
    """
    entries = document.root.get("nodes", ())
    child_indices = {child for entry in entries for child in entry.get("children", ())}
    root_indices = [index for index in range(len(entries)) if index not in child_indices]
    scene_indices = set(root_indices)
    if document.root.get("scenes"):
        scene = document.get_entry("scenes", document.root.get("scene", 0))
        scene_indices = set(scene.get("nodes", ()))
    for index in scene_indices:
        document.get_entry("nodes", index)

    nodes: dict[int, Node] = {}
    world = Node({}, np.eye(4), (), is_in_scene=False, is_visible=True)
    pending = [(index, world) for index in reversed(root_indices)]
    while pending:
        index, parent = pending.pop()
        if index in nodes:
            raise DataError(f"has more than one parent for nodes[{index}]")
        entry = document.get_entry("nodes", index)
        nodes[index] = Node(
            entry,
            parent.transform @ _compute_local_transform(entry),
            (*parent.path, str(entry.get("name", f"node {index}")))[:MAX_NODE_PATH_LENGTH],
            parent.is_in_scene or index in scene_indices,
            parent.is_visible and get_extension(entry, VISIBILITY_EXTENSION).get("visible", True),
        )
        pending += [(child, nodes[index]) for child in reversed(entry.get("children", ()))]
    if len(nodes) < len(entries):
        raise DataError("has a cycle in its node hierarchy")
    return nodes


def _compute_local_transform(entry: JsonObject) -> NDArray:
    if "matrix" in entry:
        return np.array(entry["matrix"], float).reshape(4, 4).T
    return _compose_transforms({key: [entry[key]] for key in TRS_KEYS if key in entry}, 1)[0]


def _compose_transforms(components: Mapping[str, ArrayLike], transform_count: int) -> NDArray:
    """Return matrices (N, 4, 4) from any of `TRS_KEYS`: (N, 3), x y z w (N, 4), and (N, 3)."""
    matrices = np.tile(np.eye(4), (transform_count, 1, 1))
    if "rotation" in components:
        quaternions = np.array(components["rotation"], float)
        matrices[:, :3, :3] = import_rotation_class().from_quat(quaternions).as_matrix()
    if "scale" in components:
        matrices[:, :3, :3] *= np.asarray(components["scale"], float)[:, None]
    matrices[:, :3, 3] = components.get("translation", 0)
    return matrices


def _get_instance_accessors(entry: JsonObject) -> dict[str, int]:
    return get_extension(entry, INSTANCING_EXTENSION).get("attributes", {})


def count_instances(document: Document, entry: JsonObject) -> int:
    """Return the number of times that a node's mesh is drawn."""
    indices = _get_instance_accessors(entry).values()
    return max((document.get_entry("accessors", index)["count"] for index in indices), default=1)


def read_instance_transforms(document: Document, node: Node) -> NDArray:
    """Return the mesh-to-world matrix (I, 4, 4) of each instance of a node's mesh."""
    accessors = _get_instance_accessors(node.entry)
    components = {
        key: document.read_accessor(accessors[key.upper()])
        for key in TRS_KEYS
        if key.upper() in accessors
    }
    return node.transform @ _compose_transforms(components, count_instances(document, node.entry))


def read_joint_transforms(document: Document, skin_index: int, nodes: dict[int, Node]) -> NDArray:
    """Return the mesh-to-world matrix (J, 4, 4) of each joint of a skin, without animation."""
    skin = document.get_entry("skins", skin_index)
    transforms = np.stack([nodes[index].transform for index in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return transforms
    inverse_binds = document.read_accessor(skin["inverseBindMatrices"])[: len(transforms)]
    return transforms @ inverse_binds.reshape(-1, 4, 4).swapaxes(1, 2)


def apply_skin(primitive: Primitive, vertices: NDArray, joint_transforms: NDArray) -> NDArray:
    """Return `vertices` (V, 3) in world coordinates, by linear blend skinning."""
    points = np.c_[vertices, np.ones(len(vertices))]
    blended = np.zeros_like(points)
    for index in takewhile(lambda index: primitive.has_attribute(f"JOINTS_{index}"), count()):
        joints = primitive.read_attribute(f"JOINTS_{index}").astype(np.int64)
        weights = primitive.read_attribute(f"WEIGHTS_{index}")
        # A joint index without weight may have any value.
        for joint, weight in zip(np.where(weights, joints, 0).T, weights.T, strict=True):
            blended += weight[:, None] * np.einsum("vij,vj->vi", joint_transforms[joint], points)
    # The last coordinate is the sum of the weights, which quantization leaves slightly off 1.
    return np.where(blended[:, 3:] > 0, blended[:, :3] / blended[:, 3:], vertices)
