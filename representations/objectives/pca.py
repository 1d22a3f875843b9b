"""Principal component analysis, as in Turk and Pentland, "Eigenfaces for Recognition" (1991)."""

import torch

from egoview.representations.encoders.base import Pixels
from egoview.representations.encoders.decoders import Dense
from egoview.representations.objectives.base import Objective

MAX_IMAGE_COUNT = 10_000


class PCA(Objective):
    """Projects the network's features onto their principal components, without whitening.

    The network is not trained. By default it is the raw pixels, and then the encoder can
    `reconstruct`.
    """

    sample = "frame"
    default_encoder = "pixels"
    dim = 64

    def solve(self) -> bool:
        from sklearn import decomposition

        encoder = self.encoder
        features = self.network_features(MAX_IMAGE_COUNT)[:, 0]
        component_count = min(encoder.dim, *features.shape)
        pca = decomposition.PCA(
            component_count, copy=False, svd_solver="randomized", random_state=0
        ).fit(features.numpy())
        mean = torch.from_numpy(pca.mean_)
        components = torch.zeros(encoder.dim, features.shape[1])
        components[:component_count] = torch.from_numpy(pca.components_)
        encoder.head.load_state_dict({"weight": components, "bias": -components @ mean})
        if isinstance(encoder.network, Pixels):
            decoder = Dense(encoder.input_size, [len(mean), encoder.dim])
            decoder.linear_layers[0].load_state_dict({"weight": components.T, "bias": mean})
            encoder.decoder = decoder.to(encoder.device).requires_grad_(False)
        return True
