"""Detection of representation collapse."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from egoview.core.errors import TrainingError
from egoview.core.formatting import format_option
from egoview.representations.evaluation.effective_rank import compute_effective_rank

COLLAPSED_DISPERSION_RATIO = 0.02
"""The features have collapsed once their dispersion is this fraction of its initial value."""
COLLAPSED_ANGULAR_DISPERSION_RATIO = 0.08
"""The same, for the dispersion of their directions."""
COLLAPSED_EFFECTIVE_RANK = 1.5


class FeatureDiversity(NamedTuple):
    """How much the features of one batch differ from each other.

    Attributes:
        dispersion: The mean distance of the features from their mean.
        angular_dispersion: The same, after L2 normalization.
        effective_rank: The effective number of dimensions that they span.
    """

    dispersion: float
    angular_dispersion: float
    effective_rank: float


def measure_feature_diversity(features: Tensor) -> FeatureDiversity:
    """Measure `features` (N, D), with non-finite values counted as zero."""
    features = features.detach().nan_to_num(0, 0, 0).cpu()
    return FeatureDiversity(
        dispersion=_compute_dispersion(features),
        angular_dispersion=_compute_dispersion(functional.normalize(features, dim=1)),
        effective_rank=compute_effective_rank(features),
    )


def _compute_dispersion(features: Tensor) -> float:
    return float((features - features.mean(dim=0)).norm(dim=1).mean())


def require_no_collapse(initial: FeatureDiversity, current: FeatureDiversity) -> None:
    """Raise `TrainingError` if the features have collapsed since the first step."""
    # Large initial features legitimately shrink until they fit a contrastive margin of 1.
    min_dispersion = COLLAPSED_DISPERSION_RATIO * min(initial.dispersion, 1)
    min_angular_dispersion = COLLAPSED_ANGULAR_DISPERSION_RATIO * initial.angular_dispersion
    if current.dispersion <= min_dispersion or current.angular_dispersion <= min_angular_dispersion:
        symptom = "they are nearly the same for every image"
    elif current.effective_rank < COLLAPSED_EFFECTIVE_RANK < initial.effective_rank / 2:
        symptom = "they lie on one line"
    else:
        return
    raise TrainingError(
        f"the features have collapsed: {symptom} (effective rank {current.effective_rank:.1f}), so "
        f"training stopped. Use more varied video, a smaller {format_option('gap')} or a lower "
        f"{format_option('rate_factor')}. A custom objective needs a term that keeps the "
        "features apart."
    )
