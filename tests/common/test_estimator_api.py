"""Estimators validate their parameters, fit atomically, can be pickled, and handle degenerate targets."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from helpers.samples import ESTIMATOR_FACTORIES, hash_model, make_mixed_dataset, make_target, predict_response


@pytest.fixture(params=ESTIMATOR_FACTORIES.values(), ids=ESTIMATOR_FACTORIES)
def make_model(request):
    """Return each factory of the `estimator_class` and `make_ensemble` fixtures."""
    return request.param


@pytest.fixture
def ensemble_data(rng, make_ensemble):
    """Return a dataframe with numeric and string columns and missing values, and a target for the ensemble."""
    X, signal, _ = make_mixed_dataset(rng, 300)
    return pd.DataFrame(X).assign(town=rng.choice(["b", "c", None], len(X))), make_target(make_ensemble(), signal)


@pytest.mark.parametrize(
    ("value", "exempt_parameters"),
    [
        pytest.param("invalid", set(), id="string"),
        pytest.param(-1.5, set(), id="negative float"),
        pytest.param(float("nan"), set(), id="nan"),
        pytest.param([1.5], set(), id="list above one"),
        pytest.param([0.5], {"quantile"}, id="list below one"),
        pytest.param(-(10**400), {"n_jobs"}, id="large negative integer"),
    ],
)
def test_invalid_value_of_each_parameter_raises_error_that_names_parameter(make_model, value, exempt_parameters):
    # Any value is a valid reject_label.
    names = make_model().get_params(deep=False).keys() - exempt_parameters - {"reject_label"}
    assert names
    for name in sorted(names):
        with pytest.raises(ValueError, match=name):
            make_model(**{name: value}).fit([[0], [1]], [0, 1])


def test_zero_n_jobs_raises(make_model):
    with pytest.raises(ValueError, match="n_jobs"):
        make_model(n_jobs=0).fit([[0], [1]], [0, 1])


def test_repr_shows_only_non_default_parameters(estimator_class):
    assert repr(estimator_class(max_depth=3)) == f"{estimator_class.__name__}(max_depth=3)"


def test_constructor_parameters_are_keyword_only(estimator_class):
    with pytest.raises(TypeError, match="positional argument"):
        estimator_class(3)


def test_set_params_rejects_unknown_parameter(estimator_class):
    with pytest.raises(ValueError, match="no parameter 'depth'"):
        estimator_class().set_params(depth=3)


def test_public_methods_have_inspectable_signatures(make_estimator):
    methods = inspect.getmembers_static(type(make_estimator()), inspect.isfunction)
    signatures = {name: inspect.signature(method) for name, method in methods if not name.startswith("_")}
    assert signatures.keys() >= {"fit", "predict", "score"}
    assert [name for name, signature in signatures.items() if not signature.parameters] == []


def test_predict_before_fit_raises_not_fitted_error(make_model):
    with pytest.raises(NotFittedError, match="call fit"):
        make_model().predict([[0]])


def test_unpickled_model_is_bitwise_identical(rng, estimator_class):
    X, signal, categorical_indices = make_mixed_dataset(rng, 300)
    model = estimator_class(categorical_features=categorical_indices).fit(X, make_target(estimator_class, signal))
    assert hash_model(pickle.loads(pickle.dumps(model)), X) == hash_model(model, X)


def test_unpickled_ensemble_matches_columns_by_name(make_ensemble, ensemble_data):
    X, y = ensemble_data
    model = make_ensemble().fit(X, y)
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(predict_response(restored, X.iloc[:, ::-1]), predict_response(model, X))
    assert model.feature_names_in_.tolist() == X.columns.tolist()


@pytest.mark.parametrize(
    "X",
    [[[1.0]], np.full((50, 2), np.nan), np.arange(50.0)[:, None]],
    ids=["one row", "all missing", "distinct values"],
)
def test_constant_target_is_predicted_exactly(make_model, X):
    model = make_model().fit(X, np.full(len(X), 7))
    assert_array_equal(model.predict(X), 7)
    expected_response = np.ones((len(X), 1)) if hasattr(model, "classes_") else 7
    assert_array_equal(predict_response(model, X), expected_response)
    if not type(model).__name__.startswith("Voting"):  # A voting ensemble has no feature importances.
        assert_array_equal(model.feature_importances_, 0)


def test_failed_fit_leaves_attributes_unchanged(rng, estimator_class):
    X, signal, _ = make_mixed_dataset(rng, 200)
    y = make_target(estimator_class, signal)
    model = estimator_class().fit(X, y)
    original_attributes = dict(vars(model))
    with pytest.raises(ValueError, match="max_depth"):
        model.set_params(max_depth=-1).fit(X[:, :2], y + 1)
    assert vars(model).keys() == original_attributes.keys()
    assert [name for name, value in vars(model).items() if value is not original_attributes[name]] == ["max_depth"]


def test_failed_ensemble_fit_leaves_predictions_unchanged(make_ensemble, ensemble_data):
    X, y = ensemble_data
    model = make_ensemble().fit(X, y)
    expected = predict_response(model, X)
    with pytest.raises(ValueError, match="verbose"):
        model.set_params(verbose="invalid").fit(X[:9], y[:9] + 1)
    assert_array_equal(predict_response(model, X), expected)


def test_verbose_prints_progress_bar_and_does_not_change_predictions(make_ensemble, ensemble_data, capsys):
    X, y = ensemble_data
    silent_model = make_ensemble().fit(X, y)
    assert tuple(capsys.readouterr()) == ("", "")
    verbose_model = make_ensemble(verbose=True, n_jobs=1).fit(X, y)
    assert_array_equal(predict_response(verbose_model, X), predict_response(silent_model, X))
    estimator_count = len(silent_model.estimators_)
    assert f"{estimator_count}/{estimator_count}" in capsys.readouterr().err
