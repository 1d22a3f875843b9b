"""`egoview record`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from egoview.core.data.class_names import interleave_by_label
from egoview.core.data.scene_splits import DUPLICATE_SPLIT
from egoview.core.errors import UsageError
from egoview.core.training.run_directory import validate_output_path
from egoview.core.validation import PathLike, Size, validate_image_size, validate_int
from egoview.envs.video.options import ClipCameraOptions
from egoview.envs.worlds.options import WorldOrPath
from egoview.scripts.commands.base import PYTHON_ONLY, REQUIRED_FLAG, command

if TYPE_CHECKING:
    from egoview.core.data.clips import Clips

DEFAULT_CLIP_COUNT = 20
DEFAULT_FRAME_SIZE = 128
DEFAULT_FOV = 60


@dataclass(frozen=True)
class RecordCommand(ClipCameraOptions):
    """Render egocentric video in a world, and write it with a log of the ego-motion.

    Attributes:
        world: The dataset: a directory of panoramas, meshes or object views, or the built-in toys,
            rooms or room-panoramas. In Python, also an environment or a vector environment, which
            has its own settings.
        out: A new directory, for an MP4 file and a CSV log per clip. In Python, it is optional.
        policy: Acts in an environment: a function of the observation, or any object with a
            `predict` method. By default the actions are random. In a world, the camera follows
            generated trajectories instead.
        steps: The number of steps in each clip, or of the environment.
        clips: The number of clips, in random scenes of each class in turn. By default 20.
        size: The side of a frame in pixels. By default 128.
        split: The split that the scenes come from. By default all, and each clip keeps its scene's
            split.
        seed: Selects the scenes and the camera trajectories.
    """

    world: WorldOrPath | gym.Env | gym.vector.VectorEnv
    out: PathLike | None = field(default=None, metadata=REQUIRED_FLAG)
    _: KW_ONLY
    policy: object = field(default=None, metadata=PYTHON_ONLY)
    steps: int = 100
    clips: int | None = None
    size: Size | None = None
    split: str | None = None
    seed: int = 0


@command(RecordCommand)
def record(options: RecordCommand) -> "Clips":
    """Record clips.

    Returns:
        The clips, with their poses and motor commands.

    Raises:
        UsageError: An option is invalid or does not apply to `world`, or `out` is in use.
        DataError: The dataset cannot be read.
    """
    from egoview.envs.video.rollout_recorder import record_rollout

    step_count = validate_int("steps", options.steps)
    seed = validate_int("seed", options.seed, minimum=0)
    if options.out is not None:
        validate_output_path(options.out)
    if isinstance(options.world, gym.Env | gym.vector.VectorEnv):
        _reject_world_options(options)
        clips = record_rollout(options.world, options.policy, step_count, seed)
    elif options.policy is not None:
        raise UsageError(
            'policy requires an environment, such as gym.make("egoview/EgoVideo-v0"), '
            f"got world={options.world}"
        )
    else:
        clips = _render_scripted_clips(options.world, options, step_count + 1, seed)
    return clips if options.out is None else _write_clips(clips, options.out)


def _reject_world_options(options: RecordCommand) -> None:
    camera_options = {
        "clips": options.clips,
        "size": options.size,
        "fov": options.fov,
        "split": options.split,
    }
    names = [name for name, value in camera_options.items() if value is not None]
    names += options.get_data_keywords()
    if names:
        raise UsageError(
            "an environment has its own world and camera, so it takes only policy, steps and seed, "
            f"got {', '.join(names)}"
        )


def _render_scripted_clips(
    data: WorldOrPath, options: RecordCommand, frame_count: int, seed: int
) -> "Clips":
    from egoview.envs.formats.videos import MAX_FRAME_COUNT
    from egoview.envs.video.trajectories import generate_scripted_clips
    from egoview.envs.worlds.loading import open_world

    world = open_world(data, options.split or "all", seed=seed, **options.get_data_keywords())
    scene_indices = np.random.default_rng(seed).permutation(len(world))
    scene_indices = scene_indices[interleave_by_label(world.labels[scene_indices].tolist())]
    scene_indices = scene_indices[world.splits[scene_indices] != DUPLICATE_SPLIT]
    clip_count = min(DEFAULT_CLIP_COUNT, len(world)) if options.clips is None else options.clips
    clip_count = validate_int("clips", clip_count, maximum=MAX_FRAME_COUNT)
    size = validate_image_size(DEFAULT_FRAME_SIZE if options.size is None else options.size)
    fov = DEFAULT_FOV if options.fov is None else options.fov
    scene_indices = np.resize(scene_indices, clip_count)
    return generate_scripted_clips(world, scene_indices, frame_count, size, fov, seed)


def _write_clips(clips: "Clips", output_path: PathLike) -> "Clips":
    """Write `clips`, and return a copy whose source names the output directory."""
    from egoview.envs.recordings.manifest import write_recording
    from egoview.envs.video.clip_rendering import RENDERED_CLIP_FPS

    height, width = clips.frames.shape[1:3]
    if height % 2 or width % 2:
        raise UsageError(f"size must be even for browsers to play the video, got {(height, width)}")
    output_directory = validate_output_path(output_path, clips.source.get("data"))
    write_recording(clips, output_directory, RENDERED_CLIP_FPS)
    return clips.replace(source={**clips.source, "out": str(output_directory)})
