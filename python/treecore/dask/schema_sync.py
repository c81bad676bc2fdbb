"""Encoding of each worker's rows with the schema and the classes that the rows of all workers imply."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data import dataset, scalars
from treecore._data.categories import CategoryCounts
from treecore._data.dataset import Dataset, TargetData
from treecore._data.inference import ColumnSummary, infer_schema, resolve_categorical_features, summarize_table
from treecore._data.schema import NumericFeature, Schema, check_time_zone
from treecore._data.sources import InputTable, open_table
from treecore._data.targets import EncodedLabels, compute_class_weights
from treecore._estimators.warm_start import reorder_for_warm_start
from treecore._utils.communicator import Communicator


def read_distributed_dataset(estimator: Any, X: Any, y: Any, sample_weight: Any, communicator: Communicator) -> Dataset:
    """Return this worker's rows, encoded as they would be in one table of all workers' rows."""
    table = open_table(reorder_for_warm_start(estimator, X))
    if hasattr(estimator, "class_weight"):
        targets = dataset.read_classification_targets(X, y, sample_weight, table.shape[0], None)
        targets = _synchronize_classes(targets, estimator.class_weight, communicator)
    else:
        targets = dataset.read_regression_targets(X, y, sample_weight, table.shape[0])
    is_weighted = communicator.allreduce(targets.weights is not None, max)
    if is_weighted and targets.weights is None:
        targets = replace(targets, weights=np.ones(len(targets.y)))
    targets = replace(targets, communicator=communicator)

    schema, matrix = _synchronize_schema(X, table, estimator.categorical_features, targets)
    identifier_features = dataset.find_identifier_features(schema, matrix, communicator)
    return Dataset(schema=schema, matrix=matrix, identifier_features=identifier_features, **vars(targets))


def _synchronize_classes(targets: TargetData, class_weight: Any, communicator: Communicator) -> TargetData:
    """Return `targets` recoded with the classes of all workers, and with the class weights applied."""
    assert targets.classes is not None
    classes = communicator.allreduce(targets.classes, _merge_classes)
    codes = EncodedLabels(targets.y, targets.classes, None).map_to_classes(classes)
    class_weights = compute_class_weights(class_weight, classes, codes, targets.weights, communicator)
    if class_weights is not None and not class_weights.all():
        raise ValueError("class_weight is zero for a class, which treecore.dask does not support. Drop its rows.")
    _, weights, _ = dataset.apply_class_weights(codes, targets.weights, None, class_weights)
    return replace(targets, y=codes, weights=weights, classes=classes, tie_order=None, class_weights=class_weights)


def _merge_classes(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return the sorted union of two arrays of class labels."""
    combined = np.concatenate([first, second], dtype=object if first.dtype.kind != second.dtype.kind else None)
    labels = scalars.to_objects(combined, None)
    index_by_key = scalars.build_code_map(labels)
    sorted_keys = scalars.get_category_keys(scalars.find_unique(labels, keep_order=False))
    return combined[[index_by_key[key] for key in sorted_keys]]


def _synchronize_schema(
    X: Any, table: InputTable, categorical_features: Any, targets: TargetData
) -> tuple[Schema, FeatureMatrix]:
    """Return the schema that one table of all workers' rows would have, and this worker's rows encoded by it."""
    keys = table.get_column_keys()
    descriptions = [*map(table.describe_column, keys)]
    categorical_indices = resolve_categorical_features(categorical_features, table)
    local = summarize_table(table, categorical_indices, targets.row_indices, targets.weights)
    merged = targets.communicator.allreduce(
        local.summaries, lambda first, second: [*map(_merge_summaries, first, second, descriptions, strict=True)]
    )
    declared = _get_declared_categories(X)
    summaries = [
        summary.reorder(declared[key]) if isinstance(summary, CategoryCounts) and key in declared else summary
        for key, summary in zip(keys, merged, strict=True)
    ]
    row_count = targets.communicator.allreduce_sum(len(targets.y))
    return infer_schema(table, categorical_indices, targets.row_indices, local._replace(summaries=summaries), row_count)


def _get_declared_categories(X: Any) -> dict[Any, list[Any]]:
    """Return the categories of each categorical dtype by column name. They are the same on every worker."""
    dtypes = zip(open_table(X).get_column_keys(), getattr(X, "dtypes", ()), strict=False)
    return {key: dtype.categories.tolist() for key, dtype in dtypes if hasattr(dtype, "categories")}


def _merge_summaries(first: ColumnSummary, second: ColumnSummary, description: str) -> ColumnSummary:
    if first is None or second is None:
        return first or second
    if isinstance(first, CategoryCounts) and isinstance(second, CategoryCounts):
        check_time_zone(second.time_zone, first.time_zone, description)
        return first.extend(second.categories, second.row_counts, second.weights)
    if not (isinstance(first, NumericFeature) and isinstance(second, NumericFeature) and first == second):
        raise ValueError(f"{description} contains different value types across partitions. Convert it to one type.")
    return first if first.subtype == second.subtype else replace(first, subtype=None)
