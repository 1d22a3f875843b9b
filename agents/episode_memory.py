"""An agent's recurrent state within an episode, which depends only on its own observations."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from egoview.core.geometry.cameras import RADIANS_PER_DEGREE, wrap_degrees
from egoview.core.geometry.pose_layout import WALKING_LAYOUT, get_pose_layout_for_action_width
from egoview.envs.tasks.recognition import BODY_ELEVATION_INDEX, BODY_GLIMPSE_COUNT_INDEX

PATH_LENGTH = 8
"""The number of most recent glimpses whose poses `Memory.path` holds."""
PATH_LAYOUT = WALKING_LAYOUT
"""The columns of `Memory.path`. The position stays zero if the agent cannot walk."""
REVISIT_DISTANCE = 0.05
"""Two positions count as the same if they differ by less than this, in meters, on both axes."""


class Memory(NamedTuple):
    """The state of N episodes after their latest glimpse. Before the first, it is all zeros.

    Every field is a floating-point tensor on the agent's device. D is the number of encoder
    features, C the number of classes, and A the width of a move: 2, or 3 if the agent walks.

    Attributes:
        taken: (N,) the number of glimpses so far, which is 1 after the first.
        move: (N, A) the move that led to the latest glimpse: (turn, tilt) in degrees, preceded by
            a step in meters if the agent walks. It is zero at the first glimpse.
        path: (N, 8, 4) the poses of the last 8 glimpses, latest first, by dead reckoning from the
            moves. The columns are meters to the right of the first glimpse, meters ahead of it,
            degrees turned since it, and elevation in degrees. A shorter episode is padded with its
            first pose.
        features: (N, D) the encoder's output for the latest glimpse.
        standard: (N, D) `features` after standardization and, in training, dropout.
        scores: (N, C) class logits from the latest glimpse alone.
        evidence: (N, C) the sum of `scores` over all glimpses so far.
        hidden: (N, memory_size) the hidden state of the recurrent aggregator.
        logits: (N, C) class logits from all glimpses so far. Their softmax is the belief.
        notes: (N, K) the sum over glimpses of what `Policy.note` returned. It is zeros of shape
            (N, 1) until `note` has returned a tensor.
    """

    taken: Tensor
    move: Tensor
    path: Tensor
    features: Tensor
    standard: Tensor
    scores: Tensor
    evidence: Tensor
    hidden: Tensor
    logits: Tensor
    notes: Tensor

    @property
    def heading(self) -> Tensor:
        """(N,) the degrees turned since the first glimpse."""
        return self.path[:, 0, PATH_LAYOUT.azimuth_column]

    @property
    def elevation(self) -> Tensor:
        """(N,) the elevation of the latest glimpse, in degrees."""
        return self.path[:, 0, PATH_LAYOUT.elevation_column]

    @property
    def angles(self) -> Tensor:
        """(N, 2) `heading` and `elevation`."""
        return self.path[:, 0, PATH_LAYOUT.angle_columns]

    def reset_episodes(self, episode_mask: Tensor) -> "Memory":
        """Return a copy that is zero in the episodes where `episode_mask` (N,) is True."""
        return Memory._make(
            field.masked_fill(episode_mask.view(-1, *[1] * (field.ndim - 1)), 0) for field in self
        )

    def record_glimpse(self, features: Tensor, move: Tensor, body: Tensor) -> Self:
        """Return a copy with `taken`, `move`, `path` and `features` set for a new glimpse.

        Args:
            features: (N, D) the encoder's output for the glimpse.
            move: (N, A) the observation's `move`.
            body: (N, 2) the observation's `body`: the elevation and the glimpse count.
        """
        glimpse_counts = body[:, BODY_GLIMPSE_COUNT_INDEX]
        pose = _apply_moves(self.path[:, 0], move)
        pose[:, PATH_LAYOUT.elevation_column] = body[:, BODY_ELEVATION_INDEX]
        has_earlier_glimpses = glimpse_counts[:, None, None] > 1
        earlier_poses = torch.where(has_earlier_glimpses, self.path[:, :-1], pose[:, None])
        path = torch.cat([pose[:, None], earlier_poses], dim=1)
        return self._replace(taken=glimpse_counts, move=move, path=path, features=features)

    def find_revisits(self, moves: Tensor) -> Tensor:
        """Return a bool mask (N, M) of the `moves` (M, A) that lead back to a pose in `path`.

        Angles match within half of the smallest turn or tilt, because a world of photographed
        views returns its nearest view.
        """
        layout = get_pose_layout_for_action_width(moves.shape[-1])
        offsets = _apply_moves(self.path[:, :1], moves)[:, :, None] - self.path[:, None]
        rotations = moves[:, layout.rotation_columns].abs()
        angle_tolerances = rotations.masked_fill(rotations == 0, torch.inf).amin(dim=0) / 2
        angle_offsets = wrap_degrees(offsets[..., PATH_LAYOUT.angle_columns]).abs()
        distances = offsets[..., PATH_LAYOUT.position_columns].abs().amax(dim=3)
        is_same_direction = (angle_offsets < angle_tolerances).all(dim=3)
        return (is_same_direction & (distances < REVISIT_DISTANCE)).any(dim=2)


class AgentState(NamedTuple):
    """The state that `Agent.predict` returns, to be passed to its next call.

    Attributes:
        memory: The memory of each episode.
        is_unbatched: Whether the observation had no batch axis. Outputs then have none either.
        uses_tensors: Whether the observation held tensors. Outputs are then tensors too, and
            otherwise NumPy arrays.
    """

    memory: Memory
    is_unbatched: bool
    uses_tensors: bool = False


def _apply_moves(poses: Tensor, moves: Tensor) -> Tensor:
    """Return path poses (..., 4) after `moves` (..., A), which broadcast. Turns precede steps."""
    layout = get_pose_layout_for_action_width(moves.shape[-1])
    right, ahead, heading, elevation = poses.unbind(-1)
    heading = heading + moves[..., layout.turn_column]
    heading_radians = heading * RADIANS_PER_DEGREE
    steps = layout.get_steps(moves)
    right = right + steps * heading_radians.sin()
    ahead = ahead + steps * heading_radians.cos()
    elevation = elevation + moves[..., layout.tilt_column]
    return torch.stack([right, ahead, heading, elevation], dim=-1)
