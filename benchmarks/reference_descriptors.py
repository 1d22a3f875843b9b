"""scikit-image and OpenCV descriptors of one RGB image: test oracles and benchmark baselines."""

import cv2
import numpy as np
from skimage import feature

ANGLES = np.arange(8) * np.pi / 8
PHASES = (0, np.pi / 2)


def compute_hog(image):
    return feature.hog(image, 9, (min(image.shape[:2]) // 8,) * 2, (2, 2), channel_axis=2)


def compute_color_histogram(image):
    return cv2.calcHist([image], [0, 1, 2], None, [8] * 3, [0, 256] * 3)


def _make_gabor_kernel(angle, phase):
    kernel = cv2.getGaborKernel((7, 7), 1.6, angle, 4, 1, phase, cv2.CV_32F)
    kernel -= kernel.mean()
    return kernel / np.linalg.norm(kernel)


KERNELS = [[_make_gabor_kernel(angle, phase) for phase in PHASES] for angle in ANGLES]


def compute_gabor(image):
    gray, features = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2GRAY), []
    for plane in (gray, cv2.resize(gray, None, None, 0.5, 0.5, cv2.INTER_AREA)):
        maps = np.array(
            [
                cv2.magnitude(*(cv2.filter2D(plane, -1, kernel) for kernel in pair))
                for pair in KERNELS
            ]
        )
        maps -= cv2.GaussianBlur(maps.mean(axis=0), (17, 17), 2)
        std = np.sqrt(cv2.GaussianBlur((maps**2).mean(axis=0), (17, 17), 2))
        maps /= np.maximum(std, max(std.mean(), 0.03))
        features += [cv2.resize(energy, (6, 6), None, 0, 0, cv2.INTER_AREA) for energy in maps]
    return np.ravel(features)


def make_dense_sift_function(module):
    """Return a function that computes integer descriptors of norm 512 at a `DenseSIFT`'s points."""
    rows, columns = (axis.tolist() for axis in module.keypoint_coordinates)
    points = [cv2.KeyPoint(x, y, module.cell_size / 1.5, 0) for y in rows for x in columns]
    sift = cv2.SIFT_create(sigma=np.hypot(0.6, 0.5))  # OpenCV assumes an existing blur of 0.5.
    return lambda image: sift.compute(image, points)[1]
