"""The `encoder` entry of a run's config.json. This module does not import torch."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict


class NetworkConfig(TypedDict):
    """A built-in encoder, a backbone, or the user's own module.

    Attributes:
        name: The name that `load_encoder` accepts, or the class name of the user's module.
        size: The (height, width) that it was constructed with. Absent for the user's module.
        custom: Present, and true, for the user's module, which the run cannot rebuild.
        classes: The number of classes of a deformable part model.
    """

    name: str
    size: NotRequired[list[int]]
    custom: NotRequired[bool]
    classes: NotRequired[int]


class PretrainedEncoderConfig(TypedDict):
    """A `PretrainedEncoder`.

    Attributes:
        name: A description, such as "cnn, pretrained by equisteady".
        method: The pretraining method.
        network: The encoder that pretraining started from.
        width: The number of features of `network`.
        dim: The number of outputs of the projection head, or None if there is no head.
        size: The input (height, width).
        parts: The feature count and the L2 norm of each named part of the features.
        maps: The motion model's `kind` and constructor arguments, or None.
        decoder: The decoder's `kind` and constructor arguments, or None.
        motion_names: The components of the motion that the motion model takes.
        classes: The classifier's class names. Empty if there is no classifier.
    """

    name: str
    method: str
    network: "EncoderConfig"
    width: int
    dim: int | None
    size: list[int]
    parts: dict[str, list[float]]
    maps: dict[str, Any] | None
    decoder: dict[str, Any] | None
    motion_names: list[str]
    classes: list[str]


type EncoderConfig = NetworkConfig | PretrainedEncoderConfig


def list_nested_configs(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return `config` and the configs nested in it, one per pretraining. The network's is last."""
    if "network" in config:
        return [config, *list_nested_configs(config["network"])]
    return [config]


def has_custom_network(config: Mapping[str, Any]) -> bool:
    """Return whether the innermost network of a stored encoder is the user's own module."""
    return bool(list_nested_configs(config)[-1].get("custom"))
