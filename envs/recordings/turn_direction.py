"""Testing whether frames turn in the direction that their poses say, from a few frame pairs."""

from collections.abc import Callable
from enum import StrEnum

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.cameras import compute_relative_motion

YAW_INDEX = 3
PITCH_INDEX = 4
"""The columns of yaw and pitch in a motion."""
MAX_PAIR_COUNT = 32
MIN_PAIR_COUNT = 3
TARGET_PAIR_COUNT = 16
FRAME_STRIDES = (1, 2, 4, 8, 16, 32)
TARGET_TURN = np.radians(1)
"""The stride is the shortest one at which pairs turn this much, which is about a pixel."""
MIN_TURN = np.radians(0.7)
MAX_TURN = np.radians(50)
MAX_STRAIGHT_TURN = np.radians(3)
"""A camera that stays within this angle of its first direction does not turn."""
MAX_LAG_FRAMES = 15
MAX_IMAGE_WIDTH = 96
MIN_MATCH_SCORE = 0.7
MIN_CONTRAST = 1.0
MIN_MATCH_ERROR = 0.002
SHIFT_PENALTY = 2.0
"""The relative cost of a shift by one image width, so that a repetitive texture has one peak."""
MIN_SHIFT_PIXELS = 0.25
MIN_FOCAL_LENGTH = 0.25
"""In image widths. A smaller shift per radian may be an orbit, whose flow opposes its yaw."""
MIN_COSINE = 0.6
MIN_T_STATISTIC = 4.0
MIN_LAGGED_COSINE = 0.8
MIN_COSINE_MARGIN = 0.15


class TurnVerdict(StrEnum):
    """How the frames relate to the turns of their poses."""

    AGREES = "agrees"
    OPPOSES = "opposes"
    INCONCLUSIVE = "inconclusive"
    UNMEASURABLE = "unmeasurable"
    """The frames are blank, static or unrelated."""
    NO_TURN = "no turn"


def check_turn_direction(
    cameras: NDArray,
    segment_ids: NDArray,
    get_frames: Callable[[NDArray], NDArray],
    angle_index: int,
) -> TurnVerdict:
    """Compare the turns of `cameras` with the optical flow, allowing for a lag between them.

    Args:
        cameras: (F, 4, 4) the camera-to-world matrix of each frame.
        segment_ids: (F,) ascending; frames are paired only within a segment.
        get_frames: Returns RGB uint8 (N, H, W, 3) for frame indices (N,).
        angle_index: `YAW_INDEX` or `PITCH_INDEX`.
    """
    segment_starts = np.searchsorted(segment_ids, segment_ids)
    total_turns = compute_relative_motion(cameras[segment_starts], cameras)[:, angle_index]
    if not (np.abs(total_turns) > MAX_STRAIGHT_TURN).any():
        return TurnVerdict.NO_TURN
    stride, turns = _choose_stride(cameras, segment_ids, angle_index)
    indices = _sample_pairs(turns)
    if len(indices) < MIN_PAIR_COUNT:
        return TurnVerdict.UNMEASURABLE
    frame_pairs = zip(get_frames(indices), get_frames(indices + stride), strict=True)
    shifts = np.array([measure_image_shift(*pair) for pair in frame_pairs])
    # The scene moves left in a right turn, and down when the camera pitches up.
    flow = -shifts[:, 0] if angle_index == YAW_INDEX else shifts[:, 1]
    is_measured = np.abs(flow) > MIN_SHIFT_PIXELS / MAX_IMAGE_WIDTH
    if is_measured.sum() < max(MIN_PAIR_COUNT, len(indices) / 3):
        return TurnVerdict.UNMEASURABLE
    return _compare_turns_with_flow(turns, indices[is_measured], flow[is_measured])


def measure_image_shift(frame: NDArray, next_frame: NDArray) -> tuple[float, float]:
    """Return how far the center of an RGB uint8 frame moves right and down, in image widths.

    Unlike dense optical flow, this follows shifts of up to half the frame, and is NaN if the
    frames do not match. Forward motion hardly moves the center.
    """
    import cv2

    width = min(frame.shape[1], MAX_IMAGE_WIDTH)
    height = max(round(frame.shape[0] * width / frame.shape[1]), 4)
    image, next_image = (
        cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA).mean(2, np.float32)
        for rgb in (frame, next_frame)
    )
    left, top = width // 4, height // 4
    template = image[top : height - top, left : width - left]
    if template.std() < MIN_CONTRAST:
        return np.nan, np.nan
    padded = cv2.copyMakeBorder(next_image, top, top, left, left, cv2.BORDER_REPLICATE)
    # A normalized correlation would be blind to the shift of a smooth gradient.
    mean = template.mean()
    errors = cv2.matchTemplate(padded - mean, template - mean, cv2.TM_SQDIFF)
    scores = 1 - errors / (2 * template.size * template.var())
    y_shifts, x_shifts = np.ogrid[-2 * top : 2 * top + 1, -2 * left : 2 * left + 1]
    costs = (1 - scores + MIN_MATCH_ERROR) * (
        1 + SHIFT_PENALTY * np.hypot(x_shifts, y_shifts) / width
    )
    row, column = map(int, np.unravel_index(costs.argmin(), costs.shape))
    if scores[row, column] < MIN_MATCH_SCORE:
        return np.nan, np.nan
    x_shift = _refine_peak(scores[row], column) - 2 * left
    y_shift = _refine_peak(scores[:, column], row) - 2 * top
    return x_shift / width, y_shift / width


