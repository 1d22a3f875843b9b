"""Handcrafted encoders against a scikit-image or OpenCV loop that computes the same features.

The loop takes uint8 images. So does `FrozenEncoder`, which environments, agents and the probe use,
and its time includes the conversion to floats.
"""

from functools import partial

import cv2
import numpy as np
import torch
from reference_descriptors import (
    compute_color_histogram,
    compute_gabor,
    compute_hog,
    make_dense_sift_function,
)
from timing import Comparison, measure_throughputs, print_comparisons

import egoview
from egoview.core.training.frozen_encoder import FrozenEncoder, to_encoder_input
from egoview.representations.handcrafted.sift import DenseSIFT

IMAGE_COUNT_BY_SIZE = {32: 1024, 128: 64}


def get_descriptors(size):
    sift = DenseSIFT((size, size))
    load = partial(egoview.load_encoder, size=size)
    return {
        "`color-histogram`": (load("color-histogram"), "OpenCV", compute_color_histogram),
        "`hog`": (load("hog"), "scikit-image", compute_hog),
        "`gabor`": (load("gabor"), "OpenCV", compute_gabor),
        "Dense SIFT": (
            torch.nn.Sequential(sift, torch.nn.Flatten()),
            "OpenCV",
            make_dense_sift_function(sift),
        ),
    }


def run_benchmark():
    cv2.setNumThreads(torch.get_num_threads())
    world = egoview.open_world("room-panoramas", count=20)
    for size, count in IMAGE_COUNT_BY_SIZE.items():
        poses = np.random.default_rng(0).uniform(-1, 1, (count, 2)) * [180, 30]
        images = world.render(np.arange(count) % len(world), poses, size)
        for name, (encoder, library, reference) in get_descriptors(size).items():
            frozen = FrozenEncoder(encoder, (size, size))
            inputs = to_encoder_input(torch.tensor(images[: count // 4]))
            throughputs = measure_throughputs(
                {
                    "torch module": lambda: len(encoder(inputs)),  # noqa: B023
                    "uint8 arrays": lambda: len(frozen(images)),  # noqa: B023
                    "reference": lambda: len([reference(image) for image in images[: count // 4]]),  # noqa: B023
                },
                round_count=3,
            )
            for api in ("torch module", "uint8 arrays"):
                benchmark = f"{name} images, {size} px"
                yield Comparison(
                    benchmark, api, throughputs[api], f"{library} loop", throughputs["reference"]
                )


if __name__ == "__main__":
    print_comparisons(run_benchmark())
