"""SHAP values in the shapes that the estimators return, and the importances and explanations built from them."""

from typing import Any

import numpy as np

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data.schema import Schema
from treecore._display.formatting import format_value
from treecore._inspection.feature_display import format_rows, get_feature_labels
from treecore._inspection.tree_shap import EnsembleExplainer
from treecore._model.fitted_model import FittedTreeModel
from treecore._utils.arrays import FloatArray

_MAX_BATCH_VALUE_COUNT = 1 << 22  # SHAP values that compute_shap_importances holds in memory at once


def compute_expected_value(model: FittedTreeModel) -> float | FloatArray:
    """Return the base value of the SHAP values: a float for one output, and otherwise an array."""
    expected_value = _select_outputs(model, _get_explainer(model).expected_values.copy())
    return expected_value if expected_value.ndim else float(expected_value)


def compute_shap_values(model: FittedTreeModel, matrix: FeatureMatrix, thread_count: int) -> FloatArray:
    """Return an array of shape (row_count, feature_count), with a last axis if there are several outputs."""
    return _select_outputs(model, _get_explainer(model).compute_shap_values(matrix, thread_count))


def compute_shap_importances(model: FittedTreeModel, matrix: FeatureMatrix, thread_count: int) -> FloatArray:
    """Return the mean absolute SHAP value of each feature, over all rows and outputs."""
    batch_size = max(1, _MAX_BATCH_VALUE_COUNT // (matrix.feature_count * model.ensemble.output_count))
    sums = np.zeros(matrix.feature_count)
    for start in range(0, matrix.row_count, batch_size):
        batch = matrix.take(np.arange(start, min(start + batch_size, matrix.row_count)))
        magnitudes = abs(compute_shap_values(model, batch, thread_count))
        sums += magnitudes.sum(axis=0).reshape(matrix.feature_count, -1).mean(axis=1)
    return sums / matrix.row_count


def create_explanation(model: FittedTreeModel, matrix: FeatureMatrix, thread_count: int) -> Any:
    """Return the SHAP values as a `shap.Explanation`."""
    import shap

    values = compute_shap_values(model, matrix, thread_count)
    rows = np.column_stack([matrix.read_column(feature) for feature in range(matrix.feature_count)])
    return shap.Explanation(
        values,
        base_values=np.full((len(values), *values.shape[2:]), compute_expected_value(model)),
        data=rows,
        display_data=format_rows(rows, model.schema),
        feature_names=get_feature_labels(model.schema),
        output_names=get_output_labels(model) if values.ndim == 3 else None,
    )


def get_output_labels(model: FittedTreeModel) -> list[str]:
    """Return the display name of each class, quantile or target."""
    if model.classes is not None:
        return [*map(format_value, model.classes)]
    if model.link.quantiles:
        return [f"quantile {quantile:g}" for quantile in model.link.quantiles]
    return [f"y{output}" for output in range(model.ensemble.output_count)]


def check_column_order(X: Any, schema: Schema) -> None:
    """Raise ValueError if the columns of X are not in the order of fit, which a result without names would hide."""
    if schema.names is None:
        return
    fitted_names = set(schema.names)
    input_names = X if isinstance(X, dict) else schema.open_table(X).series or schema.names
    for actual, expected in zip(filter(fitted_names.__contains__, input_names), schema.names, strict=True):
        if actual != expected:
            raise ValueError(
                f"X has its columns in a different order than in fit: {actual!r} comes before {expected!r}. SHAP "
                "values follow the order of fit, so select the columns by feature_names_in_, or call explain(X)."
            )


def _get_explainer(model: FittedTreeModel) -> EnsembleExplainer:
    is_binary = model.classes is not None and model.ensemble.output_count == 2
    return model.get_or_create(EnsembleExplainer, model.ensemble, is_binary)


def _select_outputs(model: FittedTreeModel, values: FloatArray) -> FloatArray:
    """Drop the last axis of `values`, that of the outputs, if the explained prediction has one value per row."""
    is_adaboost = model.ensemble.vote_weights is not None and model.link.kind != "raw"
    if is_adaboost and values.shape[-1] <= 2:  # its decision_function is the difference between the classes' votes
        return np.asarray(values[..., -1] - values[..., 0])
    return values if values.shape[-1] > 1 else values[..., 0]
