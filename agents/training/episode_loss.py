"""The loss on whole episodes, which trains the recognizer and the policy."""

import torch
from torch import Tensor
from torch.nn import functional

from egoview.agents.episode_memory import Memory
from egoview.agents.policies.base import MoveOutcomes, Rollout
from egoview.agents.training.agent_loss import AgentLoss, sample_gumbel_top_k
from egoview.agents.training.initial_states import InitialStates
from egoview.core.errors import UsageError
from egoview.core.training.optimization import LABEL_SMOOTHING, Losses
from egoview.envs.tasks.recognition import RecognitionState
from egoview.envs.tasks.state_tree import select_rows

EPISODES_PER_INITIAL_STATE = 4
"""`Rollout.tries` in training, unless the policy has `tries_every_move`."""
MAX_SAMPLED_MOVE_COUNT = 6
"""If every view has to be rendered and encoded, this many moves approximate all outcomes."""
VIEW_LOSS_WEIGHT = 0.3
"""Keeps the single-view logits accurate on their own, for the uses that have no aggregator."""


class EpisodeLoss(AgentLoss):
    """Runs episodes, and returns the cross-entropy after every glimpse and the policy's losses."""

    def start_episodes(self, initial_states: InitialStates) -> tuple[RecognitionState, Memory]:
        """Return the task's state and the agent's memory after the first glimpse."""
        scenes, locations = map(self.to_tensor, initial_states)
        state = self.task.start_episodes(scenes, locations)
        return state, self._observe(state, self.agent.create_initial_memory(len(scenes)))

    def advance_episodes(
        self, state: RecognitionState, memory: Memory, move_indices: Tensor
    ) -> tuple[RecognitionState, Memory]:
        """Make each of the K `move_indices` (N, K) of each episode, and return N * K episodes."""
        branch_count = move_indices.shape[1]
        if branch_count > 1:
            state, memory = self._repeat_episodes(state, memory, branch_count)
        state = self.task.advance(state, move_indices.flatten())
        return state, self._observe(state, memory)

    def get_all_move_indices(self, episode_count: int) -> Tensor:
        """Return (N, M) the indices of all the moves, for each episode."""
        move_indices = torch.arange(len(self.agent.moves), device=self.agent.device)
        return move_indices.expand(episode_count, -1)

    def collect_rollout(self, initial_states: InitialStates, repeat_count: int = 1) -> Rollout:
        """Run `repeat_count` whole episodes from each initial state."""
        agent, policy = self.agent, self.agent.policy
        state, memory = self._repeat_episodes(*self.start_episodes(initial_states), repeat_count)
        memories = [memory]
        step_log_probabilities, step_choices, outcomes = [], [], []
        for _ in range(self.task.config.glimpses - 1):
            log_probabilities = agent.compute_move_log_probabilities(memory)
            if self.training and policy.tries_every_move:
                outcomes.append(self._simulate_moves(state, memory, log_probabilities))
            if self.training or policy.always_samples:
                move_indices = sample_gumbel_top_k(log_probabilities.detach(), 1)
            else:
                move_indices = log_probabilities.argmax(1, keepdim=True)
            state, memory = self.advance_episodes(state, memory, move_indices)
            memories.append(memory)
            step_log_probabilities.append(log_probabilities)
            step_choices.append(move_indices[:, 0])
        if step_choices:
            choices = torch.stack(step_choices)
            log_probabilities = torch.stack(step_log_probabilities)
        else:  # An episode of one glimpse has no moves.
            choices = state.scene.new_zeros(0, len(state.scene))
            log_probabilities = choices[..., None]
        return Rollout(
            memories=torch.stack([memory.hidden for memory in memories]),
            logits=torch.stack([memory.logits for memory in memories]),
            moves=agent.move_table[choices],
            log_probabilities=log_probabilities,
            choices=choices,
            labels=self.task.labels[state.scene],
            tries=repeat_count,
            steps=memories,
            outcomes=outcomes,
        )

    def forward(self, initial_states: InitialStates) -> Losses:
        needs_baseline = self.training and not self.agent.policy.tries_every_move
        repeat_count = EPISODES_PER_INITIAL_STATE if needs_baseline else 1
        rollout = self.collect_rollout(initial_states, repeat_count)
        labels = rollout.labels.repeat(len(rollout.logits))

        def compute_cross_entropy(logits: Tensor) -> Tensor:
            flat_logits = logits.flatten(0, 1)
            return functional.cross_entropy(flat_logits, labels, label_smoothing=LABEL_SMOOTHING)

        terms = {"class": compute_cross_entropy(rollout.logits)}
        if self.training:
            view_logits = torch.stack([memory.scores for memory in rollout.steps])
            terms["view"] = VIEW_LOSS_WEIGHT * compute_cross_entropy(view_logits)
            if len(rollout.choices) > 0:
                terms |= self._compute_policy_terms(rollout)
        is_correct = rollout.logits[-1].argmax(dim=1) == rollout.labels
        return Losses(terms, {"accuracy": is_correct.float().mean()})

    def _observe(self, state: RecognitionState, memory: Memory) -> Memory:
        features = self.compute_features(state.scene, state.transition.location)
        move, body = state.transition.move, self.task.observe_body(state)
        if self.training:
            move, body = self.augmentation.augment_odometry(move, body)
        return self.agent.update_memory(memory, features.float(), move, body)

    def _repeat_episodes(
        self, state: RecognitionState, memory: Memory, repeat_count: int
    ) -> tuple[RecognitionState, Memory]:
        row_count = len(state.scene) * repeat_count
        rows = torch.arange(row_count, device=self.agent.device) // repeat_count
        return select_rows(state, rows), select_rows(memory, rows)

    @torch.no_grad()
    def _simulate_moves(
        self, state: RecognitionState, memory: Memory, log_probabilities: Tensor
    ) -> MoveOutcomes:
        episode_count, move_count = log_probabilities.shape
        if self.split.caches_all_features:
            move_indices = self.get_all_move_indices(episode_count)
        else:
            sample_count = min(MAX_SAMPLED_MOVE_COUNT, move_count)
            move_indices = sample_gumbel_top_k(log_probabilities, sample_count)
        _, next_memory = self.advance_episodes(state, memory, move_indices)
        return MoveOutcomes(move_indices, next_memory)

    def _compute_policy_terms(self, rollout: Rollout) -> dict[str, Tensor]:
        terms = self.agent.policy.loss(rollout)
        expected = f"{type(self.agent.policy).__name__}.loss must return a dict of scalar tensors"
        if not isinstance(terms, dict):
            raise UsageError(f"{expected}, got {type(terms).__name__}")
        for name, term in terms.items():
            if not isinstance(term, Tensor):
                raise UsageError(f"{expected}, got {type(term).__name__} for {name!r}")
            if term.ndim > 0:
                raise UsageError(f"{expected}, got shape {tuple(term.shape)} for {name!r}")
        return terms
