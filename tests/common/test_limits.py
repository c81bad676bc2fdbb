"""Input above a size limit is rejected before any expensive work, and large input below the limits is handled."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import make_query_params, make_small_estimator
from treecore._data import limits


@pytest.mark.parametrize(("shape", "axis_name"), [((2**30 + 1, 1), "rows"), ((2, 2**24 + 1), "columns")])
def test_shape_above_limit_raises(make_estimator, shape, axis_name):
    # Broadcast arrays allocate no memory, so y also serves as the ranker's qid.
    X, y = np.broadcast_to(np.uint8(0), shape), np.broadcast_to(np.uint8(0), shape[0])
    model = make_estimator()
    fit_params = {"qid": y} if isinstance(model, tc.GradientBoostingRanker) else {}
    with pytest.raises(ValueError, match=f"{max(shape):,} {axis_name}; pass at most"):
        model.fit(X, y, **fit_params)


def test_category_count_above_limit_raises(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CATEGORY_COUNT", 2)
    with pytest.raises(ValueError, match="'town' of X has 3 categories; the limit is 2"):
        tc.CARTRegressor().fit({"town": [*"abc"]}, [1, 2, 3])


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("GradientBoostingClassifier", 1000),
        ("CARTClassifier", 10_000),
        ("BaggingClassifier", 10_000),
        ("AdaBoostClassifier", 10_000),
        ("VotingClassifier", 10_000),
        ("ID3Classifier", 100_000),
        ("C45Classifier", 100_000),
        ("RandomForestClassifier", 100_000),
    ],
)
def test_class_count_above_limit_raises(name, limit):
    y = np.arange(limit + 1)
    with pytest.raises(ValueError, match=f"y has {limit + 1:,} classes; the limit .* is {limit:,}.* a regressor"):
        make_small_estimator(name).fit(y[:, None], y)


def test_input_above_memory_limit_raises_memory_error_before_allocation(make_estimator, monkeypatch):
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 2**26)
    row_count = 2**15
    X, y = np.broadcast_to(np.uint8(0), (row_count, 2**12)), np.arange(row_count) % 2
    model = make_estimator()
    with pytest.raises(MemoryError, match=r"would take at least .* GiB"):
        model.fit(X, y, **make_query_params(model, row_count))


def test_id3_has_fewer_nodes_than_rows_with_many_categories_and_missing_values(rng):
    X = np.where(rng.random((4000, 4)) < 0.2, np.nan, rng.integers(0, 1000, (4000, 4)))
    model = tc.ID3Classifier(categorical_features="all").fit(X, rng.integers(0, 2, 4000))
    assert len(model.tree_.nodes) < 4000


def test_predict_reads_elements_at_offsets_above_int32_range(regressor_class):
    X = np.zeros((2**11 + 100, 2**20), np.uint8)[:, :: 2**19]  # Only the pages that are written use physical memory.
    X[-100:, -1] = 1
    model = regressor_class(max_depth=1).fit(X, X[:, -1])
    assert_array_equal(model.predict(X).round(), X[:, -1])
