"""Autoencoders, which learn features from which a decoder can reconstruct the image."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.representations.encoders.base import ImageSize
from egoview.representations.encoders.decoders import Convolutional, Decoder, Dense
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.loading import EncoderLike, load_encoder_copy
from egoview.representations.models.boltzmann import DeepBeliefNetwork
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.networks.classic import MLP
from egoview.representations.objectives.base import Objective, StartingPoint
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.model_specific import unwrap_network

JOINT_STAGE_NAME = "together"


class Autoencoder(Objective):
    """Minimizes the mean squared pixel error through a low-dimensional bottleneck.

    Hinton and Salakhutdinov, "Reducing the Dimensionality of Data with Neural Networks" (Science,
    2006). As in the paper, an `rbm` run is unrolled: its transposed weights initialize the decoder.
    """

    sample = "frame"
    may_collapse = False
    dim = 64

    @classmethod
    def starting_point(
        cls, encoder: EncoderLike | None, size: ImageSize, class_count: int
    ) -> StartingPoint:
        module = None if encoder is None else load_encoder_copy(encoder, size)
        if isinstance(module, PretrainedEncoder) and type(module.network) is DeepBeliefNetwork:
            return StartingPoint(unwrap_network(module, size), None)
        return super().starting_point(encoder, size, class_count)

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        super().__init__(encoder, video)
        encoder.decoder = self.decoder = self.build_decoder()

    def build_decoder(self) -> Decoder:
        """Return an initialized decoder for `self.encoder`."""
        if isinstance(self.encoder.network, DeepBeliefNetwork):
            self.rate /= 4
            return _unroll_belief_network(self.encoder.network)
        return Convolutional(self.encoder.input_size, self.encoder.dim)

    def corrupt_images(self, images: Tensor) -> Tensor:
        """Return the encoder's input for the target `images` (N, 3, H, W)."""
        return images

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images[:, 0]
        reconstructions = self.decoder(self.encoder(self.corrupt_images(images)))
        return {"reconstruction": functional.mse_loss(reconstructions, images)}


@torch.no_grad()
def _unroll_belief_network(network: DeepBeliefNetwork) -> Dense:
    """Return a decoder that computes the network's downward pass."""
    decoder = Dense(network.input_size, network.layer_dims, logistic=True)
    for layer, rbm in zip(decoder.linear_layers, network.rbms, strict=True):
        layer.load_state_dict({"weight": rbm.up.weight.T, "bias": rbm.visible_bias})
    # The output layer also undoes the standardization of the pixels.
    output_layer = decoder.linear_layers[0]
    output_layer.weight.mul_(network.spread.cpu())
    output_layer.bias.mul_(network.spread.cpu()).add_(network.mean.cpu())
    return decoder


class DenoisingAutoencoder(Autoencoder):
    """Reconstructs the clean image from one with Gaussian noise.

    Vincent, Larochelle, Bengio and Manzagol, "Extracting and Composing Robust Features with
    Denoising Autoencoders" (ICML 2008).

    Attributes:
        max_noise_std: Each image gets its own noise level from 0 to this, so that clean images are
            in the training distribution too.
    """

    max_noise_std = 0.4

    def corrupt_images(self, images: Tensor) -> Tensor:
        noise_stds = self.max_noise_std * torch.rand_like(images[:, :1, :1, :1])
        return torch.addcmul(images, noise_stds, torch.randn_like(images)).clamp_(0, 1)


class StackedAutoencoder(Autoencoder):
    """Trains each layer of an `mlp` to reconstruct its own input, and then all layers jointly.

    Bengio, Lamblin, Popovici and Larochelle, "Greedy Layer-Wise Training of Deep Networks"
    (NeurIPS 2006).
    """

    stage_names = ("layer 1", "layer 2", JOINT_STAGE_NAME)
    rate = 1e-3

    @classmethod
    def starting_point(
        cls, encoder: EncoderLike | None, size: ImageSize, class_count: int
    ) -> StartingPoint:
        if encoder not in (None, "mlp"):
            raise UsageError(
                f"stacked-autoencoder trains the layers of mlp, so omit {format_option('encoder')}"
            )
        return StartingPoint("mlp", None)

    @property
    def mlp(self) -> MLP:
        """`encoder.network`, with its exact type."""
        return cast(MLP, self.encoder.network)

    def build_decoder(self) -> Decoder:
        # `decoder` again, with its exact type. checkpoint.pt has keys under both names.
        self._dense = Dense(self.encoder.input_size, self.mlp.widths)
        return self._dense

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        depth = self.stage_index
        if self.stage_names[depth] == JOINT_STAGE_NAME:
            return super().forward(batch)
        pixels = batch.images[:, 0].flatten(1)
        with torch.no_grad():
            layer_inputs = self.mlp.blocks[:depth](pixels - 0.5)
        reconstructions = self._dense.layers[depth](self.mlp.blocks[depth](layer_inputs))
        targets = layer_inputs if depth > 0 else pixels
        return {"reconstruction": functional.mse_loss(reconstructions, targets)}
