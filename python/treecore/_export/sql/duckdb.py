"""The DuckDB dialect: its literals, column types and string functions."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, override

from treecore._export.features import ExportFeature, ExportType
from treecore._export.sql.dialect import Dialect, TemporalReader
from treecore._export.sql.type_families import FLOAT_FAMILIES, TypeFamily

_INTEGER_TYPES = "TINYINT,SMALLINT,INTEGER,BIGINT,HUGEINT,UTINYINT,USMALLINT,UINTEGER,UBIGINT,UHUGEINT"


class DuckDB(Dialect):
    NAME = "DuckDB"
    TYPE_NAMES: ClassVar = {
        TypeFamily.BOOLEAN: "BOOLEAN",
        TypeFamily.EXACT: f"{_INTEGER_TYPES},DECIMAL",
        TypeFamily.FLOAT32: "FLOAT",
        TypeFamily.FLOAT64: "DOUBLE",
        TypeFamily.DATE: "DATE,TIMESTAMP,TIMESTAMP_S,TIMESTAMP_MS,TIMESTAMP_NS",
        TypeFamily.TIME: "TIME,TIME_NS",
        TypeFamily.UUID: "UUID",
        TypeFamily.OTHER: "TIMESTAMP WITH TIME ZONE,TIMESTAMPTZ_NS,TIME WITH TIME ZONE,INTERVAL",
    }
    NAN_FAMILIES = FLOAT_FAMILIES
    BINARY_COLLATION = '"binary"'
    BYTES_TEMPLATE = "from_hex('{}')"
    CLIENT_READS_FLOAT32 = True

    @override
    def write_float(self, x: float) -> str:
        if math.isinf(x):
            return f"CAST('{x}' AS DOUBLE)"
        return repr(x) if "e" in repr(x) else f"{x!r}e0"  # A literal without an exponent is a DECIMAL.

    @override
    def has_type(self, column: str, type_names: str) -> str:
        # rtrim removes the precision and scale of a DECIMAL. The query planner evaluates this expression only once.
        return f"rtrim(typeof({column}), '(0123456789,)') IN string_split({self.write_text(type_names)}, ',')"

    @override
    def cast_number(self, column: str) -> str:
        # A number with more than 64 bits is rounded correctly only if it is cast to text first.
        is_wide = self.has_type(column, "DECIMAL,HUGEINT,UHUGEINT")
        wide_clause = f"WHEN {is_wide} THEN CAST(CAST({column} AS VARCHAR) AS DOUBLE)"
        return f"nullif(CASE {wide_clause} ELSE TRY_CAST({column} AS DOUBLE) END, CAST('nan' AS DOUBLE))"

    @override
    def read_bytes(self, column: str) -> tuple[str, str]:
        return self.has_type(column, "BLOB"), f"TRY_CAST({column} AS BLOB)"

    @override
    def list_temporal_readers(self, feature: ExportFeature, column: str) -> list[TemporalReader]:
        # With the setting disable_timestamptz_casts, a direct cast is an error even in a branch that is not taken.
        source = f"CAST({column} AS VARIANT)" if feature.type is ExportType.DATE else column

        def read_microseconds(type_name: str) -> str:
            return f"CAST(epoch_us(TRY_CAST({source} AS {type_name})) AS DOUBLE)"

        def read_nanoseconds(type_name: str, truncate: bool = False) -> str:
            nanoseconds = f"epoch_ns(TRY_CAST({source} AS {type_name}))"
            remainder = f"({nanoseconds} % 1000 + 1000) % 1000"
            microseconds = f"({nanoseconds} - {remainder}) // 1000"
            return microseconds if truncate else f"{microseconds} + {remainder} / 1e3"

        def create_reader(type_names: str, microseconds: str, is_utc: str | None = None) -> TemporalReader:
            if feature.type is ExportType.DATE:  # An infinite date has a NULL epoch, but its text is a valid DOUBLE.
                microseconds = f"coalesce({microseconds}, CAST(CAST({column} AS VARCHAR) AS DOUBLE))"
            return TemporalReader(self.has_type(column, type_names), microseconds, is_utc)

        if feature.type is ExportType.DURATION:
            return [create_reader("INTERVAL", read_microseconds("INTERVAL"))]
        if feature.type is ExportType.TIME:
            utc_time = f"{read_microseconds('TIMETZ')} - 1e6 * date_part('timezone', TRY_CAST({column} AS TIMETZ))"
            return [
                create_reader("TIME,TIME_NS", read_microseconds("TIME_NS")),
                create_reader("TIME WITH TIME ZONE", utc_time),
            ]
        is_utc = f"(ends_with(CAST({column} AS VARCHAR), '+00') OR ends_with(CAST({column} AS VARCHAR), 'infinity'))"
        return [
            create_reader("DATE,TIMESTAMP,TIMESTAMP_S,TIMESTAMP_MS", read_microseconds("TIMESTAMP")),
            create_reader("TIMESTAMP_NS", read_nanoseconds("TIMESTAMP_NS")),
            create_reader("TIMESTAMP WITH TIME ZONE", read_microseconds("TIMESTAMPTZ"), is_utc),
            # predict drops the nanoseconds of a category that has a time zone.
            create_reader("TIMESTAMPTZ_NS", read_nanoseconds("TIMESTAMPTZ_NS", bool(feature.categories)), is_utc),
        ]

    @override
    def read_text(self, column: str) -> str:
        text = super().read_text(column)  # For a BLOB, this cast escapes all non-ASCII bytes.
        return f"CASE typeof({column}) WHEN 'BLOB' THEN decode(CAST({text} AS BLOB)) ELSE {text} END"

    @override
    def format_number(self, column: str, family: TypeFamily) -> str:
        text = super().format_number(column, family)
        # A DECIMAL without integer digits is printed without a zero before the decimal point.
        return rf"regexp_replace({text}, '^(-?)[.]', '\10.')" if family is TypeFamily.EXACT else text

    @override
    def write_characters(self, characters: str) -> str:
        return f"decode({self.write_bytes(characters.encode())})"

    @override
    def is_ascii(self, text: str) -> str:
        return f"strlen({text}) = length({text})"

    @override
    def map_characters(self, text: str, convert: Callable[[str, str], str]) -> str:
        return f"array_to_string([{convert('_c', 'unicode(_c)')} FOR _c IN string_split({text}, '')], '')"

    @override
    def parse_decimal(self, text: str) -> str:
        # A number that is out of range becomes 0.5, which likewise matches no integer category.
        return f"coalesce(TRY_CAST({text} AS DECIMAL(38, 18)), 0.5)"

    @override
    def parse_timestamp(self, text: str) -> str:
        return f"epoch_us(try_strptime({text}, '%Y-%m-%d %H:%M:%S')) // 1000000"

    @override
    def write_error(self, message: str, value: str) -> str:
        return f"error({self.write_text(message)} || CAST({value} AS VARCHAR))"

    @override
    def is_in_list(self, value: str, literals: str) -> str:
        return f"list_contains([{literals}], {value})"  # The query planner would turn each long IN list into a join.

    @override
    def write_lookup(self, value: str, keys: list[str], codes: list[int]) -> str:
        position = f"list_position([{', '.join(keys)}], {value})"
        return f"{position} - 1" if codes == [*range(len(codes))] else f"{codes}[{position}]"

    @override
    def bind_values(self, prefix: str, values: Sequence[str], write_body: Callable[..., str]) -> str:
        # This is a list comprehension over one struct. A subquery would become a join, which may reorder the rows.
        fields = ", ".join(f"{prefix}{i} := {value}" for i, value in enumerate(values))
        names = [f"_{prefix}['{prefix}{i}']" for i in range(len(values))]  # Dot syntax could refer to a table's column.
        return f"([{write_body(*names)} FOR _{prefix} IN [struct_pack({fields})]][1])"

    @override
    def write_nth_smallest(self, values: Sequence[str], rank: int) -> str:
        return f"list_sort([{', '.join(values)}], 'ASC')[{rank + 1}]"
