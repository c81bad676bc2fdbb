"""Rules for single values: which are missing, which are the same category, and how each converts to a number."""

import datetime as dt
import functools
from collections.abc import Sequence
from decimal import Decimal
from enum import Enum
from numbers import Complex, Number, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


class ValueKind(Enum):
    """The kind of a non-missing value. The enum values appear in error messages.

    The member names are the sort key for categories of mixed kinds, so renaming one changes fitted models.
    """

    NUMBER = "numbers"
    DATE = "dates"
    TIME = "times of day"
    DURATION = "durations"
    TEXT = "text"
    OTHER = "other objects"


NUMERIC_KINDS = {ValueKind.NUMBER, ValueKind.DATE, ValueKind.TIME, ValueKind.DURATION}
MICROSECOND = dt.timedelta(microseconds=1)
EPOCH = dt.datetime(1970, 1, 1)
_MICROSECONDS_PER_DAY = 86_400e6
_TICKS_PER_MICROSECOND = {"ns": 10**3, "ps": 10**6, "fs": 10**9, "as": 10**12}
_KEY_TYPES = {str, int, bool}  # values of these types are never missing, and are their own category keys


def is_missing(value: Any) -> bool:
    """Return whether the value is None, pandas.NA, or any kind of NaN or NaT."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def get_kind(value: object) -> ValueKind:
    cls: type = type(value)
    return _get_type_kind(cls)


@functools.cache
def _get_type_kind(cls: type) -> ValueKind:
    if issubclass(cls, dt.timedelta | np.timedelta64):  # tested first, because timedelta64 is an integer subclass
        return ValueKind.DURATION
    if issubclass(cls, Number | np.bool_) and (issubclass(cls, Real) or not issubclass(cls, Complex)):
        return ValueKind.NUMBER
    if issubclass(cls, dt.date | np.datetime64):
        return ValueKind.DATE
    if issubclass(cls, dt.time):
        return ValueKind.TIME
    return ValueKind.TEXT if issubclass(cls, str) else ValueKind.OTHER


def find_kinds(values: Sequence[Any]) -> dict[ValueKind, Any]:
    """Return the kinds of the non-missing values, each with an example."""
    examples = dict(zip(map(type, values), values, strict=True))
    if not examples.keys() <= _KEY_TYPES:
        examples = {type(value): value for value in values if not is_missing(value)}
    return {_get_type_kind(cls): example for cls, example in examples.items()}


def format_kinds(kinds: dict[ValueKind, Any]) -> str:
    """Format the result of `find_kinds` for an error message."""
    return " and ".join(f"{kind.value} ({example!r})" for kind, example in kinds.items())


def get_category_key(value: Any) -> Any:
    """Return a hashable key that is equal for all values of one category, or None for a missing value."""
    if is_missing(value):
        return None
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:  # in Python, Decimal("0.1") != 0.1
        return float(value)
    kind = get_kind(value)
    if getattr(value, "nanosecond", 0) and value.tzinfo:  # truncated as in `to_objects`
        value = value.replace(nanosecond=0)
    return (kind, to_number(value, kind, "A category")) if kind in (ValueKind.DATE, ValueKind.DURATION) else value


def get_category_keys(values: Sequence[Any]) -> Sequence[Any]:
    return values if set(map(type, values)) <= _KEY_TYPES else [*map(get_category_key, values)]


def build_code_map(categories: Sequence[Any]) -> dict[Any, int]:
    """Return a dict from the key of each category to its index, which is its code."""
    return dict(zip(get_category_keys(categories), range(len(categories)), strict=True))


def find_unique(values: Sequence[Any], keep_order: bool) -> list[Any]:
    """Return one non-missing value per category: in order of first occurrence if `keep_order`, and otherwise sorted."""
    values_by_key = dict(zip(get_category_keys(values), values, strict=True))
    values_by_key.pop(None, None)
    if keep_order:
        return [*values_by_key.values()]
    try:
        return [values_by_key[key] for key in sorted(values_by_key)]
    except TypeError:
        return sorted(values_by_key.values(), key=_get_mixed_sort_key)


def _get_mixed_sort_key(value: Any) -> tuple[str, Any]:
    kind = get_kind(value)
    return kind.name, to_number(value, kind, "A category") if kind in NUMERIC_KINDS else str(value)


def get_time_zone(date: Any) -> str | None:
    time_zone = getattr(date, "tzinfo", None)
    return None if time_zone is None else str(time_zone)


def find_time_zone(values: Sequence[Any], input_name: str) -> str | None:
    """Return the time zones of the dates among `values`, in the format of `join_time_zones`."""
    dates = (value for value in values if get_kind(value) is ValueKind.DATE and not is_missing(value))
    return join_time_zones({*map(get_time_zone, dates)}, input_name)


def join_time_zones(time_zones: set[Any], input_name: str) -> str | None:
    """Return the sorted, comma-separated names of a column's time zones, or None if its dates are naive."""
    if None in time_zones and len(time_zones) > 1:
        raise ValueError(f"{input_name} mixes dates with and without a time zone. Set a time zone for all of them.")
    return ", ".join(sorted(map(str, time_zones - {None}))) or None


