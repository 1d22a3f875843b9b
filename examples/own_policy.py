"""Compare two custom policies with random moves: python examples/own_policy.py

From the command line: egoview train toys --out runs/level --agent examples/own_policy.py:Level
"""

from torch import nn

import egoview


class Level(egoview.Policy):
    """Always makes the largest right turn at constant elevation. It has no parameters."""

    def forward(self, memory, belief, moves, mask):
        azimuth, elevation = moves.T
        return (azimuth - elevation.abs()).expand(mask.shape)


class Imitate(egoview.Policy):
    """Imitates the move that most increases the probability of the true class."""

    tries_every_move = True

    def __init__(self, memory_size, classes, moves):
        super().__init__(memory_size, classes, moves)
        self.head = nn.Linear(memory_size, moves)

    def forward(self, memory, belief, moves, mask):
        return self.head(memory)

    def loss(self, rollout):
        loss = 0
        for log_probs, outcome in zip(rollout.log_probabilities, rollout.outcomes, strict=True):
            move_indices, next_memory = outcome  # (N, K), and a Memory of N * K rows
            beliefs = next_memory.logits.softmax(dim=1).unflatten(0, move_indices.shape)
            true_class_probs = beliefs[range(len(move_indices)), :, rollout.labels]
            log_probs = log_probs.gather(1, move_indices)
            is_valid = log_probs.exp() > 0
            best_moves = (true_class_probs + is_valid).argmax(dim=1)
            loss = loss + nn.functional.nll_loss(log_probs, best_moves)
        return {"imitation": loss}


if __name__ == "__main__":
    agents = [Imitate, Level, "random"]
    result = egoview.compare("toys", "runs/policies", agents=agents, seeds=1, steps=1500)
    for name, metrics in result["policies"].items():
        print(f"{name}: {metrics['accuracy'][-1]:.1%}")
