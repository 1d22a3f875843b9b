"""Visualizes any encoder: its filters, its top-activating patches, and its reconstructions."""

import math
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from egoview.core.training.frozen_encoder import compute_batch_size, get_module_device
from egoview.representations.encoders.base import ActivationMaps, BuiltInEncoder, Encoder
from egoview.representations.encoders.decoders import MASK_FILL_VALUE
from egoview.representations.encoders.layers import list_encoder_layers
from egoview.representations.encoders.pretrained import PretrainedEncoder

MAX_LAYER_COUNT = 4
UNITS_PER_LAYER = 8
PATCHES_PER_UNIT = 6
MIN_PATCH_SIDE = 3
GRADIENT_IMAGE_COUNT = 8
"""The number of images from which receptive fields are estimated."""
RECEPTIVE_FIELD_FRACTION = 0.9
"""A unit's receptive field is the square that holds this fraction of its squared gradient."""


class ReceptiveField(NamedTuple):
    """In pixels: the field's side, and the distance from the image's edge to the first center."""

    side: float
    margin: float


def get_filter_images(encoder: nn.Module, size: tuple[int, ...]) -> dict[str, Tensor]:
    """Return images (K, 1 or 3, h, w) by title: the model's own, or its first layer's filters.

    The result is empty if the first layer does not read pixels. `size` is (height, width).
    """
    network = _unwrap_network(encoder)
    if isinstance(network, BuiltInEncoder) and (images := network.get_filter_images()):
        return images
    if isinstance(network, Encoder):
        size = network.input_size
    layers = (module for module in encoder.modules() if isinstance(module, nn.Conv2d | nn.Linear))
    first_layer = next(layers, None)
    if isinstance(first_layer, nn.Conv2d) and first_layer.weight.shape[1] in (1, 3):
        return {"First-layer filters": first_layer.weight}
    if isinstance(first_layer, nn.Linear) and first_layer.in_features == 3 * math.prod(size):
        return {"First-layer filters": first_layer.weight.unflatten(1, (3, *size))}
    return {}


