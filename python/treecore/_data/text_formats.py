"""Detects numbers and dates in locale-dependent formats, which are rejected because they are ambiguous."""

import re
from collections.abc import Sequence
from itertools import filterfalse, islice

from treecore._data.text_parsing import parse_date, parse_number, parse_time

_MAX_OUTLIER_FRACTION = 0.1  # this fraction of the distinct values may have another format, such as "unknown"
_MAX_CODE_FRACTION = 0.002  # of values that match _CODE; only 1 to 3% of ICD-9 codes do ("V57"), the rest are numeric
_MAX_UNIT_COUNT = 8  # "12 kg" and "300 g" are quantities; "12 Elm", "3 Oak" and so on are addresses

# In this module a code is an ID such as a postal code, and not a category code.
# These digit strings are codes and not quantities: zero-padded, too long for float64, or a phone number.
NUMERIC_CODE = re.compile(r"0\d+|[-+]?\d{16,}|\+\d{10,}", re.ASCII)
_CODE = re.compile(
    rf"""{NUMERIC_CODE.pattern}
    | \d{{3}}\ \d{{3}}\ \d{{3}} | \+\d{{1,3}}(?:\ \d{{3}}){{3,}}  # phone numbers
    | \d{{1,3}}(?:\.\d{{1,3}}){{3}}  # IPv4 addresses
    | [A-Z]\d[\d.]* | \d+[AC-JLN-SU-Z]  # "V57" and "12A", but not the magnitudes K, M, B and T
    """,
    re.ASCII | re.VERBOSE,
)

_CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|TWD|KRW|INR|IDR|MYR|PHP|THB|VND|PKR|SEK|NOK|DKK|PLN|CZK|HUF|RON|"
    "RUB|UAH|TRY|ILS|AED|SAR|EGP|ZAR|NGN|KES|BRL|MXN|ARS|CLP|COP"
)
_CURRENCY = rf"(?:[A-Z]{{0,2}}[$¢£¤¥฿￥\u20a0-\u20c0]|{_CURRENCY_CODES}|Rs\.?|Rp\.?|kr\.?|Fr\.)"
_SIGN = r"[-+\u2212\u2013]"
_DIGITS = r"""(?:
    [1-9]\d{0,2} (?P<separator>[,.'\u2019\s]) (?:\d\d,)* \d{3} (?:(?P=separator)\d{3})* (?:[.,]\d+)?
    | (?: (?:0|[1-9]\d*) (?:[.,]\d*)? | [.,]\d+ ) (?:[eE][-+]?\d+)?
)"""
_QUANTITY = re.compile(
    rf"""['"(<>≤≥~=]{{0,2}} \s? {_SIGN}? (?:{_CURRENCY}\s*)? \(? {_SIGN}? {_DIGITS} \)? \s*
    (?: {_CURRENCY} | (?P<unit> (?:[%‰°]|[^\W\d_]) (?:[^\W\d_]|[\s./°]){{0,15}} [23]? ) )? [-+*)'"]?""",
    re.VERBOSE,
)

