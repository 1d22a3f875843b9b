"""Autoencoders that predict masked pixels. The loss counts only those pixels."""

import torch
from torch import Tensor

from egoview.representations.encoders.decoders import (
    Inpainter,
    PatchFiller,
    find_vision_transformer,
)
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.batch import Batch


def _compute_masked_mse(inpainted: Tensor, images: Tensor, mask: Tensor) -> Tensor:
    """Return the mean squared error under `mask`. Elsewhere `inpainted` equals `images`."""
    return (inpainted - images).square().mean() / mask.float().mean()


class ContextEncoder(Objective):
    """Inpaints a block at a random position.

    Pathak, Krähenbühl, Donahue, Darrell and Efros, "Context Encoders" (CVPR 2016). As in their
    features for recognition, there is no adversarial term.
    """

    sample = "frame"
    may_collapse = False

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        super().__init__(encoder, video)
        encoder.decoder = self.inpainter = Inpainter(encoder.input_size, encoder.dim)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images[:, 0]
        masks = self.inpainter.make_block_masks(torch.rand(len(images), 2, device=images.device))
        inpainted = self.inpainter.inpaint(self.encoder, images, masks)
        return {"reconstruction": _compute_masked_mse(inpainted, images, masks)}


class MAE(Objective):
    """A masked autoencoder, whose transformer sees a random subset of patches and no mask tokens.

    He, Chen, Xie, Li, Dollár and Girshick, "Masked Autoencoders Are Scalable Vision Learners"
    (CVPR 2022).

    Attributes:
        visible_fraction: The fraction of the patches that the encoder sees.
        filler: The decoder.
    """

    sample = "frame"
    may_collapse = False
    default_encoder = "vit"
    dim = None
    rate = 1e-3
    visible_fraction = 0.25

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        super().__init__(encoder, video)
        transformer = find_vision_transformer(encoder)
        encoder.decoder = self.filler = PatchFiller(
            encoder.input_size, transformer.embed_dim, transformer.patch_embed.grid_size
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = batch.images[:, 0]
        patch_count = self.filler.patch_count
        permutations = torch.rand(len(images), patch_count, device=images.device).argsort(dim=1)
        visible_indices = permutations[:, : max(round(self.visible_fraction * patch_count), 1)]
        inpainted = self.filler.inpaint(self.encoder, images, visible_indices)
        masks = self.filler.make_pixel_masks(visible_indices)
        return {"reconstruction": _compute_masked_mse(inpainted, images, masks)}
