"""Reads the arguments of fit together into a Dataset: the encoded features, targets and weights."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.data.sorting import presort_features
from treecore._data import targets
from treecore._data.categories import is_identifier
from treecore._data.columns import RowIndices
from treecore._data.identifiers import warn_about_identifiers
from treecore._data.inference import learn_schema
from treecore._data.limits import check_memory
from treecore._data.schema import Schema
from treecore._data.sources import InputTable, check_alignment, open_table
from treecore._data.targets import Classes, Weights
from treecore._utils.communicator import LOCAL_COMMUNICATOR, Communicator

_MAX_DENSIFIED_BYTES = 1 << 33  # the size limit of the dense working copy of a sparse X
_PRESORTED_BYTES_PER_CELL = 16  # 8 for the shared sort order and 8 for one tree's copy of it
_MIN_COMPARABLE_LOSS = 1e-280  # far above underflow, because residuals can be much smaller than the range of y


@dataclass(frozen=True, kw_only=True)
class TargetData:
    """The targets and weights of the rows with a positive weight. Rows with zero weight have been removed."""

    y: NDArray[Any]  # float64 of shape (rows, targets), or int32 indices into `classes` of shape (rows,)
    weights: Weights
    classes: Classes = None
    tie_order: NDArray[np.intp] | None = None  # the class indices in the order of y's categorical dtype, if any
    class_weights: NDArray[np.float64] | None = None  # already multiplied into `weights`
    row_mask: NDArray[np.bool_] | None = None  # True for each input row that was kept; None if all were
    offset: NDArray[np.float64] | None = None  # added to boosting's raw predictions; shape (1 or outputs, rows)
    query_codes: NDArray[np.int32] | None = None  # each row's query, for ranking
    communicator: Communicator = LOCAL_COMMUNICATOR  # connects the workers that hold the other rows of the fit

    @property
    def row_indices(self) -> RowIndices:
        """The indices of the kept rows in the input, or None for all."""
        return None if self.row_mask is None else np.flatnonzero(self.row_mask)

    @property
    def input_row_count(self) -> int:
        """The number of input rows, including those with zero weight."""
        return len(self.y if self.row_mask is None else self.row_mask)

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum())

    @property
    def output_count(self) -> int:
        """The number of classes or targets."""
        return int(self.y.shape[1]) if self.classes is None else len(self.classes)

    def compute_max_weight(self) -> float:
        """Return the largest sample weight across all workers."""
        return self.communicator.allreduce(1.0 if self.weights is None else float(self.weights.max()), max)

    def check_loss_underflow(self, parameter: str) -> None:
        """Raise ValueError if squared errors could underflow to zero, so that `parameter` could not compare models."""
        if self.classes is not None:
            return
        y_range = self.communicator.allreduce(self.y.max(), max) - self.communicator.allreduce(self.y.min(), min)
        max_weight = self.compute_max_weight()
        if 0 < y_range < np.sqrt(_MIN_COMPARABLE_LOSS / min(max_weight, 1)):
            raise ValueError(
                f"y spans only {y_range:g}, with weights of up to {max_weight:g}, so {parameter} cannot compare its "
                "losses without underflow. Multiply y or sample_weight by a large number."
            )


@dataclass(frozen=True, kw_only=True)
class Dataset(TargetData):
    """The targets and weights together with the encoded features of the same rows."""

    schema: Schema
    matrix: FeatureMatrix
    # The categorical features in which most rows have a unique category. Such a column is normally ignored as an
    # identifier; these were kept because categorical_features lists them or X has few rows.
    identifier_features: frozenset[int] = frozenset()

    def take(self, rows: NDArray[np.intp]) -> Self:
        """Return the dataset of these rows."""
        row_axes = {"y": 0, "weights": 0, "offset": -1, "query_codes": 0}
        arrays = {k: array.take(rows, axis) for k, axis in row_axes.items() if (array := getattr(self, k)) is not None}
        return replace(self, matrix=self.matrix.take(rows), row_mask=None, **arrays)

    def check_dense_size(self, bytes_per_cell: int) -> None:
        """Raise an error if X is too large for a model that stores every cell, even the zeros of a sparse matrix."""
        row_count, feature_count = self.matrix.row_count, self.matrix.feature_count
        size = bytes_per_cell * row_count * feature_count
        if self.matrix.has_sparse and size > _MAX_DENSIFIED_BYTES:
            raise ValueError(
                f"X is sparse, but this model needs a dense copy, which would take {size / 2**30:.0f} GiB; the limit "
                f"is {_MAX_DENSIFIED_BYTES >> 30} GiB. Use gradient boosting, a random forest, or a smaller X."
            )
        check_memory(size, f"The working copy of X ({row_count:,} rows, {feature_count:,} features)")

    def multiply_weights(self, factors: NDArray[Any], input_name: str) -> Self:
        """Return the dataset with each row's weight multiplied by its factor, without rows whose weight becomes 0."""
        product = np.multiply(factors, 1.0 if self.weights is None else self.weights, dtype=np.float64)
        weights, rows = targets.drop_zero_weights(product, None, input_name)
        return replace(self if rows is None else self.take(rows), weights=weights)

    def presort(self, thread_count: int) -> Self:
        """Return the dataset with each feature sorted once, for all CART, ID3 or C4.5 trees grown on its rows."""
        self.check_dense_size(_PRESORTED_BYTES_PER_CELL)
        return replace(self, matrix=presort_features(self.matrix, thread_count))


