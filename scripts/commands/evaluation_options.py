"""The options that `evaluate` and `compare` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from egoview.core.validation import PathLike, validate_fraction, validate_int
from egoview.scripts.commands.base import MULTIPLE_VALUES, PYTHON_ONLY


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """How agents are evaluated.

    Attributes:
        split: The split to evaluate on: train, val, test or all. By default test.
        starts: The number of episodes per scene, each from a different initial viewpoint.
        confidence: The confidence threshold, from 0 to 1, at which early stopping is reported. By
            default each agent's calibrated threshold.
        episodes: Files to export episodes to: a .csv table of every glimpse, or a .gif or .mp4
            animation.
        classifier: The environment's `classifier` setting, for agents that are not runs.
        history: The environment's `history` setting, for agents that are not runs.
        depth: The environment's `depth` setting, for agents that are not runs.
        masks: The environment's `masks` setting, for agents that are not runs.
    """

    split: str | None = None
    starts: int = 24
    confidence: float | None = None
    episodes: PathLike | Sequence[PathLike] = field(default=(), metadata=MULTIPLE_VALUES)
    classifier: object = field(default=None, metadata=PYTHON_ONLY)
    history: bool | None = field(default=None, metadata=PYTHON_ONLY)
    depth: bool | None = field(default=None, metadata=PYTHON_ONLY)
    masks: bool | None = field(default=None, metadata=PYTHON_ONLY)

    def __post_init__(self) -> None:
        validate_int("starts", self.starts)
        if self.confidence is not None:
            validate_fraction("confidence", self.confidence)

    def get_observation_settings(self, encoder: object) -> dict[str, Any]:
        """Return `encoder` and the observation settings, without those that are None."""
        settings = {
            "encoder": encoder,
            "classifier": self.classifier,
            "history": self.history,
            "depth": self.depth,
            "masks": self.masks,
        }
        return {name: value for name, value in settings.items() if value is not None}
