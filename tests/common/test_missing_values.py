"""Splits send missing values and unknown categories to the documented child."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from helpers.samples import make_query_params, predict_response


def make_column(*values):
    return np.array(values, object)[:, None]


def fit_single_feature(model, target_by_value, repeat_counts=30, weights=None):
    """Fit `model` on one feature. Each key of `target_by_value` is a feature value, and its row is repeated."""
    X = make_column(*target_by_value).repeat(repeat_counts, axis=0)
    y = np.repeat([*target_by_value.values()], repeat_counts)
    return model.fit(X, y, None if weights is None else np.repeat(weights, repeat_counts))


@pytest.mark.parametrize(
    "target_by_value",
    [
        pytest.param({1: 0, 2: 9, None: 0}, id="same child as low values"),
        pytest.param({1: 0, 2: 9, None: 9}, id="same child as high values"),
        pytest.param({1: 0, np.inf: 0, None: 9}, id="separated from infinity"),
        pytest.param({1: 0, None: 9}, id="separated from only value"),
        pytest.param({"a": 0, "b": 9, None: 0}, id="same child as one category"),
        pytest.param({"a": 0, None: 9}, id="separated from only category"),
    ],
)
def test_single_split_learns_direction_of_missing_values(regressor_class, target_by_value):
    model = fit_single_feature(regressor_class(max_depth=1), target_by_value)
    assert_allclose(model.predict(make_column(*target_by_value)), [*target_by_value.values()], atol=1e-3)


def test_split_on_missingness_treats_value_unseen_in_node_as_non_missing(regressor_class):
    # The node for x0 == 0 contains only the values 1 and None of x1.
    target_by_row = {(0, 1): 0, (0, None): 1, (1, 1): 50, (1, 2): 50, (1, None): 50}
    model = regressor_class(max_depth=2).fit([*target_by_row] * 30, [*target_by_row.values()] * 30)
    assert_allclose(model.predict([(0, 2)]), 0, atol=0.01)


def test_infinities_are_distinct_from_missing_values(regressor_class):
    target_by_value = {-np.inf: 1, 0: 2, np.inf: 3, None: 4}
    model = fit_single_feature(regressor_class(), target_by_value)
    assert_allclose(model.predict(make_column(*target_by_value)), [1, 2, 3, 4], atol=1e-3)


@pytest.mark.parametrize(("first_value", "second_value"), [(1, 2), (2, 1), ("a", "b"), ("b", "a")])
def test_missing_value_unseen_in_fit_goes_to_child_with_larger_weight(regressor_class, first_value, second_value):
    # The second value has fewer rows but a larger total weight.
    model = fit_single_feature(
        regressor_class(), {first_value: 0, second_value: 9}, repeat_counts=[90, 30], weights=[1, 4]
    )
    assert_allclose(model.predict(make_column(None)), 9, atol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 50), (-1, 0)], ids=["shifted", "negated"])
def test_prediction_for_missing_value_unseen_in_fit_is_invariant_to_feature_offset_and_sign(
    make_estimator, scale, offset
):
    y = np.resize([0.0, 0, 0, 1], 200)
    X = y[:, None]
    fit_params = make_query_params(make_estimator(), len(y))
    expected = predict_response(make_estimator().fit(X, y, **fit_params), [[np.nan]])
    actual = predict_response(make_estimator().fit(scale * X + offset, y, **fit_params), [[np.nan]])
    assert_allclose(actual, expected)


@pytest.mark.parametrize(("weights", "expected"), [([1, 1, 1], 0), ([1, 1, 3], 9)])
def test_unknown_category_goes_to_child_with_larger_weight_instead_of_missing_branch(
    regressor_class, weights, expected
):
    model = fit_single_feature(regressor_class(), {"a": 0, "b": 0, None: 9}, weights=weights)
    assert_allclose(model.predict(make_column("unknown", None)), [expected, 9], atol=1e-3)


@pytest.mark.parametrize("upweighted_category", ["a", "b"])
def test_category_absent_from_node_goes_to_child_with_larger_weight(regressor_class, upweighted_category):
    # The node for x0 == 0 has no row of category "c".
    target_by_row = {(0, "a"): 0, (0, "b"): 1, (1, "a"): 50, (1, "b"): 50, (1, "c"): 50}
    X, y = [*target_by_row] * 30, [*target_by_row.values()] * 30
    weights = [3 if category == upweighted_category else 1 for _, category in X]
    model = regressor_class(max_depth=2).fit(X, y, weights)
    assert_allclose(model.predict([(0, "c")]), model.predict([(0, upweighted_category)]), atol=0.01)
