"""Export of a fitted model as one SQL expression for SQLite, DuckDB or PostgreSQL."""
