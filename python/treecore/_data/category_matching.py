"""Matches a value to the fitted category that it equals after trimming, case folding or a floating-point cast.

The result depends only on the value and the fitted categories, never on the other rows of a batch.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from treecore._data import scalars
from treecore._data.columns import MAX_EXACT_INTEGER
from treecore._data.text_parsing import is_missing_marker, parse_number

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class CategoryMatcher:
    """Inexact lookups in a list of distinct categories. Each lookup table is built on first use."""

    def __init__(self, categories: Sequence[Any]) -> None:
        self._categories = categories

    def match_text(self, value: str, input_name: str) -> int | None:
        """Return the code of the only category that equals `value` after trimming and case folding, or None."""
        if codes := self.codes_by_folded_text.get(_fold_text(value)):
            return codes[0] if len(codes) == 1 else None
        if self.integer_strings and (category := self.integer_strings.get(parse_number(value))):
            raise ValueError(
                f"{input_name} contains {value!r}, but the category in fit was {category!r}. Format the numbers as in "
                "fit, or convert the column to numbers in both fit and predict."
            )
        return None

    def match_number(self, value: Any, exact_code: int | None, is_float32: bool, input_name: str) -> int | None:
        """Return the code of the category that differs from `value` only by a cast, or else `exact_code`.

        `is_float32` says that the value comes from a float32 column. Raise ValueError if several categories match.
        """
        if isinstance(value, float | np.floating):
            # A non-integer without an exact match may be a category that was cast to float32 and back. An integer
            # in a float64 column may be a new category, so it is not assumed to have been a float32.
            was_float32 = is_float32 or isinstance(value, np.float32)
            was_float32 |= exact_code is None and not float(value).is_integer()
            rounded_codes = self.get_rounded_categories(was_float32).get(float(value), [])
            codes = rounded_codes if exact_code is None else [exact_code, *rounded_codes]
            if len(codes) > 1:
                raise ValueError(
                    f"{input_name} contains {value!r}, to which a cast rounds both of the categories "
                    f"{self._categories[codes[0]]!r} and {self._categories[codes[1]]!r}. Pass the column with the "
                    "dtype that it had in fit; for integers with missing values, use a nullable dtype such as Int64."
                )
            if codes:
                return codes[0]
        if exact_code is not None or not abs(value) <= _FLOAT32_MAX:
            return exact_code
        # The categories may have been cast before fit. If all of them are float32 values, assume a cast to float32.
        return self.float_codes.get(float(value) if self._rounded_to_float32 else _round_to_float32(value))

    def get_rounded_categories(self, is_float32: bool) -> dict[float, list[int]]:
        """Return the codes of the categories that a cast to float32 or float64 changes, keyed by the rounded value."""
        return self._rounded_to_float32 if is_float32 else self._rounded_to_float64

    @cached_property
    def rounded_values(self) -> frozenset[float]:
        """The values to which a cast to float32 or float64 changes a category."""
        return frozenset((*self._rounded_to_float32, *self._rounded_to_float64))

    @cached_property
    def _rounded_to_float32(self) -> dict[float, list[int]]:
        rounded = ((_round_to_float32(number), code) for code, number in self._numbers.items())
        return _group_codes((number, code) for number, code in rounded if number != self._numbers[code])

    @cached_property
    def _rounded_to_float64(self) -> dict[float, list[int]]:
        if set(map(type, self._categories)) <= {int, float} and max(map(abs, self._categories)) <= MAX_EXACT_INTEGER:
            return {}  # a fast path for the usual case, since every fit evaluates this property
        return _group_codes((float(number), code) for code, number in self._numbers.items() if float(number) != number)

    @cached_property
    def _numbers(self) -> dict[int, Any]:
        """The numeric categories within the range of float32, by code, as Python scalars, which compare exactly."""
        keys = (x.item() if isinstance(x, np.number) else x for x in scalars.get_category_keys(self._categories))
        return {
            code: key
            for code, key in enumerate(keys)
            if scalars.get_kind(key) is scalars.ValueKind.NUMBER and abs(key) <= _FLOAT32_MAX
        }

    @cached_property
    def float_codes(self) -> dict[float, int]:
        """The code of each category that is a float."""
        return {number: code for code, number in self._numbers.items() if isinstance(number, float)}

    @cached_property
    def codes_by_folded_text(self) -> dict[str, list[int]]:
        """The codes of the string categories, keyed by their trimmed and case-folded text."""
        return _group_codes((_fold_text(x), code) for code, x in enumerate(self._categories) if isinstance(x, str))

    @cached_property
    def integer_strings(self) -> dict[float | None, str]:
        """Each category keyed by its numeric value, if all are strings of distinct integers; otherwise empty.

        Among such categories, "3.0" for "3" or "2139" for "02139" is a formatting error and not a new category.
        """
        strings: dict[float | None, str] = {}
        for category in self._categories:
            if not isinstance(category, str) or is_missing_marker(category):
                continue
            number = parse_number(category)
            if number is None or number in strings or not (number.is_integer() and abs(number) < MAX_EXACT_INTEGER):
                return {}
            strings[number] = category
        return strings


def _fold_text(value: str) -> str:
    return value.strip().casefold()


def _round_to_float32(number: Any) -> float:
    return float(np.float32(float(number)))


def _group_codes[Key](pairs: Iterable[tuple[Key, int]]) -> dict[Key, list[int]]:
    groups: dict[Key, list[int]] = {}
    for key, code in pairs:
        groups.setdefault(key, []).append(code)
    return groups
