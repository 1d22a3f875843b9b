"""`Trainer`: from a world and options to trained agents in run directories."""

import copy
import math
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from egoview.agents.agent import Agent
from egoview.agents.policies.base import Policy
from egoview.agents.policies.passive import RandomPolicy
from egoview.agents.policies.ppo import PPOPolicy
from egoview.agents.policies.registry import PolicyLike, resolve_policy
from egoview.agents.training.augmentation import GlimpseAugmentation
from egoview.agents.training.data_module import AgentDataModule, SplitData
from egoview.agents.training.options import DEFAULT_BATCH_SIZE, TrainOptions
from egoview.agents.training.policy_fitting import AgentFitContext, fit_calibration
from egoview.agents.training.ppo_trainer import PPOTrainer
from egoview.agents.training.splits import sample_scenes_per_class, select_training_splits
from egoview.agents.training.staged_trainer import StagedTrainer
from egoview.agents.training.stages import (
    AgentHyperparameters,
    PolicyTrainer,
    StageCache,
    StageContext,
    run_stages,
)
from egoview.core.data.leakage import describe_world_content
from egoview.core.data.seen_data import SeenContent, SeenData
from egoview.core.data.world import World
from egoview.core.formatting import format_option
from egoview.core.runtime.devices import explain_out_of_memory, fork_seeded_rng, select_device
from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.training.checkpoints import CheckpointManager
from egoview.core.training.frozen_encoder import FrozenEncoder
from egoview.core.training.metric_logger import MetricLogger, TrainingHistory
from egoview.core.training.options import Budget
from egoview.core.training.run_config import RunDescription, SeenRecord, build_training_record
from egoview.core.training.run_directory import save_run
from egoview.envs.sensors.view_cache_factory import open_view_cache
from egoview.envs.tasks.motion_models import create_motion_model
from egoview.envs.tasks.recognition import RecognitionTask
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.representations.encoders.finetuning import has_trainable_parameters
from egoview.representations.encoders.provenance import (
    collect_encoder_seen_data,
    get_encoder_provenance,
)
from egoview.representations.loading import (
    get_encoder_config,
    prepare_encoder_for_training,
    resolve_image_size,
)

logger = get_logger(__name__)

POLICY_TRAINERS: dict[type[Policy], PolicyTrainer] = {
    Policy: StagedTrainer(),
    PPOPolicy: PPOTrainer(),
}
"""The algorithm for each policy class. A subclass gets that of its nearest listed base."""

# The default budget, with a trainable encoder and with a frozen one.
DEFAULT_EPOCH_COUNT = 8
DEFAULT_STEP_RANGE = (2000, 12000)
FROZEN_DEFAULT_STEPS_PER_SCENE = 2
FROZEN_DEFAULT_STEP_RANGE = (400, 4000)