_DAY = r"(?:[0-2]?\d|3[01])"
_YEAR = r"[12]\d{3}"
_MONTH_NAME = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
    r"|ene|gen|f[eé]v|m[äa]r|mrt|maa|a[bv]r|ma[ig]|mei|jui|giu|lug|ago|ao[uû]|set|o[ktu]t|d[eéi][cz])[^\W\d_]{0,7}\.?"
)
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? (?:\s?[ap]\.?m\.?)? (?:\s?[a-z]{1,5})? (?:\s?[-+]\d\d:?(?:\d\d)?)?"
_DATE = re.compile(
    rf"""(?:[^\W\d_]{{2,10}}\.?,?\s+(?={_MONTH_NAME}|{_DAY}\b))?  # the weekday
    (?: {_DAY} (?P<separator>[-/.]) \s? {_DAY} (?P=separator) \s? {_YEAR}
      | {_DAY}/{_DAY}/\d\d | {_DAY}-{_DAY}-\d\d | [0-3]\d\.[01]\d\.\d\d
      | \d{{4}} [-/.年] \s? {_DAY} [-/.月] \s? {_DAY} 日?
      | (?:0?\d|1[0-2]) [-/] {_YEAR}
      | {_DAY} (?:st|nd|rd|th|\.)? [-/\s]? (?:of\s|de\s)? {_MONTH_NAME} (?:,? [-/\s]? (?:de\s)? (?:\d\d){{1,2}})?
      | {_MONTH_NAME} [-/\s]+ (?: {_DAY} (?:st|nd|rd|th)? ,? [-/\s] (?:{_TIME}\s)? )? \d{{1,4}}
      | {_YEAR} [-/\s] {_MONTH_NAME} (?:[-/\s]{_DAY})?
    ) (?: (?:,?\s+(?:at\s)?|[T:]) {_TIME} )?
    | \d{{1,2}}:\d\d (?::\d\d)? \s? [ap]\.?m\.?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DURATION = re.compile(
    r"-?(?:\d+ days?,? \+?)?\d{1,3}:[0-5]\d(?::[0-5]\d)?(?:\.\d+)?|P(?=.*\d[DHMS]$)(?:\d+D)?(?:T(?:[\d.]+[HMS])+)?"
)

# For each kind of value: the pattern of all of its formats, and the parser of its unambiguous formats.
_FORMATS = {"dates": (_DATE, parse_date), "durations": (_DURATION, parse_time), "numbers": (_QUANTITY, parse_number)}
_CONVERSION_HINTS = {
    "dates": "Convert it with pandas.to_datetime(column, format=..., errors='coerce') or polars' str.to_datetime",
    "durations": "Convert it with pandas.to_timedelta(column), or to a number of seconds",
    "numbers": "Remove any symbols and units, and convert it with pandas.to_numeric(column, errors='coerce'), or read "
    "it with the thousands, decimal and na_values options of pandas.read_csv",
}


def reject_formatted_values(values: Sequence[str], input_name: str) -> None:
    """Raise ValueError if almost all of these distinct, trimmed strings are numbers, dates or durations."""
    kind = next((kind for kind, (pattern, _) in _FORMATS.items() if _matches_almost_all(values, pattern)), None)
    if kind is None or (kind == "numbers" and _are_identifiers(values)):
        return
    pattern, parse = _FORMATS[kind]
    # The example is a value that failed to parse, preferably one in the column's dominant format.
    unparsed = [value for value in values if parse(value) is None] or values
    example = min([*filter(pattern.fullmatch, unparsed)] or unparsed)
    raise ValueError(
        f"{input_name} contains {kind} as text, with values such as {example!r} that cannot be parsed unambiguously, "
        f"and has too many distinct values ({len(values):,}) to use as categories. {_CONVERSION_HINTS[kind]}. If the "
        "values are categories, name the column in categorical_features."
    )


def _matches_almost_all(values: Sequence[str], pattern: re.Pattern[str]) -> bool:
    """Return whether the pattern matches all but _MAX_OUTLIER_FRACTION of the values, with an early exit."""
    max_outlier_count = int(_MAX_OUTLIER_FRACTION * len(values))
    outliers = [*islice(filterfalse(pattern.fullmatch, values), max_outlier_count + 1)]
    return len(outliers) <= max_outlier_count


def _are_identifiers(values: Sequence[str]) -> bool:
    """Return whether values that look like quantities are codes or addresses instead."""
    units = {match["unit"] for match in map(_QUANTITY.fullmatch, values) if match} - {None}
    code_count = sum(1 for _ in filter(_CODE.fullmatch, values))
    return len(units) > _MAX_UNIT_COUNT or code_count > _MAX_CODE_FRACTION * len(values)
