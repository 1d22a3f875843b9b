"""Recognizers, which aggregate the features of an episode's glimpses into class logits."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from egoview.agents.episode_memory import Memory
from egoview.core.arrays import ceil_divide
from egoview.envs.tasks.recognition_config import RecognitionConfig

HIDDEN_SIZE = 256
POSE_EMBEDDING_SIZE = 64
DROPOUT_PROBABILITY = 0.3
BYTE_VALUE_COUNT = 256


class Recognizer(nn.Module, ABC):
    """Base class of the modules that update an agent's `Memory` with each glimpse.

    Args:
        feature_dim: D, the number of encoder features.
        class_count: C, the number of classes.
        config: The settings of the environment.

    Attributes:
        memory_size: The width of `Memory.hidden`. A subclass sets it in its constructor.
        has_view_classifier: Whether `score_view` returns logits. Otherwise it raises `UsageError`.
    """

    memory_size: int
    has_view_classifier: ClassVar[bool] = True

    def __init__(self, feature_dim: int, class_count: int, config: RecognitionConfig) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, memory: Memory) -> Memory:
        """Return `memory` with at least `hidden` and `logits` updated for the latest glimpse.

        `memory.features`, `move`, `path` and `taken` already describe that glimpse.
        """

    @abstractmethod
    def score_view(self, features: Tensor) -> Tensor:
        """Return class logits (N, C) from the `features` (N, D) of single glimpses."""

    def fit_standardization(self, features: Tensor) -> None:
        """Estimate input statistics from a sample of `features` (N, D), if any are used."""

    def set_dropout_probability(self, probability: float) -> None:
        """Set the dropout on the encoder's features in training, if there is any."""


class ByteDropout(nn.Dropout):
    """Dropout that samples one random byte per value, with `p` rounded to a multiple of 1/256.

    On wide features, `nn.Dropout` takes a third of a training step.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or self.p < 1 / BYTE_VALUE_COUNT:
            return values
        threshold = round(BYTE_VALUE_COUNT * self.p)
        value_count = values.numel()
        random_int64s = values.new_empty(ceil_divide(value_count, 8), dtype=torch.int64)
        random_int64s.random_(-(2**63), None)
        random_bytes = random_int64s.view(torch.uint8)[:value_count].view(values.shape)
        keep_mask = random_bytes.clamp_(threshold - 1, threshold).sub_(threshold - 1)
        scale = BYTE_VALUE_COUNT / (BYTE_VALUE_COUNT - threshold)
        return values * keep_mask.to(values.dtype).mul_(scale)


class GRURecognizer(Recognizer):
    """Adds a GRU's correction to the mean of the single glimpses' logits.

    The correction is initialized to zero, so training starts from plain averaging, which is hard
    to beat on few scenes. The names of the submodules and buffers are keys of stored weights.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, feature_dim: int, class_count: int, config: RecognitionConfig) -> None:
        super().__init__(feature_dim, class_count, config)
        self.memory_size = HIDDEN_SIZE
        self._layout = config.layout
        # The move with the heading and the elevation, and then the inverse glimpse count.
        pose_input_size = self._layout.get_encoding_width(extra_angle_count=2) + 1
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("scale", torch.ones(feature_dim))
        self.dropout = ByteDropout(DROPOUT_PROBABILITY)
        self.view_classifier = nn.Linear(feature_dim, class_count)
        self.view_sensor = nn.Linear(feature_dim, HIDDEN_SIZE)
        self.pose_sensor = nn.Sequential(
            nn.Linear(pose_input_size, POSE_EMBEDDING_SIZE),
            nn.ReLU(),
            nn.Linear(POSE_EMBEDDING_SIZE, HIDDEN_SIZE),
        )
        self.aggregator = nn.GRUCell(HIDDEN_SIZE, HIDDEN_SIZE)
        self.classifier = nn.Linear(HIDDEN_SIZE, class_count)
        for layer in (self.view_classifier, self.classifier):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def fit_standardization(self, features: Tensor) -> None:
        """Estimate the mean and the scale of `features` (N, D), which differ widely by encoder."""
        std = features.std(dim=0)
        self.mean.copy_(features.mean(dim=0))
        self.scale.copy_(1 / (std + std.mean()).clamp_min(1e-6))

    def set_dropout_probability(self, probability: float) -> None:
        self.dropout.p = probability

    def score_view(self, features: Tensor) -> Tensor:
        return self.view_classifier(self._standardize(features)).float()

    def _standardize(self, features: Tensor) -> Tensor:
        return self.dropout((features - self.mean) * self.scale)

    def forward(self, memory: Memory) -> Memory:
        glimpse_counts = memory.taken[:, None]
        features = self._standardize(memory.features)
        pose_encoding = self._layout.encode_actions(memory.move, memory.angles)
        pose_inputs = torch.cat([pose_encoding, 1 / glimpse_counts], dim=1)
        embedding = torch.relu(self.view_sensor(features) + self.pose_sensor(2 * pose_inputs))
        hidden = self.aggregator(embedding, memory.hidden).float()
        view_logits = self.view_classifier(features).float()
        evidence = memory.evidence + view_logits
        logits = evidence / glimpse_counts + self.classifier(hidden)
        return memory._replace(
            standard=features, scores=view_logits, evidence=evidence, hidden=hidden, logits=logits
        )
