"""The record of the data that a model has seen, which evaluation leaves out."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.fingerprints import FingerprintKind, Fingerprints
from egoview.core.data.neighbor_search import find_nearest_distances
from egoview.core.data.training_hashes import parse_frame_ranges
from egoview.core.runtime.logging_setup import get_logger

logger = get_logger(__name__)


@dataclass(frozen=True, eq=False)
class SeenContent:
    """Identifies a set of scenes and frames.

    Attributes:
        hashes: Their entries, as `training_hashes` describes them.
        fingerprints: Their fingerprints (M, D), by the name of their kind.
    """

    hashes: frozenset[str] = frozenset()
    fingerprints: Mapping[str, NDArray] = field(default_factory=dict)

    @classmethod
    def create(cls, hashes: Iterable[str], fingerprints: Fingerprints | None) -> "SeenContent":
        """Return the content of one dataset."""
        vectors = {} if fingerprints is None else {fingerprints.kind.name: fingerprints.vectors}
        return cls(frozenset(hashes), vectors)

    def __or__(self, other: "SeenContent") -> "SeenContent":
        fingerprints = {**self.fingerprints, **other.fingerprints}
        for name in self.fingerprints.keys() & other.fingerprints.keys():
            vectors = np.vstack([self.fingerprints[name], other.fingerprints[name]])
            rows = vectors.view(f"V{vectors.strides[0]}").ravel()
            fingerprints[name] = vectors[np.unique(rows, return_index=True)[1]]
        return SeenContent(self.hashes | other.hashes, fingerprints)

    def shares_hash_with(self, dataset_hashes: Iterable[str]) -> bool:
        """Return whether any of `dataset_hashes` was seen, in whole or as a range of frames."""
        return not {*self.hashes, *parse_frame_ranges(self.hashes)}.isdisjoint(dataset_hashes)

    def find_distances(self, vectors: NDArray, kind: FingerprintKind) -> NDArray:
        """Return the distance (N,) from each of `vectors` to a match, or inf if there is none."""
        return find_nearest_distances(vectors, self.fingerprints.get(kind.name, vectors[:0]), kind)


class RunOrigin(NamedTuple):
    """A run that contributed to a `SeenData`.

    Attributes:
        run_path: Its directory.
        data_path: The path or the built-in name of its dataset, if it has one.
        content: What it was trained on.
        has_fingerprints: False if its release stored none, or if their file is unreadable.
    """

    run_path: str
    data_path: str | None
    content: SeenContent
    has_fingerprints: bool


@dataclass(frozen=True, eq=False)
class SeenData:
    """What a model was trained on, what it was validated and calibrated on, and by which runs."""

    training: SeenContent = SeenContent()
    validation: SeenContent = SeenContent()
    origins: tuple[RunOrigin, ...] = ()

    def __or__(self, other: "SeenData") -> "SeenData":
        origins = {origin.run_path: origin for origin in (*self.origins, *other.origins)}
        return SeenData(
            self.training | other.training, self.validation | other.validation, (*origins.values(),)
        )

    def get_excluded_content(self, split: str) -> SeenContent:
        """Return what must not be scored in `split`. A run may be scored on its own val."""
        return self.training if split == "val" else self.training | self.validation

    def warn_about_unmatched_runs(self, data_path: str, dataset_hashes: Set[str]) -> None:
        """Warn of each run whose training files may be in this dataset with different bytes.

        Args:
            data_path: The path of the dataset that is evaluated on.
            dataset_hashes: The hashes of its files, in all splits. Empty if it is generated.
        """
        for origin in self.origins:
            is_generated = origin.data_path is not None and not Path(origin.data_path).is_absolute()
            if (
                is_generated
                or not dataset_hashes
                or origin.content.shares_hash_with(dataset_hashes)
            ):
                continue
            problem = f"None of the training hashes of {origin.run_path} is in {data_path}"
            if not origin.has_fingerprints:
                logger.warning(
                    f"{problem}, and the run has no perceptual fingerprints. If these files are "
                    "its training data, re-encoded, resized or tagged, seen scenes cannot be "
                    "excluded, and the results are inflated. Train it again to store fingerprints."
                )
            elif origin.data_path == data_path:
                logger.warning(
                    f"{problem}, so its files have changed. Seen scenes are recognized by their "
                    "perceptual fingerprints, which miss crops and other large edits."
                )
