"""Loading an agent from a run directory."""

import torch

from egoview.agents.agent import Agent
from egoview.agents.calibration import Calibration
from egoview.agents.policies.base import Policy
from egoview.agents.policies.registry import POLICIES, PolicyLike, resolve_policy
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.devices import select_device
from egoview.core.runtime.plugins import is_plugin, load_plugin
from egoview.core.training.run_directory import Run
from egoview.core.validation import PathLike
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.representations.loading import EncoderLike, build_encoder


def load_agent(
    run: PathLike,
    *,
    encoder: EncoderLike | None = None,
    policy: PolicyLike | None = None,
    device: str | torch.device = "cpu",
) -> Agent:
    """Load a trained agent, in evaluation mode and with gradients disabled.

    Loading never imports code that the run names, so a custom encoder or policy is passed again.

    Args:
        run: The run directory that `train` wrote.
        encoder: The custom encoder, if the run was trained with one. The run's weights are loaded
            into a copy of it.
        policy: The custom policy, if the run was trained with one. A policy without weights, such
            as "random", can also replace the one that was trained.
        device: The device to run the agent on.

    Returns:
        The agent, whose `run` attribute is the run.

    Raises:
        DataError: `run` is not a finished run, or its weights do not fit the networks.
        UsageError: `run` holds no agent, `encoder` or `policy` is needed and missing, or the run
            has no weights for `policy`.
    """
    stored_run = Run.open(run)
    config = stored_run.config
    if "agent" not in config:
        raise UsageError(
            f"{stored_run} holds an encoder, not an agent. Evaluate it with probe, or train an "
            f"agent on it by passing {format_option('encoder', str(stored_run))} to train."
        )
    trained_policy_name = config["agent"]
    if policy is None and trained_policy_name not in POLICIES:
        raise UsageError(
            f"{stored_run} was trained with a custom policy, {trained_policy_name}. Loading a run "
            "never imports code that it names, so name the policy again: "
            f"{format_option('policy', 'my_file.py:MyPolicy')}, or "
            f"{stored_run}::my_file.py:MyPolicy for a baseline or among the runs of compare."
        )
    settings = RecognitionConfig.from_json(config["environment"])
    with torch.random.fork_rng(devices=[]):
        network = build_encoder({"size": settings.size, **config["encoder"]}, stored_run, encoder)
        policy_class = resolve_policy(trained_policy_name if policy is None else policy)
        agent = Agent(network, config["features"], policy_class, config["classes"], settings)
    if isinstance(policy, str) and policy in POLICIES and policy != trained_policy_name:
        # The stored calibration is dropped too, because it was fitted to the other policy's views.
        _validate_replacement_policy(agent, policy, stored_run)
    else:
        agent.calibration = Calibration(**config["calibration"])
    for name, module in agent.named_children():
        if module is not agent.policy or module.state_dict():
            stored_run.load_weights(module, prefix=f"{name}.")
    agent.run = stored_run
    agent.fov = config["fov"]
    with torch.random.fork_rng(devices=[]):
        return agent.move_and_validate(select_device(device)).eval().requires_grad_(False)


def _validate_replacement_policy(agent: Agent, policy_name: str, run: Run) -> None:
    """Raise `UsageError` unless the agent's policy needs no weights that `run` lacks."""
    trained_policy_name = run.config["agent"]
    trained_recognizer_class = POLICIES.get(trained_policy_name, Policy).recognizer_class
    if agent.policy.state_dict() or agent.policy.recognizer_class is not trained_recognizer_class:
        raise UsageError(
            f"{run} was trained as {trained_policy_name}, and has no weights for {policy_name}. "
            f"Train with {format_option('agent', policy_name)}."
        )


def load_agent_from_spec(spec: PathLike, device: str | torch.device) -> Agent:
    """Load the agent that "RUN" or "RUN::my_file.py:Name" names.

    Each part after "::" is the run's custom policy or its custom encoder, in any order.
    """
    if not is_plugin(str(spec)):
        return load_agent(spec, device=device)
    run_directory, *plugin_names = str(spec).split("::")
    encoder = policy = None
    for plugin_name in plugin_names:
        plugin = load_plugin(plugin_name)
        if isinstance(plugin, type) and issubclass(plugin, Policy):
            policy = plugin_name
        else:
            encoder = plugin_name
    return load_agent(run_directory, encoder=encoder, policy=policy, device=device)
