"""SQL that parses ISO 8601 text into microseconds, using only the string functions that all engines have.

The built-in parsers accept other formats, round fractions of a second, or depend on session settings.
"""

from treecore._export.sql.dialect import Dialect

_DIGITS = "'0123456789'"


def parse_iso_text(dialect: Dialect, text: str, is_time: bool, requires_zone: bool, requires_utc: bool) -> str:
    """Return SQL for the float64 microseconds since 1970 in UTC, which is NULL if `text` is invalid.

    A date is YYYY-MM or YYYY-MM-DD[(T| )hh[:mm[:ss[.f]]][zone]], where zone is Z, UTC, +hh, +hhmm or +hh:mm. With
    `is_time`, `text` has no date part. Text without a time zone is invalid with `requires_zone`, and text with a
    nonzero offset is invalid with `requires_utc`.
    """
    quote = dialect.write_text

    def split_fields(value: str) -> str:
        date = f"CASE WHEN length({value}) = 7 THEN {value} || '-01' ELSE substr({value}, 1, 10) END"
        time_and_zone = f"substr({value}, 12)"
        zone = f"ltrim({time_and_zone}, {quote('0123456789:.')})"
        time = f"substr({value}, 12, length({time_and_zone}) - length({zone}))"
        has_separator = f"(length({value}) <= 10 OR substr({value}, 11, 1) IN ('T', ' ') AND {time} <> '')"
        fields = [f"CASE WHEN {has_separator} THEN {date} END", time, f"replace(ltrim({zone}), {quote(':')}, '')"]
        return dialect.bind_values("f", fields, combine_fields)

    def combine_fields(date: str, time: str, zone: str) -> str:
        padded_time = f"substr({time}, 1, 8) || substr({quote('00:00:00')}, length({time}) + 1)"
        seconds = dialect.parse_timestamp(f"{date} || ' ' || {padded_time}")
        is_utc = f"{zone} IN ('Z', 'UTC')" if requires_zone else f"{zone} IN ('', 'Z', 'UTC')"
        if requires_utc:
            offset = f"CASE WHEN {is_utc} OR {zone} IN ('+00', '+0000', '-00', '-0000') THEN 0 END"
        else:
            has_offset = f"rtrim({zone}, {_DIGITS}) IN ('+', '-') AND length({zone}) IN (3, 5)"
            hhmm = f"CAST(substr({zone} || '00', 1, 5) AS INTEGER)"
            minutes = f"CAST(substr({zone}, 1, 1) || '0' || substr({zone}, 4) AS INTEGER)"
            # This equals 3600 * hh + 60 * mm. It avoids division, whose result type depends on the engine.
            offset = f"CASE WHEN {is_utc} THEN 0 WHEN {has_offset} THEN 36 * {hhmm} + 24 * {minutes} END"
        microseconds = f"CAST(substr(substr({time}, 10) || '000000', 1, 6) AS INTEGER)"
        remainder = f"CAST('0.' || substr({time}, 16) || '0' AS DOUBLE PRECISION)"
        has_fraction = f"length({time}) > 9 AND rtrim(substr({time}, 9), {_DIGITS}) = '.'"
        total = f"({seconds} - {offset}) * 1000000 + {microseconds} + {remainder}"
        return f"CASE WHEN length({time}) IN (0, 2, 5, 8) OR {has_fraction} THEN {total} END"

    trimmed = dialect.trim_ascii(text)
    parsed = dialect.bind_values("d", [f"'1970-01-01T' || {trimmed}" if is_time else trimmed], split_fields)
    return parsed if is_time else f"coalesce({_parse_common_date(dialect, text, requires_zone)}, {parsed})"


def _parse_common_date(dialect: Dialect, text: str, requires_zone: bool) -> str:
    """Return faster SQL for the formats that pandas writes without a time zone or in UTC, or NULL for other text."""
    quote = dialect.write_text
    suffix = f"substr({text}, 20)"
    clauses = f"WHEN {suffix} IN ('Z', {quote('+00:00')}) THEN 0"
    if not requires_zone:
        has_microseconds = f"length({text}) = 26 AND rtrim({suffix}, {_DIGITS}) = '.'"
        microseconds = f"CAST(substr({text}, 21) AS INTEGER)"
        clauses = f"WHEN length({text}) IN (10, 19) THEN 0 {clauses} WHEN {has_microseconds} THEN {microseconds}"
    seconds = dialect.parse_timestamp(f"replace(substr({text} || {quote(' 00:00:00')}, 1, 19), 'T', ' ')")
    return f"CAST({seconds} * 1000000 + CASE {clauses} END AS DOUBLE PRECISION)"
