"""Converts camera trajectories in a world to clips, whose frames are rendered on first use."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clip_identity import ClipIdentity
from egoview.core.data.clips import Clips
from egoview.core.data.frames import Frames
from egoview.core.data.world import World

RENDERED_CLIP_FPS = 10.0


def render_clips(
    world: World,
    scenes: NDArray,
    trajectories: Sequence[NDArray] | NDArray,
    size: tuple[int, int],
    fov: float,
    commands: NDArray | None = None,
    *,
    is_seen_by_scene: bool = False,
) -> Clips:
    """Return one clip per trajectory.

    Args:
        world: The world to render.
        scenes: (C,) the scene of each clip.
        trajectories: The poses (T, pose_width) of each clip, whose lengths T may differ.
        size: (height, width) of a frame.
        fov: The horizontal field of view in degrees.
        commands: (F, action_width) the command at each frame. By default the executed moves.
        is_seen_by_scene: See `Clips`.
    """
    embodiment = world.embodiment
    frame_counts = np.array([len(trajectory) for trajectory in trajectories])
    poses, frame_scenes = np.concatenate(trajectories), scenes.repeat(frame_counts)
    clip_ends = frame_counts.cumsum()
    if commands is None:
        commands = embodiment.compute_actions(poses, np.roll(poses, -1, axis=0))
        commands[clip_ends - 1] = 0
    frame_numbers = np.arange(len(poses)) - (clip_ends - frame_counts).repeat(frame_counts)
    names, hashes = world.names, world.hashes or world.names
    unique_scenes, unique_indices = np.unique(scenes, return_inverse=True)
    scene_hashes = world.select(unique_scenes).get_scene_hashes()
    render_frames = partial(_render_frames, world, frame_scenes, poses, size, fov)
    return Clips(
        Frames.from_cached_function(render_frames, len(poses), size),
        frame_counts,
        times=frame_numbers / RENDERED_CLIP_FPS,
        cameras=embodiment.get_cameras(frame_scenes, poses),
        commands=commands,
        gaps=np.zeros(len(poses), bool),
        command_names=embodiment.layout.action_names,
        names=[names[scene] for scene in scenes],
        hashes=[hashes[scene] for scene in scenes],
        classes=world.classes,
        labels=world.labels[scenes],
        kind=world.kind,
        source={**world.source, "version": world.version, "size": list(size), "fov": fov},
        skipped=world.skipped,
        splits=world.splits[frame_scenes],
        content_hashes=[
            [hashes[scene], *scene_hashes[unique_index]]
            for scene, unique_index in zip(scenes, unique_indices, strict=True)
        ],
        is_seen_by_scene=is_seen_by_scene,
        identity=ClipIdentity(
            world=world.select(scenes),
            relations=world.scene_index.relations,
            dataset_hashes=world.scene_index.dataset_hashes,
        ),
    )


def _render_frames(
    world: World,
    scenes: NDArray,
    poses: NDArray,
    size: tuple[int, int],
    fov: float,
    frame_indices: NDArray,
) -> NDArray:
    return world.to(None).render(scenes[frame_indices], poses[frame_indices], size, fov)
