"""This module has no Python interface. The data_parallel_grower module cimports it."""
