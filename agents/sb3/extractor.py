"""A features extractor for glimpses, which are too small for Stable-Baselines3's default CNN.

Saved Stable-Baselines3 models pickle `GlimpseExtractor` by module path, so this module cannot move.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Self

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from egoview.agents.policies.ppo import encode_glimpse, get_glimpse_encoding_width
from egoview.core.errors import UsageError
from egoview.core.geometry.pose_layout import get_pose_layout_for_action_width
from egoview.core.runtime.devices import use_mixed_precision
from egoview.envs.tasks.recognition import BODY_GLIMPSE_COUNT_INDEX
from egoview.representations.encoders.finetuning import has_trainable_parameters
from egoview.representations.loading import (
    EncoderLike,
    is_built_in_name,
    prepare_encoder_for_training,
)

DEFAULT_ENCODER = "cnn"
UNSUPPORTED_OBSERVATION_KEYS = ("depth", "masks")


class GlimpseExtractor(BaseFeaturesExtractor):
    """Concatenates a glimpse's features, `move` and `body` at a common scale, and any `belief`.

    With `history=True`, it concatenates those of all the glimpses. Unless the encoder is a new
    built-in network, it keeps its weights under `ortho_init`, and always runs in evaluation mode,
    so that its batch statistics never drift.

    Args:
        observation_space: The environment's observation space, which Stable-Baselines3 passes.
        encoder: Anything that `load_encoder` takes. A copy of it encodes the observation's
            `image`. A frozen encoder is faster in the environment, which caches its features.
        finetune: Which of the encoder's layers are trained, as in `load_encoder`.

    Raises:
        UsageError: The observation has `depth` or `masks`, its `image` is not RGB uint8, or both
            the environment and the extractor are given an encoder.
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        encoder: EncoderLike = DEFAULT_ENCODER,
        finetune: str | int | None = None,
    ) -> None:
        shapes = {key: space.shape or () for key, space in observation_space.items()}
        for key in UNSUPPORTED_OBSERVATION_KEYS:
            if key in shapes:
                raise UsageError(
                    f"GlimpseExtractor does not read {key}. Create the environment without it."
                )
        has_history = len(shapes["body"]) == 2
        if "image" in shapes:
            # Stable-Baselines3 moves the channels of a single image first, but not of a stack.
            channel_count = shapes["image"][-1 if has_history else 0]
            if channel_count != 3 or observation_space["image"].dtype != "uint8":
                raise UsageError(
                    f"GlimpseExtractor needs RGB uint8 images, got {observation_space['image']}. "
                    "Exclude the image from VecNormalize, and use history=True in place of "
                    "VecFrameStack."
                )
            height, width = shapes["image"][1:3]
            network, feature_dim = prepare_encoder_for_training(encoder, (height, width), finetune)
        elif encoder == DEFAULT_ENCODER:
            network, feature_dim = nn.Identity(), shapes["features"][-1]
        else:
            raise UsageError(
                "the environment already has an encoder. Pass encoder to either the environment "
                "or GlimpseExtractor, not to both."
            )
        layout = get_pose_layout_for_action_width(shapes["move"][-1])
        glimpse_count = shapes["body"][0] if has_history else 1
        belief_dim = shapes["belief"][0] if "belief" in shapes else 0
        glimpse_width = get_glimpse_encoding_width(feature_dim, layout)
        super().__init__(observation_space, glimpse_count * glimpse_width + belief_dim)
        self.encoder = network.eval()
        self._layout = layout
        self._has_history = has_history
        self._is_encoder_new = is_built_in_name(encoder)
        self._is_encoder_trainable = has_trainable_parameters(network)

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Apply Stable-Baselines3's weight initialization `fn`, but only to a new encoder."""
        if self._is_encoder_new:  # torch cannot initialize a channels-last weight orthogonally.
            self.encoder.to(memory_format=torch.contiguous_format).apply(fn)
            self.encoder.to(memory_format=torch.channels_last)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, which only a new encoder ever enters."""
        return super().train(mode and self._is_encoder_new)

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        """Return features (N, `features_dim`) for a batch of preprocessed observations."""
        views = observations["image" if "image" in observations else "features"]
        move, body = observations["move"], observations["body"]
        if self._has_history:
            is_taken = body[..., BODY_GLIMPSE_COUNT_INDEX] > 0
            views = views[is_taken]
            if "image" in observations:
                views = views.permute(0, 3, 1, 2) / 255
            taken_encodings = self._encode_glimpses(views, move[is_taken], body[is_taken])
            encodings = taken_encodings.new_zeros(*is_taken.shape, taken_encodings.shape[1])
            encodings = encodings.index_put((is_taken,), taken_encodings)
        else:
            if "image" in observations and views.amax() > 1:
                raise UsageError(
                    "GlimpseExtractor needs normalize_images=True, which is the default"
                )
            encodings = self._encode_glimpses(views, move, body)
        beliefs = [observations["belief"]] if "belief" in observations else []
        return torch.cat([encodings.flatten(1), *beliefs], dim=1)

    def _encode_glimpses(self, views: Tensor, move: Tensor, body: Tensor) -> Tensor:
        with use_mixed_precision(views.device) if self._is_encoder_trainable else nullcontext():
            features = self.encoder(views).float()
        return encode_glimpse(features, move, body, self._layout)
