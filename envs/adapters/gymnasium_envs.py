"""The registered Gymnasium environments. docs/environments.md is their full reference."""

from typing import Any

from egoview.core.arrays import Array, NDArray
from egoview.core.data.world import World
from egoview.envs.adapters.gymnasium_base import (
    SimulatorAdapter,
    SimulatorEnv,
    SimulatorVectorEnv,
)
from egoview.envs.simulators.exploration import ExplorationSimulator
from egoview.envs.simulators.recognition import RecognitionSimulator
from egoview.envs.tasks.recognition_config import RecognitionConfig

RECOGNITION_METADATA = {"render_modes": ["rgb_array"], "render_fps": 2}
VIDEO_METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}


class _RecognitionAdapter(SimulatorAdapter[RecognitionSimulator]):
    setting_consumers = (RecognitionSimulator, RecognitionConfig.resolve)

    def _create_simulator(
        self, num_envs: int, world: World, **settings: Any
    ) -> RecognitionSimulator:
        record_poses = self.render_mode is not None
        simulator = RecognitionSimulator(num_envs, world, record_poses, **settings)
        self.settings = simulator.config
        self.moves = simulator.config.moves
        return simulator


class _ExplorationAdapter(SimulatorAdapter[ExplorationSimulator]):
    setting_consumers = (ExplorationSimulator,)

    def _create_simulator(
        self, num_envs: int, world: World, **settings: Any
    ) -> ExplorationSimulator:
        return ExplorationSimulator(num_envs, world, **settings)


class RecognitionEnv(_RecognitionAdapter, SimulatorEnv[RecognitionSimulator]):
    """Active recognition: choose a few views (glimpses) of a scene, and predict its class.

    `reset` returns the first glimpse of a random labeled scene. Each of the next `glimpses - 1`
    steps returns another. The following step ignores its move, rewards a correct answer with 1,
    and terminates.

    The action is `MultiDiscrete([moves, classes])`: an index into `moves`, and the current answer.
    The observation is a dict:

    - `image`: uint8 (height, width, 3), or with an `encoder`, `features`: float32 (D,).
    - `move`: the move as executed, after limits and collisions.
    - `motion`: (x, y, z, yaw, pitch, roll) of the camera in its previous axes, angles in radians.
    - `body`: the elevation in degrees, and the number of glimpses taken.

    `info` holds the ground truth, which an agent must not use: `label`, `scene` and `pose`.

    Args:
        world: A `World`. `gymnasium.make` also takes what `open_world` takes, with a `split`.
        render_mode: "rgb_array" or None.
        glimpses: Number of glimpses per episode. By default 3.
        size: Side of a glimpse in pixels, or (height, width). By default 64.
        fov: Horizontal field of view in degrees. By default 60.
        grid: Viewpoint grid, as (azimuths, elevations) or "12x3". The default depends on the world.
        window: Block of the grid that one move can reach. By default 5x5, and 7x3 in rooms.
        stride: Length of a walking step in meters, in rooms. By default 1.
        azimuth_limits: (low, high) in degrees, which the grid spans. By default azimuth wraps.
        elevation_limits: (low, high) in degrees. By default rows are up to 30 degrees apart.
        reward: "final", or "each" to reward every correct answer.
        history: Stack the episode's observations along a first axis, padded with zeros.
        depth: Add the observation `depth`. See `World.render_layers`.
        masks: Add the instance segmentation `masks`.
        encoder: A torch module, or in `gymnasium.make` what `load_encoder` takes. A frozen copy of
            it is run.
        classifier: A module from images to class logits, or in `gymnasium.make` a run directory.
            The environment then answers from the summed logits, the action is `Discrete(moves)`,
            and the observation includes `belief`.

    Attributes:
        settings: The resolved `RecognitionConfig`.
        moves: (M, 2) changes of azimuth and elevation in degrees, or in rooms (M, 3) as (step,
            turn, tilt).
    """

    metadata = RECOGNITION_METADATA

    def action_masks(self) -> NDArray:
        """Return bool (moves + classes,): False for a move that a limit or an obstacle shortens."""
        return self.simulator.compute_action_masks()[0]


class RecognitionVectorEnv(_RecognitionAdapter, SimulatorVectorEnv[RecognitionSimulator]):
    """A vectorized `RecognitionEnv`, whose step is a few array operations."""

    metadata = RECOGNITION_METADATA

    def action_masks(self) -> Array:
        """Return bool (num_envs, moves + classes), each row as `RecognitionEnv.action_masks`."""
        return self.simulator.to_output_array(self.simulator.compute_action_masks())


class VideoEnv(_ExplorationAdapter, SimulatorEnv[ExplorationSimulator]):
    """Exploration: move a camera with continuous motor commands, with a novelty reward.

    The reward is 1 on first entering a cell: 30 by 30 degrees of view direction, or in rooms half
    a meter square with one of eight headings. An episode is truncated, and never terminates.

    The action is a `Box` of the world's `move_names`, clipped to `fastest`: changes of (azimuth,
    elevation) in degrees, or in rooms (step, turn, tilt) in meters and degrees. The observation is
    that of `RecognitionEnv`, except that `body` is the elevation and a collision flag. `info` also
    holds the clipped `command`.

    Args:
        world: As in `RecognitionEnv`, and so are `render_mode`, `size`, `fov`, `encoder`, `depth`
            and `masks`.
        max_episode_steps: The length of an episode. In `gymnasium.make`, by default 200.
        fastest: The maximum magnitude of each component of a command. The default depends on the
            world.
        elevation_limits: (low, high) in degrees. By default (-45, 15) in rooms, and none elsewhere.
        actuation_noise: Each component of a command is multiplied by 1 plus Gaussian noise with
            this standard deviation.
        odometry_noise: The same for each component of the reported `move` and `motion`.
    """

    metadata = VIDEO_METADATA


class VideoVectorEnv(_ExplorationAdapter, SimulatorVectorEnv[ExplorationSimulator]):
    """A vectorized `VideoEnv`, whose step is a few array operations and one renderer call."""

    metadata = VIDEO_METADATA
