"""The poses of robosuite's eye-in-hand cameras, from the observations of the end effector.

robosuite observes the position of the gripper's grip site, but the orientation of the hand body.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.pose_conversion import (
    AXIS_CONVENTIONS,
    MAX_MAGNITUDE,
    ROTATION_TOLERANCE,
    assemble_cameras,
    import_rotation_class,
)

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

WRIST_CAMERA_PATTERN = re.compile(r"(?:robot(?P<robot>\d)_)?eye_in_hand_(?:image|rgb)")
UNSUPPORTED_ORIENTATION_ATTRIBUTES = {"euler", "axisangle", "xyaxes", "zaxis"}


class CameraMount(NamedTuple):
    """A camera's OpenGL axes (3, 3), and its offset (3,) from the grip site, in the hand's axes."""

    rotation: NDArray
    offset: NDArray


PANDA_MOUNT = CameraMount(np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]), np.r_[0.05, 0, -0.097])
"""The mount of robosuite's Panda with its default gripper."""


def compute_wrist_cameras(
    image_key: str,
    read_observation: Callable[[str], NDArray | None],
    model_xml: str,
    robots: object,
) -> NDArray | None:
    """Return camera-to-world matrices (T, 4, 4), or None unless the camera's mount is known.

    Args:
        image_key: The name of the camera's observation.
        read_observation: Returns the observation of a name, or None if there is none.
        model_xml: The MuJoCo model of the demonstration, or "".
        robots: The robot's name, or a list of names, from the environment's settings.
    """
    match = WRIST_CAMERA_PATTERN.fullmatch(image_key)
    if match is None:
        return None
    robot_index = int(match["robot"] or 0)
    robot_names = robots if isinstance(robots, list) else [robots]
    if model_xml:
        mount = _read_mount(model_xml, robot_index)
    else:
        mount = PANDA_MOUNT if robot_names[robot_index : robot_index + 1] == ["Panda"] else None
    hand_poses = _read_hand_poses(read_observation, robot_index)
    if mount is None or hand_poses is None:
        return None
    rotation = mount.rotation @ AXIS_CONVENTIONS["opengl"].camera_to_body
    return hand_poses @ assemble_cameras(rotation[None], mount.offset[None])


def _is_valid_array(array: NDArray, shape: tuple[int, ...]) -> bool:
    return array.shape == shape and bool((np.abs(array) < MAX_MAGNITUDE).all())


def _read_hand_poses(
    read_observation: Callable[[str], NDArray | None], robot_index: int
) -> NDArray | None:
    """Return (T, 4, 4) from robomimic's quaternions x y z w, or LIBERO's rotation vectors."""
    positions = read_observation(f"robot{robot_index}_eef_pos")
    orientations = read_observation(f"robot{robot_index}_eef_quat")
    column_count = 4
    if positions is None and robot_index == 0:
        positions, orientations = read_observation("ee_pos"), read_observation("ee_ori")
        column_count = 3
    if positions is None or orientations is None or positions.ndim != 2:
        return None
    step_count = len(positions)
    if not _is_valid_array(positions, (step_count, 3)):
        return None
    if not _is_valid_array(orientations, (step_count, column_count)):
        return None
    if column_count == 3:
        rotations = import_rotation_class().from_rotvec(orientations)
    elif (np.abs(np.linalg.norm(orientations, axis=1) - 1) <= ROTATION_TOLERANCE).all():
        rotations = import_rotation_class().from_quat(orientations)
    else:
        return None
    return assemble_cameras(rotations.as_matrix(), positions)


def _read_mount(model_xml: str, robot_index: int) -> CameraMount | None:
    """Return the mount in a MuJoCo model, if the hand body carries the camera and the grip site."""
    from xml.etree import ElementTree

    try:
        model = ElementTree.fromstring(model_xml)
        hand = model.find(f".//body[@name='robot{robot_index}_right_hand']")
        if hand is None:
            return None
        camera = _find_pose(hand, "camera", f"robot{robot_index}_eye_in_hand")
        site = _find_pose(hand, "site", f"gripper{robot_index}_(?:right_)?grip_site")
    except ElementTree.ParseError, ValueError, RecursionError:
        return None
    if camera is None or site is None or not _is_valid_array(camera - site, (4, 4)):
        return None
    return CameraMount(camera[:3, :3], camera[:3, 3] - site[:3, 3])


def _find_pose(body: "Element", tag: str, name_pattern: str) -> NDArray | None:
    """Return the pose (4, 4) in `body` of an element that is rigidly attached to it."""
    for child in body:
        if child.tag == tag and re.fullmatch(name_pattern, child.get("name", "")):
            return _read_local_pose(child)
        is_rigid_body = child.tag == "body" and child.find("joint") is None
        if is_rigid_body and (pose := _find_pose(child, tag, name_pattern)) is not None:
            return _read_local_pose(child) @ pose
    return None


def _read_local_pose(element: "Element") -> NDArray:
    if UNSUPPORTED_ORIENTATION_ATTRIBUTES & set(element.attrib):
        raise ValueError("the orientation is not a quaternion")
    position = np.array(element.get("pos", "0 0 0").split(), float)
    w, x, y, z = map(float, element.get("quat", "1 0 0 0").split())
    rotation = import_rotation_class().from_quat([x, y, z, w]).as_matrix()
    return assemble_cameras(rotation[None], position.reshape(1, 3))[0]
