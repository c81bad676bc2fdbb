"""Ties in gain go to the first feature (except in forests), the lowest threshold and the first leaf."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treecore as tc
from helpers.samples import disable_tuning, get_trees, make_target


@pytest.mark.parametrize("row_count", [300, 30_000])
@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
def test_tie_between_features_selects_first_feature_except_in_forests(rng, estimator_class, row_count, is_weighted):
    x = rng.integers(0, 40, row_count)
    X = np.column_stack([np.zeros_like(x), x, -x, 3 * x])  # Features 1, 2 and 3 allow the same partitions.
    y = make_target(estimator_class, np.sin(x / 4) + rng.normal(size=row_count))
    weights = rng.uniform(1, 4, row_count) if is_weighted else None
    model = disable_tuning(estimator_class(max_depth=4)).fit(X, y, weights)
    is_forest = hasattr(model, "bootstrap")
    assert np.flatnonzero(model.feature_importances_).tolist() == ([1, 2, 3] if is_forest else [1])


def test_tie_between_thresholds_selects_lowest_threshold(estimator_class):
    X, y = np.repeat([0, 1, 2], 30)[:, None], np.repeat([1, 0, 1], 30)
    model = estimator_class(max_depth=2).fit(X, y, np.full(90, 0.1))
    expected = 0 if estimator_class is tc.C45Classifier else 0.5  # C4.5 uses a training value instead of the midpoint.
    assert get_trees(model)[0].nodes["threshold"][0] == expected


@pytest.mark.parametrize("scale", [1, 0.1, 0.3, 1e-7])
def test_tie_between_leaves_in_best_first_growth_splits_first_leaf(scale):
    X = [[0], [1], [2], [3]]
    model = tc.CARTRegressor(max_leaf_nodes=3).fit(X, np.array([0, 1, 10, 11]) * scale)
    assert_allclose(model.predict(X) / scale, [0, 1, 10.5, 10.5])
