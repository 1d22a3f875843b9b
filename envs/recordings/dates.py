"""Parsing calendar dates and times of day, as loggers and spreadsheets write them in any locale."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400
NANOSECONDS_PER_DAY = SECONDS_PER_DAY * NANOSECONDS_PER_SECOND
UNIX_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
FIELD_ORDERS = ("dmy", "mdy", "ymd")
MONTH_PREFIXES = (
    "jan",
    "feb",
    "mar",
    "apr",
    "may",
    "jun",
    "jul",
    "aug",
    "sep",
    "oct",
    "nov",
    "dec",
)
MIN_YEAR = 1899
MAX_YEAR = 2100
FIRST_TWO_DIGIT_YEAR = 1969

YEAR_FIRST_DATE_PATTERN = re.compile(r"((?:19|20)\d\d)[_/.-]?(\d\d)[_/.-]?(\d\d)[_ T-]+")
YEAR_LAST_DATE_PATTERN = re.compile(r"^\d\d?([_/.-])(?:\d\d?|[A-Za-z]+)\1(?:\d{4}|\d\d)[_ T,-]+")
TIME_OF_DAY_PATTERN = re.compile(r"(\d\d?)[_:.-]?(\d\d)[_:.-]?(\d\d)(?:[_.,:](\d{1,9}))?(?!\d)")
COLON_TIME_PATTERN = re.compile(
    r"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d)(?:[_.,:](\d{1,9})\d*)?)?(?!\d)"
)
TIME_SUFFIX_PATTERN = re.compile(
    r"(?:\s*(?P<half>[ap])\.?\s?m\b\.?)?"
    r"(?:\s*(?:GMT|UTC)?(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?(?!\d))?",
    re.IGNORECASE,
)


class DateAndTime(NamedTuple):
    """A timestamp whose date is not yet interpreted.

    Attributes:
        date_text: The text other than the time of day, or "" if it has no digit.
        time_of_day: Nanoseconds since midnight.
        utc_offset: The nanoseconds by which the time is ahead of UTC, or 0 if that is not stated.
    """

    date_text: str
    time_of_day: int
    utc_offset: int = 0


def parse_fraction_ns(digits: str | None) -> int:
    """Return the nanoseconds of up to nine decimal digits of a second."""
    return int((digits or "").ljust(9, "0"))


def split_date_and_time(text: str) -> DateAndTime | None:
    """Return the parts of a date with a time, or of either alone, or None if `text` is neither."""
    time_match = COLON_TIME_PATTERN.search(text)
    if time_match is None:
        date_match = YEAR_LAST_DATE_PATTERN.match(text) or YEAR_FIRST_DATE_PATTERN.search(text)
        time_match = date_match and TIME_OF_DAY_PATTERN.match(text, date_match.end())
        if not date_match or not time_match:
            # A spreadsheet omits the time at midnight.
            return DateAndTime(text, 0) if list_date_readings([text]) else None
        date_text = date_match[0]
    suffix_match = TIME_SUFFIX_PATTERN.match(text, time_match.end())
    assert suffix_match
    if ":" in time_match[0]:
        date_text = f"{text[: time_match.start()]} {text[suffix_match.end() :]}".strip()
    if not any(map(str.isdecimal, date_text)):
        date_text = ""
    hour, minute, second = (int(digits or 0) for digits in time_match.groups()[:3])
    if suffix_match["half"]:
        hour = hour % 12 + (12 if suffix_match["half"] in "pP" else 0)
    could_be_minutes = not (date_text or time_match[3] or suffix_match["half"])
    if hour > 23 or minute > 59 or second > 59 or could_be_minutes:
        return None
    seconds = hour * SECONDS_PER_HOUR + 60 * minute + second
    offset_minutes = 60 * int(suffix_match["hours"] or 0) + int(suffix_match["minutes"] or 0)
    return DateAndTime(
        date_text,
        seconds * NANOSECONDS_PER_SECOND + parse_fraction_ns(time_match[4]),
        offset_minutes * (-60 if suffix_match["sign"] == "-" else 60) * NANOSECONDS_PER_SECOND,
    )


def list_date_readings(date_texts: Iterable[str]) -> list[dict[str, int]]:
    """Return the days since 1970 of each text, for each order of fields that fits all of them."""
    candidates_by_text = {text: _parse_date(text) for text in date_texts}
    readings = []
    for order_index in range(len(FIELD_ORDERS)):
        days_by_text = {
            text: days
            for text, candidates in candidates_by_text.items()
            if (days := candidates[order_index]) is not None
        }
        if len(days_by_text) == len(candidates_by_text) and days_by_text not in readings:
            readings.append(days_by_text)
    return readings


@lru_cache(maxsize=64)
def _parse_date(text: str) -> tuple[int | None, ...]:
    """Return the days since 1970 in each of `FIELD_ORDERS`. Thousands of files share a date."""
    fields = _split_date_fields(text)
    return tuple(_convert_to_days(fields, order) for order in FIELD_ORDERS)


def _split_date_fields(text: str) -> list[str]:
    """Return the numbers and the English month abbreviations in `text`."""
    words = re.findall(r"[0-9]+|[a-z]+", text.lower())
    fields = [word if word.isdecimal() else word[:3] for word in words]
    fields = [field for field in fields if field.isdecimal() or field in MONTH_PREFIXES]
    if len(fields) == 1 and len(fields[0]) == 8:
        return [fields[0][:4], fields[0][4:6], fields[0][6:]]
    return fields


def _convert_to_days(fields: Sequence[str], order: str) -> int | None:
    """Return the days since 1970, or None if `fields` are not a date in `order`."""
    if len(fields) != 3 or max(map(len, fields)) > 4:
        return None
    # A leading year or a month's name has one meaning, even among dates in another order.
    if len(fields[0]) == 4:
        order = "ymd"
    elif fields[0] in MONTH_PREFIXES:
        order = "mdy"
    elif fields[1] in MONTH_PREFIXES:
        order = "dmy"
    year, month, day = (fields[order.index(field)] for field in "ymd")
    if not year.isdecimal() or not day.isdecimal() or len(year) not in (2, 4):
        return None
    month_number = int(month) if month.isdecimal() else MONTH_PREFIXES.index(month) + 1
    full_year = int(year)
    if len(year) == 2:
        full_year = FIRST_TWO_DIGIT_YEAR + (full_year - FIRST_TWO_DIGIT_YEAR) % 100
    if not MIN_YEAR <= full_year <= MAX_YEAR:
        return None
    try:
        return date(full_year, month_number, int(day)).toordinal() - UNIX_EPOCH_ORDINAL
    except ValueError:
        return None
