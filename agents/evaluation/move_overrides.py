"""Baseline move selectors that replace an agent's moves, while the agent still classifies."""

from typing import Protocol

import numpy as np

from egoview.core.arrays import NDArray
from egoview.envs.tasks.recognition_config import RecognitionConfig


class MoveOverride(Protocol):
    """Selects the moves of a batch of episodes."""

    def reset(self) -> None:
        """Start a new batch of episodes."""

    def select_moves(self, move_mask: NDArray) -> NDArray:
        """Return move indices (N,), given which moves are possible (N, M)."""


class RandomMoveOverride:
    """Samples uniformly from the possible moves. Its random stream continues across batches."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1])

    def reset(self) -> None:
        pass

    def select_moves(self, move_mask: NDArray) -> NDArray:
        return (self._rng.random(move_mask.shape) + move_mask).argmax(axis=1)


class SweepMoveOverride:
    """Repeats the configuration's sweep move, and reverses it at a limit."""

    def __init__(self, config: RecognitionConfig) -> None:
        self._forward_index, self._backward_index = config.sweep_move_indices
        self.reset()

    def reset(self) -> None:
        self._is_reversed: NDArray | bool = False

    def select_moves(self, move_mask: NDArray) -> NDArray:
        can_move_forward = move_mask[:, self._forward_index]
        can_move_backward = move_mask[:, self._backward_index]
        self._is_reversed = np.where(self._is_reversed, can_move_backward, ~can_move_forward)
        return np.where(self._is_reversed, self._backward_index, self._forward_index)
