"""Training of Boltzmann machines, which lowers the data's energy and raises that of model samples.

The energy difference does not converge to zero, but its gradient approximates the likelihood's.
"""

import torch
from torch import Tensor

from egoview.representations.encoders.base import ImageSize
from egoview.representations.encoders.provenance import (
    get_encoder_provenance,
    set_encoder_provenance,
)
from egoview.representations.loading import EncoderLike, load_encoder_copy
from egoview.representations.models.boltzmann import (
    RBM,
    DeepBeliefNetwork,
    DeepBoltzmannMachine,
    sample_bernoulli,
)
from egoview.representations.objectives.base import StartingPoint
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.model_specific import (
    ModelSpecificObjective,
    unwrap_network,
)

STATISTICS_IMAGE_COUNT = 1024
GIBBS_STEP_COUNT = 2
JOINT_STAGE_NAME = "together"
JOINT_STAGE_RATE_FACTOR = 0.1
"""Persistent chains stay near equilibrium only if the model changes slowly."""


def compute_contrastive_divergence(rbm: RBM, visible: Tensor) -> Tensor:
    """Return the CD-1 loss per visible unit, for data `visible` (N, visible_dim).

    Hinton, "Training Products of Experts by Minimizing Contrastive Divergence" (2002). Gaussian
    units take their means instead of samples, as his practical guide advises.
    """
    with torch.no_grad():
        negatives = rbm.compute_visible_mean(sample_bernoulli(rbm(visible)))
        if not rbm.is_gaussian:
            negatives = sample_bernoulli(negatives)
    energy_differences = rbm.compute_free_energy(visible) - rbm.compute_free_energy(negatives)
    return energy_differences.mean() / visible.shape[1]


class StackedRBM(ModelSpecificObjective[DeepBeliefNetwork]):
    """Trains each RBM in turn, on the hidden probabilities of the one below."""

    model_class = DeepBeliefNetwork
    stage_names: tuple[str, ...] = ("layer 1", "layer 2")
    rate = 3e-3

    @property
    def continues_run(self) -> bool:
        """Whether the model was loaded from an earlier run."""
        return bool(get_encoder_provenance(self.model).training_hashes)

    def solve(self) -> bool:
        self._statistics_images = torch.cat(list(self.glances(STATISTICS_IMAGE_COUNT, share=0.1)))
        if not self.continues_run:
            self.model.fit_normalization(self._statistics_images)
        return False

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model, depth = self.model, self.stage_index
        with torch.no_grad():
            visible = model.blocks[:depth](model.convert_to_visible(batch.images[:, 0]))
        return {"divergence": compute_contrastive_divergence(model.rbms[depth], visible)}


class DBM(StackedRBM):
    """Trains a deep Boltzmann machine jointly, starting from stacked RBMs or from an `rbm` run.

    The positive phase uses mean-field inference. The negative phase uses persistent Gibbs chains,
    in which the Gaussian units again take their means.
    """

    model_class = DeepBoltzmannMachine
    model: DeepBoltzmannMachine
    stage_names = (*StackedRBM.stage_names, JOINT_STAGE_NAME)
    _chain_probabilities: Tensor | None = None
    """The middle layer's probabilities in each persistent chain."""

    @classmethod
    def starting_point(
        cls, encoder: EncoderLike | None, size: ImageSize, class_count: int
    ) -> StartingPoint:
        network = None
        if encoder is not None:
            network = unwrap_network(load_encoder_copy(encoder, size), size)
        if type(network) is not DeepBeliefNetwork:
            return super().starting_point(encoder, size, class_count)
        model = DeepBoltzmannMachine(size)
        model.load_state_dict(network.state_dict())
        model.needs_bias_correction = True
        set_encoder_provenance(model, get_encoder_provenance(network))
        return StartingPoint(model, None)

    def solve(self) -> bool:
        if self.continues_run:
            self.stage_names = self.stage_names[-1:]
        else:
            self.model.needs_bias_correction = True
        return super().solve()

    def begin_stage(self, index: int) -> None:
        super().begin_stage(index)
        if self.stage_names[index] != JOINT_STAGE_NAME:
            return
        self.rate *= JOINT_STAGE_RATE_FACTOR
        model = self.model
        if model.needs_bias_correction:
            # Each RBM alone explains the middle layer, so their sum would count its input twice.
            # The bias therefore cancels the mean input from the top layer.
            top = model.blocks(model.convert_to_visible(self._statistics_images))
            upper_rbm = model.rbms[1]
            upper_rbm.visible_bias.copy_(-top.mean(dim=0) @ upper_rbm.up.weight)

    def get_extra_state(self) -> Tensor | None:
        return self._chain_probabilities

    def set_extra_state(self, state: Tensor | None) -> None:
        self._chain_probabilities = None if state is None else state.to(self.encoder.device)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if self.stage_names[self.stage_index] != JOINT_STAGE_NAME:
            return super().forward(batch)
        model = self.model
        lower_rbm, upper_rbm = model.rbms
        with torch.no_grad():
            visible = model.convert_to_visible(batch.images[:, 0])
            middle, top = model.infer_mean_field(visible)
            chain_middle = (
                middle if self._chain_probabilities is None else self._chain_probabilities
            )
            for _ in range(GIBBS_STEP_COUNT):
                middle_states = sample_bernoulli(chain_middle)
                chain_visible = lower_rbm.compute_visible_mean(middle_states)
                chain_top = sample_bernoulli(upper_rbm(middle_states))
                chain_middle = model.compute_middle_probabilities(
                    lower_rbm.up(chain_visible), chain_top
                )
            self._chain_probabilities = chain_middle
        data_energy = model.compute_energy(visible, middle, top)
        chain_energy = model.compute_energy(chain_visible, chain_middle, chain_top)
        return {"divergence": (data_energy - chain_energy).mean() / visible.shape[1]}
