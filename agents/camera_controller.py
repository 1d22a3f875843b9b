"""Running an agent on a real camera, without an environment."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike

from egoview.agents.episode_memory import AgentState
from egoview.core.arrays import Array, NDArray
from egoview.core.errors import UsageError
from egoview.core.geometry.cameras import RADIANS_PER_DEGREE, compute_focal_length
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.validation import validate_fov, validate_fraction, validate_int
from egoview.envs.formats.images import resize_image
from egoview.envs.tasks.recognition_config import (
    ANGLE_TOLERANCE,
    WALKING_AZIMUTH_LIMITS_MESSAGE,
    RecognitionConfig,
    validate_limits,
)

logger = get_logger(__name__)

MIN_COVERED_FRACTION = 0.5
"""The fraction of a glimpse's width, and of its height, that the camera's frame must cover."""


class ControlledAgent(Protocol):
    """The part of `Agent` that `CameraController` uses."""

    settings: RecognitionConfig
    moves: NDArray
    fov: float | None

    def predict(
        self,
        observation: Mapping[str, ArrayLike],
        state: AgentState | None = None,
        *,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, AgentState]: ...

    def belief(self, state: AgentState) -> Array: ...


class CameraStepResult(NamedTuple):
    """What `CameraController.step` returns.

    Attributes:
        move: The (pan, tilt) change to make in degrees, or (step, turn, tilt) for an agent that
            walks, with the step in meters. It is zeros if `done`.
        belief: (classes,) the probability of each of `agent.classes`.
        done: Whether the episode has ended, so that `belief` is final.
    """

    move: NDArray
    belief: NDArray
    done: bool


def crop_to_fov(
    frame: NDArray, frame_fov: float, size: tuple[int, int], target_fov: float
) -> NDArray:
    """Return the central `target_fov` degrees of `frame` (H, W, 3), resized to `size`.

    Both fields of view are horizontal. Where the frame is too small, its border is replicated.

    Raises:
        UsageError: The frame covers less than `MIN_COVERED_FRACTION` of the crop.
    """
    frame_shape = np.array(frame.shape[:2])
    focal_length = compute_focal_length(frame.shape[1], frame_fov)
    scale = focal_length / compute_focal_length(size[1], target_fov)
    crop_shape = np.maximum(np.round(scale * np.array(size)), 1).astype(int)
    if (frame_shape / crop_shape).min() < MIN_COVERED_FRACTION:
        vertical_fov = 2 * math.atan(frame.shape[0] / 2 / focal_length) / RADIANS_PER_DEGREE
        raise UsageError(
            f"the camera's field of view, {frame_fov:.0f} by {vertical_fov:.0f} degrees, covers "
            f"too little of the {target_fov:.0f} degrees that the agent was trained on. "
            "Train it with a smaller fov."
        )
    top, left = (frame_shape - crop_shape).clip(0) // 2
    crop = np.ascontiguousarray(frame[top : top + crop_shape[0], left : left + crop_shape[1]])
    padding = (crop_shape - frame_shape).clip(0)
    pad_top, pad_left = padding // 2
    pad_bottom, pad_right = padding - padding // 2
    padded = cv2.copyMakeBorder(
        crop, pad_top, pad_bottom, pad_left, pad_right, cv2.BORDER_REPLICATE
    )
    return resize_image(padded, size, crop=False)


class CameraController:
    """Takes a camera's frames and poses, and returns the moves that an agent chooses.

    `Agent.live` creates one, and documents the arguments.
    """

    def __init__(
        self,
        agent: ControlledAgent,
        fov: float | None = None,
        *,
        glimpses: int | None = None,
        confidence: float | None = None,
        azimuth_limits: tuple[float, float] | None = None,
        elevation_limits: tuple[float, float] | None = None,
    ) -> None:
        self.agent = agent
        training_config = agent.settings
        self._layout = training_config.layout
        if self._layout.can_walk and azimuth_limits is not None:
            raise UsageError(WALKING_AZIMUTH_LIMITS_MESSAGE)
        self._fov = None if fov is None else validate_fov(fov)
        if self._fov is not None and agent.fov is None:
            logger.warning(
                "This agent was trained on images with no stated fov, so they are assumed to be "
                "from the same camera. For another camera, train with the fov of the images."
            )
        self._confidence_threshold = (
            math.inf if confidence is None else validate_fraction("confidence", confidence)
        )
        glimpses = None if glimpses is None else validate_int("glimpses", glimpses)
        azimuth_limits = validate_limits("azimuth_limits", azimuth_limits, 360)
        elevation_limits = validate_limits("elevation_limits", elevation_limits, 90)
        self._config = replace(
            training_config,
            glimpses=glimpses or training_config.glimpses,
            azimuth_limits=azimuth_limits or training_config.azimuth_limits,
            elevation_limits=elevation_limits or training_config.elevation_limits,
        )
        self.reset()

    def reset(self) -> None:
        """Start a new episode. A `step` that returns `done=True` does this automatically."""
        self._state: AgentState | None = None
        self._previous_pose: NDArray | None = None
        self._glimpse_count = 0

    def step(self, frame: NDArray, pose: ArrayLike) -> CameraStepResult:
        """Process one frame, and return the next move and the current belief.

        Args:
            frame: RGB uint8 (H, W, 3), of any size.
            pose: The (pan, tilt) in degrees at which the frame was taken. Pan increases to the
                right, and tilt upward. An agent that walks takes (x, z, azimuth, elevation).

        Returns:
            The named tuple (move, belief, done).

        Raises:
            UsageError: `frame` or `pose` has the wrong type or shape, or the camera's field of
                view is too small.
        """
        config, layout = self._config, self._layout
        image = self._convert_frame(frame)
        current_pose = self._validate_pose(pose)
        previous_pose = current_pose if self._previous_pose is None else self._previous_pose
        (observed_move,) = config.compute_moves(previous_pose[None], current_pose[None])
        self._previous_pose = current_pose
        self._glimpse_count += 1
        body = np.array([current_pose[layout.elevation_column], self._glimpse_count])
        moves = self._clip_moves(current_pose)
        (move_index, _), self._state = self.agent.predict(
            {"image": image, "move": observed_move, "body": body},
            self._state,
            action_masks=np.abs(moves).max(axis=1) > ANGLE_TOLERANCE,
        )
        belief = self.agent.belief(self._state)
        if self._glimpse_count < config.glimpses and belief.max() < self._confidence_threshold:
            return CameraStepResult(moves[move_index], belief, done=False)
        self.reset()
        return CameraStepResult(np.zeros(layout.action_width), belief, done=True)

    def _clip_moves(self, pose: NDArray) -> NDArray:
        """Return the agent's moves (M, A), shortened where they would exceed the limits."""
        moves = self.agent.moves.copy()
        angles = pose[self._layout.angle_columns]
        target_angles = self._config.clip_angles(angles + moves[:, self._layout.rotation_columns])
        moves[:, self._layout.rotation_columns] = target_angles - angles
        return moves

    def _convert_frame(self, frame: NDArray) -> NDArray:
        """Return `frame` with the size and, if both are known, the field of view of training."""
        frame = np.asarray(frame)
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise UsageError(
                "frame must be RGB uint8 of shape (height, width, 3), "
                f"got {frame.dtype} of shape {frame.shape}"
            )
        if self._fov is None or self.agent.fov is None:
            return resize_image(frame, self._config.size)
        return crop_to_fov(frame, self._fov, self._config.size, self.agent.fov)

    def _validate_pose(self, pose: ArrayLike) -> NDArray:
        """Return `pose` as float64, with its azimuth in the range that the limits use."""
        layout = self._layout
        pose_array = np.array(pose, np.float64)
        if pose_array.shape != (layout.pose_width,) or not np.isfinite(pose_array).all():
            names = layout.pose_names if layout.can_walk else ("pan", "tilt")
            raise UsageError(f"pose must be the finite numbers ({', '.join(names)}), got {pose!r}")
        azimuth = pose_array[layout.azimuth_column]
        pose_array[layout.azimuth_column] = self._config.unwrap_azimuths(azimuth)
        return pose_array
