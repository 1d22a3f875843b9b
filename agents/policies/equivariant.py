"""`equivariant`: next-best-view selection from predicted features, without reinforcement learning.

After Jayaraman and Grauman, "Learning Image Representations Tied to Ego-Motion", ICCV 2015. For
each move, the features z and their prediction M z are classified as a pair, by their nearest
neighbors among real pairs of training views that this move connects. The lowest entropy wins.

A frozen encoder that was pretrained on the same kind of moves predicts with its own motion model,
which composes its maps for other moves. Any other encoder gets a ridge regression for each move.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from egoview.agents.episode_memory import Memory
from egoview.agents.policies.base import REVISIT_PENALTY, Policy, PolicyFitContext
from egoview.envs.tasks.recognition_config import RecognitionConfig

REFERENCE_PAIR_COUNT = 2048
NEIGHBOR_COUNT = 25
MAX_COMPONENT_COUNT = 32
"""Neighbors are found in the space of this many principal components."""
RIDGE_STRENGTH = 1e-3


class EquivariantPolicy(Policy):
    """Takes the move whose predicted pair of views has the least ambiguous nearest neighbors.

    The buffers' names are keys of stored weights. K is the number of principal components, and P
    the number of reference pairs.

    Attributes:
        own_maps: bool () whether features are predicted by the encoder's motion model.
        centre: (D,) the mean of the training features.
        axes: (D, K) their principal axes.
        maps: (M, K + 1, K) each move's affine map of projected features, with the bias last.
        before: (P, K) the projected features of the first view of each pair.
        after: (M, P, K) those of the view after each move.
        labels: int64 (P,) the class of each pair.
    """

    shares_recogniser = True
    own_maps: Tensor
    centre: Tensor
    axes: Tensor
    maps: Tensor
    before: Tensor
    after: Tensor
    labels: Tensor

    def __init__(self, memory_size: int, classes: int, moves: int) -> None:
        super().__init__(memory_size, classes, moves)
        self._class_count = classes

    def setup(self, encoder: nn.Module, dim: int, settings: RecognitionConfig) -> None:
        # Any encoder, a custom one included, can offer a motion model under these two names.
        self._predict_features: Callable[[Tensor, Tensor], Tensor] | None = getattr(
            encoder, "predict", None
        )
        self._encoder_motion_names = list(getattr(encoder, "motion_names", ()))
        move_count = len(settings.moves)
        component_count = min(MAX_COMPONENT_COUNT, dim)
        pairs_shape = (REFERENCE_PAIR_COUNT, component_count)
        self.register_buffer("own_maps", torch.tensor(False))
        self.register_buffer("centre", torch.zeros(dim))
        self.register_buffer("axes", torch.zeros(dim, component_count))
        self.register_buffer("maps", torch.zeros(move_count, component_count + 1, component_count))
        self.register_buffer("before", torch.zeros(pairs_shape))
        self.register_buffer("after", torch.zeros(move_count, *pairs_shape))
        self.register_buffer("labels", torch.zeros(REFERENCE_PAIR_COUNT, dtype=torch.int64))

    def _project_features(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.axes

    def choose(self, memory: Memory, moves: Tensor, mask: Tensor) -> Tensor:
        current = self._project_features(memory.features)
        first_view_distances = torch.cdist(current, self.before).square()
        entropies = []
        for move, affine_map, references in zip(moves, self.maps, self.after, strict=True):
            if self.own_maps:
                assert self._predict_features is not None
                predicted = self._project_features(self._predict_features(memory.features, move))
            else:
                predicted = current @ affine_map[:-1] + affine_map[-1]
            # The prediction's squared norm is the same for all references, so it is omitted.
            pair_distances = torch.addmm(
                first_view_distances + references.square().sum(dim=1),
                predicted,
                references.T,
                alpha=-2,
            )
            neighbors = pair_distances.topk(NEIGHBOR_COUNT, largest=False, sorted=False).indices
            votes = nn.functional.one_hot(self.labels[neighbors], self._class_count)
            entropies.append(torch.special.entr(votes.float().mean(dim=1)).sum(dim=1))
        return -torch.stack(entropies, dim=1) - REVISIT_PENALTY * memory.find_revisits(moves)

    def fit(self, practice: PolicyFitContext) -> None:
        views = practice.views(REFERENCE_PAIR_COUNT, around=True)
        assert views.around is not None
        has_same_moves = self._encoder_motion_names == list(practice.move_names)
        self.own_maps.fill_(practice.frozen and has_same_moves)
        self.centre.copy_(views.features.mean(dim=0))
        _, _, principal_axes = torch.pca_lowrank(views.features, self.axes.shape[1], niter=4)
        self.axes.copy_(principal_axes)
        self.before.copy_(self._project_features(views.features))
        self.after.copy_(self._project_features(views.around).transpose(0, 1))
        self.labels.copy_(views.labels)
        inputs = nn.functional.pad(self.before, (0, 1), value=1.0)
        gram = inputs.T @ inputs
        gram.diagonal()[:-1] += RIDGE_STRENGTH * gram.diagonal()[:-1].mean() + 1e-9
        self.maps.copy_(gram.inverse() @ inputs.T @ self.after)
