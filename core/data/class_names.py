"""Normalizing, sorting and matching the names of classes and files."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from egoview.core.errors import DataError
from egoview.core.formatting import format_truncated_list

TEXT_AND_NUMBER_PATTERN = re.compile(r"(\D*)(\d*)")
WHOLE_NUMBER_PATTERN = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+(?:[eE]\+00)?")
"""An integer that was saved as a float, such as 1.0. The group is the integer."""
PLAIN_LABEL_PATTERN = re.compile(r"[\w/-]*", re.ASCII)
COLOR_CODE_PATTERN = re.compile(r"\x1b\[[\d;]*m")
INVISIBLE_CATEGORIES = ("Cc", "Cf")
"""The Unicode categories of control characters, and of zero-width and direction marks."""
MAX_LISTED_CLASSES = 10


def normalize_name(name: str) -> str:
    """Return a key that ignores the case and the Unicode normalization form of `name`."""
    return unicodedata.normalize("NFC", name).casefold()


def clean_label(label: str) -> str:
    """Return `label` in NFC, with single spaces, no invisible characters, and 1.0 as 1."""
    if not label.isprintable():
        label = "".join(
            character
            for character in COLOR_CODE_PATTERN.sub("", label)
            if character.isspace() or unicodedata.category(character) not in INVISIBLE_CATEGORIES
        )
    label = " ".join(unicodedata.normalize("NFC", label).split())
    match = WHOLE_NUMBER_PATTERN.fullmatch(label)
    return match[1] if match else label


def get_label_key(label: str) -> str:
    """Return a key that is equal for the spellings of one label. 01 and 1 are two labels."""
    if PLAIN_LABEL_PATTERN.fullmatch(label):  # A shortcut for most labels.
        return label.lower()
    return clean_label(unicodedata.normalize("NFKC", label)).casefold()


def get_natural_sort_key(name: str) -> list[tuple[str, int]]:
    """Return a sort key under which "obj2" precedes "obj10"."""
    return [(text, int(number or -1)) for text, number in TEXT_AND_NUMBER_PATTERN.findall(name)]


def encode_labels(labels: Sequence[str]) -> tuple[list[str], list[int]]:
    """Return the sorted class names, and the class index of each label (-1 for an empty one)."""
    # "1" and "01" have equal keys, and set order varies between processes, so names break ties.
    classes = sorted(set(labels) - {""}, key=lambda name: (get_natural_sort_key(name), name))
    class_indices = {name: index for index, name in enumerate(classes)}
    return classes, [class_indices.get(label, -1) for label in labels]


def match_classes(agent_classes: Sequence[str], data_classes: Sequence[str]) -> list[int]:
    """Return the index in `agent_classes` of each of `data_classes`.

    An exact match takes precedence over one that differs in case or spacing.

    Raises:
        DataError: A class has no match, or the matches are not one to one.
    """
    exact_indices = {name: index for index, name in enumerate(agent_classes)}
    normalized_indices = defaultdict(list)
    for index, name in enumerate(agent_classes):
        normalized_indices[get_label_key(name)].append(index)
    matches = {
        name: [exact_indices[name]]
        if name in exact_indices
        else normalized_indices[get_label_key(name)]
        for name in data_classes
    }
    agent_class_list = format_truncated_list(agent_classes, MAX_LISTED_CLASSES)
    if unknown_classes := [name for name in data_classes if not matches[name]]:
        raise DataError(
            "the dataset has classes that the agent never learned: "
            f"{format_truncated_list(unknown_classes)}. The agent's classes are {agent_class_list}."
        )
    match_counts = Counter(matches[name][0] for name in data_classes)
    ambiguous_classes = [
        name
        for name in data_classes
        if len(matches[name]) > 1 or match_counts[matches[name][0]] > 1
    ]
    if ambiguous_classes:
        raise DataError(
            f"the dataset's classes {format_truncated_list(ambiguous_classes)} cannot be matched "
            f"one to one with the agent's, {agent_class_list}. Use the agent's spelling."
        )
    return [matches[name][0] for name in data_classes]


def interleave_by_label(labels: Sequence[int]) -> list[int]:
    """Return all indices in round-robin order: the first of each label, then the second, etc."""
    counters: dict[int, Iterator[int]] = defaultdict(count)
    ranks = [next(counters[label]) for label in labels]
    return sorted(range(len(ranks)), key=ranks.__getitem__)
