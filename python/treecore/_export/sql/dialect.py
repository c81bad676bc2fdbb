"""The base class of the SQL dialects, with the syntax that the engines have in common.

A parameter named `column`, `text` or `value` is an SQL expression, except in the methods that write literals.
A *client* is the database driver through which Python would fetch a column to pass it to `predict`. In a *fractional*
tree (ID3 and C4.5), a row with a missing value reaches several leaves. type_families.py defines the type families.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any, ClassVar, NamedTuple

from treecore._export.features import ExportFeature
from treecore._export.sql.type_families import FLOAT_FAMILIES, MIDNIGHT, TypeFamily

# The limit for one operator chain or function call. Each operator of a chain adds 1 to the expression depth, which
# SQLite and DuckDB limit to 1,000, and a function in SQLite takes up to 127 arguments.
_MAX_OPERANDS = 64
_MAX_SELECT_COLUMNS = 1000  # PostgreSQL allows 1,664, and SQLite 2,000.
_NUMBER_PATTERN = r"^\s*[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?|[iI]nf(inity)?)\s*$"
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # U+3000 is the last whitespace character.
_ASCII_WHITESPACE = "".join(filter(str.isascii, WHITESPACE))


class TemporalReader(NamedTuple):
    """The SQL expressions that read a group of native date, time or interval types."""

    has_type: str
    microseconds: str  # the microseconds as float64; infinite for an infinite date
    is_utc: str | None = None  # SQL that tests whether a client gets a UTC offset of zero; None for a naive type


class Dialect(ABC):
    """Writes the fragments of SQL that differ between engines."""

    NAME: ClassVar[str]
    MAX_CASE_NESTING: ClassVar = 16  # the maximum depth of the CASE expressions of one tree
    MAX_FRACTIONAL_NESTING: ClassVar = 16  # the maximum depth of the weighted sums of one fractional tree
    MAX_BOUND_VALUES: ClassVar[float] = math.inf  # the maximum number of values in one call of bind_values
    MAX_FUNCTION: ClassVar = "greatest"
    MIN_FUNCTION: ClassVar = "least"
    NUL_CHARACTER: ClassVar = "chr(0)"
    TYPE_NAMES: ClassVar[dict[TypeFamily, str]]  # type names in the format of has_type; any other type is read as text
    NAN_FAMILIES: ClassVar[tuple[TypeFamily, ...]] = ()  # the families that can store NaN
    BINARY_COLLATION: ClassVar[str]
    BYTES_TEMPLATE: ClassVar[str]  # the SQL for a binary string, with {} in place of its hexadecimal digits
    HAS_TEMPORAL_TYPES: ClassVar = True
    CLIENT_READS_FLOAT32: ClassVar = False  # If false, a client reads the float64 value of the shortest decimal text.

    # Literals and identifiers

    @abstractmethod
    def write_float(self, x: float) -> str:
        """Return SQL for a float64 that equals `x` exactly."""

    def write_result_float(self, x: float) -> str:
        """Return SQL for a constant that no split compares with, so that it may be shorter than `write_float`."""
        return self.write_float(x)

    def write_text(self, text: str) -> str:
        quoted = ["'" + part.replace("'", "''") + "'" for part in text.split("\0")]
        return join_operands(" || ", [quoted[0], *(f"{self.NUL_CHARACTER} || {part}" for part in quoted[1:])])

    def write_bytes(self, data: bytes) -> str:
        return self.BYTES_TEMPLATE.format(data.hex())

    def write_literal(self, x: Any) -> str:
        """Return SQL for a str, bytes, float, int or bool."""
        if isinstance(x, str):
            return self.write_text(x)
        if isinstance(x, bytes):
            return self.write_bytes(x)
        return self.write_float(x) if isinstance(x, float) else str(x).upper()

    def quote_identifier(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def normalize_identifier(self, name: str) -> bytes:
        """Return a key that is equal for the names that the engine treats as the same identifier."""
        return name.encode().lower()

    # Column types. Each expression must be valid for a column of any type.

    def has_family(self, column: str, *families: TypeFamily) -> str:
        """Return SQL that tests whether the column's type is in one of `families`."""
        return self.has_type(column, ",".join(filter(None, map(self.TYPE_NAMES.get, families))))

    @abstractmethod
    def has_type(self, column: str, type_names: str) -> str:
        """Return SQL that tests whether the column's type is among the comma-separated `type_names`."""

    @abstractmethod
    def cast_number(self, column: str) -> str:
        """Return SQL for the float64 value of a numeric or boolean column, with NULL for NaN."""

    def restore_float_categories(self, feature: ExportFeature, column: str, number: str) -> str:
        """Return `number`, corrected for digits that the engine dropped when it stored a category of `feature`."""
        return number

    @abstractmethod
    def read_bytes(self, column: str) -> tuple[str, str]:
        """Return SQL that tests whether the column holds bytes, and SQL for those bytes."""

    def list_temporal_readers(self, feature: ExportFeature, column: str) -> list[TemporalReader]:
        """Return a reader for each group of native types that can hold the dates, times or durations of `feature`."""
        return []

    def read_text(self, column: str) -> str:
        """Return SQL for the text that a client fetches for a value that is not NULL."""
        return f"CAST({column} AS TEXT)"

    def get_parser_input(self, column: str) -> str:
        """Return SQL for the column's text, in the form that the number and date parsers take."""
        return self.collate_binary(f"CAST({column} AS TEXT)")

    def read_canonical_text(self, column: str, family: TypeFamily) -> str:
        """Return SQL for the canonical text, as `type_families` defines it, of a column with a type of `family`."""
        if family is TypeFamily.DATE:
            return f"replace({self.format_iso_date(column)}, {self.write_text(MIDNIGHT)}, '')"
        if family not in (TypeFamily.EXACT, *FLOAT_FAMILIES):
            return f"CAST({column} AS TEXT)"
        text = self.format_number(column, family)
        has_fraction = f"{text} LIKE {self.write_text('%.%')} AND {text} NOT LIKE {self.write_text('%e%')}"
        return f"CASE WHEN {has_fraction} THEN rtrim(rtrim({text}, '0'), '.') ELSE lower({text}) END"

    def format_number(self, column: str, family: TypeFamily) -> str:
        """Return SQL for text that identifies the number, and is the shortest such text if 15 digits are enough."""
        return f"CAST({column} AS TEXT)"

    def format_iso_date(self, column: str) -> str:
        """Return SQL for a date or timestamp as YYYY-MM-DD[ hh:mm:ss[.f]]."""
        return f"CAST({column} AS TEXT)"

    def check_settings(self, expression: str, columns: Sequence[str]) -> str:
        """Return `expression` with a check that raises an error if a session setting changes how `columns` are read."""
        return expression

    # Text

    def collate_binary(self, text: str) -> str:
        """Return SQL for `text` that compares byte by byte, regardless of the column's or the session's collation."""
        return f"({text} COLLATE {self.BINARY_COLLATION})"

    @abstractmethod
    def write_characters(self, characters: str) -> str:
        """Return SQL for a string of control or non-ASCII characters, written in printable ASCII."""

    def trim_ascii(self, text: str) -> str:
        """Return SQL that removes the ASCII characters that str.strip removes."""
        return f"trim({text}, {self.write_characters(_ASCII_WHITESPACE)})"

    def trim_unicode(self, text: str) -> str:
        """Return SQL that is equivalent to str.strip."""
        return f"trim({text}, {self.write_characters(WHITESPACE)})"

    @abstractmethod
    def is_ascii(self, text: str) -> str:
        """Return SQL that is true for printable ASCII text, and false for non-ASCII text."""

    @abstractmethod
    def map_characters(self, text: str, convert: Callable[[str, str], str]) -> str:
        """Return SQL that concatenates `convert(character, code_point)` over the characters of `text`."""

    def parse_number(self, text: str) -> str:
        """Return SQL for the float64 value of a plain decimal number, and NULL for any other text."""
        return f"CASE WHEN {text} ~ {self.write_text(_NUMBER_PATTERN)} THEN CAST({text} AS DOUBLE PRECISION) END"

    def parse_decimal(self, text: str) -> str:
        """Return SQL for the value of a valid number, which is exact if that is a 64-bit integer."""
        return f"CAST({text} AS NUMERIC)"

    @abstractmethod
    def parse_timestamp(self, text: str) -> str:
        """Return SQL for the integer seconds since 1970 of YYYY-MM-DD hh:mm:ss, and NULL for any other text."""

    # Errors

    @abstractmethod
    def write_error(self, message: str, value: str) -> str:
        """Return SQL that aborts the query when a row evaluates it. The error shows `message` followed by `value`."""

    def reject_value(self, feature: ExportFeature, problem: str, value: str) -> str:
        """Return SQL for an error whose message consists of the name of `feature`, `problem` and `value`."""
        return self.write_error(f"treecore: the column {feature.ascii_name} {problem} ", value)

    # Expressions

    def is_in_list(self, value: str, literals: str) -> str:
        """Return SQL that tests whether `value` is among the comma-separated `literals`."""
        return f"{value} IN ({literals})"

    def write_lookup(self, value: str, keys: list[str], codes: list[int]) -> str:
        """Return SQL for the code of the key that equals `value`, and NULL if there is none."""
        clauses = " ".join(f"WHEN {key} THEN {code}" for key, code in zip(keys, codes, strict=True))
        return f"CASE {value} {clauses} END"

    def bind_values(self, prefix: str, values: Sequence[str], write_body: Callable[..., str]) -> str:
        """Return a let-expression, which evaluates each of `values` once and then `write_body(*their_names)`."""
        if len(values) > self.MAX_BOUND_VALUES:
            raise ValueError(
                f"The model has {len(values):,} columns, classes or voting trees, but an expression in {self.NAME} can "
                f"name at most {self.MAX_BOUND_VALUES:,} values. Use a smaller model, or to_onnx."
            )
        names = [f"{prefix}{i}" for i in range(len(values))]
        aliased = [f"{value} AS {name}" for value, name in zip(values, names, strict=True)]
        # The OFFSET keeps the query planner from inlining each value at all of its uses.
        subqueries = [
            f"(SELECT {', '.join(aliased[i : i + _MAX_SELECT_COLUMNS])} LIMIT 1 OFFSET 0) AS {prefix}_{i}"
            for i in range(0, len(aliased), _MAX_SELECT_COLUMNS)
        ]
        return f"(SELECT {write_body(*names)} FROM {', '.join(subqueries)})"

    def write_max(self, values: Sequence[str]) -> str:
        while len(values) > 1:
            groups = batched(values, _MAX_OPERANDS, strict=False)
            values = [f"{self.MAX_FUNCTION}({', '.join(group)})" if len(group) > 1 else group[0] for group in groups]
        return values[0]

    def write_exp(self, value: str) -> str:
        """Return SQL for exp, clipped as in the kernels. That also avoids range errors in PostgreSQL."""
        return f"exp({self.MIN_FUNCTION}({self.MAX_FUNCTION}({value}, -700), 700))"

    def write_nth_smallest(self, values: Sequence[str], rank: int) -> str:
        """Return SQL for `sorted(values)[rank]`."""
        rows = ", ".join(f"({value})" for value in values)
        return f"(SELECT * FROM (VALUES {rows}) AS sorted ORDER BY 1 LIMIT 1 OFFSET {rank})"


def join_operands(operator: str, operands: list[str]) -> str:
    """Join `operands` with an associative `operator`, in parenthesized groups of at most _MAX_OPERANDS."""
    while len(operands) > _MAX_OPERANDS:
        operands = [f"({operator.join(group)})" for group in batched(operands, _MAX_OPERANDS, strict=False)]
    return operator.join(operands)
