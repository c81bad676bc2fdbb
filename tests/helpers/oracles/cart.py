"""These reference implementations compute CART's impurities, and its best gain by exhaustive search."""

from itertools import combinations

import numpy as np


def compute_impurity(y, weights, criterion):
    """Return the impurity of a node. `y` holds class codes, or regression targets, whose impurities are averaged."""
    if criterion == "squared_error":
        mean = np.average(y, axis=0, weights=weights)
        return np.average((y - mean) ** 2, axis=0, weights=weights).mean()
    if criterion == "absolute_error":
        # One of the target values is a weighted median, so each of them is tried as the prediction.
        return np.average(abs(y[:, None] - y), axis=0, weights=weights).min(axis=0).mean()
    if criterion == "poisson":
        mean = np.average(y, axis=0, weights=weights)
        if not mean.all():
            return np.inf
        return np.average(y * np.log(np.where(y > 0, y, 1) / mean), axis=0, weights=weights).mean()
    probabilities = np.bincount(y, weights) / weights.sum()
    probabilities = probabilities[probabilities > 0]
    if criterion == "gini":
        return 1 - probabilities @ probabilities
    return -probabilities @ np.log2(probabilities)


def scale_targets(y, weights, criterion):
    """Return `y` with each column scaled to the mean of the columns' impurities. A 1-D `y` is unchanged."""
    if y.ndim == 1:
        return y
    impurities = np.array([compute_impurity(column[:, None], weights, criterion) for column in y.T])
    exponent = 0.5 if criterion == "squared_error" else 1
    return y * (impurities.mean() / impurities) ** exponent


def enumerate_left_masks(x, is_categorical):
    """Return the row mask of the left child for every possible split on the feature values `x`."""
    is_missing = np.isnan(x)
    values = np.unique(x[~is_missing])
    if is_categorical:
        return [np.isin(x, subset) for size in range(len(values) + 1) for subset in combinations(values, size)]
    masks = [x <= threshold for threshold in values]
    if is_missing.any():
        masks += [mask | is_missing for mask in masks]
    return masks


def compute_best_gain(x, y, weights, criterion, is_categorical=False, min_samples_leaf=1):
    """Return the largest decrease in weight times impurity of any split on `x`, or -inf if no split is valid."""

    def compute_weighted_impurity(rows):
        return weights[rows].sum() * compute_impurity(y[rows], weights[rows], criterion)

    child_impurities = [
        compute_weighted_impurity(goes_left) + compute_weighted_impurity(~goes_left)
        for goes_left in enumerate_left_masks(x, is_categorical)
        if min_samples_leaf <= goes_left.sum() <= len(x) - min_samples_leaf
    ]
    return compute_weighted_impurity(slice(None)) - min(child_impurities, default=np.inf)


def compute_feature_gains(X, y, weights, criterion, categorical_features=(), min_samples_leaf=1):
    """Return the best gain of each feature."""
    return np.array(
        [
            compute_best_gain(x, y, weights, criterion, feature in categorical_features, min_samples_leaf)
            for feature, x in enumerate(X.T)
        ]
    )
