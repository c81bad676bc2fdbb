"""Conversion of thresholds, categories, labels and statistics to text."""

import datetime as dt
import math
import re
from typing import Any

import numpy as np

from treecore._data.scalars import ValueKind
from treecore._data.schema import NumericFeature, Schema

# Control characters other than the newline, and the other code points that XML or UTF-8 cannot represent.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def format_value(value: Any, digit_count: int | None = None) -> str:
    """Return a category, label or threshold as text. `digit_count` limits the significant digits of a float."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = _to_python_temporal(value)
    if isinstance(value, float):
        return f"{value:.{digit_count}g}" if digit_count else _format_shortest(value)
    if isinstance(value, dt.datetime) and value.tzinfo is None and value.time() == dt.time():
        return str(value.date())
    if isinstance(value, dt.timedelta) and value < dt.timedelta():
        return f"-{-value}"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value)) or '""'


def _format_shortest(number: float) -> str:
    """Return the shortest text for `number`. A widened float32, such as 0.10000000149011612, is shown as 0.1."""
    text = repr(float(number)).removesuffix(".0")
    was_float32 = len(text) > 15 and 1e-38 < abs(number) < 2**23 and float(np.float32(number)) == number
    return str(np.float32(number)) if was_float32 else text


def format_feature_name(schema: Schema, index: int) -> str:
    return format_value(schema.names[index]) if schema.names else f"x{index}"


def format_rounded(number: float, digit_count: int = 6) -> str:
    """Return `number` with `digit_count` significant digits, or with all digits before the decimal point if more."""
    return f"{number:.0f}" if 10 ** (digit_count - 1) <= abs(number) < 1e15 else f"{number:.{digit_count}g}"


def format_percentage(fraction: float) -> str:
    """Return `fraction` as a percentage, with enough digits that it is not rounded to 0% or 100%."""
    digit_count = 1 + math.ceil(-math.log10(1 - fraction)) if 0.999 < fraction < 1 - 1e-9 else 3
    return f"{100 * fraction:.{digit_count}g}%"


def decode_number(number: float, feature: NumericFeature) -> Any:
    """Return an encoded value of `feature` as a number, datetime, time or timedelta."""
    if feature.kind is ValueKind.NUMBER:
        return number
    is_duration = feature.kind is ValueKind.DURATION
    if abs(number) >= 2**63:  # This overflows NumPy's microseconds. Only Python's timedelta has a larger range.
        return dt.timedelta(microseconds=number) if is_duration and abs(number) < 2**66 else number
    value = _to_python_temporal(np.array(math.floor(number), "m8[us]" if is_duration else "M8[us]")[()])
    return value.time() if feature.kind is ValueKind.TIME else convert_to_time_zone(value, feature.time_zone)


def _to_python_temporal(value: Any) -> Any:
    """Convert a datetime64 or timedelta64 to Python's type, unless it is outside the range of that type."""
    converted = value.astype(f"{value.dtype.kind}8[us]").item()
    return value if isinstance(converted, int) else converted


def convert_to_time_zone(value: Any, time_zone: str | None) -> Any:
    """Convert a UTC datetime to `time_zone`, if that is an offset or an IANA name. Other values are unchanged."""
    if not (time_zone and isinstance(value, dt.datetime)):
        return value
    from zoneinfo import ZoneInfo  # This import is slow.

    value = value if value.tzinfo else value.replace(tzinfo=dt.UTC)
    offset = time_zone.removeprefix("UTC") or "Z"
    is_offset = offset[0] in "+-Z" and len(offset) < 7
    try:
        return value.astimezone(dt.time.fromisoformat(f"00:00{offset}").tzinfo if is_offset else ZoneInfo(time_zone))
    except KeyError, ValueError, OverflowError:
        return value
