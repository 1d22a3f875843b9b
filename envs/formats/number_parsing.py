"""Parsing numbers that may have decimal commas or thousands separators."""

import math
import re
from collections.abc import Iterable

GROUPED_NUMBER_PATTERN = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<separator>[,.\s])\d{3}"
    r"(?P<more_groups>(?:(?P=separator)\d{3})*)"
    r"(?P<decimals>(?!(?P=separator))[,.]\d+)?"
)
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([,.])\d{3}")
"""A number such as 1,500, whose separator could be decimal or could group thousands."""


def normalize_number(text: str) -> str:
    """Return `text` with a decimal point, and without unambiguous thousands separators."""
    text = text.rstrip("°").replace("\N{MINUS SIGN}", "-")
    match = GROUPED_NUMBER_PATTERN.fullmatch(text)
    if match and (match["more_groups"] or match["decimals"] or match["separator"].isspace()):
        text = text.replace(match["separator"], "")
    return text.replace(",", ".")


def parse_number(text: str) -> float:
    """Return the value of `text`, or NaN if it is not a number."""
    if "_" in text:  # `float` would accept a date such as 2024_01_31.
        return math.nan
    try:
        return float(normalize_number(text))
    except ValueError:
        return math.nan


def is_number(text: str) -> bool:
    """Return whether `text` is a number other than NaN."""
    return not math.isnan(parse_number(text))


def find_ambiguous_separators(cells: Iterable[str], delimiter: str) -> str:
    """Return those of "," and "." that may group thousands in a file with these cells.

    A number such as 0,5 shows which one is decimal. Failing that, a semicolon as the `delimiter`
    suggests decimal commas.
    """
    text = "\n".join(cells)

    def is_used_as_decimal(separator: str) -> bool:
        decimal_number = rf"[+-]?\d*[{separator}]\d+([eE].*)?"
        pattern = rf"(?m)^(?!{AMBIGUOUS_NUMBER_PATTERN.pattern}$){decimal_number}$"
        return re.search(pattern, text) is not None

    if is_used_as_decimal("."):
        return ","
    if is_used_as_decimal(","):
        return "."
    return ",." if delimiter == ";" else ","
