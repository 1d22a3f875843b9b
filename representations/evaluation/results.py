"""The results of `probe`, whose keys are those of its JSON output. None means "not measurable"."""

from typing import TypedDict


class FewShotMetrics(TypedDict):
    """Few-shot accuracies on frozen features, as fractions.

    Attributes:
        accuracy: The linear probe's top-1 accuracy, averaged over the draws of labels.
        accuracy_draws: The same for each draw.
        top5: The linear probe's top-5 accuracy, averaged over the draws.
        top5_draws: The same for each draw.
        nearest_neighbour: The 1-nearest-neighbor accuracy, averaged over the draws.
    """

    accuracy: float | None
    accuracy_draws: list[float] | None
    top5: float | None
    top5_draws: list[float] | None
    nearest_neighbour: float | None


class EquivarianceMetrics(TypedDict):
    """How well an affine map predicts the effect of an ego-motion on the features.

    Attributes:
        rho: The normalized equivariance error, for "atomic" and "composite" motions.
        rho_shuffled: The atomic error with mismatched frame pairs, as a control.
        retrieval: How often the predicted features are nearest to the correct view.
    """

    rho: dict[str, float | None]
    rho_shuffled: float | None
    retrieval: float | None


class CompletionMetrics(TypedDict):
    """The percentile rank of a sequence's true third frame, where 0 is best and 0.5 is chance.

    Attributes:
        completion_rank: With features extrapolated from the first two frames.
        copy_rank: With the second frame's features, as a control.
    """

    completion_rank: float | None
    copy_rank: float | None


class InvarianceMetrics(TypedDict):
    """The result of `compute_invariance` for each type of change."""

    light: float | None
    shift: float | None
    viewpoint: float | None


class FeatureMetrics(FewShotMetrics, EquivarianceMetrics, CompletionMetrics):
    """All metrics of an encoder's features, or of one named slice of them."""

    invariance: InvarianceMetrics
    effective_rank: float
    dim: int


class ClassifierAccuracy(TypedDict):
    """Top-1 and top-5 accuracy of the classifier that an encoder was pretrained with."""

    accuracy: float
    top5: float


class EncoderSummary(FeatureMetrics):
    """The metrics of all of an encoder's features, and in `parts` those of each named slice."""

    own_classifier: ClassifierAccuracy | None
    parts: dict[str, FeatureMetrics]


class ChanceLevels(TypedDict):
    """The expected value of each metric under random guessing."""

    accuracy: float | None
    retrieval: float | None
    completion_rank: float | None


class ProbeDescription(TypedDict):
    """The data on which all encoders are evaluated.

    Attributes:
        clips: The number of test clips.
        frames: The number of test frames.
        left_out: The number of frames excluded because an encoder was trained on them.
        classes: The labeled dataset's class names, or an empty list without one.
        labels_per_class: The number of labeled images per class in a draw.
        draws: The number of draws of labels.
        motions: The number of test pairs per motion, for "atomic" and "composite" motions.
        chance: The chance level of each metric.
    """

    clips: int
    frames: int
    left_out: int
    classes: list[str]
    labels_per_class: int | None
    draws: int
    motions: dict[str, dict[str, int]]
    chance: ChanceLevels
