"""`planner`: a policy that is trained on the outcomes of all moves.

REINFORCE learns from the noisy reward of the one move that was made. A simulator can make each of
the other moves too, so the policy's expected reward is a sum that is known exactly. A move's
action value is the probability of the true class that it leads to, plus the expected later gain.
The labels and the other moves' views enter only the loss: choosing a move needs neither.
"""

import torch
from torch import Tensor, nn

from egoview.agents.episode_memory import Memory
from egoview.agents.policies.base import REVISIT_PENALTY, MoveOutcomes, Policy, Rollout
from egoview.envs.tasks.recognition_config import RecognitionConfig

HIDDEN_SIZE = 256
LOW_DIMENSIONAL_INPUT_SCALE = 3
"""Scales up the belief and the pose, which the many features would otherwise dominate."""
PLAN_WEIGHT = 3.0
ENTROPY_WEIGHT = 0.15
"""It multiplies the action values' standard deviation, so that one value suits any reward scale."""


def _compute_true_class_probability(memory: Memory, labels: Tensor) -> Tensor:
    return memory.logits.detach().softmax(dim=1).gather(1, labels[:, None])[:, 0]


class PlannerPolicy(Policy):
    """An MLP that scores the moves, and estimates the later gain in true-class probability."""

    tries_every_move = True
    focuses = True

    def __init__(self, memory_size: int, classes: int, moves: int) -> None:
        super().__init__(memory_size, classes, moves)
        self._memory_size = memory_size
        self._class_count = classes
        self.head = nn.Linear(HIDDEN_SIZE, moves + 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def setup(self, encoder: nn.Module, dim: int, settings: RecognitionConfig) -> None:
        self._layout = settings.layout
        # The move with the elevation, and then the inverse glimpse count.
        pose_input_size = self._layout.get_encoding_width(extra_angle_count=1) + 1
        input_size = self._memory_size + dim + self._class_count + pose_input_size
        self.trunk = nn.Linear(input_size, HIDDEN_SIZE)

    def _compute_outputs(self, memory: Memory) -> Tensor:
        """Return (N, M + 1): the score of each move, followed by the expected gain."""
        belief = memory.logits.detach().softmax(1)
        pose_encoding = self._layout.encode_actions(memory.move, memory.elevation[:, None])
        belief_and_pose = torch.cat([belief, pose_encoding, 1 / memory.taken[:, None]], dim=1)
        inputs = torch.cat(
            [memory.hidden, memory.standard, LOW_DIMENSIONAL_INPUT_SCALE * belief_and_pose], dim=1
        )
        return self.head(torch.relu(self.trunk(inputs))).float()

    def _predict_gain(self, memory: Memory) -> Tensor:
        return self._compute_outputs(memory)[:, -1]

    def choose(self, memory: Memory, moves: Tensor, mask: Tensor) -> Tensor:
        move_scores = self._compute_outputs(memory)[:, :-1]
        return move_scores - REVISIT_PENALTY * memory.find_revisits(moves)

    @torch.no_grad()
    def _compute_action_values(
        self, outcomes: MoveOutcomes, labels: Tensor, remaining_move_count: int
    ) -> Tensor:
        """Return the mean true-class probability (N, K) that is expected after each move.

        All later glimpses count equally, so that the agent is accurate wherever it is stopped.
        """
        repeated_labels = labels.repeat_interleave(outcomes.choices.shape[1])
        action_values = _compute_true_class_probability(outcomes.memory, repeated_labels)
        if remaining_move_count > 0:
            gain_weight = remaining_move_count / (remaining_move_count + 1)
            action_values += gain_weight * self._predict_gain(outcomes.memory)
        return action_values.view(outcomes.choices.shape)

    def loss(self, rollout: Rollout) -> dict[str, Tensor]:
        plan_losses, gain_losses = [], []
        for step, outcomes in enumerate(rollout.outcomes):
            remaining_move_count = len(rollout.outcomes) - step - 1
            action_values = self._compute_action_values(
                outcomes, rollout.labels, remaining_move_count
            )
            log_probabilities = rollout.log_probabilities[step].gather(1, outcomes.choices)
            log_probabilities = log_probabilities.log_softmax(dim=1)
            expected_values = (log_probabilities.exp() * action_values).sum(dim=1)
            entropies = -(log_probabilities.exp() * log_probabilities).sum(dim=1)
            value_std = action_values.var(dim=1, correction=0).mean().sqrt()
            plan_losses.append(-expected_values - ENTROPY_WEIGHT * value_std * entropies)
            if step > 0:
                memory = rollout.steps[step]
                current_values = _compute_true_class_probability(memory, rollout.labels)
                target_gains = expected_values.detach() - current_values
                gain_losses.append((self._predict_gain(memory) - target_gains).square())
        terms = {"plan": PLAN_WEIGHT * len(plan_losses) * torch.stack(plan_losses).mean()}
        if gain_losses:
            terms["gain"] = torch.stack(gain_losses).mean()
        return terms
