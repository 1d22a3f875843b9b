"""The training algorithm of `ppo` and `recurrent-ppo`. It can be imported without the extra."""

from collections.abc import Sequence
from dataclasses import dataclass

from egoview.agents.agent import Agent
from egoview.agents.policies.base import Policy
from egoview.agents.training.data_module import AgentDataModule
from egoview.agents.training.options import TrainOptions
from egoview.agents.training.stages import StageContext, StageKey, StageSpec
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.distributed import DistributedContext
from egoview.core.validation import require_extra
from egoview.representations.loading import EncoderLike

PPO_STAGE_NAME = "ppo"
"""It is stored in logs and checkpoints, and seeds the sampling of scenes."""


class PPOTrainer:
    """The `PolicyTrainer` that runs Stable-Baselines3's PPO, in one stage."""

    def validate_options(self, options: TrainOptions, distributed: DistributedContext) -> None:
        require_extra("sb3", "sb3_contrib", "PPO")
        if distributed.is_distributed:
            raise UsageError(
                f"PPO trains in one process, got {distributed.world_size}. "
                "Start it without torchrun."
            )
        if options.batch is not None:
            raise UsageError(
                "PPO's batch size was tuned with its other hyperparameters, and cannot be set. "
                f"Remove {format_option('batch', options.batch)}."
            )
        jitters = {"light_jitter": options.light_jitter, "pose_jitter": options.pose_jitter}
        for name, value in jitters.items():
            if value:
                raise UsageError(
                    "PPO trains on the environment's observations, without augmentation. "
                    f"Remove {format_option(name, value)}."
                )

    def build_stage_specs(
        self, policy_class: type[Policy], options: TrainOptions, is_encoder_trainable: bool
    ) -> Sequence[StageSpec]:
        return [PPOStageSpec(policy_class, options.encoder)]


@dataclass(frozen=True)
class PPOStageSpec:
    """Trains the whole agent with PPO. `encoder_option` is the value of `TrainOptions.encoder`."""

    policy_class: type[Policy]
    encoder_option: EncoderLike

    @property
    def key(self) -> StageKey:
        return StageKey(PPO_STAGE_NAME, self.policy_class)

    def run(self, agent: Agent, data: AgentDataModule, context: StageContext) -> AgentDataModule:
        from egoview.agents.training.ppo_loop import run_ppo_loop  # It needs the sb3 extra.

        run_ppo_loop(PPO_STAGE_NAME, agent, data, context, self.encoder_option)
        return data
