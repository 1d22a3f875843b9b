"""lightly's SimCLR and VICReg as objectives: its losses and projection heads, on egoview's encoder.

Both compare two augmentations of one frame, with mirroring, and their heads are discarded.
"""

from lightly.loss import NTXentLoss, VICRegLoss
from lightly.models.modules.heads import SimCLRProjectionHead, VICRegProjectionHead

import egoview


class TwoViews(egoview.Objective):
    mirror = True

    def draw(self, rng, count):
        return super().draw(rng, count)[:, [0, 0]]

    def forward(self, batch):
        first, second = (self.head(view).float() for view in batch.features.unbind(1))
        return {"lightly": self.loss(first, second)}


class SimCLR(TwoViews):
    temperature = 0.5

    def __init__(self, encoder, video):
        super().__init__(encoder, video)
        self.head = SimCLRProjectionHead(encoder.dim, 256, 128)
        self.loss = NTXentLoss(self.temperature)


class VICReg(TwoViews):
    covariance_weight = 1.0
    width = 256

    def __init__(self, encoder, video):
        super().__init__(encoder, video)
        self.head = VICRegProjectionHead(encoder.dim, self.width, self.width, num_layers=2)
        self.loss = VICRegLoss(nu_param=self.covariance_weight)
