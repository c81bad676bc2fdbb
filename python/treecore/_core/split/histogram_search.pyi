"""This module has no Python interface. The histogram splitter and cython_api cimport it."""
