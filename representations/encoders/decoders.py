"""Decoders from features to images, with which a pretrained encoder can `reconstruct`.

config.json stores each decoder's class name and constructor arguments, so neither can be renamed.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from egoview.core.arrays import ceil_divide
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option

if TYPE_CHECKING:
    from timm.models.vision_transformer import VisionTransformer

MASK_FILL_VALUE = 0.5
"""Masked pixels are shown to the encoder as mid-gray."""


class Decoder(nn.Module):
    """The base class of decoders.

    Attributes:
        size: The (height, width) of the output images.
        config: The class name as `kind`, and the constructor arguments.
    """

    def __init__(self, size: Sequence[int], **options: object) -> None:
        super().__init__()
        self.size = size[0], size[1]
        self.config: dict[str, Any] = {"kind": type(self).__name__, "size": list(size), **options}

    def get_reconstruction_mask(self, device: torch.device) -> Tensor | None:
        """Return a bool mask (1, 1, H, W) of the pixels that `reconstruct` hides, if any."""
        return None

    def reconstruct(self, encoder: nn.Module, images: Tensor) -> Tensor:
        """Encode `images` (N, 3, H, W) with `encoder`, and decode them."""
        return self(encoder(images))


class Dense(Decoder):
    """The mirror image of a multilayer perceptron.

    Attributes:
        layers: `layers[k]` inverts the encoder's layer k, so they are applied in reverse order.
        linear_layers: The linear part of each of `layers`.
    """

    def __init__(self, size: Sequence[int], widths: Sequence[int], logistic: bool = False) -> None:
        """Create the layers.

        Args:
            size: The (height, width) of the images.
            widths: The encoder's layer widths, starting with 3 * height * width.
            logistic: Use sigmoid activations instead of leaky ReLUs.
        """
        super().__init__(size, widths=list(widths), logistic=logistic)
        self.linear_layers = [
            nn.Linear(input_dim, output_dim) for output_dim, input_dim in pairwise(widths)
        ]
        output_layer, *hidden_layers = self.linear_layers
        nn.init.constant_(output_layer.bias, 0.5)
        activation_class = nn.Sigmoid if logistic else nn.LeakyReLU
        self.layers = nn.ModuleList(
            [output_layer, *(nn.Sequential(layer, activation_class()) for layer in hidden_layers)]
        )

    def forward(self, features: Tensor) -> Tensor:
        for layer in reversed(self.layers):
            features = layer(features)
        return features.unflatten(1, (3, *self.size))


class Convolutional(Decoder):
    """Projects `dim` features to a small map, which transposed convolutions upsample to `size`.

    Attributes:
        first: The linear projection to the initial feature map.
        layers: The upsampling layers.
    """

    CHANNEL_COUNTS = (64, 32, 16)
    """From the smallest feature map to the largest. The last count is repeated as needed."""

    def __init__(self, size: Sequence[int], dim: int) -> None:
        super().__init__(size, dim=dim)
        upsampling_count = max(math.ceil(math.log2(max(size) / 4)), 1)
        channel_counts = [
            self.CHANNEL_COUNTS[min(depth, len(self.CHANNEL_COUNTS) - 1)]
            for depth in range(upsampling_count)
        ]
        height, width = (ceil_divide(side, 2**upsampling_count) for side in size)
        self._initial_shape = height, width, channel_counts[0]
        self.first = nn.Linear(dim, math.prod(self._initial_shape))
        layers: list[nn.Module] = [nn.ReLU()]
        for input_channels, output_channels in pairwise(channel_counts):
            layers.append(nn.ConvTranspose2d(input_channels, output_channels, 4, 2, 1))
            layers.append(nn.ReLU(inplace=True))
        layers += [nn.Conv2d(channel_counts[-1], 3 * 2**2, 3, 1, 1), nn.PixelShuffle(2)]
        self.layers = nn.Sequential(*layers)
        self.to(memory_format=torch.channels_last)

    def forward(self, features: Tensor) -> Tensor:
        initial_map = self.first(features).unflatten(1, self._initial_shape).permute(0, 3, 1, 2)
        height, width = self.size
        return 0.5 + self.layers(initial_map)[:, :, :height, :width].float()


class Inpainter(Convolutional):
    """Inpaints a block of half the image's height and width. `reconstruct` masks the center."""

    def make_block_masks(self, positions: Tensor) -> Tensor:
        """Return bool masks (N, 1, H, W) of blocks at (row, column) `positions` (N, 2).

        A position runs from 0, at the top or left border, to 1, at the opposite border.
        """
        axis_masks = []
        for side, axis_positions in zip(self.size, positions.T, strict=True):
            block_side = ceil_divide(side, 2)
            starts = (axis_positions[:, None] * (side - block_side)).round()
            offsets = torch.arange(side, device=positions.device) - starts
            axis_masks.append((offsets >= 0) & (offsets < block_side))
        row_mask, column_mask = axis_masks
        return row_mask[:, None, :, None] & column_mask[:, None, None, :]

    def get_reconstruction_mask(self, device: torch.device) -> Tensor:
        return self.make_block_masks(torch.full((1, 2), 0.5, device=device))

    def inpaint(self, encoder: nn.Module, images: Tensor, mask: Tensor) -> Tensor:
        """Return `images` with the pixels under `mask` (N, 1, H, W) predicted from the others."""
        return self(encoder(images.masked_fill(mask, MASK_FILL_VALUE))).where(mask, images)

    def reconstruct(self, encoder: nn.Module, images: Tensor) -> Tensor:
        return self.inpaint(encoder, images, self.get_reconstruction_mask(images.device))


