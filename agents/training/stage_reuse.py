"""Restoring a stage cache from a finished run, so that a resumed comparison retrains nothing."""

from egoview.agents.agent import Agent
from egoview.agents.policies.passive import RandomPolicy
from egoview.agents.training.staged_trainer import EPISODE_STAGE_NAME
from egoview.agents.training.stages import StageCache, StageKey, StageResult
from egoview.agents.training.trainer import Trainer
from egoview.core.training.metric_logger import TrainingHistory, read_log_entries

SHARED_RECOGNIZER_KEY = StageKey(EPISODE_STAGE_NAME, RandomPolicy)
"""The stage that ends the training of every policy with `shares_recogniser`."""


def cache_shared_recognizer(
    stage_cache: StageCache, trainer: Trainer, finished_agent: Agent
) -> None:
    """Add the encoder and the recognizer of `finished_agent` to `stage_cache`, if it lacks them.

    Args:
        stage_cache: The cache of `trainer`.
        trainer: A trainer with the world and the options that `finished_agent` was trained with.
        finished_agent: An agent with `shares_recogniser` that was loaded from a run.
    """
    run = finished_agent.run
    if SHARED_RECOGNIZER_KEY in stage_cache or run is None:
        return
    data = trainer.prepare_data()
    if not data.train.holds_features and not data.augmentation.needs_images:
        data = data.with_features(finished_agent.create_frozen_encoder())
    training = run.config["training"]
    history = TrainingHistory(training["steps"], training["seconds"], read_log_entries(run.path))
    stage_cache[SHARED_RECOGNIZER_KEY] = StageResult(finished_agent, data, history)
