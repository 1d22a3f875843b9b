"""Losses on single views, which are the fastest way to train an encoder."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from egoview.agents.agent import Agent
from egoview.agents.training.agent_loss import AgentLoss, sample_gumbel_top_k
from egoview.agents.training.augmentation import GlimpseAugmentation
from egoview.agents.training.data_module import SplitData
from egoview.agents.training.initial_states import InitialStates
from egoview.core.geometry.cameras import find_nearest_viewpoints, wrap_degrees
from egoview.core.training.optimization import LABEL_SMOOTHING, Losses

HINT_WEIGHT = 10.0
CANDIDATES_PER_VIEW = 8
"""`WeightedViewLoss` samples each view that it trains on from this many candidates."""
VIEWPOINT_WEIGHT_EXPONENT = 3.0
"""A viewpoint's sampling weight is its mean true-class probability to this power."""
VIEWPOINT_AVERAGE_RATE = 0.03
"""The rate per step of the exponential moving average of that probability."""
HOST_REFRESH_INTERVAL = 32
"""If views are sampled on the host for a GPU, the weights are copied back every this many steps."""
# Keys in checkpoint.pt.
VIEW_PROBABILITIES_KEY = "_ease"
VIEWPOINT_PROBABILITIES_KEY = "_cell_ease"


class ViewLoss(AgentLoss):
    """Cross-entropy of the class that is predicted from one view."""

    def forward(self, views: InitialStates) -> Losses:
        features = self.compute_features(*views, is_single_view=True)
        logits = self.agent.recogniser.score_view(features)
        labels = self.task.labels[self.to_tensor(views.scenes)]
        terms = {"class": functional.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)}
        if self.training:
            true_class_probabilities = logits.detach().softmax(1).gather(1, labels[:, None])[:, 0]
            terms |= self.compute_auxiliary_terms(views, features, true_class_probabilities)
        return Losses(terms, {"accuracy": (logits.argmax(dim=1) == labels).float().mean()})

    def compute_auxiliary_terms(
        self, views: InitialStates, features: Tensor, true_class_probabilities: Tensor
    ) -> dict[str, Tensor]:
        """Return further loss terms for a training batch, by name."""
        return {}


class NeighborHintLoss(ViewLoss):
    """Adds a regression of the true-class probability at each neighbor of a view on the grid.

    An encoder that is trained only on labels discards the cues that a policy needs, such as which
    way an object faces. So this module records each view's latest true-class probability, and the
    linear head `hints` (a key in checkpoints) predicts those of the views that the moves lead to.

    The recorded probabilities are extra state and not buffers, because every rank has its own, and
    buffers are broadcast.
    """

    def __init__(self, agent: Agent, split: SplitData, augmentation: GlimpseAugmentation) -> None:
        super().__init__(agent, split, augmentation)
        self.hints = nn.Linear(agent.dim, len(agent.moves)).to(agent.device)
        # Random outputs would dominate the gradient from the labels for about a thousand steps.
        nn.init.zeros_(self.hints.weight)
        nn.init.zeros_(self.hints.bias)
        host_grid = split.task.motion_model.as_grid()
        self._grid = self.task.motion_model.as_grid()
        self._view_offsets = self.to_tensor(host_grid.view_offsets)
        view_count = int(host_grid.view_count)
        self._view_probabilities = torch.full((view_count,), torch.nan, device=agent.device)
        mirrored_moves = agent.moves.copy()
        mirrored_moves[:, agent.settings.layout.turn_column] *= -1
        move_distances = np.abs(wrap_degrees(mirrored_moves[:, None] - agent.moves)).sum(axis=2)
        self._mirrored_move_indices = self.to_tensor(move_distances.argmin(axis=1))

    def get_extra_state(self) -> dict[str, Tensor]:
        return {VIEW_PROBABILITIES_KEY: self._view_probabilities}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self._view_probabilities = self.to_tensor(state[VIEW_PROBABILITIES_KEY])

    def compute_auxiliary_terms(
        self, views: InitialStates, features: Tensor, true_class_probabilities: Tensor
    ) -> dict[str, Tensor]:
        scenes, locations = map(self.to_tensor, views)
        view_offsets = self._view_offsets[scenes]
        neighbor_indices = view_offsets[:, None] + self._grid.get_neighbors(locations)
        targets = self._view_probabilities[neighbor_indices]
        if self.augmentation.mirror:  # The images at even indices were flipped.
            targets[::2] = targets[::2, self._mirrored_move_indices]
        self._view_probabilities[view_offsets + locations] = true_class_probabilities
        is_valid = ~targets.isnan()
        errors = (self.hints(features).float() - targets.nan_to_num()) * is_valid
        # Only the differences between the moves from one view matter.
        errors = errors - errors.sum(1, keepdim=True) / is_valid.sum(1, keepdim=True).clamp_min(1)
        squared_error = (errors * is_valid).square().sum()
        return {"hints": HINT_WEIGHT * squared_error / is_valid.sum().clamp_min(1)}


