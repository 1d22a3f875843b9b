"""timm and torchvision networks, with their input normalization and without their classifiers."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import torch
from torch import Tensor, nn

from egoview.core.arrays import ceil_divide
from egoview.core.errors import UsageError
from egoview.core.runtime.torch_compat import has_forward_hooks
from egoview.representations.encoders.base import Encoder, ImageSize

MAX_STRIDE = 32
"""Most networks downsample by this factor in total, so they accept its multiples."""
SIZE_ERRORS = (RuntimeError, AssertionError, ValueError, TypeError, ArithmeticError, LookupError)
"""What the libraries raise, on construction or in `forward`, for a size that a model rejects."""


class LibraryModel(NamedTuple):
    """A network without its classifier, and the input size and normalization that it expects."""

    network: nn.Module
    input_size: ImageSize
    mean: Sequence[float]
    std: Sequence[float]


class Backbone(Encoder):
    """A timm or torchvision network that returns pooled features.

    Attributes:
        network: The library's model.
        mean: (1, 3, 1, 1) the per-channel mean of the input normalization.
        deviation: (1, 3, 1, 1) its per-channel standard deviation.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, size: ImageSize | None, pretrained: bool) -> None:
        """Create the network.

        Args:
            name: "timm:NAME" or "torchvision:NAME".
            size: The input size, or None for the size that the network was trained at. If the
                network cannot take it, it is rounded up, or else replaced by that size.
            pretrained: Whether to download its pretrained weights.

        Raises:
            UsageError: The library has no such model, or the weights cannot be downloaded.
        """
        super().__init__()
        library, _, model_name = name.partition(":")
        try:
            create_model = partial(MODEL_FACTORIES[library], model_name, pretrained=pretrained)
            model, self.dim = _create_working_model(name, create_model, size)
        except OSError as error:
            raise UsageError(
                f"cannot download the weights of {name} ({str(error).splitlines()[0]}). "
                "The first use needs an internet connection."
            ) from None
        self.network = model.network
        self.input_size = model.input_size
        self.pretrained = pretrained
        self.register_buffer("mean", torch.tensor(model.mean).reshape(1, -1, 1, 1))
        self.register_buffer("deviation", torch.tensor(model.std).reshape(1, -1, 1, 1))
        self.config = {"name": name, "size": list(model.input_size)}
        self._library_version = version(library)
        self.eval()

    @property
    def cache_key(self) -> list[object] | None:
        """What determines the features besides the weights, or None if hooks may change them."""
        if has_forward_hooks(self):
            return None
        return [self.config, self.input_size, self._library_version, repr(self)]

    def forward(self, images: Tensor) -> Tensor:
        return self.network((self.resize_images(images) - self.mean) / self.deviation).flatten(1)


def _round_up_size(size: ImageSize, multiples: Sequence[int]) -> ImageSize:
    return (
        ceil_divide(size[0], multiples[0]) * multiples[0],
        ceil_divide(size[1], multiples[1]) * multiples[1],
    )


def _create_working_model(
    name: str, create_model: Callable[[ImageSize | None], LibraryModel], size: ImageSize | None
) -> tuple[LibraryModel, int]:
    """Return the model at the first size at which it runs, and its number of features."""
    sizes = [size, _round_up_size(size, (MAX_STRIDE, MAX_STRIDE))] if size else []
    for candidate_size in dict.fromkeys([*sizes, None]):
        try:
            model = create_model(candidate_size)
            with torch.no_grad():
                features = model.network.eval()(torch.zeros(1, 3, *model.input_size))
            return model, features.flatten(1).shape[1]
        except UsageError:
            raise
        except SIZE_ERRORS as error:
            cause = str(error)
    raise UsageError(f"cannot create {name} as an encoder: {cause}")


def _create_timm_model(name: str, size: ImageSize | None, pretrained: bool) -> LibraryModel:
    import timm

    if not timm.is_model(name):
        raise UsageError(f"timm has no model {name!r}; timm.list_models() lists the valid names")
    config = timm.get_pretrained_cfg(name)
    needs_size = size and config and config.fixed_input_size and size != config.input_size[1:]
    size_arguments = {"img_size": size} if needs_size else {}
    network = timm.create_model(name, pretrained=pretrained, num_classes=0, **size_arguments)
    patch_size = getattr(getattr(network, "patch_embed", None), "patch_size", None)
    if size and size_arguments and isinstance(patch_size, tuple):
        # A transformer would ignore the pixels beyond its last whole patch.
        rounded_size = _round_up_size(size, patch_size)
        if rounded_size != tuple(size):
            return _create_timm_model(name, rounded_size, pretrained)
    data_config = timm.data.resolve_model_data_config(network)
    input_size = size or tuple(data_config["input_size"][1:])
    return LibraryModel(network, input_size, data_config["mean"], data_config["std"])


def _create_torchvision_model(name: str, size: ImageSize | None, pretrained: bool) -> LibraryModel:
    from torchvision import models

    if name not in models.list_models(models):
        raise UsageError(f"torchvision has no classification model {name!r}")
    weights = models.get_model_weights(name)["DEFAULT"]
    transforms = weights.transforms()
    arguments: dict[str, object] = {"weights": weights if pretrained else None}
    # A run is rebuilt without the pretrained weights, which would otherwise set these arguments.
    if name.startswith("vit"):
        arguments["image_size"] = transforms.crop_size[0]
    elif name.startswith(("inception", "googlenet")):
        arguments["init_weights"] = not pretrained
    network = models.get_model(name, **arguments)
    # The Inception networks have auxiliary heads, and weights that expect `transform_input`.
    for head_name in ("aux1", "aux2", "AuxLogits"):
        if hasattr(network, head_name):
            setattr(network, head_name, None)
            network.aux_logits = False
            network.transform_input = True
    layer_names = [
        layer_name
        for layer_name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    network.set_submodule(layer_names[-1], nn.Identity())
    has_fixed_input_size = name.startswith(("vit", "maxvit", "inception"))
    if size is None or has_fixed_input_size:
        size = transforms.crop_size[0], transforms.crop_size[0]
    return LibraryModel(network, size, transforms.mean, transforms.std)


MODEL_FACTORIES = {"timm": _create_timm_model, "torchvision": _create_torchvision_model}
"""By the prefix of a backbone's name, which is also the library's package name."""
