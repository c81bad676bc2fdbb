"""Matplotlib plots of a fitted model. Each function draws in `ax` or in a new figure, and returns the axes."""

from collections.abc import Hashable
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from treecore._data.scalars import ValueKind
from treecore._data.schema import NumericFeature, find_column_indices
from treecore._display.fonts import get_text_style
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.tree_model import BaseTreeModel, encode_input, get_fitted_model
from treecore._inspection.feature_display import format_column, get_feature_labels
from treecore._inspection.partial_dependence import compute_partial_dependence
from treecore._inspection.shap_values import compute_shap_importances, get_output_labels
from treecore._model.fitted_model import FittedTreeModel
from treecore._utils.arrays import FloatArray
from treecore._utils.validation import check_integer, check_limit, check_option

__all__ = ["importances", "learning_curves", "partial_dependence", "pruning_path"]

_AXIS_LABELS = {"gain": "gain fraction", "oob": "increase in out-of-bag error", "shap": "mean absolute SHAP value"}
_UNIT_SUFFIXES = {ValueKind.DURATION: " (days)", ValueKind.TIME: " (hour)"}
_MICROSECONDS_PER_UNIT = {ValueKind.DURATION: 86_400e6, ValueKind.TIME: 3_600e6}
_LINE_STYLES: Any = (":", "--", "-.")
_MAX_LINE_COUNT = 10  # the length of matplotlib's default color cycle
_MAX_LABEL_LENGTH = 40  # in characters


