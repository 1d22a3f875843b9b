"""The specification of a kind of furniture."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from egoview.envs.interiors.mesh_builder import Float3, MeshBuilder

type BuildFunction = Callable[[MeshBuilder, float, float, float], None]
"""`build(builder, width, height, depth)` adds an object's parts, in its `LocalFrame`."""
type Dimension = float | tuple[float, float]
"""A length in meters: either fixed, or a range to sample uniformly."""


class FurnitureSpec(NamedTuple):
    """A kind of object that a room may contain.

    Attributes:
        name: What `world.objects()` returns and the classes of `furniture=` are matched with. It
            also seeds the choice of a custom mesh, so changing it changes the rooms.
        build: Adds the object's parts.
        width: The extent along local x.
        height: The extent along local y.
        depth: The extent along local z.
        clearance: The distance in front of the object that must stay free, in meters.
    """

    name: str
    build: BuildFunction
    width: Dimension
    height: Dimension
    depth: Dimension
    clearance: float = 0

    def sample_size(self, rng: Random) -> Float3:
        """Return a random (width, height, depth)."""
        width, height, depth = (
            rng.uniform(*dimension) if isinstance(dimension, tuple) else dimension
            for dimension in (self.width, self.height, self.depth)
        )
        return width, height, depth


def compute_cell_centers(cell_count: int, width: float) -> list[float]:
    """Return the centers of `cell_count` equal intervals that span [-width / 2, width / 2]."""
    return [width * ((index + 0.5) / cell_count - 0.5) for index in range(cell_count)]
