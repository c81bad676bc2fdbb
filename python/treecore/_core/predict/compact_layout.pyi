"""It has no Python interface: the predictor cimports it."""
