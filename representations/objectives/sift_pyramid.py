"""Learning the codebook of a spatial pyramid.

Csurka and others, "Visual Categorization with Bags of Keypoints" (2004).
"""

import numpy as np
import torch

from egoview.representations.models.visual_words import CODEBOOK_SIZE, SpatialPyramid
from egoview.representations.objectives.model_specific import ModelSpecificObjective

MAX_IMAGE_COUNT = 10_000
DESCRIPTORS_PER_BATCH = 4096


class SIFTPyramid(ModelSpecificObjective[SpatialPyramid]):
    """Runs mini-batch k-means on the dense SIFT descriptors of random frames."""

    model_class = SpatialPyramid
    can_continue_run = False

    def solve(self) -> bool:
        from sklearn.cluster import MiniBatchKMeans

        model = self.model
        rng = np.random.default_rng(torch.initial_seed())
        kmeans = MiniBatchKMeans(
            CODEBOOK_SIZE, random_state=rng.integers(2**31), compute_labels=False
        )
        for images in self.glances(MAX_IMAGE_COUNT, share=0.9):
            descriptors = model.sift(model.resize_images(images)).flatten(0, 2).cpu().numpy()
            kmeans.partial_fit(rng.choice(descriptors, DESCRIPTORS_PER_BATCH))
        model.words.copy_(torch.from_numpy(kmeans.cluster_centers_))
        return True
