"""Counter-based random numbers for NumPy arrays and torch tensors.

Each number is a hash of (stream, episode, draw index), where a stream is a hashed seed. No
generator state is kept per sub-environment, so a state of plain integers resumes exactly. The hash
is SplitMix64 (Steele, Lea and Flood, 2014), in signed integers because torch supports few
operations on unsigned ones.
"""

import math

from egoview.core.arrays import Array, get_array_namespace

GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
"""SplitMix64's counter increment, as a signed int64."""
MAX_DRAWS_PER_EPISODE = 16
RANDOM_BIT_COUNT = 31


def hash_splitmix64(x: Array) -> Array:
    """Return a bijective hash of int64 `x`, in which each output bit depends on every input bit."""
    # The masks turn arithmetic right shifts into logical ones.
    x = (x ^ (x >> 30 & 2**34 - 1)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ (x >> 27 & 2**37 - 1)) * (0x94D049BB133111EB - 2**64)
    return x ^ (x >> 31 & 2**33 - 1)


def sample_integer_pair(
    streams: Array, episodes: Array, draw_index: int = 0
) -> tuple[Array, Array]:
    """Return two independent int64 arrays, uniform in [0, 2**RANDOM_BIT_COUNT)."""
    counters = episodes * MAX_DRAWS_PER_EPISODE + (draw_index + 1)
    bits = hash_splitmix64(streams + counters * GOLDEN_GAMMA)
    return bits >> 32 & 2**RANDOM_BIT_COUNT - 1, bits & 2**RANDOM_BIT_COUNT - 1


def scale_to_range(random_integers: Array, upper_bound: Array) -> Array:
    """Map an output of `sample_integer_pair` to uniform integers in [0, upper_bound)."""
    return random_integers * upper_bound >> RANDOM_BIT_COUNT


def split_into_unit_pair(random_integers: Array) -> Array:
    """Split the bits of each of N random integers into two float64 in [0, 1): shape (N, 2)."""
    xp = get_array_namespace(random_integers)
    halves = xp.stack([random_integers >> 15, (random_integers & 2**15 - 1) * 2], axis=-1)
    return xp.astype(halves, xp.float64) / 2**16


def sample_normal(streams: Array, episodes: Array, steps: Array, count: int) -> Array:
    """Return standard normal float64 (N, count) for one step of N episodes (Box-Muller)."""
    xp = get_array_namespace(streams)
    step_streams = hash_splitmix64(hash_splitmix64(streams + episodes) + steps)[:, None]
    counters = xp.arange(count, device=streams.device)
    radius_uniforms, angle_uniforms = (
        (xp.astype(random_integers, xp.float64) + 0.5) / 2**RANDOM_BIT_COUNT
        for random_integers in sample_integer_pair(step_streams, counters)
    )
    return xp.sqrt(-2 * xp.log(radius_uniforms)) * xp.cos(2 * math.pi * angle_uniforms)
