"""Splitting small leaves concurrently and speculatively gives the trees of strict best-first growth."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import hash_model, make_mixed_dataset

pytestmark = pytest.mark.usefixtures("many_cpus")


def assert_model_is_independent_of_thread_count(model, X, y, weights=None):
    expected_hash = hash_model(model.set_params(n_jobs=1).fit(X, y, weights), X)
    expected_losses = model.train_loss_
    for n_jobs in (2, 5):
        assert hash_model(model.set_params(n_jobs=n_jobs).fit(X, y, weights), X) == expected_hash
        assert_array_equal(model.train_loss_, expected_losses)


def make_regressor(**params):
    defaults = {"n_estimators": 12, "max_leaf_nodes": 40, "min_samples_leaf": 3, "random_state": 0}
    return tc.GradientBoostingRegressor(auto_tune=False, **defaults | params)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_leaf_nodes": 4},
        {"max_leaf_nodes": None, "n_estimators": 2},
        {"max_depth": 4},
        {"subsample": 0.6},
        {"max_features": 2, "max_thresholds": 3},
        {"monotonic_cst": {0: 1}},
        {"interaction_cst": "pairwise"},
        {"loss": "huber"},  # Its leaf values are floating-point sums, which depend on the order of the rows.
        {"loss": "huber", "subsample": 0.6},
    ],
    ids=str,
)
def test_model_is_bitwise_identical_for_any_thread_count(rng, params):
    X, y, categorical_indices = make_mixed_dataset(rng, 12_000, category_counts=(7, 400))
    model = make_regressor(categorical_features=categorical_indices, **params)
    assert_model_is_independent_of_thread_count(model, X, y, rng.lognormal(size=len(y)))


def test_tied_gains_select_same_splits_for_any_thread_count():
    """All leaves of one depth have the same gain, so only the order of creation decides which are split."""
    bits = np.arange(1 << 14)[:, None] >> np.arange(8) & 1
    model = make_regressor(n_estimators=3, max_leaf_nodes=45, learning_rate=0.5)
    assert_model_is_independent_of_thread_count(model, bits, bits @ 2.0 ** -np.arange(8))


def test_model_is_bitwise_identical_when_threads_exhaust_histogram_cache(rng, monkeypatch):
    X, y, categorical_indices = make_mixed_dataset(rng, 12_000)
    monkeypatch.setattr("treecore._boosting.growers._HISTOGRAM_CACHE_BYTES", 200_000)
    model = make_regressor(n_estimators=3, max_leaf_nodes=300, categorical_features=categorical_indices)
    assert_model_is_independent_of_thread_count(model, X, y)


def test_large_and_small_leaves_alternate_without_changing_model(rng):
    """The heavy tail puts splits of small leaves before those of leaves that all threads divide."""
    X = rng.normal(size=(150_000, 4))
    y = np.exp(2 * X[:, 0]) * np.sin(3 * X[:, 1]) + 5 * X[:, 2]
    assert_model_is_independent_of_thread_count(make_regressor(n_estimators=3, max_leaf_nodes=100), X, y)
