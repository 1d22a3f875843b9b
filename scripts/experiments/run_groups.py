"""Loads finished runs and other agents, and groups them into the rows of a comparison."""

import os
from collections.abc import Mapping, Sequence

from egoview.agents.evaluation.predictor import Predictor
from egoview.agents.evaluation.results import EvaluatedAgent
from egoview.agents.loading import load_agent_from_spec
from egoview.core.errors import UsageError
from egoview.core.validation import PathLike
from egoview.scripts.experiments.naming import get_display_name

type RunOrAgent = PathLike | Predictor


def load_run_groups(
    runs: Sequence[RunOrAgent] | Mapping[str, RunOrAgent | list[RunOrAgent]], device: str
) -> dict[str, list[EvaluatedAgent]]:
    """Return the agents of each table row, one per seed.

    Args:
        runs: Run directories or agents. A mapping names the rows, and may give a list for each.
            Otherwise runs that differ only in their seed share a row, which is named after their
            policy, or after their first directory if that name is ambiguous.
        device: The device to load the runs on.

    Raises:
        UsageError: Two rows have the same name.
    """
    if isinstance(runs, Mapping):
        return {
            str(name): [
                _load_agent(run, device)
                for run in (group if isinstance(group, list | tuple) else [group])
            ]
            for name, group in runs.items()
        }
    groups = _group_by_config([_load_agent(run, device) for run in runs])
    names = _name_groups(groups)
    if len(set(names)) < len(names):
        raise UsageError(f"runs must have different names, got {', '.join(names)}")
    return dict(zip(names, groups, strict=True))


def _load_agent(run: RunOrAgent, device: str) -> EvaluatedAgent:
    if isinstance(run, str | os.PathLike):
        return EvaluatedAgent(load_agent_from_spec(run, device))
    return EvaluatedAgent(run)


def _get_seed(agent: EvaluatedAgent) -> int:
    return agent.run.config["training"]["seed"] if agent.run else 0


def _group_by_config(agents: Sequence[EvaluatedAgent]) -> list[list[EvaluatedAgent]]:
    """Group the runs by config, sorted by seed. A repeated seed or a non-run gets a new group."""
    groups: dict[str | int, list[EvaluatedAgent]] = {}
    for index, agent in enumerate(agents):
        key: str | int = index
        if agent.run:
            grouped_seeds = map(_get_seed, groups.get(agent.run.config_hash, []))
            if _get_seed(agent) not in grouped_seeds:
                key = agent.run.config_hash
        groups.setdefault(key, []).append(agent)
    return [sorted(group, key=_get_seed) for group in groups.values()]


def _name_groups(groups: Sequence[Sequence[EvaluatedAgent]]) -> list[str]:
    first_agents = [group[0] for group in groups]
    policy_names = [
        get_display_name(agent.run.config["agent"] if agent.run else agent.agent)
        for agent in first_agents
    ]
    return [
        str(agent.run)
        if agent.run and policy_names.count(name) > 1
        else name.removeprefix("class ")
        for name, agent in zip(policy_names, first_agents, strict=True)
    ]
