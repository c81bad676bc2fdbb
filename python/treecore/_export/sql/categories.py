"""SQL that finds a value's category code, with the inexact rules of `treecore._data.category_matching`."""

from collections.abc import Iterable

import numpy as np

from treecore._export import category_matching
from treecore._export.features import ExportFeature, ExportType
from treecore._export.sql.dialect import Dialect
from treecore._export.sql.type_families import TypeFamily

_MAX_REPEATED_CATEGORIES = 128  # Up to this many categories are listed in both the exact and the case-folded lookup.
_FLOAT32 = np.finfo(np.float32)
_EXTRA_MANTISSA_BITS = np.finfo(np.float64).nmant - _FLOAT32.nmant


def find_category_code(dialect: Dialect, feature: ExportFeature, column: str, value: str) -> str:
    """Return SQL for the code of `value`, which was read from `column`. The code is NULL if `value` is NULL."""
    values = [value]
    if feature.type is ExportType.NUMBER and dialect.CLIENT_READS_FLOAT32:
        values.append(dialect.has_family(column, TypeFamily.FLOAT32))

    def write_lookups(name: str, is_float32: str | None = None) -> str:
        if feature.type is ExportType.TEXT:
            lookups = _list_text_lookups(dialect, feature, name)
        elif feature.type is ExportType.NUMBER:
            lookups = _list_number_lookups(dialect, feature, name, is_float32)
        else:
            lookups = [_write_lookup(dialect, name, {x: code for code, x in enumerate(feature.categories)})]
        arguments = ", ".join(filter(None, lookups))
        return f"CASE WHEN {name} IS NOT NULL THEN coalesce({arguments}, {feature.unknown_code}) END"

    return dialect.bind_values("v", values, write_lookups)


def _write_lookup[Key](dialect: Dialect, value: str, codes: dict[Key, int]) -> str:
    """Return SQL for `codes.get(value)`, or an empty string if there are no codes."""
    if not codes:
        return ""
    value = dialect.collate_binary(value) if isinstance(next(iter(codes)), str) else value
    return dialect.write_lookup(value, [*map(dialect.write_literal, codes)], [*codes.values()])


def _reject_numbers(dialect: Dialect, number: str, rejected: Iterable[float], error: str) -> str:
    """Return SQL that raises `error` if `number` is in `rejected` and is otherwise NULL, or "" if none is rejected."""
    literals = ", ".join(str(int(x)) if x.is_integer() and abs(x) < 2**53 else dialect.write_float(x) for x in rejected)
    return literals and f"CASE WHEN {dialect.is_in_list(number, literals)} THEN CAST({error} AS INTEGER) END"


def _list_text_lookups(dialect: Dialect, feature: ExportFeature, value: str) -> list[str]:
    """Return the lookups for the exact text and for the folded text, and a check for misformatted integers.

    The folded text is `text.strip().casefold()`. A printable ASCII category whose folded text is unique needs only the
    folded lookup. With more than _MAX_REPEATED_CATEGORIES categories, searching the exact lookup takes longer than
    folding the text, so the exact lookup omits such categories.
    """
    assert feature.categorical is not None
    categories = feature.categories
    folded_codes = category_matching.get_folded_codes(feature.categorical)
    omitted = set()
    if len(categories) > _MAX_REPEATED_CATEGORIES:
        omitted = {i for i in folded_codes.values() if categories[i].isascii() and categories[i].isprintable()}
    numbers = (number for number in feature.categorical.matcher.integer_strings if number is not None)
    error = dialect.reject_value(feature, "must format its numbers as in fit, not as", value)
    return [
        _write_lookup(dialect, value, {x: code for code, x in enumerate(categories) if code not in omitted}),
        _write_lookup(dialect, _fold_text(dialect, value, folded_codes), folded_codes),
        _reject_numbers(dialect, dialect.parse_number(value), numbers, error),
    ]


def _fold_text(dialect: Dialect, value: str, keys: Iterable[str]) -> str:
    """Return SQL that equals one of `keys` if and only if Python's `value.strip().casefold()` does.

    Case folding maps each character independently, so only the characters that fold to a part of some key need a rule.
    The built-in `lower` differs between engines and versions, so it is applied only to ASCII.
    """
    foldings = category_matching.find_case_foldings(keys)
    clauses = " ".join(f"WHEN {ord(source)} THEN {dialect.write_text(folded)}" for source, folded in foldings.items())

    def fold_character(character: str, code_point: str) -> str:
        default = f"CASE WHEN {code_point} < 128 THEN lower({character}) ELSE {character} END"
        return f"CASE {code_point} {clauses} ELSE {default} END" if clauses else default

    folded_unicode = dialect.map_characters(dialect.trim_unicode(value), fold_character)
    return f"CASE WHEN {dialect.is_ascii(value)} THEN lower({dialect.trim_ascii(value)}) ELSE {folded_unicode} END"


def _list_number_lookups(dialect: Dialect, feature: ExportFeature, value: str, is_float32: str | None) -> list[str]:
    """Return the lookups for the number itself and for its casts. `is_float32` is SQL that tests the column's type."""
    assert feature.categorical is not None
    error = dialect.reject_value(feature, "needs a wider type, because float32 rounds several categories to", value)
    float32_codes = category_matching.get_float32_codes(feature.categorical)
    exact_codes = {x: code for code, x in enumerate(feature.categories) if x not in float32_codes}
    rounded_codes, ambiguous = category_matching.match_rounded_numbers(feature.categorical, is_float32=False)
    lookups = [
        _reject_numbers(dialect, value, ambiguous, error),
        _write_lookup(dialect, value, exact_codes | rounded_codes),
        _write_lookup(dialect, _round_to_float32(dialect, value), float32_codes),
    ]
    if not is_float32:
        return lookups
    codes, ambiguous = category_matching.match_rounded_numbers(feature.categorical, is_float32=True)
    codes = {number: code for number, code in codes.items() if number not in rounded_codes}
    float32_lookups = [_reject_numbers(dialect, value, ambiguous, error), _write_lookup(dialect, value, codes)]
    return [f"CASE WHEN {is_float32} THEN {lookup} END" for lookup in float32_lookups if lookup] + lookups


def _round_to_float32(dialect: Dialect, value: str) -> str:
    """Return SQL that rounds to the nearest float32, by adding and subtracting a number with a larger exponent.

    SQLite has no float32, and PostgreSQL's cast raises an error on underflow. A value that overflows is unchanged.
    """
    scale = 2.0**_EXTRA_MANTISSA_BITS
    subnormal_shift = dialect.write_float(1.5 * scale * 2.0**_FLOAT32.minexp)
    shifts = {
        f"< {dialect.write_float(float(_FLOAT32.smallest_normal))}": subnormal_shift,
        f"<= {dialect.write_float(float(_FLOAT32.max))}": f"{value} * {int(scale)}",
    }
    clauses = (f"WHEN abs({value}) {bound} THEN ({value} + {shift}) - {shift}" for bound, shift in shifts.items())
    return f"CASE {' '.join(clauses)} ELSE {value} END"
