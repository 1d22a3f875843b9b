"""Generates smooth random camera trajectories in any world, and clips that follow them."""

from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips
from egoview.core.data.embodiment import Embodiment
from egoview.core.data.world import World
from egoview.core.validation import validate_fov, validate_int
from egoview.envs.formats.videos import MAX_FRAME_COUNT
from egoview.envs.tasks.counter_rng import (
    hash_splitmix64,
    sample_integer_pair,
    sample_normal,
    split_into_unit_pair,
)
from egoview.envs.video.clip_rendering import render_clips

SIGNAL_COUNT = 3
WAVES_PER_SIGNAL = 2
WAVE_COUNT = SIGNAL_COUNT * WAVES_PER_SIGNAL
WAVE_PERIOD_RANGE = (18, 60)
"""The shortest and the longest period of a control signal's sine waves, in frames."""
RAY_ANGLES = np.array([0.0, -25, 25, -55, 55, -90, 90])
"""The directions in which a walking camera measures clearance, in degrees from its heading."""
FRONT_RAY_COUNT = 3
RAY_LENGTH = 2.0
"""In meters."""
BRAKING_DISTANCE = 0.9
"""In meters."""


class ControlSignals(NamedTuple):
    """Smooth random inputs that drive N trajectories of T frames.

    Attributes:
        turns: (T, N) in [-1, 1], which vary the turn rate.
        elevations: (T, N) in degrees.
        speeds: (T, N) in [-1, 1], which vary the walking speed.
        drifts: (N,) the mean turn rate without walking, as a fraction of the maximum.
    """

    turns: NDArray
    elevations: NDArray
    speeds: NDArray
    drifts: NDArray


def generate_scripted_clips(
    world: World, scenes: NDArray, length: int, size: tuple[int, int], fov: float, seed: int
) -> Clips:
    """Return a clip of `length` frames for each of `scenes`.

    If `scenes` cycles through its distinct values more than once, each cycle has new trajectories.
    """
    validate_int("length", length, minimum=2)
    validate_int("the number of frames", len(scenes) * length, 2, MAX_FRAME_COUNT)
    repeat_indices = np.arange(len(scenes)) // len(np.unique(scenes))
    seed = validate_int("seed", seed, minimum=0)
    trajectories = generate_trajectories(world, scenes, length, seed, repeat_indices)
    return render_clips(world, scenes, trajectories, size, validate_fov(fov), is_seen_by_scene=True)


def generate_trajectories(
    world: World, scenes: NDArray, length: int, seed: int, repeat_indices: NDArray
) -> NDArray:
    """Return poses (N, length, pose_width). Each depends only on scene, seed and repeat index."""
    embodiment = world.embodiment
    streams = hash_splitmix64(hash_splitmix64(np.full(len(scenes), seed)) + world.ids[scenes])
    pose_integers, _ = sample_integer_pair(streams, repeat_indices)
    initial_poses = embodiment.sample_initial_poses(scenes, split_into_unit_pair(pose_integers))
    signals = _sample_control_signals(embodiment, streams, repeat_indices, length)
    generate = _generate_walks if embodiment.layout.can_walk else _generate_rotations
    return generate(embodiment, scenes, initial_poses, signals)


def _sample_control_signals(
    embodiment: Embodiment, streams: NDArray, repeat_indices: NDArray, length: int
) -> ControlSignals:
    """Each signal is the mean of sine waves with random periods and phases."""
    noise = sample_normal(streams, repeat_indices, 0 * repeat_indices, 2 * WAVE_COUNT + 1)
    period_noise, phases, drift_noise = np.split(noise, [WAVE_COUNT, 2 * WAVE_COUNT], axis=1)
    periods = np.interp(np.tanh(period_noise), (-1, 1), WAVE_PERIOD_RANGE)
    waves = np.sin(2 * np.pi * (np.arange(length)[:, None, None] / periods + phases))
    signals = waves.reshape(length, -1, SIGNAL_COUNT, WAVES_PER_SIGNAL).mean(axis=3)
    turns, tilts, speeds = np.moveaxis(signals, 2, 0)
    elevations = np.mean(embodiment.tilt_range) + 0.3 * np.ptp(embodiment.tilt_range) * tilts
    return ControlSignals(turns, elevations, speeds, np.copysign(0.25, drift_noise.ravel()))


