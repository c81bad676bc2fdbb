"""Every public estimator handles common data mistakes correctly, or raises an error that names the cause."""

import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import ESTIMATOR_NAMES, make_query_params, make_small_estimator, predict_response

ROW_COUNT = 200
_rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": _rng.integers(18, 80, ROW_COUNT),
        "ward": _rng.integers(1, 5, ROW_COUNT),
        "town": _rng.choice([*"abc"], ROW_COUNT),
    }
)
Y = (X.age > 50).astype(int)
STRING_LABELS = Y.map({0: "low", 1: "high"})
DUPLICATE_INDEX = np.arange(ROW_COUNT) // 2
X_STRING_WARD = X.astype({"ward": str})
X_CATEGORICAL_WARD = X.astype({"ward": "category"})
X_NUMERIC = X[["ward", "age"]].assign(age=X.age.where(X.index % 9 > 0) / 4)
CLASSIFIER_NAMES = ["CARTClassifier", "C45Classifier", "GradientBoostingClassifier", "VotingClassifier"]


def fit_model(model, X=X, y=Y, **fit_params):
    return model.fit(X, y, **fit_params, **make_query_params(model, len(y)))


def fit_ward_parity(name, X):
    """Fit a model to `ward % 2`. Feature sampling is disabled, so that an extra column does not change the model."""
    return fit_model(make_small_estimator(name, max_features=None), X, X_NUMERIC.ward % 2)


def read_with_pandas(text):
    return pd.read_csv(io.StringIO(text), names=["ward", "age"])


def read_with_polars(text):
    return pl.read_csv(text.encode(), has_header=False, new_columns=["ward", "age"])


@pytest.fixture(scope="module", params=ESTIMATOR_NAMES)
def estimator_name(request):
    return request.param


@pytest.fixture(scope="module")
def string_ward_model(estimator_name):
    return fit_model(make_small_estimator(estimator_name), X_STRING_WARD)


@pytest.fixture(scope="module")
def categorical_ward_model(estimator_name):
    return fit_ward_parity(estimator_name, X_CATEGORICAL_WARD)


@pytest.fixture(scope="module")
def categorical_ward_predictions(categorical_ward_model):
    return predict_response(categorical_ward_model, X_CATEGORICAL_WARD)


@pytest.fixture(scope="module")
def numeric_predictions(estimator_name):
    return predict_response(fit_model(make_small_estimator(estimator_name), X_NUMERIC), X_NUMERIC)


