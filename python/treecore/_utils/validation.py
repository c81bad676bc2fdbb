"""Hyperparameter checks. Each function raises ValueError, or returns the value in the form that kernels take."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

UNLIMITED = 2**31 - 1


def check_integer(name: str, value: object, minimum: int) -> int:
    if not _is_integer(value, minimum):
        raise _make_error(name, value, f"an integer of at least {minimum}")
    return _to_int(value)


def check_limit(name: str, value: object, minimum: int) -> int:
    """Return the integer `value`, or UNLIMITED if it is None."""
    if value is not None and not _is_integer(value, minimum):
        raise _make_error(name, value, f"None or an integer of at least {minimum}")
    return UNLIMITED if value is None else _to_int(value)


def check_non_negative(name: str, value: object) -> float:
    if not 0 <= _to_float(value) < math.inf:
        raise _make_error(name, value, "a finite non-negative number")
    return _to_float(value)


def check_non_negative_or_keyword(name: str, value: object, keyword: str) -> float | None:
    """Return the non-negative number `value`, or None if it equals `keyword`."""
    if isinstance(value, str) and value == keyword:
        return None
    if not _to_float(value) >= 0:
        raise _make_error(name, value, f"{keyword!r} or a non-negative number")
    return _to_float(value)


def check_positive(name: str, value: object, maximum: float = math.inf) -> float:
    if not 0 < _to_float(value) <= maximum or value == math.inf:
        expected = f"a number in (0, {maximum}]" if maximum < math.inf else "a finite number above 0"
        raise _make_error(name, value, expected)
    return _to_float(value)


def check_fraction(name: str, value: object) -> float:
    if not 0 < _to_float(value) < 1:
        raise _make_error(name, value, "a number above 0 and below 1")
    return _to_float(value)


def check_fractions(name: str, value: Any) -> tuple[float, ...]:
    """Return a tuple of numbers in (0, 1), given one such number or a list of them."""
    fractions = tuple(map(_to_float, value)) if np.ndim(value) == 1 else (_to_float(value),)
    if not fractions or not all(0 < fraction < 1 for fraction in fractions):
        raise _make_error(name, value, "a number above 0 and below 1, or a list of such numbers")
    return fractions


def check_interval(name: str, value: object, minimum: float, maximum: float) -> float:
    if not minimum <= _to_float(value) <= maximum:
        raise _make_error(name, value, f"a number from {minimum} to {maximum}")
    return _to_float(value)


def check_option(name: str, value: Any, options: Collection[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in options:
        raise _make_error(name, value, " or ".join(map(repr, options)))
    return value


def check_bool(name: str, value: object) -> bool:
    return bool(check_option(name, value, (True, False)))


def check_flag(name: str, value: object) -> bool:
    """Return a bool, given a bool or a non-negative integer, as scikit-learn accepts for `verbose`."""
    return bool(value) if _is_integer(value, 0) else check_bool(name, value)


def check_weight_list(name: str, value: Any, length: int) -> list[float]:
    """Return `length` weights, which are equal if `value` is None.

    They are scaled so that the largest is in [0.5, 1), which keeps their sum finite.
    """
    if value is None:
        return [1.0] * length
    weights = [_to_float(weight) for weight in value] if np.ndim(value) == 1 else []
    if len(weights) != length or not all(0 <= weight < math.inf for weight in weights):
        raise _make_error(name, value, f"None or a list of {length} finite non-negative numbers")
    return [math.ldexp(weight, -math.frexp(max(weights))[1]) for weight in weights]


def resolve_row_count(name: str, value: object, minimum: int, total_row_count: float) -> int:
    """Return a row count, given either a count or a fraction of `total_row_count`."""
    if _is_fraction(value):
        return max(minimum, math.ceil(_to_float(value) * total_row_count))
    if not _is_integer(value, minimum):
        raise _make_error(name, value, f"an integer of at least {minimum}, or a fraction of the rows in (0, 1]")
    return _to_int(value)


def resolve_max_samples(value: object, row_count: int, replace: bool) -> int:
    """Return the number of rows to sample for each sub-estimator."""
    if value is None or _is_fraction(value):
        return row_count if value is None else max(1, round(_to_float(value) * row_count))
    maximum = 2**30 if replace else row_count
    if not _is_integer(value, 1) or _to_int(value) > maximum:
        raise _make_error("max_samples", value, f"None, a number of rows from 1 to {maximum}, or a fraction in (0, 1]")
    return _to_int(value)


def resolve_max_features(value: object, feature_count: int) -> int:
    """Return the number of features to sample at each node."""
    if value is None:
        return feature_count
    if isinstance(value, str) and value in ("sqrt", "log2"):
        return max(1, math.isqrt(feature_count) if value == "sqrt" else feature_count.bit_length() - 1)
    if _is_fraction(value):
        return max(1, int(_to_float(value) * feature_count))
    if not _is_integer(value, 1):
        raise _make_error("max_features", value, "None, 'sqrt', 'log2', a number of features or a fraction in (0, 1]")
    return min(_to_int(value), feature_count)


def resolve_seed(random_state: Any, required: bool) -> int:
    """Return a 64-bit seed. A random generator is advanced only if the seed is `required`."""
    if _is_integer(random_state, 0):
        return int(random_state) % 2**64
    if random_state is not None and not isinstance(random_state, np.random.RandomState | np.random.Generator):
        raise _make_error("random_state", random_state, "None, a non-negative integer or a NumPy generator")
    return int.from_bytes((random_state or np.random).bytes(8), "little") if required else 0


def _is_integer(value: object, minimum: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def _is_fraction(value: object) -> bool:
    return not isinstance(value, Integral) and 0 < _to_float(value) <= 1


def _to_int(value: Any) -> int:
    return min(int(value), UNLIMITED)


def _to_float(value: object) -> float:
    """Convert a real number to float. Anything else becomes NaN, which fails every range check."""
    try:
        return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    except OverflowError:
        return math.nan


def _make_error(name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"{name} is {value!r}; pass {expected}.")
