"""This module has no Python interface. The exact grower cimports it."""