class Trainer:
    """Trains any number of agents on one world, with the same encoder, seed and budget.

    Args:
        world: The dataset, with all its splits.
        options: The training options. `options.agent` is not read: `train_agent` takes the policy.

    Attributes:
        train_world: The scenes that are trained on.
        val_world: The validation scenes, or None if there are no labeled ones.
        settings: The resolved settings of the environment.
        hyperparameters: The budget and the batch size, with their defaults resolved.
    """

    def __init__(self, world: World, options: TrainOptions) -> None:
        self.world = world
        self.options = options
        self.device = select_device(options.device)
        self.train_world, self.val_world = select_training_splits(world)
        if options.scenes_per_class is not None:
            self.train_world = sample_scenes_per_class(
                self.train_world, options.scenes_per_class, options.seed
            )
        size = resolve_image_size(options.encoder, options.size, self.train_world)
        env_settings = options.get_env_settings()
        env_settings["size"] = size
        self.settings = RecognitionConfig.resolve(self.train_world, **env_settings)
        self._fov = world.compute_effective_fov(self.settings.size, self.settings.fov, options.fov)
        with fork_seeded_rng(options.seed, self.device):
            self._initial_encoder, self._feature_dim = prepare_encoder_for_training(
                options.encoder, size, options.finetune
            )
        self._is_encoder_trainable = has_trainable_parameters(self._initial_encoder)
        batch_size = options.batch or DEFAULT_BATCH_SIZE
        budget = options.budget
        if budget.is_unlimited:
            budget = self._compute_default_budget(batch_size)
        self.hyperparameters = AgentHyperparameters(budget, batch_size, options.rate_factor)
        self._data: AgentDataModule | None = None

    @property
    def budget(self) -> Budget:
        """The budget of each agent."""
        return self.hyperparameters.budget

    def validate_policy(
        self, policy: PolicyLike, distributed: DistributedContext = SINGLE_PROCESS
    ) -> type[Policy]:
        """Return the class of `policy`, after checking that it can be trained with these options.

        Raises:
            UsageError: `policy` is unknown, does not support the options, or returns bad scores.
        """
        policy_class = resolve_policy(policy)
        _get_policy_trainer(policy_class).validate_options(self.options, distributed)
        self.build_agent(policy_class, self._initial_encoder)
        return policy_class

    @explain_out_of_memory(
        lambda: f"{format_option('batch')} or {format_option('size')}, or use a smaller encoder"
    )
    def train_agent(
        self,
        policy: PolicyLike,
        output_directory: Path,
        checkpoints: CheckpointManager | None = None,
        *,
        distributed: DistributedContext = SINGLE_PROCESS,
        stage_cache: StageCache | None = None,
    ) -> Agent:
        """Train an agent, fit and calibrate it, and save it as a run.

        Args:
            policy: A policy's name or class.
            output_directory: The run directory to write.
            checkpoints: Saves checkpoints, and holds any checkpoint to resume from.
            distributed: The processes that train together.
            stage_cache: Reuses stages between calls on this trainer. See `run_stages`.

        Returns:
            The agent, in evaluation mode. Its `run` attribute is the saved run.
        """
        policy_class = self.validate_policy(policy, distributed)
        trained_class = RandomPolicy if policy_class.shares_recogniser else policy_class
        specs = _get_policy_trainer(trained_class).build_stage_specs(
            trained_class, self.options, self._is_encoder_trainable
        )
        data = self.prepare_data(distributed)
        with closing(MetricLogger(output_directory, distributed)) as metric_logger:
            context = StageContext(
                data=data,
                build_agent=partial(self.build_agent, trained_class),
                hyperparameters=self.hyperparameters,
                metric_logger=metric_logger,
                checkpoints=checkpoints,
                distributed=distributed,
            )
            result = run_stages(specs, context, stage_cache)
        agent = result.agent
        if policy_class.shares_recogniser:
            agent = self.build_agent(policy_class, result.agent.encoder)
            agent.recogniser = result.agent.recogniser
        agent.eval().requires_grad_(False)
        with torch.no_grad(), fork_seeded_rng(self.options.seed, self.device):
            agent.policy.fit(AgentFitContext(agent, result.data, not self._is_encoder_trainable))
            agent.calibration = fit_calibration(agent, result.data)
        distributed.broadcast_buffers(agent)
        own_data = SeenData(
            describe_world_content(self.train_world),
            SeenContent() if self.val_world is None else describe_world_content(self.val_world),
        )
        encoder_data = collect_encoder_seen_data(agent.encoder)
        seen_data = own_data | encoder_data
        seen_record: SeenRecord = {
            "training": sorted(own_data.training.hashes),
            "validation": sorted(seen_data.validation.hashes),
            "pretraining": sorted(encoder_data.training.hashes),
        }
        description = self._describe_run(policy, agent, result.history, seen_record)
        job = checkpoints.job if checkpoints else None
        agent.run = save_run(
            output_directory, description, agent.state_dict(), job, distributed, seen_data=seen_data
        )
        return agent

    def build_agent(self, policy_class: type[Policy], encoder: nn.Module | None = None) -> Agent:
        """Return a seeded, untrained agent on `encoder`, by default the initial encoder.

        The initial encoder is copied if training would change it.
        """
        if encoder is None:
            encoder = self._initial_encoder
            if self._is_encoder_trainable:
                encoder = copy.deepcopy(encoder)
        with fork_seeded_rng(self.options.seed, self.device):
            classes = self.train_world.classes
            agent = Agent(encoder, self._feature_dim, policy_class, classes, self.settings)
            agent.fov = self._fov
            return agent.move_and_validate(self.device)

    def prepare_data(self, distributed: DistributedContext = SINGLE_PROCESS) -> AgentDataModule:
        """Return the data. The first call fills its caches, before any budget's clock starts."""
        if self._data is not None:
            return self._data
        distributed.log_start(
            logger,
            f"Training on {len(self.train_world):,} scenes of {len(self.train_world.classes)} "
            f"classes, with {len(self.val_world or ()):,} for validation, on {self.device.type}",
        )
        options = self.options
        augmentation = GlimpseAugmentation(
            options.mirror, options.light_jitter, options.pose_jitter
        )
        encoder = None
        if not self._is_encoder_trainable and not augmentation.needs_images:
            encoder = self.build_agent(RandomPolicy).create_frozen_encoder()
        train = self._open_split(self.train_world, encoder)
        val = None if self.val_world is None else self._open_split(self.val_world, encoder)
        if self._should_fill_caches(train):
            train.view_cache.fill()
            if val is not None:
                val.view_cache.fill()
        self._data = AgentDataModule(train, val, options.seed, augmentation)
        return self._data

    def _open_split(self, world: World, encoder: FrozenEncoder | None) -> SplitData:
        task = RecognitionTask(world, self.settings)
        device_world = world.to(self.device)
        view_cache = open_view_cache(device_world, self.settings, task.motion_model, encoder)
        return SplitData(task, view_cache)

    def _should_fill_caches(self, train: SplitData) -> bool:
        """Return False for a run too short to see most views, which renders them on demand."""
        motion_model = train.task.motion_model
        if train.view_cache.is_on_device or not motion_model.is_discrete:
            return True
        sampled_view_count = (self.budget.steps or math.inf) * self.hyperparameters.batch_size
        return sampled_view_count > motion_model.view_count

    def _compute_default_budget(self, batch_size: int) -> Budget:
        if not self._is_encoder_trainable:
            step_count = FROZEN_DEFAULT_STEPS_PER_SCENE * len(self.train_world)
            return Budget(steps=int(np.clip(step_count, *FROZEN_DEFAULT_STEP_RANGE)))
        view_count = create_motion_model(self.train_world, self.settings).view_count
        steps = np.clip(DEFAULT_EPOCH_COUNT * view_count / batch_size, *DEFAULT_STEP_RANGE)
        return Budget(steps=int(steps))

    def _describe_run(
        self, policy: PolicyLike, agent: Agent, history: TrainingHistory, seen_record: SeenRecord
    ) -> RunDescription:
        options, world, train_world = self.options, self.world, self.train_world
        provenance = get_encoder_provenance(self._initial_encoder)
        return {
            "agent": policy if isinstance(policy, str) else f"class {policy.__name__}",
            "encoder": get_encoder_config(agent.encoder, options.encoder),
            "features": agent.dim,
            "classes": train_world.classes,
            "environment": asdict(self.settings),
            "fov": agent.fov,
            "moves": self.settings.moves.tolist(),
            "calibration": asdict(agent.calibration),
            "data": {"source": world.source, "kind": world.kind, "version": world.version},
            "training": build_training_record(
                options,
                budget=self.budget,
                steps=history.steps,
                seconds=history.seconds,
                pretraining_seconds=provenance.training_seconds,
                device_type=self.device.type,
                recipe=options.recipe,
                finetune=options.finetune,
                mirror=options.mirror,
                light_jitter=options.light_jitter,
                pose_jitter=options.pose_jitter,
                scenes_per_class=options.scenes_per_class,
                batch=options.batch,
                pretraining=provenance.config_hash,
            ),
            "seen": seen_record,
        }


def _get_policy_trainer(policy_class: type[Policy]) -> PolicyTrainer:
    return next(POLICY_TRAINERS[base] for base in policy_class.__mro__ if base in POLICY_TRAINERS)
