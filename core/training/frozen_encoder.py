"""Inference with an encoder: a module from images (N, 3, H, W) in [0, 1] to features (N, D)."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from egoview.core.arrays import Array, NDArray
from egoview.core.errors import UsageError
from egoview.core.hashing import compute_hash
from egoview.core.runtime.devices import use_mixed_precision
from egoview.core.runtime.memory_budget import warm_up_allocator
from egoview.core.runtime.process import limit_threads_after_fork
from egoview.core.runtime.torch_compat import is_batch_norm
from egoview.core.tensors import copy_to_device

CPU_BATCH_PIXELS = 2**18
GPU_BATCH_FACTOR = 16
MIN_BATCH_SIZE = 8
FRAME_CHUNK_BYTES = 2**24
"""The size of the frames that `encode_frames` reads at once."""


class IndexableFrames(Protocol):
    """Lazily read uint8 frames (H, W, 3), such as `clips.frames`."""

    def __getitem__(self, index: int | NDArray, /) -> NDArray: ...


def to_encoder_input(images: Tensor) -> Tensor:
    """Convert uint8 images (N, H, W, 3) to float32 (N, 3, H, W) in [0, 1]."""
    return images.permute(0, 3, 1, 2).contiguous().float().div_(255)


def compute_batch_size(encoder: nn.Module, size: tuple[int, ...], device: torch.device) -> int:
    """Return the inference batch size for images of `size` (height, width)."""
    # A built-in encoder may upscale its input, and then has `input_pixels`. A user's has not.
    image_pixels = max(size[0] * size[1], getattr(encoder, "input_pixels", 0))
    batch_pixels = CPU_BATCH_PIXELS * (1 if device.type == "cpu" else GPU_BATCH_FACTOR)
    return max(batch_pixels // image_pixels, MIN_BATCH_SIZE)


def _list_tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def get_module_device(module: nn.Module) -> torch.device:
    """Return the device of the module's first parameter or buffer, or the CPU if it has none."""
    tensors = _list_tensors(module)
    return tensors[0].device if tensors else torch.device("cpu")


@contextmanager
def use_eval_mode(module: nn.Module) -> Iterator[None]:
    """Put every submodule in evaluation mode within the block, and then restore each one's mode."""
    training_layers = [layer for layer in module.modules() if layer.training]
    for layer in training_layers:
        layer.training = False
    try:
        yield
    finally:
        for layer in training_layers:
            layer.training = True


def _collect_hash_inputs(module: nn.Module) -> list[object]:
    """Return the readable state that determines a module's output: layer settings and tensors."""
    settings = [
        {name: value for name, value in vars(layer).items() if isinstance(value, int | float | str)}
        for child in module.children()
        for layer in child.modules()
    ]
    return [settings, *(tensor.detach().cpu().numpy() for tensor in _list_tensors(module))]


class FrozenEncoder:
    """A private copy of an encoder that runs in evaluation mode, in batches, on arrays or tensors.

    The original module is never modified, and later changes to it do not affect cached features.

    Args:
        encoder: A module from float images (N, 3, H, W) in [0, 1] to features (N, D).
        size: The (height, width) of the images with which the module is validated.
        role: What error messages call the module, such as "encoder" or "classifier".
        device: The device of the copy. By default, that of `encoder`.
        mixed_precision: Use bfloat16, if the device is a GPU.

    Attributes:
        module: The copy.
        device: Its device.
        dim: The feature dimension D.
        cache_key: A hash of the function that the encoder computes, or None if it has no
            `cache_key` of its own: the weights of arbitrary code do not determine its output.

    Raises:
        UsageError: `encoder` is not such a module, or its output depends on the rest of the batch.
    """

    def __init__(
        self,
        encoder: nn.Module,
        size: tuple[int, int],
        role: str = "encoder",
        device: torch.device | None = None,
        mixed_precision: bool = False,
    ) -> None:
        if not isinstance(encoder, nn.Module):
            raise UsageError(
                f"the {role} must be a torch.nn.Module, got {type(encoder).__name__}. "
                "egoview.from_function makes one from a function."
            )
        limit_threads_after_fork()
        warm_up_allocator()
        self.module = copy.deepcopy(encoder).eval()
        self.device = get_module_device(self.module) if device is None else device
        if device is not None:
            self.module.to(device)
        self._mixed_precision = mixed_precision and self.device.type == "cuda"
        self._validate_layers(role)
        self.dim = self._infer_feature_dim(size, role)
        self.cache_key: str | None = None
        is_patched = any("forward" in vars(layer) for layer in encoder.modules())
        if not is_patched and (encoder_key := getattr(encoder, "cache_key", None)):
            hash_inputs = _collect_hash_inputs(self.module)
            self.cache_key = compute_hash(encoder_key, self._mixed_precision, *hash_inputs)

    def __deepcopy__(self, memo: dict[int, object]) -> "FrozenEncoder":
        """Return self. It is immutable, and Gymnasium deep-copies an environment's arguments."""
        return self

    def _validate_layers(self, role: str) -> None:
        devices = {str(tensor.device) for tensor in _list_tensors(self.module)}
        if len(devices) > 1 or "meta" in devices:
            actual = " and ".join(sorted(devices))
            raise UsageError(f"the {role}'s weights must be on one real device, got {actual}")
        for layer in self.module.modules():
            if is_batch_norm(layer) and layer.running_mean is None:
                raise UsageError(
                    f"the {role} has a BatchNorm with track_running_stats=False, so its output for "
                    "an image would depend on the other images in the batch"
                )

    def _infer_feature_dim(self, size: tuple[int, int], role: str) -> int:
        expected = f"the {role} must map float images (N, 3, {size[0]}, {size[1]}) to (N, D)"
        try:
            with torch.no_grad():
                output = self.module(torch.full((2, 3, *size), 0.5, device=self.device))
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            raise UsageError(f"{expected}, but it raised: {error}") from error
        if not isinstance(output, Tensor):
            raise UsageError(f"{expected}, but for N = 2 it returned {type(output).__name__}")
        if output.ndim != 2 or len(output) != 2:
            raise UsageError(f"{expected}, but for N = 2 it returned shape {tuple(output.shape)}")
        if not output.is_floating_point() or output.device != self.device:
            actual = f"{output.dtype} on {output.device}"
            raise UsageError(f"{expected} floats on {self.device}, but it returned {actual}")
        return output.shape[1]

    def encode_frames(self, frames: IndexableFrames, frame_indices: NDArray) -> NDArray:
        """Return the float32 features (N, D) of `frames[frame_indices]`, read in chunks."""
        chunk_count = len(frame_indices) * frames[0].size // FRAME_CHUNK_BYTES + 1
        chunks = np.array_split(frame_indices, chunk_count)
        return np.concatenate([self(frames[chunk]) for chunk in chunks])

    def __call__(self, images: Array) -> Array:
        """Return the float32 features (N, D) of uint8 images (N, H, W, 3), in their array type."""
        limit_threads_after_fork()
        features = torch.empty(len(images), self.dim, device=images.device, dtype=torch.float32)
        batch_size = compute_batch_size(self.module, images.shape[1:3], self.device)
        with torch.no_grad(), use_mixed_precision(self.device, self._mixed_precision):
            for start in range(0, len(images), batch_size):
                batch = copy_to_device(images[start : start + batch_size], self.device)
                features[start : start + batch_size] = self.module(to_encoder_input(batch))
        return features if isinstance(images, Tensor) else features.numpy()