class Capsules(Decoder):
    """Sums one image per capsule, generated from its pose and gated by its presence probability.

    The input features are `count` presence logits, followed by `pose` values for each capsule.

    Attributes:
        weight, bias: Each capsule's linear layer from its pose to its generation units.
        draw: The output layer from all generation units to the pixels.
    """

    UNITS_PER_CAPSULE = 16

    def __init__(self, size: Sequence[int], count: int, pose: int) -> None:
        """`count` is the number of capsules, and `pose` the dimension of one capsule's pose."""
        super().__init__(size, count=count, pose=pose)
        self._capsule_count = count
        self.weight = nn.Parameter(torch.randn(count, pose, self.UNITS_PER_CAPSULE) / pose**0.5)
        self.bias = nn.Parameter(torch.randn(count * self.UNITS_PER_CAPSULE) / 2)
        self.draw = nn.Linear(count * self.UNITS_PER_CAPSULE, 3 * math.prod(size))
        nn.init.constant_(self.draw.bias, 0.5)

    def forward(self, features: Tensor) -> Tensor:
        capsule_count = self._capsule_count
        presence_logits = features[:, :capsule_count]
        poses = features[:, capsule_count:].unflatten(1, (capsule_count, -1))
        preactivations = torch.einsum("ncp,cpu->ncu", poses, self.weight)
        activations = (preactivations + self.bias.view(capsule_count, -1)).tanh()
        gated_activations = activations * presence_logits.sigmoid()[..., None]
        return self.draw(gated_activations.flatten(1)).unflatten(1, (3, *self.size)).float()


