"""Passive baselines, whose moves do not depend on the images."""

import numpy as np
import torch
from torch import Tensor, nn

from egoview.agents.episode_memory import Memory
from egoview.agents.policies.base import REVISIT_PENALTY, Policy, PolicyFitContext
from egoview.envs.tasks.recognition_config import ANGLE_TOLERANCE, RecognitionConfig

MAX_LEG_COUNT = 4
"""The number of moves after which a fixed path repeats."""
MAX_SEARCH_PASS_COUNT = 2


def _score_by_distance(moves: Tensor, target_moves: Tensor) -> Tensor:
    """Return the negative L1 distance (N, M) of `moves` (M, A) from `target_moves` (N, A)."""
    return -(moves - target_moves[:, None]).abs().sum(dim=2)


class RandomPolicy(Policy):
    """`random`: samples uniformly from the possible moves, in training and in evaluation."""

    always_samples = True
    shares_recogniser = True

    def forward(self, memory: Tensor, belief: Tensor, moves: Tensor, mask: Tensor) -> Tensor:
        return memory.new_zeros(mask.shape)


class OneViewPolicy(RandomPolicy):
    """`one-view`: answers from the first glimpse, and ignores the later ones."""

    def note(self, memory: Memory) -> Tensor:
        return memory.logits * (memory.taken == 1)[:, None]

    def answer(self, memory: Memory) -> Tensor:
        return memory.notes


class RandomAveragePolicy(RandomPolicy):
    """`random-average`: answers from the mean of the single glimpses' class probabilities."""

    def note(self, memory: Memory) -> Tensor:
        return memory.scores.softmax(dim=1)

    def answer(self, memory: Memory) -> Tensor:
        return memory.notes.clamp_min(1e-30).log()


class NoRevisitsPolicy(RandomPolicy):
    """`no-revisits`: moves at random, but not back to a pose of the last eight glimpses."""

    def choose(self, memory: Memory, moves: Tensor, mask: Tensor) -> Tensor:
        return -REVISIT_PENALTY * memory.find_revisits(moves)


class SweepPolicy(Policy):
    """`sweep`: repeats one turn, and reverses it at a limit. `memory.notes` counts the reversals.

    Attributes:
        move_indices: int64 (2,) the index of the forward move, and of the backward one.
        forward_move: (A,) the forward move.
    """

    shares_recogniser = True
    move_indices: Tensor
    forward_move: Tensor

    def setup(self, encoder: nn.Module, dim: int, settings: RecognitionConfig) -> None:
        move_indices = settings.sweep_move_indices
        forward_move = settings.moves[move_indices[0]]
        self.register_buffer("move_indices", torch.tensor(move_indices), persistent=False)
        self.register_buffer("forward_move", torch.tensor(forward_move), persistent=False)

    def note(self, memory: Memory) -> Tensor:
        forward_progress = (memory.move * self.forward_move).sum(dim=1, keepdim=True)
        direction_sign = 1 - 2 * (memory.notes % 2)
        is_blocked = forward_progress * direction_sign < ANGLE_TOLERANCE
        return (is_blocked & (memory.taken[:, None] > 1)).float()

    def choose(self, memory: Memory, moves: Tensor, mask: Tensor) -> Tensor:
        direction = memory.notes.long() % 2
        can_continue = mask.gather(1, self.move_indices[direction])
        direction = torch.where(can_continue, direction, 1 - direction)
        return _score_by_distance(moves, moves[self.move_indices[direction[:, 0]]])


class FixedPathPolicy(Policy):
    """`fixed-path`: follows the sequence of turns and elevations that scores best on val.

    The sequence is found by coordinate ascent, one leg at a time. A longer episode repeats it.

    Attributes:
        legs: (legs, A) moves whose tilt column holds the elevation to move to. The name is a key
            of stored weights.
    """

    shares_recogniser = True
    legs: Tensor

    def setup(self, encoder: nn.Module, dim: int, settings: RecognitionConfig) -> None:
        self._tilt_column = settings.layout.tilt_column
        elevations = np.unique([elevation for _, elevation in settings.viewpoints])

        def create_leg(move: list[float], elevation: float) -> list[float]:
            leg = list(move)
            leg[self._tilt_column] = float(elevation)
            return leg

        level_moves = np.unique([create_leg(move, 0) for move in settings.moves.tolist()], axis=0)
        self._candidate_legs = [
            create_leg(move, elevation) for move in level_moves.tolist() for elevation in elevations
        ]
        sweep_move = settings.moves[settings.sweep_move_indices[0]].tolist()
        initial_leg = create_leg(sweep_move, elevations[len(elevations) // 2])
        leg_count = min(max(settings.glimpses - 1, 1), MAX_LEG_COUNT)
        self.register_buffer("legs", torch.tensor([initial_leg] * leg_count))

    def choose(self, memory: Memory, moves: Tensor, mask: Tensor) -> Tensor:
        target_moves = self.legs[(memory.taken.long() - 1) % len(self.legs)]
        target_moves[:, self._tilt_column] -= memory.elevation
        return _score_by_distance(moves, target_moves)

    def fit(self, practice: PolicyFitContext) -> None:
        candidates = self.legs.new_tensor(self._candidate_legs)
        for _ in range(min(MAX_SEARCH_PASS_COUNT, len(self.legs))):
            for leg in self.legs:
                scores = []
                for candidate in candidates:
                    leg.copy_(candidate)
                    scores.append(practice.score())
                leg.copy_(candidates[scores.index(max(scores))])
