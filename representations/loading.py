"""`load_encoder`, which turns any kind of encoder name into a module, and its helpers."""

import copy
import os
from collections.abc import Mapping
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

import torch
from torch import nn

from egoview.core.data.clips import Clips
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.plugins import is_plugin, load_plugin
from egoview.core.training.frozen_encoder import FrozenEncoder, get_module_device
from egoview.core.training.run_directory import Run
from egoview.core.validation import Size, validate_image_size
from egoview.representations.encoders.backbones import MODEL_FACTORIES, Backbone
from egoview.representations.encoders.base import Encoder, ImageSize
from egoview.representations.encoders.config import (
    EncoderConfig,
    PretrainedEncoderConfig,
    list_nested_configs,
)
from egoview.representations.encoders.finetuning import (
    mark_pretrained_modules,
    set_trainable_layers,
)
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.encoders.provenance import EncoderProvenance, set_encoder_provenance

type EncoderLike = str | os.PathLike[str] | nn.Module

PACKAGE_NAME = "egoview.representations"
"""`NETWORKS` and `MODELS` are relative to it, and encoders from outside it are stored as custom."""
NETWORKS = {
    "cnn": "networks.cnn:SmallCNN",
    "mlp": "networks.classic:MLP",
    "lenet": "networks.classic:LeNet",
    "alexnet": "networks.classic:AlexNet",
    "vit": "networks.vit:ViT",
    "pixels": "encoders.base:Pixels",
    "color-histogram": "handcrafted.color_histogram:ColorHistogram",
    "color-invariant": "handcrafted.color_histogram:ColorInvariant",
    "hog": "handcrafted.hog:HOG",
    "gabor": "handcrafted.gabor:Gabor",
}
"""The encoders that `load_encoder` accepts by name. Each class is imported on first use."""
MODELS = {
    "visual-words": "models.visual_words:SpatialPyramid",
    "patch-dictionary": "models.sparse_dictionaries:PatchDictionary",
    "predictive-dictionary": "models.sparse_dictionaries:PredictiveDictionary",
    "convolutional-dictionary": "models.sparse_dictionaries:ConvolutionalDictionary",
    "belief-network": "models.boltzmann:DeepBeliefNetwork",
    "deep-boltzmann-machine": "models.boltzmann:DeepBoltzmannMachine",
    "part-hierarchy": "models.part_hierarchy:PartHierarchy",
    "stars": "models.deformable_parts:DeformablePartModel",
}
"""The encoders that only a run's config can name, since they are useless until pretrained."""
DEFAULT_SIZE = (32, 32)
DEFAULT_BACKBONE_SIZE = (112, 112)
MIN_BACKBONE_SIDE = 64
"""A network designed for 224 px downsamples a smaller image to nothing before its last layers."""
NETWORK_SEPARATOR = "::"
"""Separates a run from its custom network in "RUN::my_file.py:MyNet"."""


def is_backbone_name(name: object) -> bool:
    """Return whether `name` has the form "timm:NAME" or "torchvision:NAME"."""
    return isinstance(name, str) and ":" in name and name.partition(":")[0] in MODEL_FACTORIES


def is_built_in_name(name: object) -> bool:
    """Return whether `name` is one of `NETWORKS`, which are created untrained."""
    return isinstance(name, str) and name in NETWORKS


