"""Trains and evaluates every combination of agent, encoder, seed and fold with one budget."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from egoview.agents.agent import Agent
from egoview.agents.evaluation.results import AgentGroups, EvaluatedAgent, Evaluation, merge_folds
from egoview.agents.loading import load_agent
from egoview.agents.policies.registry import (
    POLICIES,
    UPPER_BOUND_NAMES,
    PolicyLike,
    resolve_policy,
)
from egoview.agents.training.options import TrainOptions
from egoview.agents.training.stage_reuse import cache_shared_recognizer
from egoview.agents.training.stages import StageCache
from egoview.agents.training.trainer import Trainer
from egoview.core.data.world import World
from egoview.core.errors import EgoviewError, UsageError
from egoview.core.formatting import format_option
from egoview.core.hashing import compute_hash
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.runtime.plugins import is_plugin, load_plugin
from egoview.core.training.resume import acquire_run_directory
from egoview.core.training.run_directory import CONFIG_FILENAME, JOB_FILENAME, Run
from egoview.envs.worlds.cross_validation import make_fold_worlds
from egoview.envs.worlds.loading import open_world
from egoview.envs.worlds.options import DataOptions
from egoview.representations.encoders.config import has_custom_network
from egoview.representations.loading import is_built_in_name
from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.registry import METHODS, resolve_method
from egoview.scripts.experiments.experiment_plan import write_plan
from egoview.scripts.experiments.naming import (
    PRETRAINING_DIRECTORY_NAME,
    UPPER_BOUND_POLICY,
    get_display_name,
    name_components,
    to_directory_name,
)

logger = get_logger(__name__)

PRETRAINING_FRACTION = 0.75
"""The fraction of the budget that an encoder's pretraining uses."""


