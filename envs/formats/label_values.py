"""Unifying the spellings of labels and group names, and recognizing missing values."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from egoview.core.data.class_names import clean_label, get_label_key

GROUP_COLUMN_NAMES = (
    "group",
    "groupid",
    "groupname",
    "groupkey",
    "groups",
    "instance",
    "instanceid",
    "instancename",
    "subject",
    "subjectid",
    "patient",
    "patientid",
    "participant",
    "participantid",
)
"""In lowercase without separators, and in order of precedence."""
MISSING_VALUE_PATTERN = re.compile(
    r"|#?n[/.\\]a\.?|[#<]na>?|\(?(null|nan|blank\))\)?|\\n|#(value!|ref!|name\?|null!|div/0!)"
)
"""Label keys that stand for no value. The word "none" is a common class name."""
PLACEHOLDER_PATTERN = re.compile(r"[-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}]+|\?+|\.")
MIN_CODE_COUNT = 4
"""Beside this many two-letter labels, such as continents or syllables, NA is one of them."""


def normalize_labels(cells: Sequence[str]) -> list[str]:
    """Return a column with one spelling for each value, and "" for N/A and its like."""
    labels = unify_label_spelling(cells)
    missing_values = find_missing_values(set(labels))
    return ["" if label in missing_values else label for label in labels]


def unify_label_spelling(labels: Sequence[str]) -> list[str]:
    """Return `labels` with variants such as Chair and chair replaced by the most frequent one.

    A spelling with irregular spacing or with a trailing .0 is used only if there is no other.
    """
    spellings = [label for label, _ in Counter(labels).most_common()]
    spellings.sort(key=lambda label: label != clean_label(label))
    spellings_by_key = {"": ""}
    replacements = {
        label: spellings_by_key.setdefault(get_label_key(label), label) for label in spellings
    }
    return [replacements[label] for label in labels]


def find_missing_values(values: Collection[str]) -> set[str]:
    """Return those of a column's distinct `values` that stand for no value."""
    keys = {value: get_label_key(value) for value in values}
    missing_keys = set(filter(MISSING_VALUE_PATTERN.fullmatch, keys.values()))
    other_keys = set(keys.values()) - missing_keys
    symbols = {key for key in other_keys if not any(map(str.isalnum, key))}
    if all(map(PLACEHOLDER_PATTERN.fullmatch, symbols)):  # Beside "+", "-" is a class.
        missing_keys |= symbols
    other_keys -= {"na", *missing_keys}
    code_count = sum(len(key) == 2 and key.isalpha() for key in other_keys)
    # NA is also an abbreviation, and is taken for one if it is the only alternative to a label.
    if code_count < MIN_CODE_COUNT and len(other_keys) != 1:
        missing_keys.add("na")
    return {value for value, key in keys.items() if key in missing_keys}
