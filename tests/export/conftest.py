"""The PostgreSQL-specific tests are collected only if a server is configured."""

from helpers.engines import POSTGRESQL_CONNECTION_STRING

collect_ignore = [] if POSTGRESQL_CONNECTION_STRING else ["test_postgresql.py"]
