"""Gradient boosting and random forests for Dask collections. They fit the same models as the in-memory estimators."""

from treecore.dask.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from treecore.dask.forest import RandomForestClassifier, RandomForestRegressor

__all__ = ["GradientBoostingClassifier", "GradientBoostingRegressor", "RandomForestClassifier", "RandomForestRegressor"]
