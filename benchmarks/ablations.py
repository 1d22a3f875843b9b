"""`planner` and `lookahead`, each with the other's viewpoint weighting."""

from egoview.agents.policies.registry import POLICIES


class Unfocused(POLICIES["planner"]):
    focuses = False


class Focused(POLICIES["lookahead"]):
    focuses = True
