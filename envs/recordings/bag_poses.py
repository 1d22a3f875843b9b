"""Choosing among a bag's pose sources, and moving the poses to a camera's optical frame."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.formatting import format_option
from egoview.core.geometry.pose_conversion import (
    get_camera_to_body,
)
from egoview.envs.formats.bag_messages import ODOMETRY_ROLE, POSE_ROLE, TF_ROLE
from egoview.envs.recordings.bag_clocks import CameraClock, get_coverage_mask
from egoview.envs.recordings.bag_index import (
    BASE_FRAME_PATTERN,
    CAMERA_FRAME_PATTERN,
    WORLD_FRAME_PATTERN,
    Series,
)
from egoview.envs.recordings.transform_tree import (
    Transform,
    TransformTree,
    compose_chain,
    create_transform,
)

POSE_ROLES = (POSE_ROLE, TF_ROLE, ODOMETRY_ROLE)
"""In ascending preference. Odometry is continuous, while a localizer's pose may jump."""
GROUND_TRUTH_PATTERN = re.compile(
    r"truth|mocap|vicon|optitrack|vrpn|qualisys|(?<![a-z])gt(?![a-z])", re.IGNORECASE
)
OTHER_POSE_PATTERN = re.compile(
    r"goal|initial_?pose|setpoint|target|desired|command|cmd|waypoint|object|aruco|tag_|marker",
    re.IGNORECASE,
)
"""Matches the topics of poses that are not where the robot is."""
MIN_COVERAGE = 0.5
"""A source that covers a smaller fraction of the frames is used only if there is no other."""
MIN_VERTICAL_COMPONENT = 0.5
"""The mean cosine between an axis and the vertical, above which the axis is vertical."""
AXES_DESCRIPTIONS = {
    "camera": "optical axes",
    "robot": "REP 103 axes (x forward, y left, z up)",
    "ned": "NED axes (x forward, y right, z down)",
}


class BagCamera(NamedTuple):
    """A camera's topic, coordinate frame and clock, and the ascending times of its frames."""

    topic: str
    frame: str
    clock: CameraClock
    frame_times: NDArray


class CameraPoses(NamedTuple):
    """The R poses of a camera.

    Attributes:
        times: (R,) ascending int64 nanoseconds.
        cameras: (R, 4, 4) camera-to-world matrices, in OpenCV's axes.
        axes: The convention that was inferred for the bag's poses.
        description: Where they come from.
    """

    times: NDArray
    cameras: NDArray
    axes: str
    description: str


@dataclass(frozen=True)
class _PoseSource:
    """A way to compute a camera's poses.

    Attributes:
        role: One of `POSE_ROLES`.
        name: The topic, or the frames in tf.
        frame: The frame whose poses `chain` gives, or "" if it is not named.
        chain: The transforms from `frame` up to the world.
        is_linked: Whether `frame` is the camera's, and not a body that is assumed to carry it.
        inverted_chain: Constant transforms whose inverse comes before the last of `chain`.
    """

    role: str
    name: str
    frame: str
    chain: list[Transform]
    is_linked: bool
    inverted_chain: list[Transform] = field(default_factory=list)

    def get_coverage_mask(self, times: NDArray, frame_times: NDArray) -> NDArray:
        mask = np.ones(len(times), bool)
        for transform in self.chain:
            if not transform.is_constant:
                mask &= get_coverage_mask(transform.times, times, frame_times)
        return mask

    def compute_poses(self, times: NDArray) -> NDArray:
        *mount_chain, top_transform = self.chain
        to_body = np.linalg.inv(compose_chain(self.inverted_chain, times))
        return (
            top_transform.interpolate_matrices(times) @ to_body @ compose_chain(mount_chain, times)
        )


def count_shared_namespaces(topic: str, other_topic: str) -> int:
    """Return how many leading namespaces two topics share, as those of one robot do."""
    names, other_names = (name.strip("/").split("/") for name in (topic, other_topic))
    return len(list(takewhile(bool, map(str.__eq__, names, other_names, strict=False))))


def find_camera_poses(all_series: Sequence[Series], camera: BagCamera) -> CameraPoses | None:
    """Return the camera's poses from the best source, or None if no source covers its frames."""
    transforms = [
        transform
        for series in all_series
        if series.key.role in POSE_ROLES and (transform := create_transform(series, camera.clock))
    ]
    tree = TransformTree(transform for transform in transforms if transform.key.role == TF_ROLE)
    frame = _find_optical_frame(tree, camera.frame)
    sources = list(_list_tf_sources(tree, frame))
    for transform in transforms:
        if transform.key.role != TF_ROLE and (source := _link_topic(transform, tree, frame)):
            sources.append(source)

    ranked_sources = []
    for source in sources:
        coverage = source.get_coverage_mask(camera.frame_times, camera.frame_times).mean()
        # Some drivers publish a constant pose, and fill in only the velocities.
        if coverage > 0 and not all(transform.is_constant for transform in source.chain):
            rank = (
                coverage >= MIN_COVERAGE,
                source.is_linked,
                count_shared_namespaces(source.name, camera.topic),
                GROUND_TRUTH_PATTERN.search(source.name) is not None,
                POSE_ROLES.index(source.role),
                round(coverage, 1),
                max(len(transform.times) for transform in source.chain),
            )
            ranked_sources.append((rank, source))
    ranked_sources.sort(key=lambda entry: entry[0], reverse=True)
    for _, source in ranked_sources:
        times = max((transform.times for transform in source.chain), key=len)
        times = times[source.get_coverage_mask(times, camera.frame_times)]
        if len(times) > 1:
            other_names = [other.name for _, other in ranked_sources if other is not source]
            return _compute_camera_poses(source, times, other_names)
    return None