def load_encoder(
    name: EncoderLike = "cnn",
    *,
    size: Size | None = None,
    finetune: str | int | None = None,
    pretrained: bool = True,
    network: EncoderLike | None = None,
) -> nn.Module:
    """Create an encoder by name, or load one from a run directory.

    Args:
        name: A network ("cnn", "mlp", "lenet", "alexnet", "vit"), a handcrafted encoder ("pixels",
            "color-histogram", "color-invariant", "hog", "gabor"), "timm:NAME", "torchvision:NAME",
            "my_file.py:MyNet", a run directory, or a module, which is returned itself.
        size: The input size of a built-in network or a backbone, to which it resizes images. The
            default is 32, and for timm and torchvision the size that they were trained at.
        finetune: The trainable layers: "none", "all", or a number of final layers. By default a
            pretrained encoder is frozen, and any other is left unchanged.
        pretrained: Whether to load the pretrained weights of a timm or torchvision network.
        network: Your own network, if `name` is a run that was trained with it.
            `name="RUN::my_file.py:MyNet"` gives both in one string.

    Returns:
        A module that maps float images (N, 3, H, W) in [0, 1] to features (N, D).

    Raises:
        UsageError: `name` is unknown, an option is invalid, or the run needs `network`.
        DataError: `name` is a directory but not a finished run, or its weights do not fit.
    """
    image_size = None if size is None else validate_image_size(size)
    if isinstance(name, str) and is_plugin(name) and NETWORK_SEPARATOR in name:
        name, _, network = name.partition(NETWORK_SEPARATOR)
    if isinstance(name, nn.Module):
        encoder = name
    elif not isinstance(name, str | os.PathLike):
        raise UsageError(
            "an encoder must be a torch.nn.Module, a name or a run directory, got "
            f"{type(name).__name__}. egoview.from_function wraps a function as an encoder."
        )
    elif is_built_in_name(name):
        encoder = _create_built_in_encoder(str(name), size=image_size or DEFAULT_SIZE)
    elif is_backbone_name(name):
        encoder = Backbone(str(name), image_size, pretrained).requires_grad_(not pretrained)
    elif is_plugin(str(name)):
        encoder = _create_plugin_encoder(str(name))
    elif Path(name).expanduser().is_dir():
        encoder = _load_run_encoder(Run.open(name), network)
    else:
        raise UsageError(
            f"there is no encoder {str(name)!r}. Expected {', '.join(NETWORKS)}, timm:NAME, "
            "torchvision:NAME, my_file.py:MyNet or a run directory. A pretraining method, such as "
            f"pca or mae, must first be trained into a run: pass {format_option('method', 'pca')} "
            "to pretrain."
        )
    if finetune is not None:
        set_trainable_layers(encoder, finetune)
    return encoder


def _create_built_in_encoder(name: str, **arguments: object) -> Encoder:
    encoder_class = resolve_name(f"{PACKAGE_NAME}.{(NETWORKS | MODELS)[name]}")
    return encoder_class(**arguments).eval()


def _create_plugin_encoder(name: str) -> nn.Module:
    """Return the module that "file.py:Name" names, calling `Name` if it is a class or function."""
    plugin = load_plugin(name)
    if callable(plugin) and not isinstance(plugin, nn.Module):
        try:
            signature(plugin).bind()
        except TypeError as error:
            raise UsageError(
                f"{name} must be callable with no arguments ({error}). Name a function that "
                "supplies them instead."
            ) from None
        plugin = plugin()
    if not isinstance(plugin, nn.Module):
        raise UsageError(f"{name} must be or return a torch.nn.Module, got {type(plugin).__name__}")
    return plugin


def _load_run_encoder(run: Run, custom_encoder: EncoderLike | None) -> nn.Module:
    # The random initial weights are overwritten, so they must not advance the caller's generator.
    with torch.random.fork_rng(devices=[]):
        encoder = build_encoder(run.config["encoder"], run, custom_encoder)
    run.load_weights(encoder, "encoder.")
    encoder.eval().requires_grad_(False)
    cast(Encoder, encoder).pretrained = True
    training = run.config["training"]
    training_seconds = training["seconds"] + (training["pretraining_seconds"] or 0)
    set_encoder_provenance(
        encoder,
        EncoderProvenance(
            run.training_hashes, training_seconds, run.config_hash, run.load_seen_data()
        ),
    )
    return encoder


def load_encoder_copy(encoder: EncoderLike, size: ImageSize) -> nn.Module:
    """Load an encoder for images of `size`. A module is copied, so the user's is not modified."""
    if is_backbone_name(encoder):
        size = max(size[0], MIN_BACKBONE_SIDE), max(size[1], MIN_BACKBONE_SIDE)
    if isinstance(encoder, nn.Module):
        encoder = copy.deepcopy(encoder)
    return load_encoder(encoder, size=size)


