"""Each model type matches predict in each engine, including on missing values, unknown categories and thresholds."""

import functools

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.engines import DIALECTS, ENGINES, assert_close, assert_export_matches_model, run_export, run_sql
from helpers.samples import LOSSES, PseudoHuber, discretize, get_trees, make_boosting_task, make_mixed_dataset
from treecore.tree import NodeKind

FOREST_PARAMS = {"n_estimators": 3, "random_state": 0, "max_depth": 5}
BAGGING_PARAMS = {"n_estimators": 3, "random_state": 0}
SHALLOW_C45 = tc.C45Classifier(max_depth=3)
# Each value is an estimator and its number of classes.
CLASSIFIERS = {
    "cart": (tc.CARTClassifier(), 3),
    "single-class cart": (tc.CARTClassifier(), 1),
    "id3": (tc.ID3Classifier(max_depth=4), 3),
    "c4.5": (tc.C45Classifier(), 3),
    "forest": (tc.RandomForestClassifier(**FOREST_PARAMS), 4),
    "plurality forest": (tc.RandomForestClassifier(voting="plurality", **FOREST_PARAMS), 4),
    "bagged c4.5": (tc.BaggingClassifier(estimator=SHALLOW_C45, **BAGGING_PARAMS), 2),
    "plurality c4.5": (tc.BaggingClassifier(estimator=SHALLOW_C45, voting="plurality", **BAGGING_PARAMS), 3),
    "binary adaboost": (tc.AdaBoostClassifier(n_estimators=6), 2),
    "multiclass adaboost": (tc.AdaBoostClassifier(n_estimators=6), 3),
    "boosted c4.5": (tc.AdaBoostClassifier(estimator=SHALLOW_C45, n_estimators=3), 2),
    "single-class gradient boosting": (tc.GradientBoostingClassifier(auto_tune=False, n_estimators=2), 1),
}
# Each value is an estimator and its number of outputs.
REGRESSORS = {
    "cart regressor": (tc.CARTRegressor(), 1),
    "multi-output forest": (tc.RandomForestRegressor(**FOREST_PARAMS), 2),
    "extra-trees": (tc.RandomForestRegressor(splitter="random", **FOREST_PARAMS), 1),
    "bagging regressor": (tc.BaggingRegressor(estimator=tc.CARTRegressor(max_depth=4), **BAGGING_PARAMS), 1),
    "boosting tree": (tc.BoostingTreeRegressor(n_estimators=6), 1),
}
BOOSTING_TASKS = [*LOSSES, "three classes"]


def convert_to_frame(X):
    """Return the array of `make_mixed_dataset` as a DataFrame with text in its categorical columns."""
    frame = pd.DataFrame(X, columns=["continuous", "discrete", "sparse", "town", "shop"])
    for name in ("town", "shop"):
        frame[name] = frame[name].map("category {}".format, na_action="ignore")
    return frame


def make_edge_case_rows(model, rng):
    """Return rows with unknown categories, non-finite values, and values at and adjacent to the model's thresholds."""
    X, _, _ = make_mixed_dataset(rng, 300, category_counts=(6, 45), missing_fraction=0.15)
    nodes = np.concatenate([tree.nodes for tree in get_trees(model)])
    for feature in range(3):
        thresholds = nodes["threshold"][(nodes["kind"] == NodeKind.THRESHOLD) & (nodes["feature"] == feature)]
        adjacent_values = np.r_[np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf)]
        X[:200, feature] = rng.choice(np.r_[thresholds, adjacent_values, np.inf, -np.inf, np.nan], 200)
    X[0] = np.nan
    return X


