"""Reads and writes model files, whose format docs/files.md specifies. The string keys in this package belong to it."""
