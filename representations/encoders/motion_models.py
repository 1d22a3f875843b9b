"""Models of how an ego-motion transforms features.

Each takes features (N, D) and motions (N, K) that are divided by `ClipMotion.scale`. config.json
stores the constructor arguments by name: `dim` is the number of transformed features, `motions` is
K, and `count` is the number of motion patterns.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class AffineMotionModel(nn.Module):
    """One affine map for each of a few discrete motion patterns.

    Attributes:
        patterns: (count, K) the motion of each pattern.
        weight: (count, dim, dim) each map's difference from the identity, so that weight decay
            shrinks the map toward the identity.
        bias: (count, dim).
    """

    MAX_COMPOSED_PATTERNS = 64
    patterns: Tensor

    def __init__(self, dim: int, motions: int, count: int) -> None:
        super().__init__()
        self.config = {"kind": "patterns", "dim": dim, "motions": motions, "count": count}
        self.register_buffer("patterns", torch.zeros(count, motions))
        self.weight = nn.Parameter(torch.zeros(count, dim, dim))
        self.bias = nn.Parameter(torch.zeros(count, dim))

    def apply_all_patterns(self, features: Tensor) -> Tensor:
        """Return (count, N, D), the result of each pattern's map on `features` (N, D)."""
        return features + features @ self.weight + self.bias[:, None]

    def forward(self, features: Tensor, motions: Tensor) -> Tensor:
        """Compose patterns greedily, for as long as one reduces the remaining motion."""
        # Candidate 0 is the zero motion, whose map is the identity.
        candidates = torch.cat([torch.zeros_like(self.patterns[:1]), self.patterns])
        batch_indices = torch.arange(len(features), device=features.device)
        for _ in range(self.MAX_COMPOSED_PATTERNS):
            best_indices = (motions[:, None] - candidates).norm(dim=2).argmin(dim=1)
            if not best_indices.any():
                break
            candidate_features = torch.cat([features[None], self.apply_all_patterns(features)])
            features = candidate_features[best_indices, batch_indices]
            motions = motions - candidates[best_indices]
        return features


class RotationMotionModel(nn.Module):
    """Applies `exp(sum of a_k A_k)` to the last `dim` features, for commuting skew matrices A_k.

    In a suitable basis, which the encoder's last layer can learn, such generators rotate each pair
    of features in its own plane at its own rate. So a map costs one sine and one cosine, and the
    map of a sum of motions is exactly the product of their maps.

    Attributes:
        rates: (K, dim / 2) each plane's rotation in radians per unit of each motion component.
    """

    def __init__(self, dim: int, motions: int) -> None:
        super().__init__()
        self.config = {"kind": "rotations", "dim": dim, "motions": motions}
        self.dim = dim
        self.rates = nn.Parameter(torch.zeros(motions, dim // 2))

    def compute_angles(self, motions: Tensor) -> Tensor:
        """Return each plane's rotation (..., dim / 2) in radians, for `motions` (..., K)."""
        return (motions[..., None] * self.rates).sum(dim=-2)

    def forward(self, features: Tensor, motions: Tensor) -> Tensor:
        invariant, equivariant = features.split([features.shape[-1] - self.dim, self.dim], dim=-1)
        rotated = rotate_feature_pairs(equivariant, self.compute_angles(motions))
        return torch.cat([invariant, rotated], dim=-1)


def rotate_feature_pairs(features: Tensor, angles: Tensor) -> Tensor:
    """Rotate each pair (i, i + D / 2) of `features` (..., D) by `angles` (..., D / 2) radians."""
    x, y = features.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos * x - sin * y, sin * x + cos * y], dim=-1)


class TranslationMotionModel(nn.Module):
    """Adds a linear function of the motion to the last `dim` features.

    Attributes:
        rates: (K, dim) each feature's offset per unit of each motion component.
    """

    def __init__(self, dim: int, motions: int) -> None:
        super().__init__()
        self.config = {"kind": "shifts", "dim": dim, "motions": motions}
        self.rates = nn.Parameter(torch.randn(motions, dim) / 10)

    def forward(self, features: Tensor, motions: Tensor) -> Tensor:
        offsets = (motions[..., None] * self.rates).sum(dim=-2)
        return features + functional.pad(offsets, (features.shape[-1] - offsets.shape[-1], 0))


type FeatureMotionModel = AffineMotionModel | RotationMotionModel | TranslationMotionModel

MOTION_MODELS: dict[str, type[FeatureMotionModel]] = {
    "patterns": AffineMotionModel,
    "rotations": RotationMotionModel,
    "shifts": TranslationMotionModel,
}
"""By the `kind` in a motion model's config."""