class PatchFiller(Decoder):
    """The decoder of a masked autoencoder: a small transformer that predicts masked patches.

    `reconstruct` shows the encoder every second patch of every second row.

    Attributes:
        embed: The projection of the encoder's tokens.
        mask_token: The input token of each masked patch.
        places: (patches, EMBED_DIM) the positional embeddings.
        blocks: The transformer blocks and the output layer.
    """

    EMBED_DIM = 64
    DEPTH = 2

    def __init__(self, size: Sequence[int], dim: int, grid: Sequence[int]) -> None:
        """`dim` is the encoder's token dimension, and `grid` its (rows, columns) of patches."""
        from timm.models.vision_transformer import Block

        super().__init__(size, dim=dim, grid=list(grid))
        self.grid = grid[0], grid[1]
        self.patch_count = math.prod(grid)
        self._patch_size = ceil_divide(size[0], grid[0]), ceil_divide(size[1], grid[1])
        self.embed = nn.Linear(dim, self.EMBED_DIM)
        self.mask_token = nn.Parameter(torch.zeros(self.EMBED_DIM))
        self.places = nn.Parameter(torch.randn(self.patch_count, self.EMBED_DIM) / 2)
        self.blocks = nn.Sequential(
            *(Block(self.EMBED_DIM, 4, mlp_ratio=2, qkv_bias=True) for _ in range(self.DEPTH)),
            nn.LayerNorm(self.EMBED_DIM),
            nn.Linear(self.EMBED_DIM, 3 * math.prod(self._patch_size)),
        )

    def _get_default_visible_indices(self, device: torch.device) -> Tensor:
        patch_indices = torch.arange(self.patch_count, device=device).view(self.grid)
        return patch_indices[1::2, 1::2].reshape(1, -1)

    def make_pixel_masks(self, visible_indices: Tensor) -> Tensor:
        """Return bool masks (N, 1, H, W) of the pixels outside the visible patches (N, K)."""
        patch_masks = torch.ones(
            len(visible_indices), self.patch_count, device=visible_indices.device
        ).scatter(1, visible_indices, 0)
        return functional.interpolate(patch_masks.view(-1, 1, *self.grid), self.size).bool()

    def get_reconstruction_mask(self, device: torch.device) -> Tensor:
        return self.make_pixel_masks(self._get_default_visible_indices(device))

    def inpaint(self, encoder: nn.Module, images: Tensor, visible_indices: Tensor) -> Tensor:
        """Return `images` with all other patches predicted from the visible ones (N, K)."""
        image_count = len(images)
        visible_tokens = _encode_visible_patches(encoder, images, visible_indices)
        visible_tokens = self.embed(visible_tokens).float()
        tokens = self.mask_token.expand(image_count, *self.places.shape)
        token_indices = visible_indices[..., None].expand_as(visible_tokens)
        tokens = tokens.scatter(1, token_indices, visible_tokens) + self.places
        patches = self.blocks(tokens).float().view(image_count, *self.grid, 3, *self._patch_size)
        predictions = patches.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        if predictions.shape[2:] != self.size:
            predictions = functional.interpolate(predictions, self.size)
        return (0.5 + predictions).where(self.make_pixel_masks(visible_indices), images)

    def reconstruct(self, encoder: nn.Module, images: Tensor) -> Tensor:
        visible_indices = self._get_default_visible_indices(images.device)
        return self.inpaint(encoder, images, visible_indices.expand(len(images), -1))


def find_vision_transformer(encoder: nn.Module) -> "VisionTransformer":
    """Return the first timm `VisionTransformer` among the submodules of `encoder`.

    Raises:
        UsageError: There is none.
    """
    from timm.models.vision_transformer import VisionTransformer

    for module in encoder.modules():
        if isinstance(module, VisionTransformer):
            return module
    raise UsageError(
        f"mae needs a vision transformer: pass {format_option('encoder', 'vit')}, "
        "or one of timm's vit_ models"
    )


class _StopForward(Exception):
    """Ends an encoder's forward pass once the transformer's output tokens are captured."""


def _encode_visible_patches(encoder: nn.Module, images: Tensor, visible_indices: Tensor) -> Tensor:
    """Return the output tokens (N, K, D) of the encoder's transformer on only K patches.

    The whole encoder is called, since it may preprocess the images in any way. Its layers after
    the transformer may require every patch, and a hook can skip them only by raising.
    """
    transformer = find_vision_transformer(encoder)
    prefix_count = transformer.num_prefix_tokens
    captured_tokens = []

    def drop_masked_patches(_module: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
        visible_tokens = tokens[:, prefix_count:].take_along_dim(visible_indices[..., None], dim=1)
        return torch.cat([tokens[:, :prefix_count], visible_tokens], dim=1)

    def capture_tokens(_module: nn.Module, _inputs: object, tokens: Tensor) -> None:
        captured_tokens.append(tokens)
        raise _StopForward

    with (
        transformer.patch_drop.register_forward_hook(drop_masked_patches),
        transformer.norm.register_forward_hook(capture_tokens),
        suppress(_StopForward),
    ):
        encoder(images)
    return captured_tokens[0][:, prefix_count:]


DECODERS: dict[str, Callable[..., Decoder]] = {
    decoder_class.__name__: decoder_class
    for decoder_class in (Dense, Convolutional, Inpainter, Capsules, PatchFiller)
}
"""By the `kind` in a decoder's config."""
