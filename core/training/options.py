"""The options that `train`, `pretrain` and `compare` share. Importing this loads no torch."""

import math
from dataclasses import dataclass

from egoview.core.validation import validate_int, validate_positive_float


@dataclass(frozen=True)
class Budget:
    """A limit on training. With both fields set, training ends at whichever is reached first.

    Attributes:
        steps: The number of optimizer steps.
        minutes: The wall-clock time.
    """

    steps: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            validate_int("steps", self.steps)
        if self.minutes is not None:
            validate_positive_float("minutes", self.minutes)

    @property
    def is_unlimited(self) -> bool:
        return self.steps is None and self.minutes is None

    def compute_progress(self, steps: int, seconds: float) -> float:
        """Return the fraction of the budget that `steps` steps in `seconds` seconds have used."""
        return max(steps / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))


@dataclass(frozen=True, kw_only=True)
class CommonTrainingOptions:
    """Options of every command that trains a network.

    Attributes:
        steps: The training budget in optimizer steps. Without steps or minutes, the budget depends
            on the size of the dataset.
        minutes: The training budget in minutes, counted from when the data is ready. With steps
            too, training ends at whichever is reached first.
        rate_factor: A multiplier of the learning rates.
        seed: The random seed. On the CPU, the same seed and steps give the same weights.
        device: "cpu", "cuda", "cuda:1" or another torch device. "auto" uses a GPU if there is one.
        resume: Continue from the last checkpoint in the output directory, or start there if it has
            none. The dataset and the other options must be unchanged.
    """

    steps: int | None = None
    minutes: float | None = None
    rate_factor: float = 1.0
    seed: int = 0
    device: str = "auto"
    resume: bool = False

    def __post_init__(self) -> None:
        Budget(self.steps, self.minutes)  # Validates both.
        validate_positive_float("rate_factor", self.rate_factor)
        validate_int("seed", self.seed, minimum=0)

    @property
    def budget(self) -> Budget:
        return Budget(self.steps, self.minutes)
