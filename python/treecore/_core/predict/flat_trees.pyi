"""This module has no Python interface. The predictor module cimports it."""
