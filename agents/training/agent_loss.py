"""The base class of the loss modules that train an agent."""

from typing import Self

import torch
from torch import Tensor, nn

from egoview.agents.agent import Agent
from egoview.agents.training.augmentation import GlimpseAugmentation
from egoview.agents.training.data_module import SplitData
from egoview.core.arrays import Array
from egoview.core.tensors import copy_to_device
from egoview.core.training.frozen_encoder import compute_batch_size, to_encoder_input
from egoview.representations.encoders.finetuning import set_frozen_layers_to_eval


class AgentLoss(nn.Module):
    """An agent and a split. A subclass's `forward` maps `InitialStates` to `Losses`.

    The attribute name `agent` is the prefix of the agent's weights in checkpoints.
    """

    def __init__(self, agent: Agent, split: SplitData, augmentation: GlimpseAugmentation) -> None:
        super().__init__()
        self.agent = agent
        self.split = split
        self.augmentation = augmentation
        self.task = split.convert_task(agent.device)

    def to_tensor(self, array: Array) -> Tensor:
        """Return `array` as a tensor on the agent's device."""
        return copy_to_device(array, self.agent.device)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        set_frozen_layers_to_eval(self.agent.encoder)
        return self

    def compute_features(
        self, scenes: Array, locations: Array, is_single_view: bool = False
    ) -> Tensor:
        """Return the features (N, D) of views. In training mode, images are augmented first."""
        agent = self.agent
        views = self.to_tensor(self.split.view_cache.get_views(scenes, locations))
        if self.split.holds_features:
            return views
        if self.training:
            inputs = self.augmentation.augment_images(views, agent.settings.fov, is_single_view)
            return agent.encoder(inputs)
        batches = views.split(compute_batch_size(agent.encoder, agent.settings.size, agent.device))
        return torch.cat([agent.encoder(to_encoder_input(batch)) for batch in batches])


def sample_gumbel_top_k(logits: Tensor, k: int) -> Tensor:
    """Return indices (..., k), sampled without replacement from the softmax of `logits`."""
    return (logits - torch.empty_like(logits).exponential_().log()).topk(k).indices
