"""egoview pretrain DATA --method examples/own_objective.py:Anticipate --out runs/mine"""

import copy

import torch
from torch import nn

import egoview


class Anticipate(egoview.Objective):
    """Predicts a moving-average encoder's features of the next frame from a frame and a motion."""

    sample = "pair"
    motion = True

    def __init__(self, encoder, video):
        super().__init__(encoder, video)
        self.target = copy.deepcopy(encoder).requires_grad_(False)
        self.predictor = nn.Sequential(
            nn.Linear(encoder.dim + len(video.motion_names), 256),
            nn.BatchNorm1d(256),
            nn.ReLU(),
            nn.Linear(256, encoder.dim),
        )

    def forward(self, batch):
        inputs = torch.cat([self.encoder(batch.images[:, 0]), batch.motion[:, 0]], dim=1)
        targets = self.target(batch.images[:, 1])
        similarity = torch.cosine_similarity(self.predictor(inputs), targets)
        return {"prediction": 1 - similarity.mean()}

    def after_step(self):
        for target, online in zip(self.target.parameters(), self.encoder.parameters(), strict=True):
            target.lerp_(online, 0.01)
