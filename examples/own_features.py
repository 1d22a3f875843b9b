"""Train on features computed with NumPy and OpenCV: python examples/own_features.py

From the command line: egoview train toys --out runs/a --encoder examples/own_features.py:edges
"""

import cv2
import numpy as np

import egoview


def compute_edges(image):
    """Return the mean horizontal and vertical gradient magnitude in each of 8 x 8 cells."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    gradients = np.abs(np.dstack(cv2.spatialGradient(gray)), dtype=np.float32)
    return cv2.resize(gradients, (8, 8), interpolation=cv2.INTER_AREA).ravel()


# The function takes uint8 RGB images (N, H, W, 3), and returns features (N, D).
edges = egoview.from_function(lambda images: np.stack([compute_edges(image) for image in images]))

if __name__ == "__main__":
    run = egoview.train("toys", "runs/edges", encoder=edges, steps=1000)
    result = egoview.evaluate(run, encoder=edges)
    print(f"agent: {result['policies']['agent']['accuracy'][-1]:.1%}")
