"""SQL that reads a column of any type in the way that `predict` reads the values that a client fetches from it.

Every expression is valid for every column type, and tests the type at run time. So a type that is incompatible with
the feature raises an error that names the column. A client is a Python database driver. type_families.py defines the
type families and the canonical text of a value.
"""

import math

from treecore._data.schema import UTC_NAMES
from treecore._data.text_parsing import MISSING_MARKERS, SPREADSHEET_ERRORS
from treecore._export.features import ExportFeature, ExportType
from treecore._export.sql.categories import find_category_code
from treecore._export.sql.dates import parse_iso_text
from treecore._export.sql.dialect import Dialect
from treecore._export.sql.type_families import FLOAT_FAMILIES, TypeFamily, group_by_canonical_text

_MAX_EXACT_INTEGERS = {TypeFamily.FLOAT32: 2**24, TypeFamily.FLOAT64: 2**53}


def read_column(dialect: Dialect, feature: ExportFeature, column: str) -> str:
    """Return SQL for the value that splits compare: a float64 or a category code, and NULL for a missing value."""
    if feature.type is None or (feature.type is ExportType.DURATION and not dialect.HAS_TEMPORAL_TYPES):
        raise feature.create_type_error(dialect.NAME)
    value = _READERS.get(feature.type, _read_temporal)(dialect, feature, column)
    return find_category_code(dialect, feature, column, value) if feature.categories else value


def _reject_if_present(dialect: Dialect, feature: ExportFeature, column: str, expected: str, all_markers: bool) -> str:
    """Return SQL that is NULL for a missing value or its text marker, and otherwise raises an error.

    The markers are the spreadsheet errors, or with `all_markers` every text that `predict` reads as a missing value.
    """
    text = dialect.get_parser_input(column)
    if all_markers:
        text = f"lower({dialect.trim_ascii(text)})"
    markers = ", ".join(map(dialect.write_text, sorted(MISSING_MARKERS if all_markers else SPREADSHEET_ERRORS)))
    error = dialect.reject_value(feature, f"must hold {expected}, not", column)
    return f"CASE WHEN NOT {dialect.is_in_list(text, markers)} THEN {error} END"


def _read_number(dialect: Dialect, feature: ExportFeature, column: str) -> str:
    parsed = dialect.parse_number(dialect.get_parser_input(column))
    fallback = _reject_if_present(dialect, feature, column, "numbers", all_markers=feature.from_text)
    is_number = dialect.has_family(column, TypeFamily.BOOLEAN, TypeFamily.EXACT, *FLOAT_FAMILIES)
    number = f"CASE WHEN {is_number} THEN {dialect.cast_number(column)} ELSE coalesce({parsed}, {fallback}) END"
    return dialect.restore_float_categories(feature, column, number)


def _read_integer(dialect: Dialect, feature: ExportFeature, column: str) -> str:
    """Return SQL for an exact number, for categories that are integers too large for float64."""

    def reject_rounded(number: str, max_exact: str, text: str) -> str:
        error = dialect.reject_value(feature, "needs an integer type, because a float may have rounded", number)
        too_large = f"WHEN abs({number}) >= {max_exact} THEN CAST({error} AS BIGINT)"
        return f"CASE {too_large} WHEN {number} IS NOT NULL THEN {dialect.parse_decimal(text)} END"

    limits = [(family, limit) for family, limit in _MAX_EXACT_INTEGERS.items() if family in dialect.TYPE_NAMES]
    clauses = " ".join(f"WHEN {dialect.has_family(column, family)} THEN {limit}" for family, limit in limits)
    values = [_read_number(dialect, feature, column), f"CASE {clauses} END", dialect.get_parser_input(column)]
    return dialect.bind_values("n", values, reject_rounded)


def _read_bytes(dialect: Dialect, feature: ExportFeature, column: str) -> str:
    is_bytes, value = dialect.read_bytes(column)
    error = dialect.reject_value(feature, "must hold bytes, not", column)
    return f"CASE WHEN {column} IS NULL THEN NULL WHEN {is_bytes} THEN {value} WHEN {error} IS NULL THEN NULL END"


