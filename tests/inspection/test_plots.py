"""The functions in treecore.plots draw the correct data, and the shap package can plot the result of explain."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import shap
from matplotlib import pyplot
from sklearn.inspection import partial_dependence

import treecore as tc
from helpers.samples import PseudoHuber, discretize

matplotlib.use("Agg")

INVALID_MATHTEXT = r"$\frac$ _a"
NUMERIC_COLUMNS = ("miles", "night")
ALL_COLUMNS = ("miles", "airline", "day", "wait", "night")


class LossWithLink(PseudoHuber):
    def link(self, raw):
        return raw**2


@pytest.fixture(autouse=True)
def _render_and_close_figures():
    """Render the open figures after each test, because Matplotlib raises some errors only when it renders."""
    yield
    for figure_number in pyplot.get_fignums():
        pyplot.figure(figure_number).canvas.draw()
    pyplot.close("all")


@pytest.fixture(scope="module")
def flights():
    """Return X with numeric, text, datetime, duration and boolean columns, and a regression target."""
    rng = np.random.default_rng(0)
    row_count = 300
    X = pd.DataFrame(
        {
            "miles": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(0, 20, row_count)),
            "airline": rng.choice(["AA", "UA", None], row_count),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, row_count), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 5, row_count), "D"),
            "night": rng.random(row_count) < 0.3,
        }
    )
    y = X["miles"].fillna(30) + 5 * (X["airline"] == "UA") + X["day"].dt.month + rng.normal(size=row_count)
    return X, y


@pytest.fixture(scope="module")
def forest(flights):
    return tc.RandomForestRegressor(n_estimators=5, oob_importance=True, random_state=0).fit(*flights)


@pytest.fixture(scope="module", params=["squared_error", "poisson", pytest.param(LossWithLink(), id="custom link")])
def boosting_model(request, flights):
    X, y = flights
    return tc.GradientBoostingRegressor(auto_tune=False, n_estimators=10, loss=request.param).fit(X, abs(y))


@pytest.fixture(scope="module")
def explained_forests(flights):
    """Return a classifier and its explanation of the class "late" on 40 rows, for each selection of columns."""
    X, y = flights
    results = {}
    for columns in (NUMERIC_COLUMNS, ALL_COLUMNS):
        X_selected = X[list(columns)]
        model = tc.RandomForestClassifier(n_estimators=3, random_state=0)
        model.fit(X_selected, np.where(y > 15, "late", "early"))
        results[columns] = model, model.explain(X_selected[:40])[:, :, "late"]
    return results


def get_label_texts(labels):
    return [label.get_text() for label in labels]


def compute_mean_predictions(model, X, column, values):
    """Return the mean prediction for X with `column` set to each of `values`."""
    return [model.predict(X.assign(**{column: value})).mean() for value in values]


def assert_bars_show_top_three(ax, importances, feature_names):
    assert [bar.get_width() for bar in ax.patches] == sorted(importances, reverse=True)[:3]
    assert get_label_texts(ax.get_yticklabels()) == feature_names[np.argsort(-importances)[:3]].tolist()


def test_importances_plot_defaults_to_shap_if_data_is_passed(forest, flights):
    X, _ = flights
    ax = tc.plots.importances(forest, X=X, max_features=3)
    assert_bars_show_top_three(ax, forest.shap_importances(X), X.columns)


def test_importances_plot_defaults_to_oob_importance_if_available(forest, flights):
    X, _ = flights
    ax = tc.plots.importances(forest, max_features=3)
    assert_bars_show_top_three(ax, forest.oob_importances_, X.columns)


def test_importances_plot_shows_gain_if_requested(forest, flights):
    X, _ = flights
    ax = tc.plots.importances(forest, kind="gain", max_features=3)
    assert_bars_show_top_three(ax, forest.feature_importances_, X.columns)


def test_learning_curves_mark_iteration_with_lowest_validation_loss(flights):
    model = tc.GradientBoostingRegressor(auto_tune=False, early_stopping=True, learning_rate=0.8, random_state=0)
    model.fit(*flights)
    ax = pyplot.subplot()
    assert tc.plots.learning_curves(model, ax=ax) is ax

    training_line, validation_line, marker_line = ax.lines
    np.testing.assert_array_equal(training_line.get_ydata(), model.train_loss_)
    assert validation_line.get_xdata()[validation_line.get_ydata().argmin()] == model.n_estimators_
    assert marker_line.get_xdata()[0] == model.n_estimators_


def test_learning_curve_of_adaboost_shows_estimator_errors(flights):
    X, y = flights
    model = tc.AdaBoostClassifier().fit(X, y > 15)
    np.testing.assert_array_equal(tc.plots.learning_curves(model).lines[0].get_ydata(), model.estimator_errors_)


def test_pruning_path_plot_marks_selected_alpha(flights):
    model = tc.CARTRegressor(ccp_alpha="cv", random_state=0).fit(*flights)
    path_line, marker_line = tc.plots.pruning_path(model, *flights).lines
    alphas, impurities = model.cost_complexity_pruning_path(*flights)
    np.testing.assert_array_equal(path_line.get_xydata()[1:-1], np.column_stack([alphas, impurities])[1:])
    assert marker_line.get_xdata()[0] == model.ccp_alpha_


def test_pruning_path_plot_of_single_leaf_has_zero_impurity():
    ax = tc.plots.pruning_path(tc.CARTRegressor(), [[1]], [1])
    assert set(ax.lines[0].get_ydata()) == {0}


def test_partial_dependence_on_numeric_feature_includes_missing_value(boosting_model, flights):
    X, _ = flights
    line, missing_line = tc.plots.partial_dependence(boosting_model, X, "miles").lines
    assert line.get_ydata() == pytest.approx(compute_mean_predictions(boosting_model, X, "miles", range(20)))
    assert missing_line.get_ydata()[:1] == pytest.approx(compute_mean_predictions(boosting_model, X, "miles", [np.nan]))


def test_partial_dependence_on_datetime_feature_respects_max_values(boosting_model, flights):
    X, _ = flights
    (line,) = tc.plots.partial_dependence(boosting_model, X, "day", max_values=7).lines
    assert len(line.get_xdata()) == 7
    assert line.get_ydata() == pytest.approx(compute_mean_predictions(boosting_model, X, "day", line.get_xdata()))


def test_partial_dependence_on_duration_feature_has_axis_in_days(boosting_model, flights):
    X, _ = flights
    ax = tc.plots.partial_dependence(boosting_model, X, "wait")
    assert ax.lines[0].get_xdata().tolist() == [0, 1, 2, 3, 4]


def test_partial_dependence_on_categorical_feature_shows_each_category_and_missing_value(boosting_model, flights):
    X, _ = flights
    ax = tc.plots.partial_dependence(boosting_model, X, X.columns.get_loc("airline"))
    expected = compute_mean_predictions(boosting_model, X, "airline", ["AA", "UA", None])
    assert get_label_texts(ax.get_yticklabels()) == ["AA", "UA", "missing"]
    assert ax.lines[0].get_xdata() == pytest.approx(expected)


def test_partial_dependence_on_boolean_feature_has_boolean_labels(boosting_model, flights):
    X, _ = flights
    ax = tc.plots.partial_dependence(boosting_model, X, "night")
    assert get_label_texts(ax.get_yticklabels()) == ["False", "True"]


@pytest.mark.parametrize("class_count", [2, 3])
def test_partial_dependence_matches_scikit_learn(class_count, rng):
    X = rng.integers(0, 6, (200, 3)).astype(float)
    model = tc.RandomForestClassifier(n_estimators=5, random_state=0).fit(X, discretize(X.sum(axis=1), class_count))
    actual = [line.get_ydata() for line in tc.plots.partial_dependence(model, X, 0).lines]
    np.testing.assert_allclose(actual, partial_dependence(model, X, [0])["average"])


def test_partial_dependence_moves_extreme_dates_to_legend_and_limits_class_count():
    X = {"until": np.array(["0001-01-01", "2020-01-01", "2021-01-01", "9999-12-31"] * 25, "datetime64[s]")}
    ax = tc.plots.partial_dependence(tc.CARTClassifier().fit(X, range(100)), X, "until")
    assert len(ax.lines[0].get_xdata()) == 2
    # The legend starts with 10 of the 100 classes.
    assert get_label_texts(ax.get_legend().get_texts())[10:] == ["0001-01-01", "9999-12-31"]


def test_feature_names_categories_and_labels_are_rendered_literally():
    # By default, Matplotlib parses text between dollar signs, and omits legend labels that start with an underscore.
    X = {INVALID_MATHTEXT: [INVALID_MATHTEXT, "b", "c"], "n": [1, 2, 3]}
    y = [INVALID_MATHTEXT, "_hidden", "c"]
    model = tc.CARTClassifier().fit(X, y)
    assert INVALID_MATHTEXT in get_label_texts(tc.plots.importances(model).get_yticklabels())

    ax = tc.plots.partial_dependence(model, X, INVALID_MATHTEXT)
    assert ax.get_ylabel() == INVALID_MATHTEXT
    assert get_label_texts(ax.get_legend().get_texts()) == y


@pytest.mark.parametrize(
    ("plot", "error_class", "message"),
    [
        (lambda tree, X, y: tc.plots.importances(tree, kind="shap"), ValueError, "pass X if and only if"),
        (lambda tree, X, y: tc.plots.importances(tree, kind="oob"), ValueError, "oob_importance=True"),
        (lambda tree, X, y: tc.plots.importances(tc.CARTRegressor()), ValueError, "not fitted"),
        (lambda tree, X, y: tc.plots.importances("tree"), TypeError, "has type str"),
        (lambda tree, X, y: tc.plots.learning_curves(tree), TypeError, "has no learning curve"),
        (lambda tree, X, y: tc.plots.pruning_path(tc.RandomForestRegressor(), X, y), TypeError, "single trees"),
        (lambda tree, X, y: tc.plots.partial_dependence(tree, X, "price"), ValueError, "'price'"),
    ],
)
def test_invalid_plot_arguments_raise(plot, error_class, message, flights):
    tree = tc.CARTRegressor(max_depth=2).fit(*flights)
    with pytest.raises(error_class, match=message):
        plot(tree, *flights)


@pytest.mark.parametrize("columns", [NUMERIC_COLUMNS, ALL_COLUMNS], ids=["numeric", "mixed"])
def test_explanation_sums_to_class_probability(columns, explained_forests, flights):
    X, _ = flights
    model, explanation = explained_forests[columns]
    expected = model.predict_proba(X[list(columns)][:40])[:, 1]
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, expected, rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("ignore:::shap")
@pytest.mark.parametrize("columns", [NUMERIC_COLUMNS, ALL_COLUMNS], ids=["numeric", "mixed"])
@pytest.mark.parametrize(
    ("plot_name", "is_single_row"),
    [("bar", False), ("beeswarm", False), ("heatmap", False), ("violin", False), ("waterfall", True), ("bar", True)],
)
def test_shap_package_plots_explanation(plot_name, is_single_row, columns, explained_forests):
    _, explanation = explained_forests[columns]
    getattr(shap.plots, plot_name)(explanation[0] if is_single_row else explanation, show=False)
    assert pyplot.gcf().axes[0].has_data()
    pyplot.close("all")  # Rendering these figures is slow, and would only test the shap package.


@pytest.mark.filterwarnings("ignore:::shap")
@pytest.mark.parametrize(
    ("columns", "feature_name"),
    [
        *(pytest.param(NUMERIC_COLUMNS, name, id=f"numeric-{name}") for name in NUMERIC_COLUMNS),
        *(pytest.param(ALL_COLUMNS, name, id=f"mixed-{name}") for name in ALL_COLUMNS),
    ],
)
def test_shap_package_scatter_plots_each_feature_of_explanation(columns, feature_name, explained_forests):
    _, explanation = explained_forests[columns]
    shap.plots.scatter(explanation[:, feature_name], show=False)
    assert pyplot.gcf().axes[0].has_data()