def prepare_encoder_for_training(
    encoder: EncoderLike, size: ImageSize, finetune: str | int | None
) -> tuple[nn.Module, int]:
    """Return a validated, initialized copy of `encoder`, and its number of features."""
    module = load_encoder_copy(encoder, size)
    dim = FrozenEncoder(module, size).dim
    images = torch.zeros(2, 3, *size, device=get_module_device(module))
    with torch.no_grad():  # One forward pass initializes any lazy layers.
        module.eval()(images)
    if finetune is not None:
        set_trainable_layers(module, finetune, images)
    mark_pretrained_modules(module)
    return module, dim


def resolve_image_size(encoder: EncoderLike | None, size: Size | None, data: object) -> ImageSize:
    """Return the (height, width) of the images to give `encoder`.

    It is `size` if that is given, otherwise the encoder's own input size if it has one, otherwise
    the frame size if `data` is a `Clips`, and otherwise the default.
    """
    if size is not None:
        return validate_image_size(size)
    if isinstance(encoder, str) and is_plugin(encoder):
        with torch.random.fork_rng(devices=[]):
            encoder = load_encoder(encoder)
    if isinstance(encoder, Encoder):
        return encoder.input_size
    if is_backbone_name(encoder):
        return DEFAULT_BACKBONE_SIZE
    if isinstance(encoder, str | os.PathLike) and not is_built_in_name(encoder):
        run_directory = Path(encoder).expanduser()
        if os.path.isdir(run_directory):  # noqa: PTH112
            return Run.open(run_directory).image_size
    return data.frames.shape[1:3] if isinstance(data, Clips) else DEFAULT_SIZE


def get_encoder_config(encoder: nn.Module, encoder_argument: object) -> EncoderConfig:
    """Return the JSON that a run stores for `encoder`, which was loaded from `encoder_argument`.

    For the user's own module it holds only a name, which is used in messages and never imported.
    """
    if isinstance(encoder, Encoder) and type(encoder).__module__.startswith(f"{PACKAGE_NAME}."):
        return encoder.config
    name = encoder_argument if isinstance(encoder_argument, str) else type(encoder).__name__
    return {"name": name, "custom": True}


def build_encoder(
    config: Mapping[str, Any], run: Run, custom_encoder: EncoderLike | None = None
) -> nn.Module:
    """Rebuild the architecture of a run's encoder. The weights are not loaded.

    Args:
        config: The stored `EncoderConfig`.
        run: The run that stores it, for error messages.
        custom_encoder: The user's own network, or a whole pretrained encoder that contains it.

    Raises:
        UsageError: The run was trained with the user's network, and `custom_encoder` is None.
    """
    if isinstance(custom_encoder, str) and NETWORK_SEPARATOR in custom_encoder:
        custom_encoder = load_encoder(custom_encoder)
    custom_depth = 1
    if isinstance(custom_encoder, PretrainedEncoder):
        custom_depth = len(list_nested_configs(custom_encoder.config))
    if len(list_nested_configs(config)) > custom_depth:
        network = build_encoder(config["network"], run, custom_encoder)
        return PretrainedEncoder.from_config(network, cast(PretrainedEncoderConfig, config))

    name = config["name"]
    size = tuple(config["size"]) if "size" in config else None
    if custom_encoder is not None:
        return copy.deepcopy(load_encoder(custom_encoder, size=size, pretrained=False))
    if config.get("custom") or not (name in NETWORKS | MODELS or is_backbone_name(name)):
        plugin_name = name if is_plugin(name) else "my_file.py:MyNet"
        raise UsageError(
            f"{run} was trained with your own encoder, {name}. Loading a run never imports code "
            f"that it names, so name the encoder again: {format_option('encoder', plugin_name)} "
            f"in evaluate, or {run}{NETWORK_SEPARATOR}{plugin_name} wherever else the run is "
            "passed."
        )
    if is_backbone_name(name):
        return load_encoder(name, size=size, pretrained=False)
    return _create_built_in_encoder(**config)
