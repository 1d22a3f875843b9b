"""Selecting an encoder's trainable layers, and their learning rate."""

import torch
from torch import Tensor, nn

from egoview.core.errors import UsageError
from egoview.representations.encoders.base import BuiltInEncoder, Encoder
from egoview.representations.encoders.layers import count_weights, is_network, list_encoder_layers
from egoview.representations.encoders.pretrained import PretrainedEncoder

FINETUNE_RATE_FACTOR = 0.05
BUILT_IN_FINETUNE_RATE_FACTOR = 0.5
"""A small network with minutes of pretraining has less to forget than a large backbone."""
PRETRAINED_MARK = "_egoview_pretrained"
"""The attribute that `mark_pretrained_modules` sets."""
MODEL_LIBRARIES = ("timm", "torchvision", "transformers")
MIN_SPECTRUM_SIDE = 16
MAX_SPECTRUM_SIDE = 256
MIN_TRAINED_SPECTRUM_RATIO = 1.3
"""The largest singular value of trained weights, relative to that of random ones."""


def get_learning_rate_factors(encoder: nn.Module) -> dict[nn.Module, float]:
    """Return `Stage.learning_rate_factors`, which reduce the rate of the pretrained modules."""
    # `load_encoder` sets `pretrained` on the user's own module too, if it comes from a run.
    attributes = vars(encoder)
    if attributes.get("pretrained") is True or PRETRAINED_MARK in attributes:
        if isinstance(encoder, PretrainedEncoder) and isinstance(encoder.network, BuiltInEncoder):
            return {encoder: BUILT_IN_FINETUNE_RATE_FACTOR}
        return {encoder: FINETUNE_RATE_FACTOR}
    return {
        module: factor
        for child in encoder.children()
        for module, factor in get_learning_rate_factors(child).items()
    }


def mark_pretrained_modules(encoder: nn.Module) -> None:
    """Mark the parts of the user's module that are already trained. Call this before training.

    A module does not record where its weights came from. So a network counts as pretrained if its
    normalization layers have left their constant initial values, if its weights are not random, or
    if most of it is frozen. A wrapper's other layers are new, and a bool attribute `pretrained`
    overrides these tests.
    """
    if isinstance(encoder, Encoder) or isinstance(vars(encoder).get("pretrained"), bool):
        return
    children, weight_count = list(encoder.children()), count_weights(encoder)
    networks = [child for child in children if is_network(child, weight_count)]
    first_weighted_child = next(filter(count_weights, children), None)
    is_wrapper = not _is_library_model(encoder) and any(
        not isinstance(network, nn.Sequential | nn.ModuleList)
        or network is first_weighted_child
        or any(isinstance(module, Encoder) for module in network.modules())
        for network in networks
    )
    if is_wrapper:
        for child in children:
            if child in networks or _has_trained_normalization(child):
                mark_pretrained_modules(child)
    elif (
        _has_trained_normalization(encoder)
        or _is_mostly_frozen(encoder)
        or _has_trained_weights(encoder)
    ):
        vars(encoder)[PRETRAINED_MARK] = True


def _is_library_model(module: nn.Module) -> bool:
    return type(module).__module__.partition(".")[0] in MODEL_LIBRARIES


def _has_trained_normalization(module: nn.Module) -> bool:
    """Return whether a normalization layer's scales vary, and so do its biases if it has any."""
    for layer in module.modules():
        weight, bias = getattr(layer, "weight", None), getattr(layer, "bias", None)
        if isinstance(weight, Tensor) and weight.ndim == 1 and weight.numel() > 1:
            vectors = [weight, bias] if isinstance(bias, Tensor) else [weight]
            if all((vector != vector[0]).any() for vector in vectors):
                return True
    return False


def _has_trained_weights(module: nn.Module) -> bool:
    """Return whether most weight matrices have correlations that no random initialization has."""
    is_trained = []
    for weight in module.parameters():
        if weight.ndim > 1 and min(weight.flatten(1).shape) >= MIN_SPECTRUM_SIDE:
            block = weight.detach().flatten(1)[:MAX_SPECTRUM_SIDE, :MAX_SPECTRUM_SIDE].cpu().float()
            block = (block - block.mean()).nan_to_num()
            # The Marchenko-Pastur law bounds the singular values of independent elements.
            bound = block.std() * sum(side**0.5 for side in block.shape)
            norm = torch.linalg.matrix_norm(block, 2)
            is_trained.append(bool(norm > MIN_TRAINED_SPECTRUM_RATIO * bound > 0))
    return 2 * sum(is_trained) > len(is_trained)


def _is_mostly_frozen(module: nn.Module) -> bool:
    is_frozen = [not weight.requires_grad for weight in module.parameters() if weight.ndim > 1]
    return 2 * sum(is_frozen) > len(is_frozen)


def _find_used_parameters(encoder: nn.Module, images: Tensor) -> set[Tensor]:
    """Return the parameters that the features of `images` depend on. This unfreezes `encoder`."""
    for parameter in encoder.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    with torch.enable_grad():
        pending = [encoder(images).grad_fn]
    nodes = set()
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [next_node for next_node, _ in node.next_functions]
    return {node.variable for node in nodes if hasattr(node, "variable")}


def set_trainable_layers(
    encoder: nn.Module, finetune: str | int, images: Tensor | None = None
) -> None:
    """Set `requires_grad` on an encoder's parameters.

    Args:
        encoder: The encoder to modify.
        finetune: "none", "all", or the number of final layers to train.
        images: An input (N, 3, H, W). If given, layers that it does not pass through, such as the
            classifier of a wrapped network, are not counted.

    Raises:
        UsageError: `finetune` is none of these.
    """
    is_layer_count = finetune not in ("none", "all")
    if is_layer_count and not str(finetune).isdecimal():
        raise UsageError(f"finetune must be none, all or a number of layers, got {finetune!r}")
    layers = list_encoder_layers(encoder)
    if is_layer_count and images is not None and not isinstance(encoder, Encoder):
        used = _find_used_parameters(encoder, images)
        layers = [layer for layer in layers if used.intersection(layer.parameters())] or layers
    encoder.requires_grad_(finetune == "all")
    remaining_count = int(finetune) if is_layer_count else 0
    for layer in reversed(layers):
        if remaining_count == 0:
            break
        layer.requires_grad_(True)
        # A normalization layer is not counted, but is trained with the layer before it.
        if any(parameter.ndim > 1 for parameter in layer.parameters()):
            remaining_count -= 1
    for module in encoder.modules():
        if isinstance(module, Encoder):
            for parameter in module.get_nondifferentiable_parameters():
                parameter.requires_grad_(False)


def has_trainable_parameters(module: nn.Module) -> bool:
    """Return whether any parameter of `module` requires a gradient."""
    return any(parameter.requires_grad for parameter in module.parameters())


def set_frozen_layers_to_eval(encoder: nn.Module) -> None:
    """Put frozen layers in evaluation mode, so that their BatchNorm statistics stay fixed too."""
    for module in encoder.modules():
        has_parameters = next(module.parameters(), None) is not None
        if has_parameters and not has_trainable_parameters(module):
            module.eval()