def _generate_rotations(
    embodiment: Embodiment, scenes: NDArray, initial_poses: NDArray, signals: ControlSignals
) -> NDArray:
    """Pan at a varying rate, and reverse direction at the ends of the azimuth range."""
    layout, length = embodiment.layout, len(signals.turns)
    turns = embodiment.max_command[layout.turn_column] * (signals.drifts + 0.35 * signals.turns)
    azimuths = initial_poses[:, layout.azimuth_column] + np.cumsum(turns, axis=0)
    if embodiment.azimuth_range:
        low, high = embodiment.azimuth_range
        span = max(high - low, 1e-9)
        azimuths = high - np.abs((azimuths - low) % (2 * span) - span)
    targets = np.stack([azimuths.T, signals.elevations.T], axis=-1).reshape(-1, layout.pose_width)
    # A null action maps each target to the nearest valid pose.
    poses = embodiment.apply_action(scenes.repeat(length), targets, 0 * targets)
    return poses.reshape(-1, length, layout.pose_width)


def _generate_walks(
    embodiment: Embodiment, scenes: NDArray, poses: NDArray, signals: ControlSignals
) -> NDArray:
    """Follow the signals, but slow down and steer toward free space near obstacles."""
    layout, ray_count = embodiment.layout, len(RAY_ANGLES)
    assert layout.step_column is not None
    max_step = embodiment.max_command[layout.step_column]
    max_turn = embodiment.max_command[layout.turn_column]
    rays = np.tile(layout.make_actions(step=RAY_LENGTH, turn=RAY_ANGLES, tilt=0), (len(scenes), 1))
    poses[:, layout.elevation_column] = signals.elevations[0]
    trajectory = [poses]
    steps, turns = np.zeros(len(scenes)), np.zeros(len(scenes))
    for turn_signals, elevations, speed_signals in zip(
        signals.turns[1:], signals.elevations[1:], signals.speeds[1:], strict=True
    ):
        ray_starts = poses.repeat(ray_count, axis=0)
        ray_ends = embodiment.apply_action(scenes.repeat(ray_count), ray_starts, rays)
        ray_actions = embodiment.compute_actions(ray_starts, ray_ends)
        clearances = ray_actions[:, layout.step_column].reshape(-1, ray_count)
        front_clearances = np.minimum(
            clearances[:, 0], 0.3 + clearances[:, :FRONT_RAY_COUNT].min(axis=1)
        )
        # The current turn reinforces itself, or the camera would oscillate in a corner.
        clearance_imbalances = (clearances * np.sign(RAY_ANGLES)).sum(axis=1) / RAY_LENGTH
        directions = np.sign(clearance_imbalances + 0.25 * turns + 0.1 * turn_signals)
        proximities = (1 - front_clearances / (0.7 * RAY_LENGTH)).clip(0, 1)
        target_turns = max_turn * (
            0.5 * proximities * directions + 0.3 * (1 - proximities) * turn_signals
        )
        brake_factors = ((front_clearances - 0.15) / BRAKING_DISTANCE).clip(0, 1)
        target_steps = max_step * (0.5 + 0.25 * speed_signals) * brake_factors
        # Exponential smoothing limits the acceleration.
        turns += 0.3 * (target_turns - turns)
        steps += 0.4 * (target_steps - steps)
        tilts = elevations - poses[:, layout.elevation_column]
        actions = layout.make_actions(step=steps, turn=turns, tilt=tilts)
        poses = embodiment.apply_action(scenes, poses, actions)
        trajectory.append(poses)
    return np.stack(trajectory, axis=1)
