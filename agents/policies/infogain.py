"""`infogain`: the move whose view has the highest expected information about the class.

After Schiele and Crowley (ICCV 1998) and Denzler and Brown (PAMI 2002). A view is quantized to its
nearest visual word, and P(word | class, viewpoint) is counted on the train split. Bayes' rule then
gives, for each class, a posterior over the azimuth of the first glimpse. With the recognizer's
belief, that gives each move's mutual information between its word and the class.
"""

import torch
from torch import Tensor, nn

from egoview.agents.episode_memory import Memory
from egoview.agents.policies.base import REVISIT_PENALTY, Policy, PolicyFitContext
from egoview.envs.tasks.recognition_config import RecognitionConfig

CODEBOOK_SIZE = 128
MAX_AZIMUTH_BIN_COUNT = 24
MAX_VIEW_COUNT = 100_000
"""The number of training views on which the likelihood is counted."""
MAX_CLUSTERED_VIEW_COUNT = 10_000
"""The number of those views to which the codebook is fitted."""
PRIOR_VIEW_COUNT = 20.0
"""The pseudo-count with which a class's word frequencies at all azimuths smooth those at one."""


def compute_mutual_information(joint: Tensor) -> Tensor:
    """Return the mutual information (N,), in nats, of joint distributions (N, A, B)."""

    def compute_entropy(probabilities: Tensor) -> Tensor:
        return torch.special.entr(probabilities).flatten(1).sum(dim=1)

    marginal_entropies = compute_entropy(joint.sum(dim=1)) + compute_entropy(joint.sum(dim=2))
    return marginal_entropies - compute_entropy(joint)


class InfoGainPolicy(Policy):
    """Takes the move with the highest mutual information between its view and the class.

    `memory.notes` holds log P(words so far | class, initial azimuth bin), flattened. The buffers'
    names are keys of stored weights.

    Attributes:
        rows: (R,) the elevation of each row of the viewpoint grid, in degrees.
        words: (`CODEBOOK_SIZE`, D) the k-means codebook of features.
        likelihood: (R, C, azimuth bins, `CODEBOOK_SIZE`) P(word | row, class, azimuth bin).
    """

    shares_recogniser = True
    rows: Tensor
    words: Tensor
    likelihood: Tensor

    def __init__(self, memory_size: int, classes: int, moves: int) -> None:
        super().__init__(memory_size, classes, moves)
        self._class_count = classes

    def setup(self, encoder: nn.Module, dim: int, settings: RecognitionConfig) -> None:
        self._layout = settings.layout
        azimuth_spacing, _ = settings.spacing
        self._bin_count = min(round(360 / (azimuth_spacing or 360)), MAX_AZIMUTH_BIN_COUNT)
        _, elevations = settings.viewpoints.T
        self.register_buffer("rows", torch.tensor(elevations).unique().float())
        self.register_buffer("words", torch.zeros(CODEBOOK_SIZE, dim))
        shape = (len(self.rows), self._class_count, self._bin_count, CODEBOOK_SIZE)
        self.register_buffer("likelihood", torch.full(shape, 1 / CODEBOOK_SIZE))

    def _find_rows(self, elevations: Tensor) -> Tensor:
        return (elevations[..., None] - self.rows).abs().argmin(dim=-1)

    def _find_azimuth_bins(self, azimuths: Tensor) -> Tensor:
        return (azimuths * self._bin_count / 360).round().long() % self._bin_count

    def _find_words(self, features: Tensor) -> Tensor:
        return torch.cdist(features, self.words).argmin(dim=1)

    def _roll_azimuth_bins(self, values: Tensor, degrees: Tensor) -> Tensor:
        """Return `values` (N, C, azimuth bins), each rolled forward by `degrees` (N,)."""
        bins = torch.arange(self._bin_count, device=values.device)
        source_bins = (bins - self._find_azimuth_bins(degrees)[:, None]) % self._bin_count
        return values.gather(2, source_bins[:, None].expand_as(values))

    def note(self, memory: Memory) -> Tensor:
        word_indices = self._find_words(memory.features)
        likelihoods = self.likelihood[self._find_rows(memory.elevation), :, :, word_indices]
        return self._roll_azimuth_bins(likelihoods.log(), -memory.heading).flatten(1)

    def choose(self, memory: Memory, moves: Tensor, mask: Tensor) -> Tensor:
        azimuth_posterior = memory.notes.view(len(mask), self._class_count, -1).softmax(dim=2)
        posterior = memory.logits.softmax(dim=1)[..., None] * azimuth_posterior
        next_headings = memory.heading[:, None] + moves[:, self._layout.turn_column]
        next_rows = self._find_rows(memory.elevation[:, None] + moves[:, self._layout.tilt_column])
        information_gains = posterior.new_zeros(mask.shape)
        for row_index, row_likelihood in enumerate(self.likelihood):
            episode_indices, move_indices = (mask & (next_rows == row_index)).nonzero(as_tuple=True)
            next_posterior = self._roll_azimuth_bins(
                posterior[episode_indices], next_headings[episode_indices, move_indices]
            )
            joint = torch.einsum("nca,caw->ncw", next_posterior, row_likelihood).float()
            information_gains[episode_indices, move_indices] = compute_mutual_information(joint)
        # The model treats a repeated view as an independent observation.
        return information_gains - REVISIT_PENALTY * memory.find_revisits(moves)

    def fit(self, practice: PolicyFitContext) -> None:
        from sklearn.cluster import MiniBatchKMeans

        features, labels, angles, _ = practice.views(MAX_VIEW_COUNT)
        kmeans = MiniBatchKMeans(CODEBOOK_SIZE, random_state=0)
        kmeans.fit(features[:MAX_CLUSTERED_VIEW_COUNT].cpu().numpy())
        self.words.copy_(torch.from_numpy(kmeans.cluster_centers_))
        azimuths, elevations = angles.unbind(1)
        indices = (
            self._find_rows(elevations),
            labels,
            self._find_azimuth_bins(azimuths),
            self._find_words(features),
        )
        counts = torch.zeros_like(self.likelihood)
        counts.index_put_(indices, features.new_ones(()), accumulate=True)
        prior_counts = counts.sum(dim=2, keepdim=True) + PRIOR_VIEW_COUNT / CODEBOOK_SIZE
        counts += PRIOR_VIEW_COUNT * prior_counts / prior_counts.sum(dim=3, keepdim=True)
        self.likelihood.copy_(counts / counts.sum(dim=3, keepdim=True))
