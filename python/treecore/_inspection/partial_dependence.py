"""Partial dependence: the mean prediction when one feature is set to the same value in all rows."""

import numpy as np

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data.schema import CategoricalFeature
from treecore._model.fitted_model import FittedTreeModel, OutputKind
from treecore._utils.arrays import FloatArray


def compute_partial_dependence(
    model: FittedTreeModel, matrix: FeatureMatrix, thread_count: int, feature: int, max_values: int
) -> tuple[FloatArray, FloatArray]:
    """Return a grid of encoded values of `feature`, and the mean predictions with shape (grid size, output count).

    The grid has up to `max_values` values, followed by NaN if the feature has missing values.
    """
    column = matrix.read_column(feature)
    is_missing = np.isnan(column)
    grid, counts = np.unique(column[~is_missing], return_counts=True)
    if len(grid) > max_values and isinstance(model.schema.features[feature], CategoricalFeature):
        grid = np.sort(grid[np.argsort(-counts, kind="stable")[:max_values]])
    elif len(grid) > max_values:  # The medians of equal-frequency bins keep an outlier from setting the axis range.
        ranks = (np.arange(max_values) + 0.5) * counts.sum() / max_values
        grid = np.unique(grid[np.searchsorted(np.cumsum(counts), ranks)])
    grid = np.r_[grid, np.nan] if is_missing.any() else grid
    scores = (model.ensemble.predict(matrix.with_constant_feature(feature, value), thread_count) for value in grid)
    predictions = (model.apply_link(raw, OutputKind.RESPONSE).reshape(matrix.row_count, -1) for raw in scores)
    return grid, np.array([prediction.mean(axis=0) for prediction in predictions])