@dataclass(frozen=True, kw_only=True)
class ExperimentGrid:
    """The runs of a comparison, at `runs/ENCODER/AGENT/TRIAL`. Finished runs are not trained again.

    A trial is one seed on one fold.

    Attributes:
        agents: Policies and upper bounds.
        encoders: Encoders and pretraining methods.
        seed_count: The number of seeds, from `train_options.seed` on.
        fold_count: The number of cross-validation folds. None uses the dataset's splits.
        train_options: The options that all runs share.
        data_options: The options that the dataset was opened with.
        augmentation: The augmentation strength in pretraining.
        pretrain: The function `egoview.pretrain`.
    """

    agents: Sequence[PolicyLike] | Mapping[str, PolicyLike]
    encoders: Sequence[Any] | Mapping[str, Any]
    seed_count: int
    fold_count: int | None
    train_options: TrainOptions
    data_options: DataOptions
    augmentation: float | None
    pretrain: Callable[..., Run]

    @property
    def named_agents(self) -> dict[str, PolicyLike]:
        return name_components(self.agents, "agents")

    @property
    def named_encoders(self) -> dict[str, Any]:
        return name_components(self.encoders, "encoders")

    def run(
        self,
        world: World,
        split: str,
        output_directory: Path,
        extra_groups: AgentGroups,
        evaluate_groups: Callable[[AgentGroups, World, str], Evaluation],
    ) -> Evaluation:
        """Train the missing runs, and evaluate all runs on `split` together with `extra_groups`."""
        fold_worlds = [world]
        if self.fold_count is not None:
            fold_worlds = make_fold_worlds(world, self.fold_count)
        is_table = Path(world.source.get("data", "")).is_file()
        if split == "test" and split not in fold_worlds[0].splits and is_table:
            # The world of train.csv lacks the scenes of test.csv.
            keywords: dict[str, Any] = {**world.source, "split": split}
            evaluation_worlds = [open_world(**keywords)]
        else:
            evaluation_worlds = [open_world(fold_world, split) for fold_world in fold_worlds]
        self._validate_combinations(fold_worlds[0])
        arguments = self._describe_arguments(world)
        write_plan(output_directory, arguments, self.named_agents, self.named_encoders)

        evaluations = []
        for fold_index, fold_world in enumerate(fold_worlds):
            groups = self._train_fold(fold_world, fold_index, output_directory / "runs")
            for name, agents in extra_groups.items():
                groups[f"{name} (given)" if name in groups else name] = list(agents)
            evaluations.append(evaluate_groups(groups, evaluation_worlds[fold_index], split))
        return evaluations[0] if self.fold_count is None else merge_folds(evaluations, world)

    def _validate_combinations(self, world: World) -> None:
        """Raise the errors of invalid agents and encoders before anything is trained."""
        for encoder in self.named_encoders.values():
            is_method = _is_pretraining_method(encoder)
            if is_method and resolve_method(encoder).sample is None:
                raise UsageError(
                    f"the pretraining method {get_display_name(encoder)} needs labels, which "
                    "compare does not give to pretraining. For a supervised encoder, use cnn."
                )
            trainer = Trainer(world, self._build_options("cnn" if is_method else encoder))
            for agent in self.named_agents.values():
                trainer.validate_policy(UPPER_BOUND_POLICY if agent in UPPER_BOUND_NAMES else agent)

    def _describe_arguments(self, world: World) -> dict[str, object]:
        """Return the arguments that must not change when the comparison resumes."""
        arguments = dict(vars(self.train_options))
        for name in ("agent", "encoder", "device", "resume"):
            del arguments[name]
        for option in fields(DataOptions):
            arguments[option.name] = getattr(self.data_options, option.name)
        return arguments | {
            "data": compute_hash(world.names, world.hashes, world.labels),
            "augmentation": self.augmentation,
            "folds": self.fold_count,
        }

    def _build_options(self, encoder: Any) -> TrainOptions:
        if is_built_in_name(encoder):
            # An untrained network with frozen layers would be an unfair baseline.
            return replace(self.train_options, encoder=encoder, finetune=None)
        return replace(self.train_options, encoder=encoder)

    def _train_fold(
        self, world: World, fold_index: int, runs_directory: Path
    ) -> dict[str, list[EvaluatedAgent]]:
        """Return the agents of each table row, one per seed."""
        groups: dict[str, list[EvaluatedAgent]] = {}
        first_seed = self.train_options.seed
        for seed in range(first_seed, first_seed + self.seed_count):
            trial_name = f"seed-{seed}"
            if self.fold_count is not None:
                trial_name += f"-fold-{fold_index}"
            for encoder_name, encoder in self.named_encoders.items():
                encoder_directory = runs_directory / to_directory_name(encoder_name)
                options = replace(self._build_options(encoder), seed=seed)
                if _is_pretraining_method(encoder):
                    run_directory = encoder_directory / PRETRAINING_DIRECTORY_NAME / trial_name
                    options = self._pretrain_encoder(world, options, run_directory)
                trial = TrialRunner(Trainer(world, options), encoder_directory, trial_name)
                for agent_name, agent in self.named_agents.items():
                    row_name = agent_name
                    if len(self.encoders) > 1:
                        row_name += f" on {encoder_name}"
                    evaluated_agent = trial.load_or_train(agent, agent_name, row_name)
                    groups.setdefault(row_name, []).append(evaluated_agent)
        return groups

    def _pretrain_encoder(
        self, world: World, options: TrainOptions, run_directory: Path
    ) -> TrainOptions:
        """Pretrain by the method `options.encoder`, and return the agents' training options."""
        pretraining_steps = remaining_steps = pretraining_minutes = remaining_minutes = None
        if options.steps is not None:
            pretraining_steps = max(round(PRETRAINING_FRACTION * options.steps), 1)
            remaining_steps = max(options.steps - pretraining_steps, 1)
        if options.minutes is not None:
            pretraining_minutes = PRETRAINING_FRACTION * options.minutes
            remaining_minutes = (1 - PRETRAINING_FRACTION) * options.minutes
        if not _is_finished(run_directory):
            _remove_unless_resumable(run_directory)
            with _explain_pretraining_error(options.encoder):
                self.pretrain(
                    world,
                    run_directory,
                    method=options.encoder,
                    steps=pretraining_steps,
                    minutes=pretraining_minutes,
                    size=options.size,
                    fov=options.fov,
                    mirror=options.mirror,
                    augmentation=self.augmentation,
                    rate_factor=options.rate_factor,
                    seed=options.seed,
                    device=options.device,
                    report=False,
                    resume=True,
                )
        return replace(
            options, encoder=run_directory, steps=remaining_steps, minutes=remaining_minutes
        )