@pytest.fixture(scope="module", params=CLASSIFIER_NAMES)
def string_label_classifier(request):
    return fit_model(make_small_estimator(request.param), y=STRING_LABELS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param({"X": X.set_axis(["age", "age", "town"], axis=1)}, "(?s)same name.*'age'", id="duplicate name"),
        pytest.param({"X": X.assign(tags=[[1, 2]] * ROW_COUNT)}, "'tags' of X contains an unhashable list", id="lists"),
        pytest.param({"X": X[:0], "y": Y[:0]}, "X has 0 sample", id="no rows"),
        pytest.param({"y": Y[::-1]}, "y has the same index as X", id="misaligned y"),
        pytest.param(
            {"X": X.set_axis(DUPLICATE_INDEX), "y": Y.set_axis(DUPLICATE_INDEX)[::-1]},
            "y has the same index as X",
            id="misaligned y with duplicate index",
        ),
        pytest.param(
            {"X": X.to_numpy(), "sample_weight": X.ward[::-1]},
            "sample_weight has the same index as y",
            id="misaligned weights",
        ),
        pytest.param({"y": Y.where(Y.index != 3)}, "y is missing .* in row 3", id="missing target"),
        pytest.param(
            {"sample_weight": np.where(Y.index == 3, -1, 1)}, "sample_weight is -1.0 in row 3", id="negative weight"
        ),
    ],
)
def test_invalid_fit_input_raises_error_that_names_cause(make_estimator, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_model(make_estimator(), **arguments)


@pytest.mark.parametrize("target", [np.nan, -np.inf, None, 1e101])
def test_non_finite_or_too_large_regression_target_raises(regressor_class, target):
    with pytest.raises(ValueError, match=r"y is .* in row 1"):
        regressor_class().fit([[0], [1]], [0, target])


@pytest.mark.parametrize("row_count", [1, ROW_COUNT])
@pytest.mark.parametrize(
    ("changed_columns", "message"),
    [
        ({"age": X.age.astype(str)}, "'age' of X contains text"),
        ({"town": 1}, "'town' of X contains numbers, but in fit it contained text"),
        ({"ward": X.ward.astype(float).astype(str)}, r"'ward' of X contains '.\.0', but the category in fit was"),
    ],
    ids=["numbers to strings", "strings to numbers", "integer strings to float strings"],
)
def test_column_type_changed_after_fit_raises(string_ward_model, changed_columns, message, row_count):
    with pytest.raises(ValueError, match=message):
        string_ward_model.predict(X_STRING_WARD.assign(**changed_columns)[:row_count])


def test_column_dropped_after_fit_raises(string_ward_model):
    with pytest.raises(ValueError, match=r"is missing columns seen in fit: \['ward'\]"):
        string_ward_model.predict(X.drop(columns="ward"))


def test_integer_categories_upcast_to_float_by_missing_value_still_match(
    categorical_ward_model, categorical_ward_predictions
):
    actual = predict_response(categorical_ward_model, X.assign(ward=X.ward.where(X.index > 0)))
    assert_array_equal(actual[1:], categorical_ward_predictions[1:])


def test_extra_column_of_lists_is_ignored_in_predict(categorical_ward_model, categorical_ward_predictions):
    actual = predict_response(categorical_ward_model, X.assign(tags=[[1]] * ROW_COUNT).iloc[:, ::-1])
    assert_array_equal(actual, categorical_ward_predictions)


def test_column_that_was_all_missing_in_fit_accepts_strings(estimator_name, categorical_ward_predictions):
    model = fit_ward_parity(estimator_name, X_CATEGORICAL_WARD.assign(note=None))
    assert_array_equal(predict_response(model, X.assign(note="text")), categorical_ward_predictions)


def test_float_and_nan_column_names_are_matched(estimator_name, categorical_ward_predictions):
    frame = X_CATEGORICAL_WARD.set_axis([np.nan, 0.0, 1.5], axis=1)
    model = fit_ward_parity(estimator_name, frame)
    assert_array_equal(predict_response(model, frame.iloc[:, ::-1]), categorical_ward_predictions)


@pytest.mark.parametrize("read_csv", [read_with_pandas, read_with_polars])
@pytest.mark.parametrize(("separator", "missing_marker"), [(", ", ""), (",", "?")])
def test_numeric_column_that_csv_reader_left_as_strings_is_parsed(
    estimator_name, numeric_predictions, separator, missing_marker, read_csv
):
    lines = [
        f"{ward}{separator}{missing_marker if np.isnan(age) else age}"
        for ward, age in X_NUMERIC.itertuples(index=False)
    ]
    frame = read_csv("\n".join(lines))
    model = pickle.loads(pickle.dumps(fit_model(make_small_estimator(estimator_name), frame)))
    assert_array_equal(predict_response(model, frame), numeric_predictions)
    assert_array_equal(predict_response(model, frame[:2]), numeric_predictions[:2])
    assert_array_equal(predict_response(model, X_NUMERIC), numeric_predictions)
    with pytest.raises(ValueError, match="'age' of X contains 'old', but in fit it contained numeric strings"):
        model.predict({"ward": 1, "age": "old"})


@pytest.mark.parametrize(
    ("values", "categorical_features", "is_numeric"),
    [
        pytest.param([f"{index}.5" for index in range(21)], None, True, id="many decimals"),
        pytest.param(["1", "NA", "-2e3"], None, True, id="numbers with missing marker"),
        pytest.param([str(index) for index in range(99)], None, True, id="many distinct integers"),
        pytest.param([str(index % 30) for index in range(180)], None, False, id="repeated integers"),
        pytest.param(["1.1", "1.2", "nan"], None, False, id="few decimals"),
        pytest.param(["02139", "10115", "?"], None, False, id="leading zero"),
        pytest.param([str(2**60), str(2**60 + 1), "?"], None, False, id="integers above 2**53"),
        pytest.param(["1", "2", "3+", "?"], None, False, id="non-numeric string"),
        pytest.param(["?", "-"], None, False, id="only missing markers"),
        pytest.param(["1", "2", "?"], ["x"], False, id="in categorical_features"),
        pytest.param(pd.Categorical(["1", "2", "?"]), None, False, id="categorical dtype"),
    ],
)
def test_string_column_is_numeric_unless_values_resemble_category_codes(values, categorical_features, is_numeric):
    model = tc.CARTRegressor(categorical_features=categorical_features).fit({"x": values}, range(len(values)))
    assert len(model.tree_.nodes) > 1
    root_has_threshold = model.tree_.nodes["kind"][0] == tc.tree.NodeKind.THRESHOLD
    assert root_has_threshold == is_numeric


@pytest.mark.parametrize("y", [X.age / 7, [Decimal(int(age)) / 8 for age in X.age]], ids=["float", "Decimal"])
@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_classifier_rejects_continuous_target(name, y):
    with pytest.raises(ValueError, match="y is continuous"):
        fit_model(make_small_estimator(name), y=y)


@pytest.mark.parametrize(
    ("y", "message"),
    [(STRING_LABELS + ".", "y contains 'high.', but the class in fit was 'high'"), (Y, "labels such as 0")],
    ids=["trailing period", "integers"],
)
def test_score_rejects_labels_in_other_format_than_in_fit(string_label_classifier, y, message):
    with pytest.raises(ValueError, match=message):
        string_label_classifier.score(X, y)


def test_score_counts_unknown_label_as_misclassified(string_label_classifier):
    assert string_label_classifier.score(X, ["other"] * ROW_COUNT) == 0
