"""The built-in policies by name."""

from egoview.agents.policies import passive
from egoview.agents.policies.base import Policy
from egoview.agents.policies.equivariant import EquivariantPolicy
from egoview.agents.policies.infogain import InfoGainPolicy
from egoview.agents.policies.lookahead import ActorPolicy, LookAheadPolicy
from egoview.agents.policies.planner import PlannerPolicy
from egoview.agents.policies.ppo import PPOPolicy, RecurrentPPOPolicy
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.plugins import is_plugin, load_plugin

type PolicyLike = str | type[Policy]

POLICIES: dict[str, type[Policy]] = {
    "planner": PlannerPolicy,
    "lookahead": LookAheadPolicy,
    "lookahead-off": ActorPolicy,
    "infogain": InfoGainPolicy,
    "equivariant": EquivariantPolicy,
    "fixed-path": passive.FixedPathPolicy,
    "sweep": passive.SweepPolicy,
    "no-revisits": passive.NoRevisitsPolicy,
    "random": passive.RandomPolicy,
    "random-average": passive.RandomAveragePolicy,
    "one-view": passive.OneViewPolicy,
    "ppo": PPOPolicy,
    "recurrent-ppo": RecurrentPPOPolicy,
}
UPPER_BOUND_NAMES = ("oracle", "all-views")
"""Names that `compare` accepts among its agents, and that are evaluated and never trained."""


def resolve_policy(policy: PolicyLike) -> type[Policy]:
    """Return the class for a built-in name, for "my_file.py:MyPolicy", or for a class itself.

    Raises:
        UsageError: `policy` does not name a subclass of `Policy`.
    """
    if policy in UPPER_BOUND_NAMES:
        raise UsageError(
            f"{policy} is an upper bound, not an agent. Get it from evaluate with "
            f"{format_option('bounds', True)}, or list it among the agents of compare."
        )
    policy_class: object = policy
    if isinstance(policy, str):
        policy_class = load_plugin(policy) if is_plugin(policy) else POLICIES.get(policy)
    if not (isinstance(policy_class, type) and issubclass(policy_class, Policy)):
        raise UsageError(
            f"there is no agent {policy!r}. Expected one of {', '.join(POLICIES)}, or a subclass "
            "of egoview.Policy, as a class or as my_file.py:MyPolicy."
        )
    return policy_class
