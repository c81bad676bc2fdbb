"""The SQLite dialect: its literals, column types and string functions."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar, override

from treecore._export.features import ExportFeature, ExportType
from treecore._export.sql.dialect import Dialect
from treecore._export.sql.type_families import TypeFamily


def _is_exact_decimal(x: float) -> bool:
    """Return whether 15 decimal digits represent `x` exactly, so that no parser has to round it."""
    return abs(x) < 1e9 and 64 * x % 1 == 0


class SQLite(Dialect):
    NAME = "SQLite"
    # Before version 3.46 the parser stack has 100 entries. A CASE uses 6 of them and a weighted sum 8 or more. The rest
    # is left for the link function and for the enclosing query.
    MAX_CASE_NESTING = 6
    MAX_FRACTIONAL_NESTING = 4
    MAX_BOUND_VALUES = 64_000  # A join has at most 64 tables.
    MAX_FUNCTION, MIN_FUNCTION = "max", "min"
    NUL_CHARACTER = "char(0)"
    TYPE_NAMES: ClassVar = {TypeFamily.EXACT: "integer", TypeFamily.FLOAT64: "real"}
    BINARY_COLLATION = "BINARY"
    BYTES_TEMPLATE = "x'{}'"
    HAS_TEMPORAL_TYPES = False

    @override
    def write_float(self, x: float) -> str:
        """Return `x` as an integer times a power of two, because SQLite may parse a decimal with an error of one ulp.

        SQLite also compares each constant operand with all earlier ones, unless the operand contains a function call.
        So the SQL of every finite number, except the multiples of 0.5 with abs(x) < 64, is wrapped in abs or round.
        Otherwise a large model would take quadratic time to prepare.
        """
        if math.isinf(x):
            return "9e999" if x > 0 else "-9e999"
        if _is_exact_decimal(x):
            return repr(x) if abs(x) < 64 and 2 * x % 1 == 0 else f"{'-' if x < 0 else ''}abs({abs(x)!r})"
        numerator, denominator = x.as_integer_ratio()
        trailing_zero_bits = (numerator & -numerator).bit_length() - 1
        operator, exponent = (" / ", denominator.bit_length() - 1) if denominator > 1 else (" * ", trailing_zero_bits)
        powers = [str(2 ** min(62, remaining)) for remaining in range(exponent, 0, -62)]  # Each must fit in an int64.
        return "(" + operator.join([f"round({numerator >> trailing_zero_bits})", *powers]) + ")"

    @override
    def write_result_float(self, x: float) -> str:
        if _is_exact_decimal(x):
            return repr(x)
        # With 18 significant digits, even an inexact parser returns the nearest float64.
        return f"{x:.17e}" if 1e-20 < abs(x) < 1e20 else self.write_float(x)

    @override
    def write_literal(self, x: Any) -> str:
        return super().write_literal(int(x) if isinstance(x, bool) else x)  # TRUE would refer to a column of that name.

    @override
    def quote_identifier(self, name: str) -> str:
        # With double quotes, the name of a column that does not exist would be read as a string literal.
        return "`" + name.replace("`", "``") + "`"

    @override
    def has_type(self, column: str, type_names: str) -> str:
        return f"typeof({column}) IN ({', '.join(map(self.write_text, type_names.split(',')))})"

    @override
    def cast_number(self, column: str) -> str:
        return f"CAST({column} AS REAL)"

    @override
    def restore_float_categories(self, feature: ExportFeature, column: str, number: str) -> str:
        # pandas declares a categorical column as TEXT, in which older versions of SQLite store 15 digits of a float.
        categories = sorted(feature.categories) if feature.type is ExportType.NUMBER else []
        results = {x: self.write_float(x) for x in categories if float(f"{x:.15g}") != x}
        if not results:
            return number
        problem = "needs the type REAL, because TEXT stores too few digits to identify the category"
        for pair in pairwise(categories):
            if math.isclose(*pair, rel_tol=1e-14) and results.keys() & pair:
                results |= dict.fromkeys(pair, self.reject_value(feature, problem, column))
        clauses = " ".join(f"WHEN printf('%!.15g', {self.write_float(x)}) THEN {sql}" for x, sql in results.items())
        return f"CASE CASE typeof({column}) WHEN 'text' THEN {column} END {clauses} ELSE {number} END"

    @override
    def read_bytes(self, column: str) -> tuple[str, str]:
        return self.has_type(column, "blob"), column

    @override
    def get_parser_input(self, column: str) -> str:
        # String functions convert any value implicitly, and an explicit cast could make a BLOB look like a number.
        return self.collate_binary(column)

    @override
    def format_number(self, column: str, family: TypeFamily) -> str:
        if family is TypeFamily.EXACT:
            return super().format_number(column, family)
        short = f"printf('%!.15g', {column})"  # The number of digits that a cast gives depends on the SQLite version.
        return f"CASE WHEN CAST({short} AS REAL) = {column} THEN {short} ELSE printf('%!.17g', {column}) END"

    @override
    def write_characters(self, characters: str) -> str:
        return f"char({','.join(str(ord(character)) for character in characters)})"

    @override
    def is_ascii(self, text: str) -> str:
        # Text that contains NUL also counts as ASCII, because substr in map_characters would stop at the NUL.
        return f"({text} NOT GLOB '*[^ -~]*' OR instr({text}, char(0)))"

    @override
    def map_characters(self, text: str, convert: Callable[[str, str], str]) -> str:
        converted = convert("substr(tail, 1, 1)", "unicode(tail)")
        rows = f"SELECT {text}, '' UNION ALL SELECT substr(tail, 2), head || {converted} FROM c WHERE tail <> ''"
        return f"(WITH RECURSIVE c(tail, head) AS ({rows}) SELECT head FROM c WHERE tail = '')"

    @override
    def parse_number(self, text: str) -> str:
        clauses = "WHEN 'inf' THEN 9e999 WHEN '-inf' THEN -9e999"
        infinity = f"CASE replace(lower(trim({text})), 'infinity', 'inf') {clauses} END"
        # The comparison converts `text` only if all of it is a number, whereas CAST also accepts a numeric prefix.
        return f"CASE WHEN CAST({text} AS NUMERIC) = {text} THEN CAST({text} AS REAL) ELSE {infinity} END"

    @override
    def parse_timestamp(self, text: str) -> str:
        # The modifier normalizes a day or an hour that is out of range, so the comparison rejects it.
        return f"CASE WHEN datetime({text}, '+0 days') = {text} THEN CAST(strftime('%s', {text}) AS INTEGER) END"

    @override
    def write_error(self, message: str, value: str) -> str:
        # RAISE is allowed only in triggers, but the error for an invalid JSON path quotes the whole path.
        return f"json_extract('0', {self.write_text(message)} || quote({value}))"
