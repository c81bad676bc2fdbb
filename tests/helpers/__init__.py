"""Datasets, models, oracles and other support code that several test modules share."""