@functools.cache
def fit_named_model(name):
    """Return the fitted model for a name in CLASSIFIERS, REGRESSORS or BOOSTING_TASKS, and its edge case rows."""
    rng = np.random.default_rng(0)
    X, signal, _ = make_mixed_dataset(rng, 300, category_counts=(5, 40))
    fit_params = {}
    if name in CLASSIFIERS:
        model, class_count = CLASSIFIERS[name]
        y = discretize(signal, class_count)
    elif name in REGRESSORS:
        model, output_count = REGRESSORS[name]
        y = signal if output_count == 1 else np.column_stack([signal, signal**2])
    else:
        model, y, fit_params = make_boosting_task(name, signal)
        model.set_params(n_estimators=3, min_samples_leaf=5, max_leaf_nodes=8)
    model.fit(convert_to_frame(X), y, **fit_params)
    return model, convert_to_frame(make_edge_case_rows(model, rng))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", [*CLASSIFIERS, *REGRESSORS, *BOOSTING_TASKS])
def test_export_matches_predict(name, engine):
    model, X = fit_named_model(name)
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_single_tree_predictions_are_bitwise_identical(engine):
    model, X = fit_named_model("cart regressor")
    np.testing.assert_array_equal(run_export(model, engine, X), model.predict(X))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("estimator_class", [tc.CARTClassifier, tc.C45Classifier])
def test_model_fitted_on_array_matches_predict(estimator_class, engine, rng):
    X, signal, categorical_indices = make_mixed_dataset(rng, 200)
    model = estimator_class(categorical_features=categorical_indices, max_depth=4).fit(X, discretize(signal, 2))
    assert_export_matches_model(model, engine, make_edge_case_rows(model, rng))


@pytest.mark.parametrize("estimator_class", [tc.CARTClassifier, tc.C45Classifier])
def test_model_fitted_on_array_has_single_onnx_input(estimator_class, rng):
    X, signal, categorical_indices = make_mixed_dataset(rng, 200)
    model = estimator_class(categorical_features=categorical_indices, max_depth=4).fit(X, discretize(signal, 2))
    assert [graph_input.name for graph_input in model.to_onnx().graph.input] == ["X"]


@pytest.mark.parametrize("engine", ENGINES)
def test_crossing_quantiles_are_rearranged_as_in_predict(engine, rng):
    X = rng.normal(size=(60, 2))
    y = rng.normal(size=60)
    # The quantiles are unsorted, and so close to each other that their raw predictions cross.
    model = tc.GradientBoostingRegressor(
        loss="quantile", quantile=[0.55, 0.45, 0.5], auto_tune=False, n_estimators=4, learning_rate=1.0, max_depth=2
    ).fit(X, y)
    raw_predictions = [run_sql(model, "sqlite", X, raw=True, output=output_index) for output_index in range(3)]
    assert not np.allclose(np.transpose(raw_predictions), model.predict(X))
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("estimator_class", [tc.CARTClassifier, tc.C45Classifier])
def test_class_ties_within_rounding_error_follow_declared_category_order(estimator_class, engine):
    X = pd.DataFrame({"x": [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]})
    y = pd.Categorical(["a", "a", "b", "c", "c", "c"], categories=["b", "c", "a"])
    # At x = 0, class "a" has the weight 0.1 + 0.2 and class "b" has the weight 0.3, before scaling.
    model = estimator_class().fit(X, y, sample_weight=np.array([0.1, 0.2, 0.3, 1, 1, 1]) * 11.1)
    assert model.predict(X)[0] == "b"
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("task", ["log_loss", "poisson", "three classes"])
def test_raw_predictions_that_overflow_exp_match_predict(task, engine, rng):
    X = rng.normal(size=(90, 1))
    model, y, _ = make_boosting_task(task, 3 * X[:, 0])
    model.set_params(n_estimators=1).fit(X, y)
    for tree in get_trees(model):
        tree.values[:] *= 1e6
    assert abs(model.decision_function(X)).max() > 800  # In float64, exp overflows above 709.8.
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_forest_with_some_single_leaf_trees_matches_predict(engine):
    X = np.arange(4.0)[:, None]
    model = tc.RandomForestRegressor(n_estimators=12, random_state=0).fit(X, [1, 1, 1, 5])
    assert {len(tree.nodes) for tree in get_trees(model)} == {1, 3}
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
def test_fully_grown_tree_of_categorical_splits_matches_predict(engine, rng):
    """ONNX Runtime might merge adjacent set-membership nodes whose leaves have equal values for different classes."""
    X = pd.DataFrame({name: rng.choice([*"abcdefg", None], 200) for name in ("u", "v")})
    model = tc.CARTClassifier().fit(X[:60], rng.integers(0, 4, 60))
    assert_export_matches_model(model, engine, X)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("task", ["poisson", "log_loss"])
