"""The alpha test, which removes the transparent samples of a face before the depth test.

Each of a pixel's samples has its own threshold. Equal thresholds cut a mask out of the face, and
evenly spaced ones convert alpha to coverage, which blends faces without sorting them.
"""

from numpy import float32, int64

from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.model_format import (
    ALPHA_CORNER,
    ALPHA_TESTED_ROW_COUNT,
    ALPHA_THRESHOLD,
    ALPHA_THRESHOLD_STEP,
    CLUSTER_ALPHA_MAPPING,
    HEADER_CLUSTER_ROW_COUNT,
    MAPPING_NEXT,
)
from egoview.envs.rendering.portable_ops import Varying, broadcast, load_scalar
from egoview.envs.rendering.projection import SETUP_FACE_OFFSET, WordBuffer
from egoview.envs.rendering.texturing import sample_face_texture
from egoview.envs.rendering.vectors import ZERO

ALPHA_TOLERANCE = float32(1e-4)
"""Keeps an alpha that equals its threshold, such as 1, from failing the test by rounding."""


@inline_in_kernels
def has_alpha_mappings(model: WordBuffer) -> bool:
    return model.ints[HEADER_CLUSTER_ROW_COUNT] == ALPHA_TESTED_ROW_COUNT


@inline_in_kernels
def read_alpha_mapping(model: WordBuffer, setup: WordBuffer, setup_offset: int) -> int64:
    """Return the offset of a face's alpha mapping, or 0 if it is opaque.

    `has_alpha_mappings(model)` must be true.
    """
    face_offset = int64(load_scalar(setup.ints, setup_offset + SETUP_FACE_OFFSET))
    return int64(load_scalar(model.ints, face_offset + CLUSTER_ALPHA_MAPPING))


@inline_in_kernels
def passes_alpha_test(
    model: WordBuffer, mapping_offset: int, b: Varying, c: Varying, sample: int
) -> Varying:
    """Return whether a face is opaque at a sample with the barycentric coordinates `b` and `c`."""
    # Coarser mip levels average the alpha, so thin shapes would vanish in small images.
    texel = sample_face_texture(model, model.ints, mapping_offset, (b, c, broadcast(ZERO)))[0]
    floats, offset = model.floats, int64(load_scalar(model.ints, mapping_offset + MAPPING_NEXT))
    corner_alpha = b * load_scalar(floats, offset + ALPHA_CORNER + 1) + (
        c * load_scalar(floats, offset + ALPHA_CORNER + 2)
        + load_scalar(floats, offset + ALPHA_CORNER)
    )
    step = load_scalar(floats, offset + ALPHA_THRESHOLD_STEP)
    threshold = load_scalar(floats, offset + ALPHA_THRESHOLD) + float32(sample) * step
    return texel * corner_alpha > threshold - ALPHA_TOLERANCE
