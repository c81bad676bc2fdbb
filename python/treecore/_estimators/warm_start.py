"""Warm starts, which add trees to a fitted model and so need the same columns, categories and classes."""

from dataclasses import replace
from typing import Any

from treecore._data.dataset import Dataset
from treecore._data.scalars import get_category_keys, to_objects
from treecore._data.sources import open_table
from treecore._estimators.tree_model import BaseTreeModel, get_fitted_model


def reorder_for_warm_start(estimator: BaseTreeModel, X: Any) -> Any:
    """In a warm start, return X with its named columns in the order of the previous fit. Otherwise return X."""
    if not (getattr(estimator, "warm_start", False) and estimator.__sklearn_is_fitted__()):
        return X
    table = open_table(X)
    names = get_fitted_model(estimator).schema.names
    if not (names and table.series and table.series.keys() == set(names)):
        return X
    return replace(table, series={name: table.series[name] for name in names})


def check_warm_start(estimator: BaseTreeModel, dataset: Dataset, previous_count: int, requested_count: int) -> None:
    """Raise ValueError unless `dataset` matches the previous fit, and `n_estimators` has increased."""
    if difference := _describe_difference(estimator, dataset):
        raise ValueError(
            f"With warm_start, fit needs the columns, categories and classes of the previous fit, but {difference}. "
            "Pass matching data, or set warm_start=False."
        )
    if requested_count <= previous_count:
        raise ValueError(
            f"n_estimators is {requested_count}, but warm_start reuses {previous_count} from the previous fit, so this "
            f"fit would add nothing. Set n_estimators above {previous_count}, or set warm_start=False to refit."
        )


def _describe_difference(estimator: BaseTreeModel, dataset: Dataset) -> str | None:
    model = get_fitted_model(estimator)
    old, new = model.schema, dataset.schema
    if new.names != old.names or len(new.features) != len(old.features):
        return f"the columns changed from {old.names or len(old.features)} to {new.names or len(new.features)}"
    for key, old_feature, new_feature in zip(old.column_keys, old.features, new.features, strict=True):
        if old_feature != new_feature:
            return f"column {key!r} has different categories or a different type"
    if model.classes is None or dataset.classes is None:
        old_count, new_count = vars(estimator)["n_outputs_"], dataset.output_count
        return None if new_count == old_count else f"the column count of y changed from {old_count} to {new_count}"
    old_keys, new_keys = (get_category_keys(to_objects(classes, None)) for classes in (model.classes, dataset.classes))
    return None if old_keys == new_keys else f"the classes changed from {model.classes} to {dataset.classes}"