def _find_optical_frame(tree: TransformTree, frame: str) -> str:
    """Return `frame`, or its only optical child, since some drivers stamp images with the link."""
    optical_frames = [
        child_frame
        for child_frame, transform in tree.transforms_by_child.items()
        if transform.key.frame == frame and transform.is_constant and "optical" in child_frame
    ]
    return optical_frames[0] if len(optical_frames) == 1 and "optical" not in frame else frame


def _is_attached_to_world(tree: TransformTree, frame: str) -> bool:
    return any(map(WORLD_FRAME_PATTERN.search, tree.get_ancestors(frame)[1:]))


def _list_tf_sources(tree: TransformTree, camera_frame: str) -> Iterator[_PoseSource]:
    """Yield the camera's chain in tf, and unless that places it, those of possible bodies."""
    frames = [camera_frame]
    if not _is_attached_to_world(tree, camera_frame):
        other_frames = [frame for frame in tree.transforms_by_child if frame != camera_frame]
        moving_frames = [
            frame
            for frame, transform in tree.transforms_by_child.items()
            if WORLD_FRAME_PATTERN.search(transform.key.frame) and not transform.is_constant
        ]
        base_frames = list(filter(BASE_FRAME_PATTERN.search, other_frames))
        frames += base_frames or (moving_frames if len(moving_frames) == 1 else [])
    for frame in frames:
        chain = tree.get_chain(frame)
        # By REP 105, poses are continuous in odom, and may jump in map.
        for length, transform in enumerate(chain, 1):
            if "odom" in transform.key.frame and not all(
                link.is_constant for link in chain[:length]
            ):
                chain = chain[:length]
                break
        if chain:
            name = f"tf ({chain[-1].key.frame} to {frame})"
            yield _PoseSource(TF_ROLE, name, frame, chain, is_linked=frame == camera_frame)


def _link_topic(pose: Transform, tree: TransformTree, camera_frame: str) -> _PoseSource | None:
    """Return the source for a pose topic, or None if that is not the pose of the camera's body."""
    role, topic, parent_frame, child_frame = pose.key
    is_relative = parent_frame == camera_frame or BASE_FRAME_PATTERN.search(parent_frame)
    if OTHER_POSE_PATTERN.search(topic) or (
        role == POSE_ROLE and is_relative and not WORLD_FRAME_PATTERN.search(parent_frame)
    ):
        return None
    camera_ancestors = tree.get_ancestors(camera_frame)
    body_frame = child_frame or _infer_body_frame(topic, camera_ancestors)
    body_ancestors = tree.get_ancestors(body_frame)
    common_frame = next((frame for frame in camera_ancestors if frame in body_ancestors), "")
    if not common_frame:
        if _is_attached_to_world(tree, camera_frame):
            return None
        return _PoseSource(role, topic, child_frame, [pose], is_linked=False)
    body_chain = tree.get_chain(body_frame)[: body_ancestors.index(common_frame)]
    if not all(transform.is_constant for transform in body_chain):
        return None
    chain = [*tree.get_chain(camera_frame)[: camera_ancestors.index(common_frame)], pose]
    return _PoseSource(role, topic, camera_frame, chain, True, body_chain)


def _infer_body_frame(topic: str, camera_ancestors: list[str]) -> str:
    """Return the frame whose pose a message without a child frame has, or "" if it is unknown."""
    frames = [frame for frame in camera_ancestors[1:] if not WORLD_FRAME_PATTERN.search(frame)]
    if not frames or CAMERA_FRAME_PATTERN.search(topic):
        return ""
    return next(filter(BASE_FRAME_PATTERN.search, frames), frames[-1])


def _infer_axes(frame: str, poses: NDArray, is_image_frame: bool) -> str:
    """Return the axis convention of a frame, from its name or else from which of its axes is up."""
    if "optical" in frame:
        return "camera"
    if frame.endswith(("_ned", "_frd")):
        return "ned"
    if BASE_FRAME_PATTERN.search(frame):
        return "robot"
    # The world's z axis is vertical, and neither a camera nor a vehicle stays rolled on its side.
    x_component, y_component, z_component = poses[:, 2, :3].mean(axis=0)
    if abs(y_component) > MIN_VERTICAL_COMPONENT:
        return "camera"
    is_level_body = max(abs(x_component), z_component) > MIN_VERTICAL_COMPONENT
    is_body = is_level_body or frame.endswith("_link") or not is_image_frame
    return "robot" if is_body else "camera"


def _compute_camera_poses(
    source: _PoseSource, times: NDArray, other_names: list[str]
) -> CameraPoses:
    poses = source.compute_poses(times)
    axes = _infer_axes(source.frame, poses, source.is_linked)
    description = f"Poses are from {source.name}"
    if source.is_linked:
        description += f", for the camera's frame {source.frame} in {AXES_DESCRIPTIONS[axes]}."
    else:
        description += (
            f". No transform leads to the camera, so {AXES_DESCRIPTIONS[axes]} and a camera "
            f"that looks forward are assumed, unless {format_option('axes')} says otherwise."
        )
    if other_names:
        description += f" Not used: {', '.join(dict.fromkeys(other_names))}."
    return CameraPoses(times, poses @ get_camera_to_body(axes), axes, description)