def infer_date_subtype(microseconds: NDArray[np.float64], time_zone: str | None) -> str | None:
    """Return "day" if the dates, given in microseconds since 1970, are naive and all at midnight; otherwise None."""
    days = microseconds / _MICROSECONDS_PER_DAY
    return None if time_zone or (days > np.floor(days)).any() else "day"


def to_number(value: Any, kind: ValueKind, input_name: str) -> float:
    """Convert a non-missing value of one of NUMERIC_KINDS. Dates, times and durations become microseconds."""
    if kind is ValueKind.NUMBER:
        try:
            return float(value)
        except OverflowError:
            raise ValueError(f"{input_name} contains a number too large for float64. Rescale it.") from None
    # A pandas scalar converts faster through the standard library, but needs NumPy for nanoseconds or a wider range.
    if hasattr(value, "to_pydatetime") and not value.nanosecond and dt.MINYEAR <= value.year <= dt.MAXYEAR:
        value = value.to_pydatetime()
    if hasattr(value, "to_pytimedelta") and not value.nanoseconds and abs(value.days) < dt.timedelta.max.days:
        value = value.to_pytimedelta()
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    if isinstance(value, np.generic):
        return float(to_microseconds(np.array([value]), input_name)[0])
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value)
    if isinstance(value, dt.datetime):
        value = value.replace(tzinfo=None) - EPOCH - (value.utcoffset() or dt.timedelta())
    elif isinstance(value, dt.date):
        value = value - EPOCH.date()
    return float(value // MICROSECOND)


def to_microseconds(times: NDArray[Any], input_name: str) -> NDArray[np.float64]:
    """Convert a datetime64 or timedelta64 array. Equal times give bitwise identical results in every unit."""
    unit, multiple = np.datetime_data(times.dtype)
    if unit in ("Y", "M", "generic"):
        if times.dtype.kind == "m" and unit != "generic":
            raise ValueError(f"{input_name} contains years or months, whose length varies. Convert them to days.")
        return to_microseconds(times.astype(f"{times.dtype.kind}8[D]"), input_name)
    ticks = times.astype(np.int64) * multiple
    numbers: NDArray[Any]
    if divisor := _TICKS_PER_MICROSECOND.get(unit):
        quotient = ticks // divisor  # NumPy vectorizes this division by a scalar, but not divmod or %
        numbers = quotient + (ticks - quotient * divisor) / divisor
    else:
        numbers = ticks.astype(np.float64) * float(np.array(1, f"m8[{unit}]").astype("m8[us]").astype(np.int64))
    return np.where(np.isnat(times), np.nan, numbers)


def to_objects(array: NDArray[Any], time_zone: str | None) -> list[Any]:
    """Return the values as a list in which dates and durations keep their type. Aware dates are returned in UTC."""
    if time_zone:
        dates = array.astype("M8[us]").tolist()  # yields None for NaT, and an int outside the range of datetime
        return [np.datetime64(x, "us") if isinstance(x, int) else x and x.replace(tzinfo=dt.UTC) for x in dates]
    return [*array] if array.dtype.kind in "mM" else [*array.tolist()]