def _refine_peak(scores: NDArray, index: int) -> float:
    """Return the vertex of the parabola through the scores around `index`."""
    if not 0 < index < len(scores) - 1:
        return index
    before, peak, after = scores[index - 1 : index + 2].tolist()
    curvature = before - 2 * peak + after
    if curvature > -1e-5:
        return index
    return index + min(max((before - after) / (2 * curvature), -0.5), 0.5)


def _choose_stride(cameras: NDArray, segment_ids: NDArray, angle_index: int) -> tuple[int, NDArray]:
    """Return a stride, and the turn (F - stride,) over it from each frame, or 0 across a cut."""
    max_stride = max(int(np.bincount(segment_ids).max()) // 3, 1)
    for stride in (stride for stride in FRAME_STRIDES if stride <= max_stride):
        turns = compute_relative_motion(cameras[:-stride], cameras[stride:])[:, angle_index]
        turns[segment_ids[:-stride] != segment_ids[stride:]] = 0
        if (np.abs(turns) > TARGET_TURN).sum() >= min(TARGET_PAIR_COUNT, len(turns) / 4):
            break
    return stride, turns


def _sample_pairs(turns: NDArray) -> NDArray:
    """Return the indices of up to `MAX_PAIR_COUNT` of the larger turns, spread over time."""
    magnitudes = np.abs(turns)
    indices = np.flatnonzero((magnitudes > MIN_TURN) & (magnitudes < MAX_TURN))
    if len(indices) <= MAX_PAIR_COUNT:
        return indices
    largest_count = max(len(indices) // 2, MAX_PAIR_COUNT)
    indices = np.sort(indices[np.argsort(-magnitudes[indices], kind="stable")[:largest_count]])
    return indices[np.linspace(0, len(indices) - 1, MAX_PAIR_COUNT).round().astype(int)]


def _compare_turns_with_flow(turns: NDArray, indices: NDArray, flow: NDArray) -> TurnVerdict:
    """Return the verdict for the `flow` (N,), in image widths, of the pairs at `indices` (N,)."""
    max_lag = min(MAX_LAG_FRAMES, len(turns) // 6)
    lagged_indices = indices - np.arange(-max_lag, max_lag + 1)[:, None]
    lagged_turns = turns[lagged_indices.clip(0, len(turns) - 1)]
    # A mismatched pair has a large shift, which must not outweigh the others.
    max_flow = 2 * np.median(np.abs(flow))
    flow = flow.clip(-max_flow, max_flow)
    turn_norms = np.linalg.norm(lagged_turns, axis=1).clip(1e-9)
    cosines = lagged_turns @ flow / (turn_norms * np.linalg.norm(flow))
    lag_index, min_cosine = max_lag, MIN_COSINE
    if np.abs(cosines).max() > abs(cosines[max_lag]) + MIN_COSINE_MARGIN:
        lag_index, min_cosine = int(np.abs(cosines).argmax()), MIN_LAGGED_COSINE
        # In a periodic pan, a lag of half a period looks like the opposite sign.
        if abs(cosines.max() + cosines.min()) < MIN_COSINE_MARGIN:
            return TurnVerdict.INCONCLUSIVE
    cosine = cosines[lag_index]
    t_statistic = abs(cosine) * np.sqrt((len(flow) - 1) / max(1 - cosine**2, 1e-9))
    focal_length = abs(cosine) * np.linalg.norm(flow) / turn_norms[lag_index]
    if abs(cosine) < min_cosine or t_statistic < MIN_T_STATISTIC:
        return TurnVerdict.INCONCLUSIVE
    if cosine > 0:
        return TurnVerdict.AGREES
    return TurnVerdict.OPPOSES if focal_length > MIN_FOCAL_LENGTH else TurnVerdict.INCONCLUSIVE