def count_category_rows(codes: NDArray[np.float64], category_count: int) -> NDArray[np.intp]:
    """Return the row count of each category in a categorical column of a FeatureMatrix."""
    return np.bincount(codes[codes >= 0].astype(np.intp), minlength=category_count)


def find_identifier_features(schema: Schema, matrix: FeatureMatrix, communicator: Communicator) -> frozenset[int]:
    """Return the indices of the categorical features in which most rows have a unique category."""
    if not schema.converted_indices:
        return frozenset()
    row_count = communicator.allreduce_sum(matrix.row_count)
    category_counts = schema.category_counts
    candidates = np.flatnonzero(2 * category_counts > row_count).tolist()
    local_counts = ((i, count_category_rows(matrix.read_column(i), category_counts[i])) for i in candidates)
    return frozenset(i for i, counts in local_counts if is_identifier(communicator.allreduce_sum(counts), row_count))


def read_regression_dataset(X: Any, y: Any, sample_weight: Any, categorical_features: Any) -> Dataset:
    table = open_table(X)
    return _create_dataset(read_regression_targets(X, y, sample_weight, table.shape[0]), table, categorical_features)


def read_classification_dataset(
    X: Any, y: Any, sample_weight: Any, categorical_features: Any, class_weight: Any
) -> Dataset:
    table = open_table(X)
    target_data = read_classification_targets(X, y, sample_weight, table.shape[0], class_weight)
    return _create_dataset(target_data, table, categorical_features)


def _create_dataset(target_data: TargetData, table: InputTable, categorical_features: Any) -> Dataset:
    schema, matrix = learn_schema(table, categorical_features, target_data.row_indices, target_data.weights)
    warn_about_identifiers(schema.identifier_keys)
    identifier_features = find_identifier_features(schema, matrix, LOCAL_COMMUNICATOR)
    return Dataset(schema=schema, matrix=matrix, identifier_features=identifier_features, **vars(target_data))


def read_regression_targets(X: Any, y: Any, sample_weight: Any, row_count: int) -> TargetData:
    weights, rows = read_aligned_weights(X, y, sample_weight, row_count)
    return TargetData(y=targets.read_targets(y, row_count, rows), weights=weights, row_mask=_to_mask(rows, row_count))


def read_classification_targets(X: Any, y: Any, sample_weight: Any, row_count: int, class_weight: Any) -> TargetData:
    weights, rows = read_aligned_weights(X, y, sample_weight, row_count)
    codes, classes, tie_order = targets.read_labels(y, row_count, rows)
    targets.warn_if_column_vector(y)
    class_weights = targets.compute_class_weights(class_weight, classes, codes, weights)
    codes, weights, rows = apply_class_weights(codes, weights, rows, class_weights)
    row_mask = _to_mask(rows, row_count)
    return TargetData(
        y=codes, weights=weights, classes=classes, tie_order=tie_order, class_weights=class_weights, row_mask=row_mask
    )


def _to_mask(rows: RowIndices, row_count: int) -> NDArray[np.bool_] | None:
    return None if rows is None else np.bincount(rows, minlength=row_count) > 0


def read_validation_dataset(
    X: Any, y: Any, sample_weight: Any, schema: Schema, classes: Classes, class_weights: Weights, model_name: str
) -> Dataset:
    """Encode a validation set with the schema and classes of a fitted model. An unknown class has the code -1."""
    table = schema.open_table(X)
    row_count = table.shape[0]
    weights, rows = read_aligned_weights(X, y, sample_weight, row_count)
    if classes is None:
        y = targets.read_targets(y, row_count, rows)
    else:
        labels = targets.read_labels(y, row_count, rows)
        codes = labels.map_to_classes(classes)
        if codes.max() < 0:
            raise ValueError(f"y has the labels {labels.classes}, but classes_ is {classes}. Convert them to match.")
        y, weights, rows = apply_class_weights(codes, weights, rows, class_weights)
    matrix = schema.encode(table, model_name, rows)
    row_mask = _to_mask(rows, row_count)
    return Dataset(schema=schema, matrix=matrix, y=y, weights=weights, classes=classes, row_mask=row_mask)


def apply_class_weights(
    codes: NDArray[np.int32], weights: Weights, rows: RowIndices, class_weights: Weights
) -> tuple[NDArray[np.int32], Weights, RowIndices]:
    """Multiply `weights` by `class_weights`, and return the codes, weights and indices of the rows that remain."""
    if class_weights is None:
        return codes, weights, rows
    row_weights = np.append(class_weights, 1.0)[codes] * (1 if weights is None else weights)  # code -1 has weight 1
    return codes[row_weights > 0], *targets.drop_zero_weights(row_weights, rows, "class_weight")


def read_aligned_weights(X: Any, y: Any, sample_weight: Any, row_count: int) -> tuple[Weights, RowIndices]:
    """Check that the pandas indexes of the arguments agree, and return the positive weights and their row indices."""
    if y is None:
        raise ValueError("This call requires y to be passed, but the target y is None.")
    check_alignment(X, y, "y")
    check_alignment(X, sample_weight, "sample_weight")
    check_alignment(y, sample_weight, "sample_weight", "y")
    return targets.read_weights(sample_weight, row_count)
