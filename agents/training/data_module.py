"""The train and validation data of an agent, with their samplers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from egoview.agents.training.augmentation import GlimpseAugmentation
from egoview.agents.training.initial_states import InitialStates, InitialStateSampler
from egoview.core.arrays import ceil_divide
from egoview.core.data.class_names import interleave_by_label
from egoview.core.tensors import copy_to_device
from egoview.core.training.frozen_encoder import FrozenEncoder
from egoview.envs.sensors.view_cache import ViewCache
from egoview.envs.sensors.view_cache_factory import open_feature_cache
from egoview.envs.tasks.recognition import RecognitionTask

EVALUATION_BATCH_SIZE = 256
MAX_EPISODES_PER_VIEW = 2
MAX_EPISODES_PER_SCENE = 48


@dataclass(frozen=True)
class SplitData:
    """One split of a world.

    Attributes:
        task: The recognition task on its scenes, on NumPy arrays.
        view_cache: Its images, or a frozen encoder's features of them.
    """

    task: RecognitionTask
    view_cache: ViewCache

    @property
    def holds_features(self) -> bool:
        return self.view_cache.encoder is not None

    @property
    def caches_all_features(self) -> bool:
        """Whether the features of any view are a table lookup, with no rendering or encoding."""
        return self.holds_features and self.task.motion_model.is_discrete

    def convert_task(self, device: torch.device) -> RecognitionTask:
        """Return a copy of `task` that works on tensors on `device`."""
        to_tensor = partial(copy_to_device, device=device)
        return self.task.convert_arrays(to_tensor, self.view_cache.sensor.device_world)

    def with_features(self, encoder: FrozenEncoder) -> Self:
        """Return a copy that holds `encoder`'s features in place of images."""
        return replace(self, view_cache=open_feature_cache(self.view_cache, encoder))

    def limit_episode_count(self, max_episode_count: int) -> int:
        """Return the number of evaluation episodes, which is at most `max_episode_count`.

        A small split gets fewer, because additional episodes would repeat initial states.
        """
        view_limit = MAX_EPISODES_PER_VIEW * self.task.motion_model.view_count
        scene_limit = MAX_EPISODES_PER_SCENE * len(self.task.labeled_scene_indices)
        return int(min(max_episode_count, view_limit, scene_limit))


@dataclass(frozen=True)
class AgentDataModule:
    """The train split and any validation split, with the seed and the augmentation of a run."""

    train: SplitData
    val: SplitData | None
    seed: int
    augmentation: GlimpseAugmentation

    def create_sampler(
        self, split: SplitData, batch_size: int, stream_name: str, rank: int = 0
    ) -> InitialStateSampler:
        """Return a sampler whose batches are on the same device as the views of `split`.

        `stream_name` and `rank` are part of its seed, so changing a name changes trained weights.
        """
        entropy = [self.seed, *stream_name.encode()]
        if rank > 0:
            entropy.append(rank)
        seed = np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0] >> np.uint64(2)
        device = split.view_cache.world.output_device
        task = split.task
        if device is not None and split.view_cache.is_on_device:
            task = split.convert_task(device)
        return InitialStateSampler(task, batch_size, int(seed))

    def iterate_batches(
        self, split: SplitData, min_episode_count: int, stream_name: str
    ) -> Iterator[InitialStates]:
        """Yield full batches of at least `min_episode_count` states, the same at every call."""
        sampler = self.create_sampler(split, EVALUATION_BATCH_SIZE, stream_name)
        return map(sampler.sample, range(ceil_divide(min_episode_count, EVALUATION_BATCH_SIZE)))

    def with_features(self, encoder: FrozenEncoder) -> Self:
        """Return a copy whose splits hold `encoder`'s features in place of images."""
        train = self.train.with_features(encoder)
        val = None if self.val is None else self.val.with_features(encoder)
        return replace(self, train=train, val=val)

    def limit_train_views(self, max_view_count: float) -> Self:
        """Return a copy with only enough train scenes for `max_view_count` views.

        The scenes are taken from the classes in turn, and every class keeps at least one.
        """
        task = self.train.task
        scenes = task.labeled_scene_indices
        fraction = min(max_view_count / task.motion_model.view_count, 1)
        scene_count = max(round(len(scenes) * fraction), task.labels.max() + 1)
        order = interleave_by_label(task.labels[scenes].tolist())
        train = replace(self.train, task=task.with_scenes(scenes[order[:scene_count]]))
        return replace(self, train=train)
