"""The active recognition task, as pure functions of a batched state.

The functions run on NumPy arrays and torch tensors, and never branch on the data. The environments
are thin wrappers around them, and the trainers call them directly.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from egoview.core.arrays import Array, get_array_namespace
from egoview.core.data.world import World
from egoview.core.errors import DataError
from egoview.envs.tasks.counter_rng import hash_splitmix64, sample_integer_pair, scale_to_range
from egoview.envs.tasks.motion_models import (
    ArrayConverter,
    ContinuousMotionModel,
    Transition,
    create_motion_model,
)
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.envs.tasks.state_tree import merge_states

# The columns of the `body` observation.
BODY_ELEVATION_INDEX = 0
BODY_GLIMPSE_COUNT_INDEX = 1
BODY_OBSERVATION_SIZE = 2


class RecognitionState(NamedTuple):
    """The state of N episodes. Each array has N rows.

    Attributes:
        stream: The hashed seed of each sub-environment.
        episode: The number of episodes started since that seed, not counting this one.
        scene: The scene index.
        glimpse_count: The number of glimpses taken, from 1 to `config.glimpses`.
        done: True after an episode's last step.
        transition: The last move's result, which includes the current location and pose.
    """

    stream: Array
    episode: Array
    scene: Array
    glimpse_count: Array
    done: Array
    transition: Transition


def validate_classes(world: World) -> None:
    """Raise DataError unless `world` has at least two classes and a labeled scene."""
    if len(world.classes) >= 2 and (world.labels >= 0).any():
        return
    actual = f"one class, {world.classes[0]}" if len(world.classes) == 1 else "no labels"
    raise DataError(
        f"{world.title}: found {len(world):,} scenes and {actual}. "
        "Recognition needs at least two classes: put the scenes in one directory per class, "
        "or list them in a CSV file with the columns file and label."
    )


class RecognitionTask:
    """Take `config.glimpses` glimpses of a labeled scene, and predict its class.

    Attributes:
        labels: (scenes,) class indices, with -1 for an unlabeled scene.
        labeled_scene_indices: The scenes from which episodes are sampled uniformly.
        stay_move_index: The move index that keeps the pose, which equals the number of moves.
        xp: The array namespace of the task's arrays.
    """

    def __init__(self, world: World, config: RecognitionConfig) -> None:
        validate_classes(world)
        self.config = config
        self.motion_model = create_motion_model(world, config)
        self.labels: Array = world.labels
        self.labeled_scene_indices: Array = np.flatnonzero(world.labels >= 0)
        self.stay_move_index = len(config.moves)
        self.xp = get_array_namespace(self.labels)
        self._elevation_column = world.embodiment.layout.elevation_column

    def __getstate__(self) -> dict[str, object]:
        """Omit `xp`, because a module cannot be pickled or copied."""
        return {name: value for name, value in vars(self).items() if name != "xp"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.xp = get_array_namespace(self.labels)

    def convert_arrays(self, to_array: ArrayConverter, device_world: World | None = None) -> Self:
        """Return a copy for another array type, such as tensors on the GPU of `device_world`."""
        task = copy.copy(self)
        task.motion_model = self.motion_model.convert_arrays(to_array, device_world)
        task.labels = to_array(self.labels)
        task.labeled_scene_indices = to_array(self.labeled_scene_indices)
        task.xp = get_array_namespace(task.labels)
        return task

    def with_scenes(self, labeled_scene_indices: Array) -> Self:
        """Return a copy that samples only these scenes. A repeated index is sampled more often."""
        task = copy.copy(self)
        task.labeled_scene_indices = labeled_scene_indices
        return task

    def with_continuous_motion(self, world: World) -> Self:
        """Return a copy of a grid task that allows any pose, but still samples grid starts."""
        task = copy.copy(self)
        task.motion_model = ContinuousMotionModel(world, self.config, self.motion_model.as_grid())
        return task

    def sample_starts(
        self, streams: Array, episodes: Array, scenes: Array | None = None
    ) -> tuple[Array, Array]:
        """Return each episode's scene, sampled unless `scenes` is given, and initial location."""
        scene_integers, location_integers = sample_integer_pair(streams, episodes)
        if scenes is None:
            candidates = self.labeled_scene_indices
            scenes = candidates[scale_to_range(scene_integers, candidates.shape[0])]
        return scenes, self.motion_model.sample_locations(scenes, location_integers)

    def create_state(
        self, streams: Array, episodes: Array, scenes: Array, locations: Array
    ) -> RecognitionState:
        """Return the state at the first glimpse."""
        zeros = self.xp.zeros_like(scenes)
        transition = self.motion_model.apply_action(
            self.xp, scenes, locations, zeros + self.stay_move_index
        )
        return RecognitionState(streams, episodes, scenes, zeros + 1, zeros > 0, transition)

    def start_episodes(self, scenes: Array, locations: Array) -> RecognitionState:
        """Return the initial state of episodes that are never passed to `restart_episodes`."""
        # Only a restart reads `stream` and `episode`, so any array of the right shape will do.
        return self.create_state(scenes, scenes, scenes, locations)

    def reset(self, seeds: Array) -> RecognitionState:
        """Return the initial state of the first episode of each int64 seed."""
        streams, episodes = hash_splitmix64(seeds), self.xp.zeros_like(seeds)
        return self.create_state(streams, episodes, *self.sample_starts(streams, episodes))

    def advance(self, state: RecognitionState, move_indices: Array) -> RecognitionState:
        """Return the next state. After the last glimpse, the move is ignored and `done` is set."""
        xp = self.xp
        is_last = state.glimpse_count == self.config.glimpses
        move_indices = xp.where(is_last, self.stay_move_index, move_indices)
        transition = self.motion_model.apply_action(
            xp, state.scene, state.transition.location, move_indices
        )
        glimpse_count = state.glimpse_count + ~is_last
        return RecognitionState(
            state.stream, state.episode, state.scene, glimpse_count, is_last, transition
        )

    def step(
        self, state: RecognitionState, move_indices: Array, answers: Array
    ) -> tuple[RecognitionState, Array]:
        """Return the next state and bool rewards (N,). A finished episode ignores its action."""
        next_state = self.advance(state, move_indices)
        is_scored = ~state.done if self.config.reward == "each" else ~state.done & next_state.done
        return next_state, is_scored & (answers == self.labels[state.scene])

    def restart_episodes(self, state: RecognitionState, env_mask: Array) -> RecognitionState:
        """Start the next episode in each sub-environment where `env_mask` is True."""
        episodes = state.episode + env_mask
        starts = self.sample_starts(state.stream, episodes)
        return merge_states(env_mask, self.create_state(state.stream, episodes, *starts), state)

    def observe_body(self, state: RecognitionState) -> Array:
        """Return the `body` observation, float32 (N, 2): elevation in degrees, glimpse count."""
        xp = self.xp
        elevations = xp.astype(state.transition.pose[:, self._elevation_column], xp.float32)
        return xp.stack([elevations, xp.astype(state.glimpse_count, xp.float32)], axis=-1)
