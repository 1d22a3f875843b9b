"""The names that datasets use for their splits, in table cells and in file and directory names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from egoview.core.data.class_names import clean_label
from egoview.core.formatting import format_truncated_list
from egoview.envs.formats.label_values import find_missing_values

SPLIT_ALIASES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
"""The split that each of the most common lowercase names stands for."""
HELD_OUT = "held out"
"""Stands for test, or for val in a dataset that also has a test split."""
SPLIT_WORDS = {
    **SPLIT_ALIASES,
    **dict.fromkeys(("trn", "trainval"), "train"),
    **dict.fromkeys(("validate", "dev", "devel", "development"), "val"),
    "tst": "test",
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), HELD_OUT),
}
SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition")
"""In order of precedence."""
FILLER_WORDS = (
    "sets?|data|datasets?|subset|split|partition|images?|imgs?|photos|pictures|videos|clips|files"
    "|list|labels?|seg|public|private"
)
"""Words that do not change the meaning of a split's name, unlike the second in train_station."""
FILLER_PATTERN = re.compile(rf"{FILLER_WORDS}|(19|20)\d\d")
FUSED_NAME_PATTERN = re.compile(rf"({'|'.join(SPLIT_WORDS)})({FILLER_WORDS})")
SPLIT_HINT_PATTERN = re.compile(r"tra?i?n|val|te?st|dev|h[eo]ld", re.IGNORECASE)
"""Rejects most names faster than splitting them into words."""
WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")


class SplitName(NamedTuple):
    """A name that contains the word for a split.

    Attributes:
        split: "train", "val", "test" or `HELD_OUT`.
        qualifier: The other words except fillers, such as "cars" for cars_train_set.
    """

    split: str
    qualifier: str


def parse_split_name(name: str) -> SplitName | None:
    """Return the parts of `name`, or None unless its words name exactly one split."""
    if not (name.isascii() and name.isprintable()):
        name = clean_label(unicodedata.normalize("NFKC", name))
    if not SPLIT_HINT_PATTERN.search(name):
        return None
    name = re.sub(r"(?i)(h[eo]ld)[ _-]?out", lambda match: f"{match[1]}out", name)
    splits, other_words = set(), []
    for word in WORD_PATTERN.findall(name):
        lowercase_word = word.lower()
        if match := FUSED_NAME_PATTERN.fullmatch(lowercase_word):
            lowercase_word = match[1]
        if lowercase_word in SPLIT_WORDS:
            splits.add(SPLIT_WORDS[lowercase_word])
        elif not FILLER_PATTERN.fullmatch(lowercase_word):
            other_words.append(word)
    if splits == {"train", "val"}:
        splits.remove("val")
    elif splits == {"test", "val"} or splits == {"test", HELD_OUT}:  # As in COCO's test-dev.
        splits = {"test"}
    return SplitName(splits.pop(), "_".join(other_words)) if len(splits) == 1 else None


def find_split_names(names: Iterable[str]) -> dict[str, SplitName]:
    """Return those of the sibling `names` that stand for splits.

    A name with a qualifier counts only beside another split: cars_train beside cars_test, or
    test1 beside train. So train_station and test_tube do not. Numbers are dropped from qualifiers.
    """
    candidates = {name: parsed for name in names if (parsed := parse_split_name(name))}
    splits_by_qualifier = defaultdict(set)
    for split, qualifier in candidates.values():
        splits_by_qualifier[_remove_numbers(qualifier).lower()].add(split)
    return {
        name: SplitName(split, _remove_numbers(qualifier))
        for name, (split, qualifier) in candidates.items()
        if not qualifier or len(splits_by_qualifier[_remove_numbers(qualifier).lower()]) > 1
    }


def _remove_numbers(qualifier: str) -> str:
    """Return "" for a qualifier such as 1, which only numbers the parts of a split."""
    return "" if re.fullmatch(r"[\d_]+", qualifier) else qualifier


def resolve_held_out(splits: list[str]) -> list[str]:
    """Return all of a dataset's `splits`, with `HELD_OUT` replaced."""
    replacement = "val" if "test" in splits else "test"
    return [replacement if split == HELD_OUT else split for split in splits]


def is_split_column(name: str, cells: Iterable[str]) -> bool:
    """Return whether a column assigns splits, unlike a column subset of indoor and outdoor."""
    values = set(cells)
    # Partitions 0, 1 and 2 may be splits or folds, so `parse_split_values` must reject them.
    is_numbered = name.lower() == "partition" and {"0", "1"} <= values <= {"0", "1", "2", ""}
    return name.lower() == "split" or is_numbered or any(map(_parse_split_value, values))


def parse_split_values(cells: Collection[str]) -> dict[str, str]:
    """Return "train", "val", "test" or "" for each distinct cell of a whole column.

    Raises:
        UnknownSplitError: A cell is neither a split nor a missing value.
    """
    values = list(dict.fromkeys(cells))
    splits = resolve_held_out(list(map(_parse_split_value, values)))
    splits_by_value = dict(zip(values, splits, strict=True))
    missing_values = find_missing_values([value for value in values if not splits_by_value[value]])
    unknown_values = [
        value for value in values if not splits_by_value[value] and value not in missing_values
    ]
    if unknown_values:
        raise UnknownSplitError(unknown_values)
    return splits_by_value


def _parse_split_value(cell: str) -> str:
    parsed = parse_split_name(cell)
    return parsed.split if parsed and not _remove_numbers(parsed.qualifier) else ""


class UnknownSplitError(ValueError):
    """A split column has `values` that name no split."""

    def __init__(self, values: list[str]) -> None:
        listing = format_truncated_list([repr(value) for value in values])
        super().__init__(f"split must be train, val or test, got {listing}")
        self.values = values
