"""A sparse matrix gives a model that is bitwise identical to the model of the equivalent dense array."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treecore as tc
from helpers.samples import discretize, hash_model, make_target, predict_response


def make_sparse_dataset(rng, row_count):
    """Return a dense array whose columns range from all zeros to no zeros, and a continuous target.

    Column 3 has few distinct values, column 4 has missing values, and only column 7 is nonnegative.
    """
    densities = [0.04, 0, 0.002, 0.03, 0.05, 0.5, 1, 0.05, 0.055]
    X = rng.normal(size=(row_count, 9)) * (rng.random((row_count, 9)) < densities)
    X[:, 3] = X[:, 3].round()
    X[:, 7] = abs(X[:, 7])
    y = X @ [3, 0, 9, 3, -3, 0.5, 0.2, 3, 3] + 0.3 * rng.normal(size=row_count)
    X[X[:, 4] > 1, 4] = np.nan
    return X, y


def assert_sparse_fit_equals_dense_fit(model, X_sparse, X_dense, y, weights=None):
    actual = hash_model(model.fit(X_sparse, y, weights), X_sparse)
    expected = hash_model(model.fit(X_dense, y, weights), X_dense)
    assert actual == expected


@pytest.fixture(scope="module")
def huge_dataset():
    """Return a sparse matrix that would take 10 GB at one byte per cell, and a target that equals one column."""
    size = 100_000
    nonzero_count = 3 * size
    row_indices = np.arange(nonzero_count) // 3
    column_indices = (size ** np.random.default_rng(0).random(nonzero_count)).astype(int)
    X = sparse.csr_matrix((np.ones(nonzero_count), (row_indices, column_indices)), (size, size))
    return X, X[:, [5]].toarray().ravel() > 0


def test_estimator_is_identical_for_sparse_and_dense_input(rng, estimator_class):
    X, signal = make_sparse_dataset(rng, 600)
    y = make_target(estimator_class, signal)
    model = estimator_class(max_depth=5)
    actual = hash_model(model.fit(sparse.csr_array(X), y), sparse.csc_matrix(X))
    assert actual == hash_model(model.fit(X, y), X)


def test_ensemble_predictions_are_identical_for_sparse_and_dense_input(rng, make_ensemble):
    X, signal = make_sparse_dataset(rng, 300)
    y = make_target(make_ensemble(), signal)
    weights = rng.integers(0, 3, len(X))
    actual = predict_response(make_ensemble().fit(sparse.coo_matrix(X), y, weights), sparse.csr_matrix(X))
    assert_array_equal(actual, predict_response(make_ensemble().fit(X, y, weights), X))


@pytest.mark.usefixtures("many_cpus")
@pytest.mark.parametrize("row_count", [900, 20_000, 140_000])
@pytest.mark.parametrize(
    "params",
    [
        {"min_samples_leaf": 1},
        {"subsample": 0.6, "max_features": 0.7, "early_stopping": True},
        {"categorical_features": [3], "max_bins": 400, "monotonic_cst": {0: 1}, "loss": "huber"},
    ],
    ids=["small leaves", "subsampling", "categorical and monotonic"],
)
@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
def test_gradient_boosting_is_identical_for_sparse_and_dense_input(rng, row_count, params, is_weighted):
    X, y = make_sparse_dataset(rng, row_count)
    weights = rng.integers(0, 4, row_count) * 0.3 if is_weighted else None
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=3, n_jobs=3, random_state=0, **params)
    assert_sparse_fit_equals_dense_fit(model, sparse.csr_matrix(X), X, y, weights)


@pytest.mark.usefixtures("many_cpus")
@pytest.mark.parametrize(
    ("estimator_class", "output_count", "params"),
    [
        (tc.RandomForestClassifier, 2, {}),
        (tc.RandomForestClassifier, 2, {"splitter": "random", "max_features": 3}),
        (tc.RandomForestClassifier, 5, {"min_samples_leaf": 3, "class_weight": "balanced_subsample"}),
        (tc.RandomForestClassifier, 3, {"criterion": "entropy", "max_leaf_nodes": 60, "categorical_features": [3]}),
        (tc.RandomForestRegressor, 1, {"oob_score": True}),
        (tc.RandomForestRegressor, 1, {"criterion": "poisson", "max_depth": 30, "max_features": 2}),
        (tc.RandomForestRegressor, 3, {"min_samples_leaf": 1, "max_samples": 0.5, "bootstrap": False}),
    ],
)
@pytest.mark.parametrize("row_count", [90, 1200, 9000])
@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
def test_forest_is_identical_for_sparse_and_dense_input(
    rng, estimator_class, output_count, params, row_count, is_weighted
):
    X, signal = make_sparse_dataset(rng, row_count)
    indicator_columns = rng.random((row_count, 40)) < 0.06 ** np.linspace(1, 2, 40)
    X = np.column_stack([X, indicator_columns])
    weights = rng.integers(0, 4, row_count) * 0.3 if is_weighted else None
    if estimator_class is tc.RandomForestClassifier:
        y = discretize(signal, output_count)
    else:
        y = np.squeeze(abs(signal[:, None] + np.arange(output_count)))
    model = estimator_class(n_estimators=12, n_jobs=3, random_state=0, **params)
    assert_sparse_fit_equals_dense_fit(model, sparse.csr_matrix(X), X, y, weights)


def test_modifying_sparse_input_after_fit_does_not_change_prediction_intervals(rng):
    X_sparse = sparse.csc_array(rng.normal(size=(300, 3000)) * (rng.random((300, 3000)) < 0.03))
    X_dense = X_sparse.toarray()
    y = rng.normal(size=300)
    model = tc.RandomForestRegressor(n_estimators=20, random_state=0)
    expected = model.fit(X_dense, y).predict_interval(X_dense)
    model.fit(X_sparse, y)
    X_sparse.data[:] = 0
    assert_array_equal(model.predict_interval(X_dense), expected)


# With 30 categories, the histograms are built in per-thread accumulators. With 900, they are built directly.
@pytest.mark.usefixtures("many_cpus")
@pytest.mark.parametrize("category_count", [30, 900])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_gradient_boosting_is_identical_for_sparse_and_dense_one_hot_columns(rng, category_count, loss):
    codes = (category_count * rng.random((20_000, 2)) ** 1.3).astype(int)
    one_hot_blocks = np.eye(category_count, dtype=bool)[codes.T]
    X = np.hstack([*one_hot_blocks, codes[:, :1] % 2 > 0])
    y = codes.sum(axis=1) % 7 + (codes[:, 0] < 5)
    model = tc.GradientBoostingRegressor(auto_tune=False, loss=loss, n_estimators=3, n_jobs=3)
    actual = hash_model(model.fit(sparse.csr_array(X), y), X)
    assert actual == hash_model(model.fit(X, y), X)


def test_sparse_fit_without_histogram_cache_equals_dense_fit_with_cache(rng, monkeypatch):
    X, signal = make_sparse_dataset(rng, 5000)
    X = X[:, :5]  # These columns are at least 95% zeros.
    y = signal > 0
    model = tc.GradientBoostingClassifier(auto_tune=False, n_estimators=3)
    expected = hash_model(model.fit(X, y), X)
    monkeypatch.setattr("treecore._boosting.growers._HISTOGRAM_CACHE_BYTES", 0)
    assert hash_model(model.fit(sparse.csc_array(X), y), X) == expected


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
@pytest.mark.parametrize("matrix_format", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_every_sparse_format_and_dtype_equals_dense_input(rng, matrix_format, dtype):
    X = (rng.integers(1, 5, (300, 4)) * (rng.random((300, 4)) < 0.05)).astype(dtype)
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=2, min_samples_leaf=1)
    assert_sparse_fit_equals_dense_fit(model, sparse.coo_array(X).asformat(matrix_format), X, X[:, 0])


def test_non_canonical_matrix_is_read_correctly_and_not_modified():
    # The column has a duplicate index, unsorted indices and an explicit zero. Its dense values are [5, 0, 0, 3].
    data = np.array([1.0, 0, 2, 5])
    indices = np.array([3, 1, 3, 0], np.int32)
    indptr = np.array([0, 4], np.int32)
    X = sparse.csc_matrix((data, indices, indptr), (4, 1), copy=True)
    model = tc.CARTRegressor().fit(X, [5, 0, 0, 3])
    assert model.predict([[5], [0], [3]]).tolist() == [5, 0, 3]
    assert_array_equal(X.data, data)
    assert_array_equal(X.indices, indices)
    assert_array_equal(X.indptr, indptr)


@pytest.mark.parametrize("matrix_class", [sparse.csr_matrix, sparse.csc_matrix])
def test_matrix_with_out_of_range_index_raises(matrix_class):
    X = matrix_class(np.eye(3))
    X.indices[1] = 10**6
    with pytest.raises(ValueError, match=r"index|indices"):
        tc.CARTRegressor().fit(X, [0, 1, 2])


def test_distinct_integers_that_are_equal_in_float64_raise():
    with pytest.raises(ValueError, match=r"Column 1 .* too large"):
        tc.CARTRegressor().fit(sparse.csr_matrix([[0, 2**60], [1, 2**60 + 1]]), [0, 1])


@pytest.mark.parametrize(
    "model",
    [
        tc.GradientBoostingClassifier(auto_tune=False, n_estimators=3, learning_rate=1, early_stopping=True),
        tc.RandomForestRegressor(n_estimators=2, max_features=1.0, random_state=0),
    ],
    ids=["boosting", "forest"],
)
def test_fit_and_predict_do_not_densify_huge_matrix(huge_dataset, model):
    X, y = huge_dataset
    tracemalloc.start()
    try:
        score = model.fit(X, y).score(X, y)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert score == 1
    assert peak_bytes < 200e6


@pytest.mark.parametrize("estimator_class", [tc.CARTClassifier, tc.AdaBoostClassifier])
def test_estimator_that_needs_dense_copy_rejects_huge_matrix(huge_dataset, estimator_class):
    with pytest.raises(ValueError, match=r"X is sparse, but this model needs a dense copy.* a random forest"):
        estimator_class().fit(*huge_dataset)
