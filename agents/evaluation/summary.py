"""The types of the dictionary that `evaluate` and `compare` return, and that `--json` prints.

Lists of floats have one value for each glimpse. An interval is a 95% bootstrap confidence
interval over scenes and seeds, as [low, high].
"""

from typing import TypedDict


class CalibrationSummary(TypedDict):
    """How well the beliefs match the accuracy.

    Attributes:
        error: The expected calibration error.
        log_loss: The mean negative log probability of the true class.
        bins: The reliability diagram after the last glimpse: [mean confidence, accuracy, fraction
            of the episodes] for each non-empty bin.
    """

    error: list[float]
    log_loss: list[float]
    bins: list[list[float]]


class StoppingPoint(TypedDict):
    """The result of ending each episode as soon as one class reaches a probability.

    Attributes:
        confidence: That probability.
        glimpses: The mean number of glimpses taken.
        accuracy: The accuracy at the last glimpse taken.
        change: `accuracy` minus the accuracy without early stopping.
    """

    confidence: float
    glimpses: float
    accuracy: float
    change: float


class ThresholdStoppingPoint(StoppingPoint):
    """The result at the agent's own threshold, with the interval of `change`."""

    change_interval: list[float]


class StoppingSummary(TypedDict):
    """Early stopping at each of a range of thresholds, and at the agent's own if it has one."""

    curve: list[StoppingPoint]
    own: ThresholdStoppingPoint | None


class TrainingCost(TypedDict):
    """The seed of one run, and what its training and its encoder's pretraining took."""

    seed: int
    steps: int
    seconds: float
    pretraining_seconds: float | None


class PolicyMetrics(TypedDict):
    """The metrics of one agent, averaged over its seeds. Every scene has the same weight.

    Attributes:
        accuracy: The accuracy.
        interval: The interval of each accuracy.
        seeds: The accuracies of each seed.
        per_class: The final accuracy of each class that has scenes.
        calibration: None if the agent has no beliefs.
        stopping: None if the agent has no beliefs.
    """

    accuracy: list[float]
    interval: list[list[float]]
    seeds: list[list[float]]
    per_class: dict[str, float]
    calibration: CalibrationSummary | None
    stopping: StoppingSummary | None


class PolicySummary(PolicyMetrics):
    """`PolicyMetrics`, with whether it is an upper `bound`, and the `training` of each run."""

    bound: bool
    training: list[TrainingCost]


class AccuracyDifference(TypedDict):
    """The paired difference between two agents' accuracies, after each glimpse."""

    difference: list[float]
    interval: list[list[float]]


class FinalAccuracyDifference(TypedDict):
    """The paired difference between two agents' accuracies, after the last glimpse."""

    difference: float
    interval: list[float]


class EvaluationSummary(TypedDict):
    """The results of all the agents of an evaluation.

    Attributes:
        data: The path or the name of the dataset, if it has one.
        split: The split that was evaluated.
        split_by: "scene" or "view".
        scenes: The number of scenes.
        commonest: The fraction of the scenes that are in the most frequent class.
        episodes: The number of episodes of each agent and seed.
        left_out: The number of scenes that were excluded because they had been trained on.
        classes: The class names.
        policies: The metrics of each agent.
        differences: The first agent's accuracy minus each other agent's.
        pairs: `pairs[a][b]` is the final accuracy of `a` minus that of `b`.
    """

    data: str | None
    split: str
    split_by: str
    scenes: int
    commonest: float
    episodes: int
    left_out: int
    classes: list[str]
    policies: dict[str, PolicySummary]
    differences: dict[str, AccuracyDifference]
    pairs: dict[str, dict[str, FinalAccuracyDifference]]