def compute_reconstructions(encoder: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """Return rows of images (N, 3, H, W) by title, or none if `encoder` cannot reconstruct."""
    if not (isinstance(encoder, PretrainedEncoder) and encoder.can_reconstruct):
        return {}
    rows = {"Image": encoder.resize_images(images)}
    mask = encoder.decoder.get_reconstruction_mask(images.device) if encoder.decoder else None
    if mask is not None:
        rows["Masked input"] = rows["Image"].masked_fill(mask, MASK_FILL_VALUE)
    rows["Reconstruction"] = encoder.reconstruct(images)
    return rows


def find_top_patches(encoder: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """Return the patches of `images` that most activate each layer's highest-variance units.

    Returns:
        Patches (units, patches, 3, h, w) by layer name. The last entry is "features", whose
        patches are whole images.
    """
    device, image_size = get_module_device(encoder), torch.tensor(images.shape[2:])
    receptive_fields = _get_receptive_fields(encoder, images)
    batch_maxima, map_shapes = defaultdict(list), {}
    for batch in images.split(compute_batch_size(encoder, images.shape[2:], device)):
        for name, maps in _compute_activations(encoder, batch.to(device)).items():
            batch_maxima[name].append(maps.flatten(2).max(dim=2))
            map_shapes[name] = maps.shape[2:]
    patches = {}
    for name, maxima in batch_maxima.items():
        activations = torch.cat([maximum.values for maximum in maxima]).cpu()
        cell_indices = torch.cat([maximum.indices for maximum in maxima]).cpu()
        stds = activations.float().std(dim=0)
        units = stds.argsort(descending=True, stable=True)[:UNITS_PER_LAYER]
        top_images = activations[:, units].topk(min(PATCHES_PER_UNIT, len(images)), dim=0).indices.T
        patches[name] = images[top_images]
        if name in receptive_fields:
            side, margin = receptive_fields[name]
            top_cells = cell_indices[top_images, units[:, None]]
            cells = torch.stack(torch.unravel_index(top_cells, map_shapes[name]), dim=2)
            last_cell = (torch.tensor(map_shapes[name]) - 1).clamp(min=1)
            centers = margin + (image_size - 2 * margin) * cells / last_cell
            patch_side = min(max(round(side), MIN_PATCH_SIDE), int(image_size.min()))
            patches[name] = _crop_patches(patches[name], centers, patch_side)
    return patches


def _unwrap_network(encoder: nn.Module) -> nn.Module:
    """Return the backbone, without the heads that pretraining added."""
    return _unwrap_network(encoder.network) if isinstance(encoder, PretrainedEncoder) else encoder


def _crop_patches(images: Tensor, centers: Tensor, side: int) -> Tensor:
    """Crop squares of `images` (U, P, 3, H, W) around `centers` (U, P, 2), shifted to fit."""
    max_corner = torch.tensor(images.shape[3:]) - side
    corners = (centers - side / 2).round().long().clamp_min(0).minimum(max_corner)
    crops = [
        image[:, y : y + side, x : x + side]
        for image, (y, x) in zip(images.flatten(0, 1), corners.flatten(0, 1).tolist(), strict=True)
    ]
    return torch.stack(crops).unflatten(0, images.shape[:2])


def _compute_built_in_activations(encoder: nn.Module, images: Tensor) -> ActivationMaps:
    network = _unwrap_network(encoder)
    return network.compute_activation_maps(images) if isinstance(network, BuiltInEncoder) else {}


def _compute_activations(encoder: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """Return maps (N, units, rows, columns) of a few layers, first to last, and of the features."""
    if layers := _compute_built_in_activations(encoder, images):
        maps = {name: layer.maps for name, layer in layers.items()}
        return maps | {"features": encoder(images)[:, :, None, None]}
    return _capture_activations(encoder, images)


def _capture_activations(encoder: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """`_compute_activations` for any module, through forward hooks on evenly spaced layers."""
    layers = [
        layer
        for layer in list_encoder_layers(_unwrap_network(encoder))
        # TorchScript modules do not support hooks.
        if "torch.jit" not in layer.__module__
        and any(parameter.ndim > 1 for parameter in layer.parameters())
    ]
    outputs: dict[nn.Module, Tensor] = {}

    def store_output(layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim in (2, 3, 4) and len(output) == len(images):
            outputs[layer] = output.clone()

    depths = np.linspace(0, len(layers) - 1, MAX_LAYER_COUNT + 1)[:-1].round().astype(int)
    layer_names = {layers[depth]: f"layer {depth + 1}" for depth in np.unique(depths) if layers}
    hooks = [layer.register_forward_hook(store_output) for layer in layer_names]
    try:
        features = encoder(images)
    finally:
        for hook in hooks:
            hook.remove()
    maps = {
        layer_names[layer]: _reshape_to_maps(output, encoder, images)
        for layer, output in outputs.items()
        if not torch.equal(output, features)
    }
    return maps | {"features": features[:, :, None, None]}


def _reshape_to_maps(output: Tensor, encoder: nn.Module, images: Tensor) -> Tensor:
    """Return (N, units, rows, columns) from a layer's vectors, tokens or feature maps."""
    if output.ndim == 3:
        # In timm's transformers, patch tokens follow any class tokens, in row-major order.
        grid_sizes = (getattr(module, "grid_size", None) for module in encoder.modules())
        grid_size = next((size for size in grid_sizes if isinstance(size, tuple)), None)
        if grid_size and math.prod(grid_size) <= output.shape[1]:
            return output[:, -math.prod(grid_size) :].transpose(1, 2).unflatten(2, grid_size)
        output = output.mean(dim=1)
    if output.ndim == 2:
        return output[:, :, None, None]
    # The layout is channels-last if that matches the images' aspect ratio clearly better.
    aspect_ratio = images.shape[2] / images.shape[3]
    channels_first_error = abs(math.log(output.shape[2] / output.shape[3] / aspect_ratio))
    channels_last_error = abs(math.log(output.shape[1] / output.shape[2] / aspect_ratio))
    if channels_first_error <= channels_last_error + 0.5:
        return output
    return output.permute(0, 3, 1, 2)


def _get_receptive_fields(encoder: nn.Module, images: Tensor) -> dict[str, ReceptiveField]:
    """Return the fields that a built-in encoder declares, or else estimates from gradients."""
    network, device = _unwrap_network(encoder), get_module_device(encoder)
    layers = _compute_built_in_activations(encoder, images[:1].to(device))
    if not (layers and isinstance(network, BuiltInEncoder)):
        return _estimate_receptive_fields(encoder, images[:GRADIENT_IMAGE_COUNT].to(device))
    scale = min(images.shape[2:]) / min(network.input_size)
    return {
        name: ReceptiveField(scale * layer.receptive_field, scale * layer.margin)
        for name, layer in layers.items()
    }


@torch.enable_grad()
def _estimate_receptive_fields(encoder: nn.Module, images: Tensor) -> dict[str, ReceptiveField]:
    """Return the field of each spatial layer that is differentiable with respect to `images`."""
    images = images.clone().requires_grad_()

    def compute_row_saliency(map_row: Tensor) -> Tensor:
        """Return (H,) the squared gradient of one row of a feature map, per row of the images."""
        (gradient,) = torch.autograd.grad(map_row.square().sum(), images, retain_graph=True)
        return gradient.square().sum(dim=(0, 1, 3))

    fields = {}
    # A layer without a gradient gets no field, so its patches are whole images.
    with suppress(RuntimeError):
        for name, maps in _capture_activations(encoder, images).items():
            if maps.shape[2] > 1:
                center_saliency = compute_row_saliency(maps[:, :, maps.shape[2] // 2])
                top_saliency = compute_row_saliency(maps[:, :, 0])
                cumulative = center_saliency.sort(descending=True).values.cumsum(0)
                is_in_field = cumulative < RECEPTIVE_FIELD_FRACTION * center_saliency.sum()
                is_above_median = top_saliency.cumsum(0) < top_saliency.sum() / 2
                fields[name] = ReceptiveField(
                    side=float(is_in_field.sum()) + 1, margin=float(is_above_median.sum()) + 0.5
                )
    return fields
