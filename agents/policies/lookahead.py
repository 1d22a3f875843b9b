"""`lookahead`: a REINFORCE actor with a look-ahead module.

After Jayaraman and Grauman, "Look-Ahead Before You Leap", ECCV 2016. The actor is rewarded for the
final answer. The look-ahead module predicts the aggregator's next state from its current state and
the move, an auxiliary task that teaches the aggregator how views depend on moves.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from egoview.agents.policies.base import Policy, Rollout
from egoview.core.geometry.pose_layout import ROTATION_LAYOUT, get_pose_layout_for_action_width

HIDDEN_SIZE = 128
MOVE_ENCODING_WIDTH = ROTATION_LAYOUT.get_encoding_width()
"""It is the same in every layout."""
LOOK_AHEAD_WEIGHT = 1.5
ACTOR_WEIGHT = 3.0
ENTROPY_WEIGHT = 0.4
"""It multiplies the advantages' standard deviation, so that one value suits any reward scale."""


def compute_advantages(rewards: Tensor, group_size: int) -> Tensor:
    """Return each of `rewards` (N,) minus the mean of the others in its group of consecutive ones.

    The episodes of a group share an initial state, so this leave-one-out baseline (Kool, van Hoof
    and Welling, 2019) removes the difficulty of the scene from the signal.
    """
    groups = rewards.detach().reshape(-1, group_size)
    return ((groups - groups.mean(dim=1, keepdim=True)) * group_size / (group_size - 1)).flatten()


def compute_look_ahead_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the mean cosine distance of hidden states (..., H). `target` gets no gradient."""
    return 1 - functional.cosine_similarity(predicted.float(), target.detach(), dim=-1).mean()


class ActorPolicy(Policy):
    """`lookahead-off`: the actor without the look-ahead module."""

    def __init__(self, memory_size: int, classes: int, moves: int) -> None:
        super().__init__(memory_size, classes, moves)
        self.actor = nn.Sequential(
            nn.Linear(memory_size + classes, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, moves)
        )

    def forward(self, memory: Tensor, belief: Tensor, moves: Tensor, mask: Tensor) -> Tensor:
        return self.actor(torch.cat([memory, belief.detach()], dim=1))

    def loss(self, rollout: Rollout) -> dict[str, Tensor]:
        # The expected reward of an answer that is sampled from the final belief.
        rewards = rollout.logits[-1].softmax(dim=1).gather(1, rollout.labels[:, None])[:, 0]
        advantages = compute_advantages(rewards, rollout.tries)
        log_probabilities = rollout.log_probabilities
        chosen_log_probabilities = log_probabilities.gather(2, rollout.choices[..., None])[..., 0]
        actor_loss = -ACTOR_WEIGHT * (chosen_log_probabilities.sum(dim=0) * advantages).mean()
        negative_entropy = (log_probabilities.exp() * log_probabilities).sum(dim=2).mean()
        return {
            "actor": actor_loss,
            "exploration": ENTROPY_WEIGHT * advantages.std() * negative_entropy,
        }


class LookAheadPolicy(ActorPolicy):
    """`lookahead`: the actor with the look-ahead module, which is used only in the loss."""

    def __init__(self, memory_size: int, classes: int, moves: int) -> None:
        super().__init__(memory_size, classes, moves)
        self.look_ahead = nn.Sequential(
            nn.Linear(memory_size + MOVE_ENCODING_WIDTH, HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(HIDDEN_SIZE, memory_size),
        )

    def loss(self, rollout: Rollout) -> dict[str, Tensor]:
        layout = get_pose_layout_for_action_width(rollout.moves.shape[-1])
        inputs = torch.cat([rollout.memories[:-1], layout.encode_actions(rollout.moves)], dim=2)
        look_ahead_loss = compute_look_ahead_loss(self.look_ahead(inputs), rollout.memories[1:])
        return {**super().loss(rollout), "look_ahead": LOOK_AHEAD_WEIGHT * look_ahead_loss}
