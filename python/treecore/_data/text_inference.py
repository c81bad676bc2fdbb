"""Decides in fit whether a column of strings holds dates, times, numbers or categories.

In this module a code is an ID written in digits, such as a postal code or a version number, and not a category code.
"""

import re
from collections.abc import Callable, Iterable
from itertools import compress, filterfalse
from typing import Any

import numpy as np

from treecore._data import scalars, text_formats, text_parsing
from treecore._data.categories import SMALL_CATEGORY_COUNT, CategoryCounts, has_high_cardinality
from treecore._data.scalars import ValueKind
from treecore._data.schema import NumericFeature
from treecore._data.text_parsing import is_missing_marker
from treecore._utils.arrays import FloatArray

_ZERO_PADDED_FRACTION = re.compile(r"\.0\d")
_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_INTEGER_BELOW_THOUSAND = re.compile(r"[-+]?\d{1,3}")
_YEAR_RANGE = re.compile(r"(\d{4})-(\d\d)")


def infer_text_feature(counts: CategoryCounts, input_name: str) -> tuple[NumericFeature, FloatArray] | None:
    """Return the numeric feature and the parsed value of each distinct string, or None if the strings are categories.

    Raise ValueError if there are too many distinct strings to use as categories, and they cannot be parsed safely.
    """
    strings = counts.categories
    if not set(scalars.find_kinds(strings)) <= {ValueKind.TEXT}:
        return None
    if dates := _infer_dates(strings, input_name):
        return dates
    is_high_cardinality = has_high_cardinality(counts.row_counts)
    if parsed := _parse_all(strings, _parse_quantity):
        numbers = np.array(parsed, np.float64)
        _reject_dotted_thousands(compress(strings, ~np.isnan(numbers)), input_name)
        if _are_quantities(strings, numbers, is_high_cardinality, input_name):
            return NumericFeature(ValueKind.NUMBER, from_text=True), numbers
    elif is_high_cardinality:
        if times := _parse_all(strings, text_parsing.parse_time):
            return NumericFeature(ValueKind.TIME, from_text=True), np.array(times, np.float64)
        text_formats.reject_formatted_values([x.strip() for x in strings if not is_missing_marker(x)], input_name)
    return None


def _parse_all(strings: list[str], parse: Callable[[str], float | None]) -> list[float | None]:
    """Return the parsed values, with None for missing-value markers. Return [] if any other string fails to parse."""
    values = []
    for string in strings:
        if (value := parse(string)) is None and not is_missing_marker(string):
            return []
        values.append(value)
    return values if any(value is not None for value in values) else []


def _parse_quantity(string: str) -> float | None:
    return None if text_formats.NUMERIC_CODE.fullmatch(string.strip()) else text_parsing.parse_number(string)


def _reject_dotted_thousands(strings: Iterable[str], input_name: str) -> None:
    """Raise ValueError if the dots may be thousands separators.

    That requires more than SMALL_CATEGORY_COUNT strings like "2.500", an integer of magnitude 100 to 999, and no
    strings other than those like "2.500" and integers of up to three digits.
    """
    dotted_values = []
    max_integer = 0
    for string in map(str.strip, strings):
        if _DOTTED_THOUSANDS.fullmatch(string):
            dotted_values.append(string)
        elif _INTEGER_BELOW_THOUSAND.fullmatch(string):
            max_integer = max(max_integer, abs(int(string)))
        else:
            return
    if len(dotted_values) > SMALL_CATEGORY_COUNT and max_integer >= 100:
        raise ValueError(
            f"{input_name} contains values such as {dotted_values[0]!r} and '{max_integer}', so its dots may be "
            "thousands separators. Read it with pandas.read_csv(thousands='.', decimal=','), or convert it with "
            "pandas.to_numeric(column) if they are decimal points."
        )


def _is_year_range(string: str) -> bool:
    """Return whether the string names two consecutive years, as "2010-11" does."""
    match = _YEAR_RANGE.fullmatch(string.strip())
    return match is not None and (int(match[1]) + 1) % 100 == int(match[2])


def _are_quantities(strings: list[str], numbers: FloatArray, is_high_cardinality: bool, input_name: str) -> bool:
    """Return whether strings that parse to `numbers` are quantities, and not codes such as "1.1" and "1.10"."""
    # Padding or a missing-value marker explains why a CSV reader kept a numeric column as text.
    is_csv_artifact = any(x != x.strip() or x.lower() in text_parsing.CSV_MARKERS for x in strings)
    has_many_fractions = np.count_nonzero(numbers > np.floor(numbers)) > SMALL_CATEGORY_COUNT
    if not (is_high_cardinality or is_csv_artifact or has_many_fractions):
        return False
    if not (collision := _find_collision(strings, numbers, str.strip)):
        return True
    # A fraction such as ".00" or ".05" rules out version numbers, so "2.5" and "2.50" are the same quantity.
    if is_csv_artifact and len(strings) > SMALL_CATEGORY_COUNT and any(map(_ZERO_PADDED_FRACTION.search, strings)):
        return True
    if is_high_cardinality:
        raise ValueError(
            f"{input_name} contains the different strings {collision[0]!r} and {collision[1]!r}, which are the same "
            "number. Convert it with pandas.to_numeric(column, errors='coerce') if they are numbers, or name it "
            "in categorical_features if they are codes."
        )
    return False


def _infer_dates(strings: list[str], input_name: str) -> tuple[NumericFeature, FloatArray] | None:
    """Return a date feature and the microseconds of each string, or None unless all strings are ISO 8601 dates."""
    if not text_parsing.parse_date(next(filterfalse(is_missing_marker, strings), "")):
        return None  # an early exit for ordinary words
    if all(map(_is_year_range, filterfalse(is_missing_marker, strings))):
        return None
    microseconds, time_zones = text_parsing.parse_common_dates(strings)
    for index in np.flatnonzero(np.isnan(microseconds)).tolist():
        if date := text_parsing.parse_date(strings[index]):
            microseconds[index] = date[0]
            time_zones.add(date[1])
        elif not is_missing_marker(strings[index]):
            return None
    time_zone = scalars.join_time_zones(time_zones, input_name)
    if collision := _find_collision(strings, microseconds, text_parsing.split_date):
        raise ValueError(
            f"{input_name} contains the different dates {collision[0]!r} and {collision[1]!r}, which are equal as "
            "float64 microseconds. Round them, or name the column in categorical_features."
        )
    subtype = scalars.infer_date_subtype(microseconds, time_zone)
    return NumericFeature(ValueKind.DATE, time_zone, subtype, from_text=True), microseconds


def _find_collision(strings: list[str], numbers: FloatArray, get_key: Callable[[str], Any]) -> tuple[str, str] | None:
    """Return two strings that have the same number but different keys, or None."""
    # Bit patterns are compared, because rounding prints both "0.00" and "-0.00" in ordinary measurements.
    _, inverse, counts = np.unique(numbers.view(np.int64), return_inverse=True, return_counts=True)
    is_repeated = (counts[inverse] > 1) & ~np.isnan(numbers)
    first_strings: dict[int, str] = {}
    for index, string in sorted(zip(inverse[is_repeated].tolist(), compress(strings, is_repeated), strict=True)):
        if get_key(first := first_strings.setdefault(index, string)) != get_key(string):
            return first, string
    return None
