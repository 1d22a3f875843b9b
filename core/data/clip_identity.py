"""What identifies the content of clips beyond their hashes, to keep it out of two splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from egoview.core.arrays import NDArray
from egoview.core.data.frames import Frames
from egoview.core.data.relations import Relation

if TYPE_CHECKING:
    from egoview.core.data.world import World


@dataclass(frozen=True, kw_only=True, eq=False)
class ClipIdentity:
    """The origin of C clips with F frames. Without a world or thumbnails, the frames are used.

    Attributes:
        world: If the clips are rendered, a world with the scene of each clip, in order.
        thumbnails: If the clips are decoded from files, the thumbnail of each original frame.
        timelines: (F, 2) as from `compute_timelines`, or None if no clip is linked to another.
        relations: Why clips of the whole dataset share a split.
        dataset_hashes: The hashes of the whole dataset's clips and image files.
        are_episodes: Whether the dataset defines each clip as independent of those it resembles.
    """

    world: "World | None" = None
    thumbnails: Frames | None = None
    timelines: NDArray | None = None
    relations: Sequence[Relation] = ()
    dataset_hashes: Sequence[str] = ()
    are_episodes: bool = False

    def select(self, clip_indices: NDArray, frame_indices: NDArray) -> Self:
        """Return the identity of a subset of the clips and their frames."""
        return replace(
            self,
            world=None if self.world is None else self.world.select(clip_indices),
            thumbnails=None if self.thumbnails is None else self.thumbnails.select(frame_indices),
            timelines=None if self.timelines is None else self.timelines[frame_indices],
        )
