"""Compare a custom encoder with the built-in one: python examples/own_encoder.py

From the command line: egoview train toys --out runs/a --encoder examples/own_encoder.py:Pooled
"""

from torch import nn

import egoview


class Pooled(nn.Sequential):
    """Maps float RGB images (N, 3, H, W) in [0, 1] to feature vectors (N, D)."""

    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 32, 4, stride=2),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3, stride=2),
            nn.BatchNorm2d(64),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(2),
            nn.Flatten(),
        )


if __name__ == "__main__":
    result = egoview.compare(
        "toys", "runs/encoders", agents=["planner"], encoders=[Pooled(), "cnn"], seeds=1, steps=1000
    )
    for name, metrics in result["policies"].items():
        print(f"{name}: {metrics['accuracy'][-1]:.1%}")
