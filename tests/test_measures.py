"""The impurity and information measures match textbook values and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mutual_info_score

from helpers import watermelon
from treecore import measures


def assert_equal_to_six_decimals(actual, expected):
    assert_allclose(actual, expected, atol=5e-7)


@pytest.fixture(params=range(5))
def continuous_data(request):
    """Return labels, a continuous feature with missing values, weights, and the feature binarized at each threshold."""
    rng = np.random.default_rng(request.param)
    feature = np.where(rng.random(80) < 0.1, np.nan, rng.normal(size=80).round(1))
    labels = rng.integers(0, 3, 80) + (feature > 0.3)
    weights = rng.random(80) * (rng.random(80) < 0.9)
    thresholds = np.unique(feature[(weights > 0) & ~np.isnan(feature)])[:-1]
    splits = [np.where(np.isnan(feature), np.nan, feature > threshold) for threshold in thresholds]
    return labels, feature, weights, splits


def test_entropy_of_watermelon_labels_matches_textbook():
    _, y = watermelon.load_dataset()
    assert_equal_to_six_decimals(measures.entropy(y), 0.997503)


@pytest.mark.parametrize(
    ("column", "gain", "split_information", "gain_ratio", "training_set_gain"),
    [
        ("色泽", 0.108125, 1.579863, 0.068440, 0.275489),
        ("根蒂", 0.142675, 1.402081, 0.101759, 0.114525),
        ("敲声", 0.140781, 1.332820, 0.105627, 0.173534),
        ("纹理", 0.380592, 1.446648, 0.263085, 0.173534),
        ("脐部", 0.289159, 1.548565, 0.186727, 0.275489),
        ("触感", 0.006046, 0.873981, 0.006918, 0),
    ],
    ids=["color", "stem", "sound", "texture", "navel", "surface"],
)
def test_measures_of_watermelon_features_match_textbook(column, gain, split_information, gain_ratio, training_set_gain):
    X, y = watermelon.load_dataset()
    assert_equal_to_six_decimals(measures.information_gain(y, X[column]), gain)
    assert_equal_to_six_decimals(measures.mutual_information(X[column], y), gain)
    assert_equal_to_six_decimals(measures.split_information(X[column]), split_information)
    assert_equal_to_six_decimals(measures.gain_ratio(y, X[column]), gain_ratio)
    X_train, y_train = watermelon.load_dataset([1, 2, 3, 6, 7, 10, 14, 15, 16, 17])
    assert_equal_to_six_decimals(measures.information_gain(y_train, X_train[column]), training_set_gain)


@pytest.mark.parametrize(
    ("measure", "columns", "weights", "expected"),
    [
        (measures.entropy, [[1, 0]], [15, 5], 0.811278),
        (measures.entropy, [[1, 0] * 3], [1, 5, 2, 4, 3, 3], 0.918296),
        (measures.gini, [[1, 0]], [15, 5], 0.375),
        (measures.conditional_entropy, [[1, 0] * 3, [*"aabbcc"]], [3, 3, 2, 4, 4, 1], 0.889377),
        (measures.information_gain, [[1, 0] * 3, [*"aabbcc"]], [1, 5, 2, 4, 3, 3], 0.062190),
        (measures.gini_index, [[1, 0] * 3, [*"aabbcc"]], [3, 3, 2, 4, 4, 0], 6 / 16 * 0.5 + 6 / 16 * 4 / 9),
    ],
)
def test_weights_are_treated_as_row_counts(measure, columns, weights, expected):
    assert_equal_to_six_decimals(measure(*columns, weights), expected)


def test_mutual_information_matches_scikit_learn(rng):
    labels, feature = rng.integers(0, 300, (2, 5000))
    assert_allclose(measures.mutual_information(labels, feature), mutual_info_score(labels, feature) / np.log(2))


def test_missing_feature_values_are_handled_as_in_c45():
    labels = [0, 1, 0, 1]
    feature = pd.Series(["a", "b", None, None])
    assert measures.mutual_information(labels, feature) == 1
    assert measures.information_gain(labels, feature) == 0.5
    assert measures.split_information(feature) == 1.5


@pytest.mark.parametrize("value", [None, 7])
def test_gain_ratio_of_constant_feature_is_zero(value):
    assert measures.gain_ratio([0, 1, 0, 1], [value] * 4) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], None), "feature has the type NoneType"),
        (([0, None], [0, 1]), "labels has missing values"),
        (([0, 1], [0]), r"feature has length 1, but must match labels \(length 2\)"),
        (([0], [0], [-1]), "weights is -1"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        measures.information_gain(*arguments)


def test_entropy_measures_of_continuous_feature_use_threshold_with_max_gain(continuous_data):
    labels, feature, weights, splits = continuous_data
    best_split = max(splits, key=lambda split: measures.information_gain(labels, split, weights))

    def compute_measures(column):
        return [
            measures.information_gain(labels, column, weights),
            measures.mutual_information(labels, column, weights),
            measures.conditional_entropy(labels, column, weights),
            measures.gain_ratio(labels, column, weights),
        ]

    assert_equal_to_six_decimals(compute_measures(feature), compute_measures(best_split))
    assert_equal_to_six_decimals(
        measures.split_information(feature, weights, labels=labels), measures.split_information(best_split, weights)
    )


def test_gini_index_of_continuous_feature_is_minimum_over_thresholds(continuous_data):
    labels, feature, weights, splits = continuous_data
    expected = min(measures.gini_index(labels, split, weights) for split in splits)
    assert_equal_to_six_decimals(measures.gini_index(labels, feature, weights), expected)


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        pytest.param([0.5, 1.5, 2.5, 3.5], 0.311278, id="non-integer"),
        pytest.param(pd.Categorical([0.5, 1.5, 2.5, 3.5]), 1, id="categorical dtype"),
        pytest.param([1.0, 2, 3, 4], 1, id="integer"),
        pytest.param([0.5] * 4, 0, id="constant"),
    ],
)
def test_feature_is_continuous_only_if_non_integer_and_not_categorical(feature, expected):
    assert_equal_to_six_decimals(measures.information_gain([0, 1, 0, 1], feature), expected)


def test_split_information_of_continuous_feature_requires_labels():
    with pytest.raises(ValueError, match="Pass labels="):
        measures.split_information([0.5, 1.5])
