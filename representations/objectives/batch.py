"""The batch that `Objective.forward` receives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from egoview.core.arrays import NDArray


@dataclass
class Batch:
    """B samples of T frames each, in time order. The tensors are on the training device.

    Attributes:
        images: (B, T, 3, H, W) float32, the augmented images in [0, 1].
        frames: (B, T) NumPy integers, the images' frame indices in `video.clips`.
        motion: (B, T - 1, K) float32, the motion from each frame to the next, divided by
            `video.scale`. It is None unless the objective sets `motion = True`.
        known: (B,) bool, whether the motion of all of a sample's frames is known. Where it is
            false, `motion` is zero. With `motion = True`, only a custom `draw` gives such samples.
        crops: (B, T, 3) float32, each image's random crop: its shift to the right and downward as
            fractions of the image size, and the logarithm of its scale.
        far: (B, B) bool, whether two samples are from different clips or far apart in one, so
            that they can serve as negatives for each other.
    """

    images: Tensor
    frames: NDArray
    motion: Tensor | None
    known: Tensor
    crops: Tensor
    far: Tensor
    _compute_features: Callable[[], Tensor]

    @cached_property
    def features(self) -> Tensor:
        """(B, T, D) float32, the encoder's output for `images`, computed on first access."""
        return self._compute_features()