def test_raw_export_matches_decision_function(task, engine):
    model, X = fit_named_model(task)
    assert_close(run_export(model, engine, X, raw=True), model.decision_function(X))


def test_raw_multiclass_onnx_export_matches_decision_function():
    model, X = fit_named_model("three classes")
    assert_close(run_export(model, "onnx", X, raw=True), model.decision_function(X))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_raw_multiclass_sql_export_matches_selected_column_of_decision_function(dialect):
    model, X = fit_named_model("three classes")
    assert_close(run_sql(model, dialect, X, raw=True, output=2), model.decision_function(X)[:, 2])


@pytest.mark.parametrize(
    ("engine", "export"),
    [
        pytest.param("onnx", lambda model: model.to_onnx(), id="onnx"),
        pytest.param("sqlite", lambda model: model.to_sql(dialect="sqlite"), id="sqlite"),
    ],
)
def test_custom_link_function_requires_raw_export(engine, export, rng):
    class LossWithLink(PseudoHuber):
        link = staticmethod(np.tanh)

    X = rng.normal(size=(80, 2))
    model = tc.GradientBoostingRegressor(loss=LossWithLink(), auto_tune=False, n_estimators=2).fit(X, X[:, 0])
    with pytest.raises(ValueError, match=r"link function of a custom loss.*raw=True"):
        export(model)
    assert_close(run_export(model, engine, X, raw=True), model.decision_function(X))


@pytest.mark.parametrize("has_missing_values", [True, False])
@pytest.mark.parametrize("name", ["forest", "c4.5", "plurality c4.5"])
def test_onnx_accepts_single_row(name, has_missing_values):
    model, X = fit_named_model(name)
    row = X[:1] if has_missing_values else X.dropna()[:1]
    assert_export_matches_model(model, "onnx", row)


def test_export_before_fit_raises():
    model = tc.BaggingRegressor(estimator=tc.BoostingTreeRegressor(n_estimators=1), n_estimators=1)
    with pytest.raises(ValueError, match="not fitted"):
        model.to_onnx()


def test_bagging_of_unsupported_sub_estimator_raises():
    model = tc.BaggingRegressor(estimator=tc.BoostingTreeRegressor(n_estimators=1), n_estimators=1)
    model.fit([[1], [2]], [1, 2])
    with pytest.raises(ValueError, match="contains BoostingTreeRegressor"):
        model.to_sql(dialect="duckdb")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cart", {"dialect": "mysql"}, "dialect"),
        ("cart", {"probability_of": 7}, r"pass one of \[0, 1, 2\]"),
        ("cart", {"probability_of": 1, "raw": True}, "without raw"),
        ("cart", {"output": 1}, "use probability_of"),
        ("cart", {"columns": ["a"]}, "5 names"),
        ("cart", {"columns": "abcde"}, "5 names"),
        ("cart", {"table": ""}, "table is"),
        ("multi-output forest", {}, "Pass an output below 2"),
        ("multi-output forest", {"output": 2}, "from 0 to 1"),
        ("multi-output forest", {"output": -1}, "output"),
    ],
)
def test_invalid_to_sql_options_raise(name, options, message):
    model, _ = fit_named_model(name)
    with pytest.raises(ValueError, match=message):
        model.to_sql(**({"dialect": "sqlite"} | options))