def _read_temporal(dialect: Dialect, feature: ExportFeature, column: str) -> str:
    """Return SQL for the microseconds of a date, a time of day or a duration."""
    assert feature.type is not None
    # As in predict, dates with and without a time zone are compatible only if the time zone is UTC.
    requires_zone = bool(feature.time_zone) and feature.time_zone not in UTC_NAMES
    requires_utc = feature.type is ExportType.DATE and not feature.time_zone
    if feature.from_text or not dialect.HAS_TEMPORAL_TYPES:
        expected = f"{feature.type.value} or ISO 8601 text" if dialect.HAS_TEMPORAL_TYPES else "ISO 8601 text"
        if requires_utc:
            expected += " without a time zone"
        if requires_zone:
            expected += f" with an offset (the column {feature.ascii_name} had a time zone in fit)"
        text = dialect.get_parser_input(column)
        parsed = parse_iso_text(dialect, text, feature.type is ExportType.TIME, requires_zone, requires_utc)
        fallback = f"coalesce({parsed}, {_reject_if_present(dialect, feature, column, expected, all_markers=True)})"
    else:
        error = dialect.reject_value(feature, f"must hold {feature.type.value}, not", column)
        fallback = f"CASE WHEN {column} IS NOT NULL THEN {error} END"
    if not dialect.HAS_TEMPORAL_TYPES:
        return fallback

    clauses = [f"WHEN {column} IS NULL THEN NULL"]
    for has_type, value, is_utc in dialect.list_temporal_readers(feature, column):
        if requires_zone and is_utc is None:
            value = dialect.reject_value(feature, "had a time zone in fit, but has none in", column)
        elif requires_utc and is_utc is not None:
            problem = "had no time zone in fit. Cast it to TIMESTAMP, as it has one in"
            value = f"CASE WHEN {is_utc} THEN {value} ELSE {dialect.reject_value(feature, problem, column)} END"
        clauses.append(f"WHEN {has_type} THEN {value}")
    value = f"CASE {' '.join(clauses)} ELSE {fallback} END"

    def check_finite(date: str) -> str:
        # Clients convert an infinite date to different finite dates, any of which may be a category.
        error = dialect.reject_value(feature, "is categorical, so its dates must be finite, not", date)
        return f"CASE WHEN abs({date}) = {dialect.write_float(math.inf)} THEN {error} ELSE {date} END"

    is_categorical_date = feature.type is ExportType.DATE and feature.categories
    return dialect.bind_values("t", [value], check_finite) if is_categorical_date else value


def _read_text(dialect: Dialect, feature: ExportFeature, column: str) -> str:
    """Return SQL for the text of a value or, if the column has another type, for the category that it was loaded from.

    The SQL raises an error if that category is ambiguous.
    """
    problem = "held text in fit. Load it as text: its type does not identify the category of"
    error = f"CAST({dialect.reject_value(feature, problem, column)} AS TEXT)"
    clauses = [f"WHEN {column} IS NULL THEN NULL"]
    unsupported_families = []
    for family in dialect.TYPE_NAMES:
        groups, is_complete = group_by_canonical_text(feature.categories, family)
        results = {
            text: error if duplicates else dialect.write_text(category)
            for text, (category, *duplicates) in groups.items()
            if duplicates or category != text or not is_complete
        }
        if family in dialect.NAN_FAMILIES and "nan" not in groups:
            results["nan"] = "NULL"
        if not (results or is_complete):
            unsupported_families.append(family)
            continue
        value = dialect.read_canonical_text(column, family)
        if results:
            mapping = " ".join(f"WHEN {dialect.write_text(text)} THEN {result}" for text, result in results.items())
            value = f"CASE {value} {mapping} ELSE {value if is_complete else error} END"
        clauses.append(f"WHEN {dialect.has_family(column, family)} THEN {value}")
    if unsupported_families:
        clauses.append(f"WHEN {dialect.has_family(column, *unsupported_families)} THEN {error}")
    return dialect.collate_binary(f"CASE {' '.join(clauses)} ELSE {dialect.read_text(column)} END")


_READERS = {ExportType.TEXT: _read_text, ExportType.INTEGER: _read_integer, ExportType.BYTES: _read_bytes}
_READERS |= dict.fromkeys([ExportType.NUMBER, ExportType.BOOLEAN], _read_number)
