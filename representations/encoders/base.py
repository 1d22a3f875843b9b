"""The base classes of egoview's own encoders."""

from typing import ClassVar, NamedTuple, cast

from torch import Tensor, nn
from torch.nn import functional

from egoview.core.errors import UsageError
from egoview.representations.encoders.config import EncoderConfig, NetworkConfig

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""The weights of red, green and blue in a grayscale image (ITU-R BT.601)."""

type ImageSize = tuple[int, int]
"""(height, width) in pixels."""


class LayerActivations(NamedTuple):
    """The activations of one layer, and their position in the input image.

    Attributes:
        maps: (N, channels, rows, columns).
        receptive_field: The side of the image patch that one activation depends on, in pixels.
        margin: The distance from the image border to the outermost patch centers, in pixels.
    """

    maps: Tensor
    receptive_field: float
    margin: float


type ActivationMaps = dict[str, LayerActivations]
"""Activations by layer name."""


class Encoder(nn.Module):
    """Maps float images (N, 3, H, W) in [0, 1], of any size, to feature vectors (N, dim).

    Attributes:
        dim: The number of features.
        input_size: The (height, width) to which images are resized.
        config: The JSON from which `build_encoder` rebuilds the architecture.
        pretrained: Whether the weights are already trained, so that they are fine-tuned at a
            reduced learning rate.
    """

    dim: int
    input_size: ImageSize
    config: EncoderConfig
    pretrained = False

    @property
    def input_pixels(self) -> int:
        """The number of pixels in one resized image."""
        return self.input_size[0] * self.input_size[1]

    def resize_images(self, images: Tensor) -> Tensor:
        """Return `images` (N, 3, H, W) at `input_size`.

        Raises:
            UsageError: `images` is not a float tensor of that shape.
        """
        if images.ndim != 4 or images.shape[1] != 3 or not images.is_floating_point():
            raise UsageError(
                "an encoder takes float images (N, 3, H, W) in [0, 1], "
                f"got {images.dtype} of shape {tuple(images.shape)}"
            )
        if images.shape[2:] == self.input_size:
            return images
        return functional.interpolate(images, self.input_size, mode="bilinear", antialias=True)

    def get_nondifferentiable_parameters(self) -> list[Tensor]:
        """Return the parameters that get no gradient from the features, and so stay frozen."""
        return []


class BuiltInEncoder(Encoder):
    """An encoder that can be rebuilt from its name, its size and its constructor's options.

    Attributes:
        name: Its key in `NETWORKS` or `MODELS`, which config.json stores.
        min_input_side: Smaller images are upsampled to this height and width.
    """

    name: ClassVar[str]
    min_input_side = 1

    def __init__(self, size: ImageSize, **options: object) -> None:
        """`options` are the subclass's other constructor arguments, which `config` records."""
        super().__init__()
        self.input_size = max(size[0], self.min_input_side), max(size[1], self.min_input_side)
        self.config = cast(NetworkConfig, {"name": self.name, "size": list(size), **options})

    def get_filter_images(self) -> dict[str, Tensor]:
        """Return filter visualizations (K, 1 or 3, h, w) by title, for the probe report.

        If there are none, the report shows the weights of the first layer.
        """
        return {}

    def compute_activation_maps(self, images: Tensor) -> ActivationMaps:
        """Return each layer's activations for `images` (N, 3, H, W), for the probe report.

        If there are none, the report collects them with forward hooks.
        """
        return {}


class Pixels(BuiltInEncoder):
    """The flattened pixels: the baseline that any learned encoder should outperform."""

    name = "pixels"

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.dim = 3 * self.input_pixels

    def forward(self, images: Tensor) -> Tensor:
        return self.resize_images(images).flatten(1)
