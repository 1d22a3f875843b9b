"""Finds the layers of any module, also inside wrappers, by its structure alone."""

from collections import Counter

from torch import nn

from egoview.representations.encoders.backbones import Backbone
from egoview.representations.encoders.base import BuiltInEncoder, Encoder
from egoview.representations.encoders.pretrained import PretrainedEncoder

CONTAINER_TYPES = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
BLOCK_NAME_SUFFIXES = ("Block", "Bottleneck", "Layer", "Residual")
MAX_BLOCK_WEIGHT_COUNT = 16
"""A module with more weight matrices is a stage or a network, and not one block."""


def count_weights(module: nn.Module) -> int:
    """Return the number of weight matrices and kernels. Biases and normalization have none."""
    return sum(parameter.ndim > 1 for parameter in module.parameters())


def list_encoder_layers(encoder: nn.Module) -> list[nn.Module]:
    """Return an encoder's layers in the order of their definition, then any pretraining heads.

    A layer is a block, such as a residual block or a transformer block, or a single operation
    outside a block. Wrappers, networks and stages of several blocks are split into their layers.
    """
    if isinstance(encoder, PretrainedEncoder):
        heads = [encoder.head] if encoder.has_head else []
        return [*list_encoder_layers(encoder.network), *heads]
    if isinstance(encoder, Backbone | BuiltInEncoder):
        encoder = getattr(encoder, "network", encoder)
    return _split_module(encoder, count_weights(encoder)) or [encoder]


def is_network(module: nn.Module, total_weight_count: int) -> bool:
    """Return whether `module` has several layers, in an encoder with `total_weight_count`."""
    if isinstance(module, Encoder):
        return True
    if _get_class_name(module).endswith(BLOCK_NAME_SUFFIXES) and not _is_container(module):
        # Some libraries call a list of blocks a block or a layer too.
        return any(_is_container(child) and _repeats_blocks(child) for child in module.children())
    weight_count = count_weights(module)
    is_main_part = weight_count > 1 and 2 * weight_count >= total_weight_count
    return is_main_part or weight_count > MAX_BLOCK_WEIGHT_COUNT or _repeats_blocks(module)


def _repeats_blocks(module: nn.Module) -> bool:
    """Return whether `module` holds two modules of one class that each have several weights."""
    class_counts = Counter(
        _get_class_name(descendant)
        for child in module.children()
        for descendant in child.modules()
        if not _is_container(descendant) and count_weights(descendant) > 1
    )
    return max(class_counts.values(), default=0) > 1


def _get_class_name(module: nn.Module) -> str:
    """TorchScript replaces every class with its own, and keeps only the name."""
    return str(getattr(module, "original_name", type(module).__name__))


def _is_container(module: nn.Module) -> bool:
    container_names = (container_type.__name__ for container_type in CONTAINER_TYPES)
    return isinstance(module, CONTAINER_TYPES) or _get_class_name(module) in container_names


def _split_module(module: nn.Module, total_weight_count: int) -> list[nn.Module]:
    layers = []
    for child in module.children():
        # A Sequential that is an item of another one is usually a block.
        is_layer_list = _is_container(child) and not _is_container(module)
        if isinstance(child, Encoder):
            layers += list_encoder_layers(child)
        elif is_layer_list or is_network(child, total_weight_count):
            layers += _split_module(child, total_weight_count) or [child]
        else:
            layers.append(child)
    return layers