class TrialRunner:
    """Trains the agents of one encoder, seed and fold.

    A stage that would be identical for several agents runs once, and counts toward each one's
    budget. So each agent equals the one that `train` would produce.
    """

    def __init__(self, trainer: Trainer, encoder_directory: Path, name: str) -> None:
        self._trainer = trainer
        self._encoder_directory = encoder_directory
        self._name = name
        self._stage_cache: StageCache = {}

    def load_or_train(self, agent: PolicyLike, agent_name: str, row_name: str) -> EvaluatedAgent:
        """Return a policy's agent, or an upper bound. Its run is trained if it is unfinished."""
        policy, upper_bound = agent, None
        if isinstance(agent, str) and agent in UPPER_BOUND_NAMES:
            policy, agent_name, upper_bound = UPPER_BOUND_POLICY, UPPER_BOUND_POLICY, agent
        run_directory = self._encoder_directory / to_directory_name(agent_name) / self._name
        if not _is_finished(run_directory):
            logger.info(f"{row_name}, {self._name}")
            self._train(policy, run_directory)
        return EvaluatedAgent(self._load_agent(run_directory, policy), upper_bound)

    def _train(self, policy: PolicyLike, run_directory: Path) -> None:
        _remove_unless_resumable(run_directory)
        if resolve_policy(policy).shares_recogniser:
            self._reuse_finished_recognizer()
        # The job is empty, because the plan has already checked the arguments.
        with acquire_run_directory(run_directory, {}, resume=True) as checkpoints:
            assert not isinstance(checkpoints, Run)
            self._trainer.train_agent(
                policy, run_directory, checkpoints, stage_cache=self._stage_cache
            )

    def _reuse_finished_recognizer(self) -> None:
        """Cache the shared recognizer of a finished run. With a time budget, retraining differs."""
        config_paths = self._encoder_directory.glob(f"*/{self._name}/{CONFIG_FILENAME}")
        for run_directory in sorted(path.parent for path in config_paths):
            policy_name = Run.open(run_directory).config.get("agent", "")
            if policy_name in POLICIES and POLICIES[policy_name].shares_recogniser:
                finished_agent = self._load_agent(run_directory, policy_name)
                cache_shared_recognizer(self._stage_cache, self._trainer, finished_agent)
                return

    def _load_agent(self, run_directory: Path, policy: PolicyLike) -> Agent:
        needs_encoder = has_custom_network(Run.open(run_directory).config["encoder"])
        encoder = self._trainer.options.encoder if needs_encoder else None
        return load_agent(
            run_directory, encoder=encoder, policy=policy, device=self._trainer.device
        )


@contextmanager
def _explain_pretraining_error(method: object) -> Iterator[None]:
    """Add context to an error, whose advice may name options that only `pretrain` has."""
    try:
        yield
    except EgoviewError as error:
        raise type(error)(
            f"pretraining with {get_display_name(method)} failed: {error} (Any options named here "
            "are those of pretrain. To set them, run pretrain separately, and pass its run to "
            f"compare in {format_option('encoders')}.)"
        ) from None


def _is_pretraining_method(encoder: object) -> bool:
    if isinstance(encoder, str) and is_plugin(encoder) and "::" not in encoder:
        encoder = load_plugin(encoder)
    if isinstance(encoder, str):
        return encoder in METHODS
    return isinstance(encoder, type) and issubclass(encoder, Objective)


def _is_finished(run_directory: Path) -> bool:
    return (run_directory / CONFIG_FILENAME).exists()


def _remove_unless_resumable(run_directory: Path) -> None:
    """Delete an unfinished run that has no job file to resume from."""
    if run_directory.exists() and not (run_directory / JOB_FILENAME).exists():
        shutil.rmtree(run_directory)
