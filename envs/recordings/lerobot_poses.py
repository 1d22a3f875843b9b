"""Finding a camera's poses among the features of a LeRobot dataset, by their component names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.pose_conversion import (
    AXIS_CONVENTIONS,
    MAX_MAGNITUDE,
    RowErrorFactory,
    assemble_cameras,
    convert_quaternions_to_cameras,
    import_rotation_class,
)
from egoview.envs.recordings.camera_names import WRIST_WORDS, split_words
from egoview.envs.recordings.lerobot_metadata import Feature

OWNER_PREFIX = r"(?:(?:ee|eef|tcp|end effector|cam|camera|base|odom|robot|pose) )*"
POSITION_PATTERN = r"(?:(?:pos|position|translation|t) ?)?{}(?: pos| m)?"
ROTATION_PATTERNS = {
    "quaternion": [rf"(?:q|quat|quaternion|orientation|rot|r) ?{axis}" for axis in "xyzw"],
    "rotation vector": [
        rf"(?:axis angle|rotvec|w) ?(?:{axis}|{number})" for number, axis in enumerate("xyz", 1)
    ],
    "euler": ["roll", "pitch", "yaw"],
    "planar": ["yaw|theta|heading"],
}
"""The component names of each parametrization of a rotation, as lowercase words."""
CAMERA_POSE_WORDS = frozenset({"cam", "camera", "extrinsics", "extrinsic"})
BASE_POSE_WORDS = frozenset({"base", "odom", "odometry"})
GENERIC_WORDS = CAMERA_POSE_WORDS | {
    "observation",
    "state",
    "image",
    "images",
    "rgb",
    "pose",
    "poses",
}
MAX_RADIANS = 2 * np.pi + 0.01
"""Euler angles that exceed this are in degrees."""
MAX_ARM_REACH_METERS = 10


@dataclass(frozen=True)
class PoseSource:
    """The components of a feature that give a camera's pose.

    Attributes:
        feature: The feature.
        owner: "camera", "end effector" or "base". A camera is assumed to look along the z axis of
            an end effector, and along the x axis of a base.
        parametrization: A key of `ROTATION_PATTERNS`.
        position_indices: The components x, y and z. A planar pose has no z.
        rotation_indices: The components of the rotation.
    """

    feature: Feature
    owner: str
    parametrization: str
    position_indices: list[int]
    rotation_indices: list[int]

    def convert_to_cameras(self, values: NDArray, make_error: RowErrorFactory) -> NDArray:
        """Return the cameras (R, 4, 4) for the feature's `values` (R, components)."""
        if values.shape[1] != len(self.feature.names):
            raise make_error(0, f"{self.feature.key} must have {len(self.feature.names)} values")
        positions = np.zeros((len(values), 3))
        positions[:, : len(self.position_indices)] = values[:, self.position_indices]
        rotations = values[:, self.rotation_indices]
        is_finite = (np.abs(np.c_[positions, rotations]) < MAX_MAGNITUDE).all(axis=1)
        if not is_finite.all():
            raise make_error(int(is_finite.argmin()), f"{self.feature.key} must be finite")
        axes = "robot" if self.owner == "base" else "camera"
        if self.parametrization == "quaternion":
            return convert_quaternions_to_cameras(positions, rotations, axes, make_error)
        if self.parametrization == "rotation vector":
            rotation = import_rotation_class().from_rotvec(rotations)
        else:
            order = "xyz" if self.parametrization == "euler" else "z"
            is_in_degrees = np.abs(rotations).max() > MAX_RADIANS
            rotation = import_rotation_class().from_euler(order, rotations, degrees=is_in_degrees)
        matrices = rotation.as_matrix() @ AXIS_CONVENTIONS[axes].camera_to_body
        return assemble_cameras(matrices, positions)

    def is_metric(self, cameras: NDArray) -> bool:
        """Return whether the positions may be in meters. Some arms log millimeters."""
        reach = np.abs(cameras[:, :3, 3]).max()
        return self.owner != "end effector" or bool(reach < MAX_ARM_REACH_METERS)


def find_pose_source(
    camera: Feature, cameras: Sequence[Feature], features: Sequence[Feature]
) -> PoseSource | None:
    """Return the camera's own poses, or else those of the body part that carries it, if any."""
    camera_words = set(split_words(camera.key))
    wrist_cameras = [other for other in cameras if WRIST_WORDS.intersection(split_words(other.key))]
    sources = []
    for feature in features:
        words = set(split_words(feature.key))
        if not feature.is_numeric or words & {"action", "actions", "target", "goal", "object"}:
            continue
        name_words = set(split_words(" ".join(feature.names[:1])))
        qualifiers = words - GENERIC_WORDS
        if (words | name_words) & CAMERA_POSE_WORDS or (
            qualifiers and "pose" in words and qualifiers <= camera_words
        ):
            named_cameras = [
                other for other in cameras if qualifiers <= set(split_words(other.key))
            ]
            owner, is_carrier = (
                "camera",
                [camera] in (named_cameras, wrist_cameras if not qualifiers else []),
            )
        elif (words | name_words) & BASE_POSE_WORDS:
            owner, is_carrier = "base", len(cameras) == 1 and not wrist_cameras
        else:
            is_arm = bool(words & {"state", "ee", "eef", "tcp", "effector", "cartesian"})
            is_same_side = words & {"left", "right"} <= camera_words
            owner, is_carrier = "end effector", is_arm and is_same_side and camera in wrist_cameras
        if is_carrier and (source := _match_components(feature, owner)):
            sources.append(source)
    return min(sources, key=lambda source: source.owner != "camera", default=None)


def _match_components(feature: Feature, owner: str) -> PoseSource | None:
    names = [" ".join(split_words(name)) for name in feature.names]

    def find_indices(patterns: Sequence[str]) -> list[int]:
        """Return the only component that matches each pattern, or [] if there is no such one."""
        regexes = [re.compile(f"{OWNER_PREFIX}(?:{pattern})") for pattern in patterns]
        matches = [
            [index for index, name in enumerate(names) if regex.fullmatch(name)]
            for regex in regexes
        ]
        is_unique = all(len(indices) == 1 for indices in matches)
        return [indices[0] for indices in matches] if is_unique else []

    for parametrization, patterns in ROTATION_PATTERNS.items():
        is_planar = parametrization == "planar"
        if is_planar and owner != "base":
            continue
        positions = find_indices([POSITION_PATTERN.format(axis) for axis in "xyz"[: 3 - is_planar]])
        if positions and (rotations := find_indices(patterns)):
            return PoseSource(feature, owner, parametrization, positions, rotations)
    return None
