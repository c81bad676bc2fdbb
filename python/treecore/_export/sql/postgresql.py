"""The PostgreSQL dialect: its literals, column types and string functions.

PostgreSQL checks the casts in all branches of a CASE when it parses a query, and only the cast to text exists for every
type. So each column is read through its text, which is also what most clients receive.
"""

import re
from collections.abc import Callable, Sequence
from typing import ClassVar, override

from treecore._export.features import ExportFeature, ExportType
from treecore._export.sql.dialect import WHITESPACE, Dialect, TemporalReader, join_operands
from treecore._export.sql.type_families import FLOAT_FAMILIES, TypeFamily

_TIMESTAMP_PATTERN = "^(?!0000)[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01]) ([01][0-9]|2[0-3])(:[0-5][0-9]){2}$"
# The meaning of a backslash depends on a setting, and drivers read % ? : and $ as placeholders, even inside quotes.
_CHARACTERS_TO_ESCAPE = re.compile(r"[\\%?:$]")


class PostgreSQL(Dialect):
    NAME = "PostgreSQL"
    TYPE_NAMES: ClassVar = {
        TypeFamily.BOOLEAN: "bool",
        TypeFamily.EXACT: "int2,int4,int8,numeric",
        TypeFamily.FLOAT32: "float4",
        TypeFamily.FLOAT64: "float8",
        TypeFamily.DATE: "date,timestamp",
        TypeFamily.TIME: "time",
        TypeFamily.UUID: "uuid",
        TypeFamily.OTHER: "timestamptz,timetz,interval,bytea,json,jsonb",
    }
    NAN_FAMILIES = (TypeFamily.EXACT, *FLOAT_FAMILIES)
    BINARY_COLLATION = '"C"'
    BYTES_TEMPLATE = "decode('{}', 'hex')"

    @override
    def write_float(self, x: float) -> str:
        return f"float8 '{x!r}'"

    @override
    def write_text(self, text: str) -> str:
        if "\0" in text:
            raise ValueError(f"PostgreSQL text cannot contain the NUL character in {text!r}. Remove it, and fit again.")
        escaped = _CHARACTERS_TO_ESCAPE.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
        return ("" if escaped == text else "E") + super().write_text(escaped)

    @override
    def quote_identifier(self, name: str) -> str:
        escaped = _CHARACTERS_TO_ESCAPE.sub(lambda match: f"\\{ord(match[0]):04x}", name)
        return ("" if escaped == name else "U&") + super().quote_identifier(escaped)

    @override
    def normalize_identifier(self, name: str) -> bytes:
        # PostgreSQL truncates an identifier to the complete characters in its first 63 bytes.
        return name.encode()[:63].decode(errors="ignore").encode()

    @override
    def has_type(self, column: str, type_names: str) -> str:
        # coalesce with NULL converts a domain to its base type.
        return f"pg_typeof(coalesce({column}, NULL)) = ANY(CAST('{{{type_names}}}' AS regtype[]))"

    @override
    def cast_number(self, column: str) -> str:
        text = f"nullif({self.read_text(column)}, '')"
        boolean_clause = f"WHEN {self.has_family(column, TypeFamily.BOOLEAN)} THEN CAST({text} = 't' AS integer)"
        return f"CASE {boolean_clause} ELSE nullif(CAST({text} AS float8), 'NaN') END"

    @override
    def read_bytes(self, column: str) -> tuple[str, str]:
        return self.has_type(column, "bytea"), f"CAST({self.read_text(column)} AS bytea)"

    @override
    def list_temporal_readers(self, feature: ExportFeature, column: str) -> list[TemporalReader]:
        text = self.format_iso_date(column) if feature.type is ExportType.DATE else self.read_text(column)

        def extract_field(field: str, type_name: str) -> str:
            return f"extract({field} FROM CAST({text} AS {type_name}))"

        def create_reader(type_names: str, seconds: str, is_utc: str | None = None) -> TemporalReader:
            return TemporalReader(self.has_type(column, type_names), f"CAST(({seconds}) * 1000000 AS float8)", is_utc)

        if feature.type is ExportType.DURATION:  # A year has 365.25 days in the epoch field, but 365 for a client.
            seconds = f"{extract_field('epoch', 'interval')} - 21600 * {extract_field('year', 'interval')}"
            return [create_reader("interval", seconds)]
        if feature.type is ExportType.TIME:
            return [create_reader(name, extract_field("epoch", name)) for name in ("time", "timetz")]
        is_utc = f"coalesce({extract_field('timezone', 'timestamptz')}, 0) = 0"
        return [
            create_reader("date,timestamp", extract_field("epoch", "timestamp")),
            create_reader("timestamptz", extract_field("epoch", "timestamptz"), is_utc),
        ]

    @override
    def read_text(self, column: str) -> str:
        # concat calls the type's output function, whereas a cast would trim a char(n) and add a netmask to an inet.
        # The query planner does not evaluate concat, so a constant cannot make a cast fail in an unused branch.
        return f"concat({column})"

    @override
    def format_iso_date(self, column: str) -> str:
        # A cast to text depends on the setting DateStyle, whereas JSON always has ISO 8601.
        return f"translate(CAST(to_json({column}) AS text), 'T\"', ' ')"

    @override
    def check_settings(self, expression: str, columns: Sequence[str]) -> str:
        has_floats = join_operands(" OR ", [self.has_family(column, *FLOAT_FAMILIES) for column in columns])
        digits = "current_setting('extra_float_digits')"
        error = self.write_error("treecore: floats would be rounded. SET extra_float_digits = 1; it is now ", digits)
        clauses = f"WHEN CAST({digits} AS integer) > 0 THEN true WHEN {has_floats} THEN {error} IS NULL"
        return f"(SELECT {expression} WHERE CASE {clauses} ELSE true END)"

    @override
    def write_characters(self, characters: str) -> str:
        return "E'" + "".join(f"\\x{ord(character):02x}" for character in characters) + "'"

    @override
    def trim_unicode(self, text: str) -> str:
        # Unlike a literal, an escape in a pattern is valid in a database whose encoding lacks the character.
        spaces = "[" + "".join(f"\\u{ord(character):04x}" for character in WHITESPACE) + "]+"
        return f"regexp_replace({text}, {self.write_text(f'^{spaces}|{spaces}$')}, '', 'g')"

    @override
    def is_ascii(self, text: str) -> str:
        return f"octet_length({text}) = length({text})"

    @override
    def map_characters(self, text: str, convert: Callable[[str, str], str]) -> str:
        characters = f"unnest(string_to_array({text}, NULL)) WITH ORDINALITY AS u(c, i)"
        return f"(SELECT coalesce(string_agg({convert('c', 'ascii(c)')}, '' ORDER BY i), '') FROM {characters})"

    @override
    def parse_timestamp(self, text: str) -> str:
        # The cast of the first day of the month cannot fail. The day is then added, and must not overflow the month.
        day = f"CAST(substr({text}, 9, 2) AS integer)"
        timestamp = f"CAST(overlay({text} PLACING '01' FROM 9) AS timestamp) + make_interval(days => {day} - 1)"
        clause = f"WHEN extract(day FROM {timestamp}) = {day} THEN CAST(extract(epoch FROM {timestamp}) AS bigint)"
        return f"CASE WHEN {text} ~ {self.write_text(_TIMESTAMP_PATTERN)} THEN CASE {clause} END END"

    @override
    def write_error(self, message: str, value: str) -> str:
        # With || instead of concat, the query planner would raise the error for a constant column in any branch.
        return f"CAST(concat({self.write_text(message)}, CAST({value} AS text)) AS float8)"
