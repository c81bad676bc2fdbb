"""Parses unambiguous text: plain numbers, ISO 8601 dates and times, and missing-value markers."""

import datetime as dt
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._data.scalars import EPOCH, MICROSECOND, ValueKind, to_number

SPREADSHEET_ERRORS = frozenset(
    {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!", "#FIELD!"}
)
# A CSV reader keeps a numeric column as text because of these markers.
CSV_MARKERS = frozenset({"", "?", ".", "-", "na", "n/a", "null", *map(str.lower, SPREADSHEET_ERRORS)})
# astype(str) produces the other markers, from any column that has missing values.
MISSING_MARKERS = CSV_MARKERS | {"nan", "nat", "none", "<na>"}

_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.ASCII | re.IGNORECASE)
_ISO_DATE = re.compile(
    r"""
    (?: \d{4}-\d\d-\d\d | \d{4}-W\d\d-\d | \d{8}(?=T\d{4}) )
    (?: [T\ ] \d\d (?: :?\d\d (?: :?\d\d (?: [.,] \d{1,6} (?P<submicroseconds>\d*) )? )? )?
        (?: Z | \ ?[-+]\d\d (?: :?\d\d )? | (?P<utc>\ UTC) )? )?
    | \d{4}-W\d\d
    | (?P<month> (?:19|20)\d\d-\d\d )
    """,
    re.ASCII | re.VERBOSE,
)
_NUMPY_DATE = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?Z?)?", re.ASCII)
_ISO_TIME = re.compile(r"\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?", re.ASCII)
_UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)


def is_missing_marker(text: str) -> bool:
    return text.strip().lower() in MISSING_MARKERS


def parse_number(text: str) -> float | None:
    """Return the value of a plain decimal number, or None for any other text."""
    text = text.strip()
    return float(text) if _NUMBER.fullmatch(text) else None


def parse_date(text: str) -> tuple[float, dt.tzinfo | None] | None:
    """Return the microseconds since 1970 and the UTC offset of an ISO 8601 date, or None for any other text."""
    if (parts := split_date(text)) is None:
        return None
    date, submicroseconds = parts
    microseconds = (date - (_UTC_EPOCH if date.tzinfo else EPOCH)) // MICROSECOND
    return microseconds + submicroseconds, date.tzinfo


def parse_common_dates(values: Sequence[Any]) -> tuple[NDArray[np.float64], set[dt.tzinfo | None]]:
    """Vectorize `parse_date` for the formats that NumPy parses.

    Return the microseconds of each value, with NaN for any other value, and the set of time zones that occur.
    """
    is_common = [type(value) is str and _NUMPY_DATE.fullmatch(value) is not None for value in values]
    strings = [*compress(values, is_common)]
    microseconds = np.full(len(values), np.nan)
    try:
        dates = np.array([string.removesuffix("Z") for string in strings], "M8[us]")
    except ValueError:  # a field is out of range
        return microseconds, set()
    microseconds[np.array(is_common, bool)] = dates.view(np.int64)
    return microseconds, {dt.UTC if suffix == "Z" else None for suffix in {string[-1] for string in strings}}


def split_date(text: str) -> tuple[dt.datetime, float] | None:
    """Return an ISO 8601 date and the fraction of a microsecond that datetime truncates, or None for other text."""
    text = text.strip()
    if not (match := _ISO_DATE.fullmatch(text)):
        return None
    submicroseconds, utc, month = match.groups()
    if utc:
        text = text.removesuffix(utc) + "Z"
    elif month:
        text += "-01"
    try:
        return dt.datetime.fromisoformat(text), float(f"0.{submicroseconds}") if submicroseconds else 0.0
    except ValueError:  # a field is out of range
        return None


def parse_time(text: str) -> float | None:
    """Return the microseconds since midnight of an ISO 8601 time of day, or None for any other text."""
    text = text.strip()
    try:
        return to_number(dt.time.fromisoformat(text), ValueKind.TIME, "") if _ISO_TIME.fullmatch(text) else None
    except ValueError:  # a field is out of range
        return None