class WeightedViewLoss(NeighborHintLoss):
    """Trains mostly on the easily classified viewpoints, which a good policy will move to.

    An agent that chooses its views needs only a hint from a poor one, such as an object's
    underside. A training batch has `CANDIDATES_PER_VIEW` times as many views as are trained on.
    """

    def __init__(self, agent: Agent, split: SplitData, augmentation: GlimpseAugmentation) -> None:
        super().__init__(agent, split, augmentation)
        viewpoints = agent.settings.viewpoints
        poses = split.task.motion_model.as_grid().poses
        self._viewpoint_of_location = self.to_tensor(find_nearest_viewpoints(poses, viewpoints))
        chance_probabilities = np.full(len(viewpoints), 1 / len(agent.classes), np.float32)
        self._viewpoint_probabilities = self.to_tensor(chance_probabilities)
        self._location_probabilities = self._viewpoint_probabilities[self._viewpoint_of_location]
        self._step_count = 0

    def get_extra_state(self) -> dict[str, Tensor]:
        state = super().get_extra_state()
        return state | {VIEWPOINT_PROBABILITIES_KEY: self._viewpoint_probabilities}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        super().set_extra_state(state)
        self._viewpoint_probabilities = self.to_tensor(state[VIEWPOINT_PROBABILITIES_KEY])

    def forward(self, views: InitialStates) -> Losses:
        return super().forward(self._sample_views(views) if self.training else views)

    def _sample_views(self, candidates: InitialStates) -> InitialStates:
        scenes, locations = map(torch.as_tensor, candidates)
        is_same_device = locations.device == self._viewpoint_of_location.device
        if is_same_device or self._step_count % HOST_REFRESH_INTERVAL == 0:
            probabilities = self._viewpoint_probabilities[self._viewpoint_of_location]
            self._location_probabilities = probabilities.to(locations.device)
        self._step_count += 1
        log_probabilities = self._location_probabilities[locations].clamp_min(1e-10).log()
        selected_indices = sample_gumbel_top_k(
            VIEWPOINT_WEIGHT_EXPONENT * log_probabilities, len(locations) // CANDIDATES_PER_VIEW
        )
        return InitialStates(scenes[selected_indices], locations[selected_indices])

    def compute_auxiliary_terms(
        self, views: InitialStates, features: Tensor, true_class_probabilities: Tensor
    ) -> dict[str, Tensor]:
        viewpoints = self._viewpoint_of_location[self.to_tensor(views.locations)]
        deviations = true_class_probabilities - self._viewpoint_probabilities[viewpoints]
        zeros = torch.zeros_like(self._viewpoint_probabilities)
        deviation_sums = zeros.index_add(0, viewpoints, deviations)
        counts = zeros.index_add(0, viewpoints, torch.ones_like(deviations))
        self._viewpoint_probabilities += (
            VIEWPOINT_AVERAGE_RATE * deviation_sums / counts.clamp_min(1)
        )
        return super().compute_auxiliary_terms(views, features, true_class_probabilities)
