"""The interface of anything that can be evaluated, and access to Stable-Baselines3's models.

This module does not import Stable-Baselines3, which need not be installed.
"""

from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm


class Predictor(Protocol):
    """An `Agent`, a Stable-Baselines3 model, or a user's object with the same `predict`.

    Evaluation also uses these members if they exist: `classes`, `moves`, `confidence`, `run`,
    `belief(state)`, and an `action_masks` parameter of `predict`.
    """

    def predict(
        self, observation: Any, state: Any, episode_start: Any, /, *, deterministic: bool
    ) -> tuple[Any, Any]:
        """Return the actions for a batch of observations, and the state for the next call."""


def is_sb3_model(candidate: object) -> "TypeGuard[BaseAlgorithm]":
    """Return whether `candidate` is one of Stable-Baselines3's algorithms."""
    return hasattr(candidate, "get_vec_normalize_env")


def get_training_env_attribute(model: object, name: str) -> Any:
    """Return an attribute of the environment that a Stable-Baselines3 model was trained in.

    Return None for any other object, or if the environment is gone or has no such attribute.
    """
    # `_last_obs` is private, but it is the only sign that the model has stepped its environment.
    # A model that was only loaded can have been given any environment.
    if not is_sb3_model(model) or model.env is None or model._last_obs is None:
        return None
    vec_env = model.env.unwrapped
    if getattr(vec_env, "closed", False) or not vec_env.has_attr(name):
        return None
    return vec_env.get_attr(name, 0)[0]
