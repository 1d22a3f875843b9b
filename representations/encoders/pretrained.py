"""The encoder that `pretrain` produces: a network, and the heads that were trained with it."""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self, runtime_checkable

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.representations.encoders.base import Encoder
from egoview.representations.encoders.config import EncoderConfig, PretrainedEncoderConfig
from egoview.representations.encoders.decoders import DECODERS, Decoder
from egoview.representations.encoders.motion_models import MOTION_MODELS, FeatureMotionModel

NORMALIZED_LOGIT_SCALE = 8.0
"""Multiplies the logits of L2-normalized features, which would otherwise grow too slowly."""


@runtime_checkable
class SupportsReconstruction(Protocol):
    """A generative network, which reconstructs images without a separate decoder."""

    def reconstruct(self, images: Tensor) -> Tensor: ...


class PretrainedEncoder(Encoder):
    """A network with an optional projection head, motion model, decoder and classifier.

    Attributes:
        network: The encoder that pretraining started from.
        head: The linear projection of the network's features, or the identity.
        centre: (network dim,) the mean that is subtracted from the head's input.
        spread: () the standard deviation by which the head's input is divided.
        parts: Named slices of the features, each normalized to a fixed L2 norm. It is empty unless
            the method splits the features, as `equisteady` does.
        part_norms: The L2 norm of each of `parts`.
        maps: The motion model that `predict` applies, or None.
        scale: (K,) the `ClipMotion.scale` that motions are divided by. It exists only with `maps`.
        motion_names: The K components of a motion for `predict`. Empty without `maps`.
        decoder: The decoder that `reconstruct` applies, or None.
        classifier: The linear classifier that `classify` applies, or None.
        classes: The classifier's class names.
        method: The name of the pretraining method.
    """

    __name__ = "Pretrained"
    """The name of an instance in job.json, and in the results of `probe` and `compare`."""

    centre: Tensor
    spread: Tensor
    scale: Tensor

    def __init__(
        self,
        network: nn.Module,
        network_config: EncoderConfig,
        network_dim: int,
        head_dim: int | None,
        size: Sequence[int],
    ) -> None:
        """Wrap a network.

        Args:
            network: Maps images to `network_dim` features.
            network_config: The JSON from which `build_encoder` rebuilds `network`.
            network_dim: The number of features of `network`.
            head_dim: The number of outputs of the projection head. None adds no head.
            size: The input (height, width).
        """
        super().__init__()
        self.network = network
        self.head = nn.Linear(network_dim, head_dim) if head_dim else nn.Identity()
        self.register_buffer("centre", torch.zeros(network_dim))
        self.register_buffer("spread", torch.ones(()))
        self.dim = head_dim or network_dim
        self.input_size = size[0], size[1]
        self._network_config = network_config
        self.parts: dict[str, slice] = {}
        self.part_norms: dict[str, float] = {}
        self.maps: FeatureMotionModel | None = None
        self.decoder: Decoder | None = None
        self.motion_names: list[str] = []
        self.classifier: nn.Linear | None = None
        self.classes: list[str] = []
        self.method = ""

    @classmethod
    def from_config(cls, network: nn.Module, config: PretrainedEncoderConfig) -> Self:
        """Rebuild the stored architecture around `network`. The weights are not loaded."""
        encoder = cls(network, config["network"], config["width"], config["dim"], config["size"])
        encoder.method = config["method"]
        encoder.split_features(
            {name: (int(count), norm) for name, (count, norm) in config["parts"].items()}
        )
        if config["maps"]:
            arguments = dict(config["maps"])
            motion_model = MOTION_MODELS[arguments.pop("kind")](**arguments)
            motion_names = config["motion_names"]
            encoder.set_motion_model(motion_model, motion_names, [1.0] * len(motion_names))
        if config["decoder"]:
            arguments = dict(config["decoder"])
            encoder.decoder = DECODERS[arguments.pop("kind")](**arguments)
        if config["classes"]:
            encoder.add_classifier(config["classes"])
        return encoder

    @property
    def config(self) -> PretrainedEncoderConfig:  # type: ignore[override]
        """The JSON that `from_config` reads."""
        return {
            "name": f"{self._network_config['name']}, pretrained by {self.method}",
            "method": self.method,
            "network": self._network_config,
            "width": len(self.centre),
            "dim": self.dim if self.has_head else None,
            "size": list(self.input_size),
            "parts": {
                name: [columns.stop - columns.start, self.part_norms[name]]
                for name, columns in self.parts.items()
            },
            "maps": self.maps.config if self.maps else None,
            "decoder": self.decoder.config if self.decoder else None,
            "motion_names": self.motion_names,
            "classes": self.classes,
        }

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.centre.device

    @property
    def has_head(self) -> bool:
        """Whether a projection head follows the network."""
        return isinstance(self.head, nn.Linear)

    @property
    def can_reconstruct(self) -> bool:
        """Whether `reconstruct` is available."""
        is_generative = not self.has_head and isinstance(self.network, SupportsReconstruction)
        return is_generative or self.decoder is not None

    def fit_head_normalization(self, network_features: Tensor) -> None:
        """Set `centre` and `spread` from a sample (N, network dim) of the network's features."""
        mean = network_features.mean(dim=0)
        self.centre.copy_(mean)
        self.spread.copy_((network_features - mean).square().mean().sqrt().clamp_min(1e-12))

    def split_features(self, parts: Mapping[str, tuple[int, float]]) -> None:
        """Split the features into consecutive parts, given as `{name: (feature count, norm)}`."""
        start = 0
        for name, (feature_count, norm) in parts.items():
            self.parts[name] = slice(start, start + feature_count)
            self.part_norms[name] = norm
            start += feature_count

    def set_motion_model(
        self, motion_model: FeatureMotionModel, motion_names: Sequence[str], scale: ArrayLike
    ) -> None:
        """Enable `predict`, with a model that takes motions divided by `scale` (K,)."""
        self.maps = motion_model
        self.motion_names = list(motion_names)
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))

    def add_classifier(self, classes: Sequence[str]) -> None:
        """Enable `classify`, with an untrained linear classifier."""
        self.classifier = nn.Linear(self.dim, len(classes))
        self.classes = list(classes)

    def forward(self, images: Tensor) -> Tensor:
        """Return float32 features (N, dim) of float images (N, 3, H, W) in [0, 1]."""
        network_features = self.network(self.resize_images(images))
        if not self.has_head:
            return network_features.float()
        features = self.head((network_features - self.centre) / self.spread).float()
        if not self.parts:
            return features
        normalized_parts = [
            self.part_norms[name] * functional.normalize(features[:, columns], dim=1)
            for name, columns in self.parts.items()
        ]
        return torch.cat(normalized_parts, dim=1)

    def classify(self, features: Tensor) -> Tensor:
        """Apply the classifier that was trained jointly with this encoder.

        Args:
            features: (N, dim) outputs of this encoder.

        Returns:
            Logits (N, len(classes)).

        Raises:
            UsageError: The encoder was pretrained without labels.
        """
        if self.classifier is None:
            raise UsageError(
                f"this encoder has no classifier. Pretrain it with {format_option('labelled')}."
            )
        return self.classifier(features) * (NORMALIZED_LOGIT_SCALE if self.parts else 1)

    def predict(self, features: Tensor, motion: Tensor | ArrayLike) -> Tensor:
        """Predict the features of the view after an ego-motion.

        Args:
            features: (N, dim) outputs of this encoder.
            motion: (N, K), or (K,) for all N. Its components are `motion_names`, in the units of
                `Clips.commands` or `Clips.motion`.

        Returns:
            The predicted features (N, dim).

        Raises:
            UsageError: The encoder has no motion model, or an argument has the wrong shape.
        """
        if self.maps is None:
            raise UsageError(
                f"this {self.method} encoder has no motion model, so it cannot predict. That needs "
                "a method such as equisteady, and video with poses or commands."
            )
        features = torch.as_tensor(features, dtype=torch.float32, device=self.scale.device)
        motion = torch.as_tensor(motion, dtype=torch.float32, device=self.scale.device)
        motion_dim = len(self.motion_names)
        valid_motion_shapes = (motion_dim,), (1, motion_dim), (len(features), motion_dim)
        if features.shape[1:] != (self.dim,) or motion.shape not in valid_motion_shapes:
            raise UsageError(
                f"predict takes features (N, {self.dim}) and a motion (N, {motion_dim}) of "
                f"{', '.join(self.motion_names)}, got {tuple(features.shape)} and "
                f"{tuple(motion.shape)}"
            )
        return self.maps(features, (motion / self.scale).expand(len(features), motion_dim))

    def reconstruct(self, images: Tensor) -> Tensor:
        """Encode images and decode them again.

        A `context` or `mae` encoder does not see the pixels under
        `decoder.get_reconstruction_mask`, and inpaints them.

        Args:
            images: Float (N, 3, H, W) in [0, 1].

        Returns:
            Float images (N, 3, *input_size) in [0, 1].

        Raises:
            UsageError: The pretraining method learns no decoder.
        """
        if not self.can_reconstruct:
            raise UsageError(
                f"this {self.method} encoder has no decoder, so it cannot reconstruct. The "
                "dictionaries, the Boltzmann machines and the autoencoders can."
            )
        images = self.resize_images(images)
        if self.decoder:
            return self.decoder.reconstruct(self, images).clamp(0, 1)
        assert isinstance(self.network, SupportsReconstruction)
        return self.resize_images(self.network.reconstruct(images)).clamp(0, 1)
