"""Gradient boosting learns high-cardinality categorical features, and discounts the gain that noise would explain."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers.samples import make_mixed_dataset

CATEGORY_COUNT = 300


def make_noisy_category_dataset(rng, row_count):
    """Return X and y. The categorical column `noise` of X is independent of y."""
    X = pd.DataFrame(
        {"x": rng.normal(size=row_count), "noise": pd.Categorical(rng.integers(0, CATEGORY_COUNT, row_count))}
    )
    return X, X["x"].to_numpy() + rng.normal(size=row_count)


@pytest.mark.parametrize("category_count", [300, 70_000], ids=["exceeds_uint8", "exceeds_uint16"])
def test_high_cardinality_feature_is_learned(rng, category_count):
    X = rng.permutation(np.arange(category_count).repeat(4))[:, None]
    y = rng.integers(0, 2, category_count)[X[:, 0]]
    model = tc.GradientBoostingClassifier(auto_tune=False, n_estimators=3, categorical_features="all")
    assert model.fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("category_count", [1000, 10**9])
@pytest.mark.filterwarnings("ignore:.* ignored as identifiers")
def test_uninformative_categorical_feature_barely_increases_test_error(rng, category_count):
    X, y, _ = make_mixed_dataset(rng, 20_000)
    X = pd.DataFrame(X)
    X_with_noise = X.assign(id=[f"u{code}" for code in rng.integers(0, category_count, len(X))])

    def compute_test_error(frame):
        model = tc.GradientBoostingRegressor(auto_tune=False).fit(frame[::2], y[::2])
        return 1 - model.score(frame[1::2], y[1::2])

    assert compute_test_error(X_with_noise) < 1.05 * compute_test_error(X)


@pytest.mark.parametrize("scale", [2.0**-300, 2.0**-10, 2.0**10, 2.0**300])
@pytest.mark.parametrize("auto_tune", [False, True])
def test_gain_discount_is_invariant_to_sample_weight_scale(rng, scale, auto_tune):
    X, y = make_noisy_category_dataset(rng, 1500)
    weights = rng.uniform(0.5, 2, 1500)
    model = tc.GradientBoostingRegressor(auto_tune=auto_tune, n_estimators=20)
    expected = model.fit(X, y, weights).predict(X)
    assert_allclose(model.fit(X, y, scale * weights).predict(X), expected, atol=1e-9)


def test_exposure_as_sample_weight_matches_exposure_as_offset(rng):
    X, _ = make_noisy_category_dataset(rng, 4000)
    exposure = rng.uniform(0.01, 1, 4000)
    counts = rng.poisson(exposure * np.exp(X["x"] / 2))
    X["x"] = X["x"].round(1)  # With few distinct values, the bin edges do not depend on the weights.
    model = tc.GradientBoostingRegressor(auto_tune=False, loss="poisson", n_estimators=10, max_leaf_nodes=8)
    expected = model.fit(X, counts, offset=np.log(exposure)).predict(X, offset=0)
    assert_allclose(model.fit(X, counts / exposure, exposure).predict(X), expected, rtol=1e-6)


def test_default_trusted_levels_scores_as_well_as_low_value_on_high_cardinality_noise(rng):
    X, y = make_noisy_category_dataset(rng, 9000)

    def compute_test_score(trusted_levels):
        model = tc.GradientBoostingRegressor(auto_tune=False, trusted_levels=trusted_levels)
        return model.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:])

    assert compute_test_score("auto") > compute_test_score(4) - 0.01


def test_trusted_levels_above_category_count_disables_gain_discount(rng):
    X, y = make_noisy_category_dataset(rng, 1500)
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=5)
    expected = model.set_params(trusted_levels=10**9).fit(X, y).predict(X)
    actual = model.set_params(trusted_levels=CATEGORY_COUNT + 1).fit(X, y).predict(X)
    assert_array_equal(actual, expected)


def test_identifier_column_listed_in_categorical_features_is_learned(rng):
    X = {"state": [f"s{index}" for index in range(200)]}
    y = rng.normal(size=200)
    model = tc.GradientBoostingRegressor(auto_tune=False, categorical_features=["state"])
    assert model.fit(X, y).score(X, y) > 0.9
