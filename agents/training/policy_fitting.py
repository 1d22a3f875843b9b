"""What follows an agent's training: the context for `Policy.fit`, and calibration."""

from collections.abc import Sequence

import torch
from torch import Tensor

from egoview.agents.agent import Agent
from egoview.agents.calibration import Calibration
from egoview.agents.policies.base import TrainingViews
from egoview.agents.training.data_module import EVALUATION_BATCH_SIZE, AgentDataModule
from egoview.agents.training.episode_loss import EpisodeLoss
from egoview.core.runtime.devices import fork_seeded_rng

SCORING_EPISODE_COUNT = 1024
CALIBRATION_EPISODE_COUNT = 4096
MAX_FEATURE_VALUE_COUNT = 2**25
"""The limit on the total size of the features that `views` returns."""
MAX_UNCACHED_VIEW_COUNT = 20_000
"""The limit on the views that `views` returns if each has to be rendered or encoded."""


class AgentFitContext:
    """The `PolicyFitContext` of a trained agent. That protocol documents its members."""

    def __init__(self, agent: Agent, data: AgentDataModule, is_encoder_frozen: bool) -> None:
        self._agent = agent
        self._data = data
        self.frozen = is_encoder_frozen
        self.move_names: Sequence[str] = data.train.view_cache.world.move_names

    def views(self, count: int, around: bool = False) -> TrainingViews:
        agent, split = self._agent, self._data.train
        if not around:
            count = min(count, max(MAX_FEATURE_VALUE_COUNT // agent.dim, EVALUATION_BATCH_SIZE))
            if not split.caches_all_features:
                count = min(count, MAX_UNCACHED_VIEW_COUNT)
        episodes = EpisodeLoss(agent, split, self._data.augmentation).eval()
        angle_columns = split.view_cache.world.embodiment.layout.angle_columns
        features, labels, angles, neighbor_features = [], [], [], []
        for initial_states in self._data.iterate_batches(split, count, "practice"):
            state, memory = episodes.start_episodes(initial_states)
            features.append(memory.features)
            labels.append(episodes.task.labels[state.scene])
            angles.append(state.transition.pose[:, angle_columns].float())
            if around:
                move_indices = episodes.get_all_move_indices(len(state.scene))
                _, next_memory = episodes.advance_episodes(state, memory, move_indices)
                neighbor_features.append(next_memory.features.unflatten(0, move_indices.shape))
        return TrainingViews(
            features=torch.cat(features)[:count],
            labels=torch.cat(labels)[:count],
            angles=torch.cat(angles)[:count],
            around=torch.cat(neighbor_features)[:count] if around else None,
        )

    def score(self) -> float:
        logits, labels = _collect_logits(self._agent, self._data, SCORING_EPISODE_COUNT)
        return logits[-1].softmax(dim=1).gather(1, labels[:, None]).mean().item()


def fit_calibration(agent: Agent, data: AgentDataModule) -> Calibration:
    """Return the calibration that fits the validation split, or the identity if there is none.

    Training scenes cannot replace it, because the agent is overconfident only on unseen scenes.
    """
    if data.val is None:
        return Calibration()
    logits, labels = _collect_logits(agent, data, CALIBRATION_EPISODE_COUNT)
    return Calibration.fit(logits, labels, len(data.val.task.labeled_scene_indices))


def _collect_logits(
    agent: Agent, data: AgentDataModule, max_episode_count: int
) -> tuple[Tensor, Tensor]:
    """Return the logits (T, N, C) and labels (N,) of fixed episodes on val, or else on train."""
    split = data.train if data.val is None else data.val
    episodes = EpisodeLoss(agent, split, data.augmentation).eval()
    episode_count = split.limit_episode_count(max_episode_count)
    logits, labels = [], []
    with fork_seeded_rng(data.seed, agent.device):
        for initial_states in data.iterate_batches(split, episode_count, "val"):
            rollout = episodes.collect_rollout(initial_states)
            logits.append(rollout.logits)
            labels.append(rollout.labels)
    return torch.cat(logits, dim=1), torch.cat(labels)
