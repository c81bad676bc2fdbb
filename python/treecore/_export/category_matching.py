"""The inexact category matches of `treecore._data.category_matching`, as lookup tables for other engines."""

import functools
import sys
from collections.abc import Iterable

from treecore._data.schema import CategoricalFeature


def get_folded_codes(feature: CategoricalFeature) -> dict[str, int]:
    """Return the code for each trimmed and case-folded text that belongs to exactly one category."""
    return {key: codes[0] for key, codes in feature.matcher.codes_by_folded_text.items() if len(codes) == 1}


def find_case_foldings(keys: Iterable[str]) -> dict[str, str]:
    """Map each non-ASCII character to its case-folded text, if that differs and is a substring of one of `keys`."""
    text = " ".join(keys)
    alphabet = set(text)  # Testing the set first is faster than searching a long text.
    return {char: folded for char, folded in _list_case_foldings() if alphabet.issuperset(folded) and folded in text}


@functools.cache
def _list_case_foldings() -> list[tuple[str, str]]:
    characters = map(chr, range(128, sys.maxunicode + 1))
    return [(character, folded) for character in characters if (folded := character.casefold()) != character]


def match_rounded_numbers(feature: CategoricalFeature, is_float32: bool) -> tuple[dict[float, int], list[float]]:
    """Return the codes of the numbers to which float32 rounds a category, and the numbers for which `predict` raises.

    `is_float32` specifies that the numbers come from a float32 column.
    """
    codes, ambiguous = {}, []
    for number in feature.matcher.get_rounded_categories(is_float32=True):
        try:
            if (code := feature.matcher.match_number(number, feature.code_map.get(number), is_float32, "")) is not None:
                codes[number] = code
        except ValueError:
            ambiguous.append(number)
    return codes, ambiguous


def get_float32_codes(feature: CategoricalFeature) -> dict[float, int]:
    """Return the codes of the categories that also match every number that float32 rounds to them."""
    return {} if feature.matcher.get_rounded_categories(is_float32=True) else feature.matcher.float_codes
