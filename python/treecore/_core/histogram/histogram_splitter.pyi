"""This module has no Python interface. The histogram_grower module cimports it."""
