"""Detecting the commands that are absolute position targets, and not rates or displacements."""

from collections.abc import Mapping

import numpy as np

from egoview.core.arrays import NDArray
from egoview.envs.recordings.camera_names import split_words

RATE_WORDS = frozenset(
    {"vel", "velocity", "velocities", "speed", "twist", "vx", "vy", "vz", "throttle", "steering"}
    | {"delta", "rel", "relative", "eff", "effort", "force", "torque", "tau"}
)
POSITION_WORDS = frozenset({"pos", "qpos", "position", "positions"})
MAX_TRACKING_ERROR = 0.3
"""A state tracks a command if their RMS difference is below this fraction of the command's RMS."""


def _is_rate_name(name: str) -> bool:
    """Return whether `name` is that of a velocity, a displacement or an effort."""
    return not RATE_WORDS.isdisjoint(split_words(name))


def find_target_commands(
    commands: Mapping[str, NDArray], states: Mapping[str, NDArray]
) -> frozenset[str]:
    """Return the names of the `commands` (R,) that are position targets.

    A target has a name such as "elbow.pos", or one of the measured `states` (R,) tracks it.
    """
    names = [name for name in commands if not _is_rate_name(name)]
    positions = [values for name, values in states.items() if not _is_rate_name(name)]
    tracked_names = {
        name for name in names if any(is_tracked(commands[name], state) for state in positions)
    }
    # The state of a gripper that holds an object stops short of its target.
    if len(positions) == len(names) < 2 * len(tracked_names):
        return frozenset(names)
    named_targets = {name for name in names if POSITION_WORDS.intersection(split_words(name)[-1:])}
    return frozenset(tracked_names | named_targets)


def is_tracked(command: NDArray, state: NDArray) -> bool:
    """Return whether a measured `state` stays close to a `command` of the same shape."""
    is_finite = np.isfinite(command - state)
    error = np.linalg.norm((command - state)[is_finite])
    return bool(error < MAX_TRACKING_ERROR * np.linalg.norm(command[is_finite]))
