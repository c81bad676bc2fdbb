"""Matching of text categories to a column that the database stores with another type.

For example, a CSV reader may convert "yes" and "no" to booleans. Such a value is matched by its *canonical text*: the
text that the engine casts it to, without the trailing zeros of a fraction.
"""

import datetime as dt
import re
from collections.abc import Sequence
from decimal import Decimal
from enum import Enum, auto
from uuid import UUID

import numpy as np


class TypeFamily(Enum):
    """The groups of SQL types that do not preserve the text from which a value was loaded."""

    BOOLEAN = auto()
    EXACT = auto()  # integers and decimals
    FLOAT32 = auto()
    FLOAT64 = auto()
    DATE = auto()  # also a timestamp without a time zone
    TIME = auto()
    UUID = auto()
    OTHER = auto()  # types whose text depends on the engine or on its settings


FLOAT_FAMILIES = (TypeFamily.FLOAT32, TypeFamily.FLOAT64)
MIDNIGHT = " 00:00:00"  # Canonical text omits this suffix, so that a date equals its timestamp.
_BOOLEAN_TEXTS = dict.fromkeys(["true", "t", "yes", "y", "on", "1"], "true")
_BOOLEAN_TEXTS |= dict.fromkeys(["false", "f", "no", "n", "off", "0"], "false")
_ROUND_TRIP_DIGITS = {TypeFamily.FLOAT32: 6, TypeFamily.FLOAT64: 15}
_MAX_DECIMAL_EXPONENT = 1000  # A larger exponent comes from an ID such as 12e45678, which must not be expanded.


def group_by_canonical_text(categories: Sequence[str], family: TypeFamily) -> tuple[dict[str, list[str]], bool]:
    """Group `categories` by the canonical text that they have when they are stored with a type of `family`.

    Also return whether the grouping is complete: whether any other canonical text is certain to be an unknown category.
    """
    groups: dict[str, list[str]] = {}
    is_complete = family is not TypeFamily.OTHER
    for category in categories:
        try:
            text = _canonicalize(category.strip(), family)
        except ValueError, KeyError, ArithmeticError:
            # A CSV reader may accept more formats, such as 01/13/2024. But a number or a date always has a digit.
            is_complete &= family is not TypeFamily.BOOLEAN and not re.search(r"\d", category)
        else:
            groups.setdefault(text, []).append(category)
            if family in FLOAT_FAMILIES:  # Every engine must print all digits of the number, without an exponent.
                is_complete &= len(text) <= _ROUND_TRIP_DIGITS[family] and "0.0000" not in text and "inf" not in text
    return groups, is_complete and bool(groups)


def _canonicalize(text: str, family: TypeFamily) -> str:
    """Return the canonical form of `text`. Raise an exception if it is not a value of `family`."""
    match family:
        case TypeFamily.BOOLEAN:
            return _BOOLEAN_TEXTS[text.lower()]
        case TypeFamily.EXACT if abs((number := Decimal(text)).adjusted()) <= _MAX_DECIMAL_EXPONENT:
            return _strip_trailing_zeros(f"{number:f}".lower())
        case TypeFamily.FLOAT32 | TypeFamily.FLOAT64:
            dtype = np.float32 if family is TypeFamily.FLOAT32 else np.float64
            with np.errstate(over="ignore"):
                return np.format_float_positional(dtype(float(text)), trim="-")
        case TypeFamily.DATE if re.match(r"\d{4}-", text) and not (date := dt.datetime.fromisoformat(text)).tzinfo:
            return _strip_trailing_zeros(str(date)).replace(MIDNIGHT, "")
        case TypeFamily.TIME if re.match(r"\d\d:", text) and not (time := dt.time.fromisoformat(text)).tzinfo:
            return _strip_trailing_zeros(str(time))
        case TypeFamily.UUID:
            return str(UUID(text))
        case TypeFamily.OTHER if re.match(r".*\d(:\d| day| mon| year)", text):
            return text
    raise ValueError(text)


def _strip_trailing_zeros(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text
