"""Recognizing the episodes that several robot datasets share, such as a converted copy's."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from egoview.core.hashing import compute_hash
from egoview.envs.recordings.recording import EPISODIC_KINDS, Recording


def find_episode_copies(recordings: Sequence[Recording]) -> list[list[int]]:
    """Return the indices of each set of episodes that have equal commands, in different datasets.

    Frames cannot identify a copy, because all episodes of a task look alike. Episodes of one
    dataset are never copies, because a robot may replay a trajectory.
    """
    indices_by_key = defaultdict(list)
    occurrence_counts: Counter[tuple[Path, str]] = Counter()
    for index, recording in enumerate(recordings):
        if recording.kind not in EPISODIC_KINDS or not recording.log:
            continue
        commands = np.array(list(recording.log.commands.values()), np.float32, ndmin=2)
        if not (np.abs(np.diff(commands)) > 0).any():
            continue
        command_hash = compute_hash(commands)
        dataset_path = recording.source_path if recording.name else recording.source_path.parent
        occurrence_counts[dataset_path, command_hash] += 1
        indices_by_key[command_hash, occurrence_counts[dataset_path, command_hash]].append(index)
    return [indices for indices in indices_by_key.values() if len(indices) > 1]
