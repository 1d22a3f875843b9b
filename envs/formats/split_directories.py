"""Telling the directories that name splits from those that name classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple

from egoview.envs.formats.split_names import (
    SPLIT_ALIASES,
    SplitName,
    find_split_names,
    parse_split_name,
)

UNLABELED_NAME_PATTERN = re.compile(
    r"(.*[ _-])?(pred|predict|predictions?|inference|unlabell?ed|unsup|extra)([ _-].*)?",
    re.IGNORECASE,
)
"""A directory that, beside those of splits, holds further data and is not a class."""
AMBIGUOUS_NAME_PATTERN = re.compile(r"dev|development|evaluation|train[ _-]?sets?", re.IGNORECASE)
"""A name of a split that is a class if it is the only such name beside several classes."""

type Directory = tuple[str, ...]
"""The names of a directory and its ancestors below the dataset root, outermost first."""


class ParsedDirectory(NamedTuple):
    """The split that a directory's innermost split name gives, or "", and its other names."""

    split: str
    names: Directory


def parse_directories(directories: Iterable[Directory]) -> dict[Directory, ParsedDirectory]:
    """Separate the split from the other names of each of a dataset's directories.

    A split may be `HELD_OUT`.
    """
    parsed = dict.fromkeys(directories, ParsedDirectory("", ()))
    all_names = set(chain.from_iterable(parsed))
    unsplit = {directory: ParsedDirectory("", directory) for directory in parsed}
    if not any(map(parse_split_name, all_names)):
        return unsplit
    for depth in range(max(map(len, parsed), default=0)):
        # The subdirectories of train and of test are siblings, since they share their classes.
        directories_by_parent = defaultdict(list)
        for directory, (split, names) in parsed.items():
            if depth < len(directory):
                directories_by_parent[bool(split), names].append(directory)
        for siblings in directories_by_parent.values():
            split_names = _find_split_directories({directory[depth:] for directory in siblings})
            qualifiers = {name.qualifier.lower() for name in split_names.values()} - {""}
            for directory in siblings:
                split, names = parsed[directory]
                name = directory[depth]
                if name in split_names:
                    split, qualifier = split_names[name]
                    # In cat_train beside dog_train, the qualifier is the class.
                    name = qualifier if len(qualifiers) > 1 else ""
                elif _is_unlabeled(directory, depth, bool(split_names), names):
                    name = ""
                parsed[directory] = ParsedDirectory(split, (*names, name) if name else names)
    # A directory such as test_dataset that holds everything divides nothing.
    splits = {split for split, _ in parsed.values()}
    is_all_held_out = len(splits) == 1 and splits.isdisjoint(("", "train"))
    if is_all_held_out and SPLIT_ALIASES.keys().isdisjoint(map(str.lower, all_names)):
        return unsplit
    return parsed


def _is_unlabeled(
    directory: Directory, depth: int, is_beside_splits: bool, names: Directory
) -> bool:
    """Return whether `directory[depth]` holds extra data, or repeats a name that did."""
    name = directory[depth]
    is_repeated = depth > 0 and directory[depth - 1] == name and name not in names
    return (is_beside_splits or is_repeated) and bool(UNLABELED_NAME_PATTERN.fullmatch(name))


def _find_split_directories(paths: Collection[Directory]) -> dict[str, SplitName]:
    """Return the first names of `paths` that stand for splits."""
    sibling_names = {path[0] for path in paths}
    split_names = find_split_names(sibling_names)
    if len({name.split for name in split_names.values()}) != 1:
        return split_names
    other_names = {name.lower() for name in sibling_names - split_names.keys()}
    class_names = {name for name in other_names if not UNLABELED_NAME_PATTERN.fullmatch(name)}
    are_classes_nested = any(len(path) > 1 for path in paths if path[0].lower() in class_names)

    def is_class(name: str) -> bool:
        """Return whether `name` is a class, such as the vehicle or the opposite of invalid."""
        if name.lower() == "valid":
            return "invalid" in class_names
        subdirectories = {path[1].lower() if path[1:] else "" for path in paths if path[0] == name}
        is_one_of_many = len(class_names) > 1 and class_names.isdisjoint(subdirectories)
        if name.lower() != "train" or not class_names:
            return is_one_of_many and bool(AMBIGUOUS_NAME_PATTERN.fullmatch(name))
        # Beside one directory of files, or above the same classes, it is a split with classes.
        return are_classes_nested or "" in subdirectories or is_one_of_many

    return {name: parsed for name, parsed in split_names.items() if not is_class(name)}