def importances(
    model: BaseTreeModel,
    X: Any = None,
    *,
    kind: str | None = None,
    max_features: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bar chart of the largest feature importances.

    Parameters
    ----------
    model : estimator
        A fitted tree model.
    X : table or None, default=None
        The rows from which `kind="shap"` computes the importances.
    kind : {"shap", "oob", "gain"} or None, default=None
        Whether to show `shap_importances(X)`, `oob_importances_` or `feature_importances_`. None selects the first of
        these that is available.
    max_features : int or None, default=20
        The maximum number of bars. None shows all features.
    ax : matplotlib.axes.Axes or None, default=None
        The axes to draw in. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import treecore as tc
    >>> X = {"age": [20, 20, 60, 60], "town": ["Bern", "Chur", "Bern", "Chur"]}
    >>> tc.plots.importances(tc.CARTRegressor().fit(X, [0, 2, 10, 12]), X).get_xlabel()
    'mean absolute SHAP value'
    """
    labels = get_feature_labels(_check_tree_model(model).schema)
    oob_importances = getattr(model, "oob_importances_", None)
    default_kind = "shap" if X is not None else "gain" if oob_importances is None else "oob"
    kind = check_option("kind", kind or default_kind, _AXIS_LABELS)
    if (kind == "shap") != (X is not None):
        raise ValueError(f"kind is {kind!r}; pass X if and only if kind='shap'.")
    if kind == "shap":
        values = compute_shap_importances(*encode_input(model, X))
    elif kind == "gain":
        values = model.feature_importances_
    elif oob_importances is not None:
        values = oob_importances
    else:
        raise ValueError("kind='oob' requires a forest that was fitted with oob_importance=True.")
    top = np.argsort(-values, kind="stable")[: check_limit("max_features", max_features, 1)]

    ax = _get_or_create_axes(ax, bar_count=len(top))
    ax.barh(range(len(top)), values[top])
    _set_bar_labels(ax, [labels[i] for i in top])
    suffix = f" (the top {len(top)} of {len(values):,} features)" if len(top) < len(values) else ""
    ax.set_xlabel(_AXIS_LABELS[kind] + suffix)
    return ax


def learning_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the training and validation loss after each boosting iteration, or for AdaBoost the error of each tree.

    Parameters
    ----------
    model : estimator
        A fitted boosting model.
    ax : matplotlib.axes.Axes or None, default=None
        The axes to draw in. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import treecore as tc
    >>> X, y = [[x] for x in range(100)], range(100)
    >>> model = tc.GradientBoostingRegressor(n_estimators=20).fit(X, y, X_val=X[::7], y_val=y[::7])
    >>> [line.get_label() for line in tc.plots.learning_curves(model).lines]
    ['training', 'validation']
    """
    _check_tree_model(model)
    labels = {"train_loss_": "training", "validation_loss_": "validation", "estimator_errors_": "per-tree error"}
    curves = {label: getattr(model, name) for name, label in labels.items() if hasattr(model, name)}
    if not curves:
        raise TypeError(f"model has type {type(model).__name__}, which has no learning curve; pass a boosting model.")

    ax = _get_or_create_axes(ax)
    iteration_count = max(map(len, curves.values()))
    for label, curve in curves.items():
        ax.plot(np.arange(1, iteration_count + 1), curve, label=label, marker="." if iteration_count <= 30 else None)
    if (kept_count := getattr(model, "n_estimators_", iteration_count)) < iteration_count:
        ax.axvline(kept_count, color="0.5", linestyle=":", label=f"kept: {kept_count:,} iterations")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set(xlabel="iteration", ylabel="loss" if "training" in curves else "weighted error")
    ax.legend()
    return ax


def pruning_path(model: BaseDecisionTree, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot the total leaf impurity as a function of `ccp_alpha`, as computed by `cost_complexity_pruning_path`.

    If the model is fitted and has a positive `ccp_alpha_`, a vertical line marks that value.

    Parameters
    ----------
    model : estimator
        A single decision tree, fitted or not.
    X : table
        The training rows.
    y : array-like
        The training targets.
    sample_weight : array-like or None, default=None
        The weight of each row. None gives all rows the same weight.
    ax : matplotlib.axes.Axes or None, default=None
        The axes to draw in. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import treecore as tc
    >>> tc.plots.pruning_path(tc.CARTRegressor(), [[1], [2], [3]], [0, 2, 10]).get_xlabel()
    'ccp_alpha'
    """
    if not isinstance(model, BaseDecisionTree):
        raise TypeError(f"model has type {type(model).__name__}; pass one of treecore's single trees.")
    alphas, impurities = model.cost_complexity_pruning_path(X, y, sample_weight)

    ax = _get_or_create_axes(ax)
    # A log scale has no zero, so the steps of the unpruned tree and of the root are drawn over a factor of 2.
    positive = alphas[alphas > 0] if alphas[-1] > 0 else np.ones(1)
    x = np.r_[np.maximum(alphas, positive[0] / 2), 2 * positive[-1]]
    ax.step(x, np.r_[impurities, impurities[-1]], where="post")
    if 0 < (fitted_alpha := getattr(model, "ccp_alpha_", 0)) < np.inf:
        ax.axvline(fitted_alpha, color="0.5", linestyle=":", label=f"fitted: {fitted_alpha:.3g}")
        ax.legend()
    ax.set(xscale="log", xlabel="ccp_alpha", ylabel="impurity of the leaves")
    return ax


def partial_dependence(
    model: BaseTreeModel, X: Any, feature: Hashable, *, max_values: int = 30, ax: Axes | None = None
) -> Axes:
    """Plot the mean prediction for the rows of X, with one feature set to each of its values in all rows.

    A numeric feature is drawn as one line for each output, and a categorical feature as markers. For two classes, the
    probability of the second is shown. For more than 10 outputs, the 10 that vary most are shown.

    Parameters
    ----------
    model : estimator
        A fitted tree model.
    X : table
        The rows over which the prediction is averaged.
    feature : hashable
        The name or the index of a column.
    max_values : int, default=30
        The maximum number of values to evaluate. If the column has more, its most frequent categories or this number
        of quantiles are used.
    ax : matplotlib.axes.Axes or None, default=None
        The axes to draw in. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import treecore as tc
    >>> X = {"age": [20, 20, 60, 60], "town": ["Bern", "Chur", "Bern", "Chur"]}
    >>> tc.plots.partial_dependence(tc.CARTRegressor().fit(X, [0, 2, 10, 12]), X, "age").lines[0].get_ydata()
    array([ 1., 11.])
    """
    fitted = _check_tree_model(model)
    (index,) = find_column_indices([feature], fitted.schema.column_keys, "feature")
    max_values = check_integer("max_values", max_values, 2)
    grid, means = compute_partial_dependence(*encode_input(model, X), index, max_values)
    labels = get_output_labels(fitted)
    quantity = "mean prediction" if fitted.classes is None else "mean probability"
    if fitted.classes is not None and means.shape[1] == 2:
        means = means[:, 1:]
        quantity += f" of {_shorten_label(labels[1])}"
    elif means.shape[1] > _MAX_LINE_COUNT:
        outputs = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[:_MAX_LINE_COUNT])
        means, labels = means[:, outputs], [labels[i] for i in outputs]
        quantity += f" (the {_MAX_LINE_COUNT} that vary most)"

    column, name = fitted.schema.features[index], get_feature_labels(fitted.schema)[index]
    extra_legend = {}
    if isinstance(column, NumericFeature) and (in_range := _is_on_axis(grid, column)).any():
        ax = _get_or_create_axes(ax)
        lines = ax.plot(_convert_to_axis_units(grid[in_range], column, ax), means[in_range], marker=".")
        # Missing values, infinities and dates such as 9999-12-31 are drawn as horizontal lines.
        for text, row, style in zip(format_column(grid[~in_range], column), means[~in_range], cycle(_LINE_STYLES)):
            for line, mean in zip(lines, row, strict=True):
                ax.axhline(mean, color=line.get_color(), linestyle=style)
            extra_legend[text] = Line2D([], [], color="0.3", linestyle=style)
        xlabel, ylabel = name + _UNIT_SUFFIXES.get(column.kind, ""), quantity
    else:
        ax = _get_or_create_axes(ax, bar_count=len(grid))
        lines = ax.plot(means, range(len(grid)), "o")
        _set_bar_labels(ax, [*format_column(grid, column)])
        ax.grid(axis="y", color="0.9")
        xlabel, ylabel = quantity, name
    ax.set_xlabel(xlabel, **get_text_style(xlabel))
    ax.set_ylabel(ylabel, **get_text_style(ylabel))
    if entries := [*(zip(labels, lines, strict=True) if len(lines) > 1 else ()), *extra_legend.items()]:
        # The labels are set afterward, because ax.legend would hide one that starts with an underscore.
        legend = ax.legend([line for _, line in entries], [" "] * len(entries), loc="upper left", bbox_to_anchor=(1, 1))
        for legend_text, (label, _) in zip(legend.get_texts(), entries, strict=True):
            legend_text.set(text=_shorten_label(label), **get_text_style(label))
    return ax


def _is_on_axis(values: FloatArray, feature: NumericFeature) -> Any:
    """Return a mask of the values that a continuous axis can show, with its margins. It excludes booleans."""
    is_date = feature.kind is ValueKind.DATE
    lower, upper = np.array(["0500", "9000"], "M8[us]").astype(float) if is_date else (-1e300, 1e300)
    return (values >= lower) & (values <= upper) & (feature.subtype != "boolean")


def _convert_to_axis_units(values: FloatArray, feature: NumericFeature, ax: Axes) -> Any:
    """Return encoded `values` as x coordinates. For dates, also set the tick format of `ax`."""
    if feature.kind is not ValueKind.DATE:
        return values / _MICROSECONDS_PER_UNIT.get(feature.kind, 1)
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    ax.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return values.astype("M8[us]")


def _check_tree_model(model: Any) -> FittedTreeModel:
    """Return the fitted model of an estimator. Raise an error if `model` is not a fitted tree model."""
    if not isinstance(model, BaseTreeModel):
        raise TypeError(f"model has type {type(model).__name__}; pass one of treecore's tree models.")
    return get_fitted_model(model)


def _get_or_create_axes(ax: Axes | None, bar_count: int | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    height_inches = 4 if bar_count is None else min(200, 1.2 + 0.25 * bar_count)
    return pyplot.figure(figsize=(6.4, height_inches), layout="constrained").add_subplot()


def _set_bar_labels(ax: Axes, labels: list[str]) -> None:
    """Label the y axis from top to bottom."""
    ax.set_yticks(range(len(labels)), [*map(_shorten_label, labels)], **get_text_style("".join(labels)))
    ax.set_ylim(len(labels) - 0.4, -0.6)


def _shorten_label(label: Any) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 3] + "..."
