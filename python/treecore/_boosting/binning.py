"""Binning of the training rows. Distributed workers compute the same bins as one process with all rows would."""

import numpy as np
from numpy.typing import NDArray

from treecore._boosting.params import BoostingParams
from treecore._core.data import bin_edges
from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._data.dataset import Dataset, count_category_rows
from treecore._data.limits import check_memory
from treecore._utils.arrays import FloatArray
from treecore._utils.validation import check_integer, resolve_row_count

# A summary of a feature has the shape (2, value_count), and holds values and their weights. An exact summary covers all
# rows, and is None if the feature has too many distinct values. The feature's summary then comes from a sample.
type _ExactSummaries = list[FloatArray | None]

_FEATURES_PER_MESSAGE = 32  # the sample of one feature takes 2 MB


def bin_dataset(params: BoostingParams, dataset: Dataset) -> BinnedMatrix:
    """Return the bins of the rows of `dataset`, which depend only on `max_bins` and `min_samples_leaf`."""
    matrix = dataset.matrix
    communicator = dataset.communicator
    if not matrix.has_sparse:
        check_memory(matrix.row_count * matrix.feature_count, "The binned copy of X")
    total_row_count = communicator.allreduce_sum(matrix.row_count)
    min_samples_leaf = resolve_row_count("min_samples_leaf", params.min_samples_leaf, 1, total_row_count)
    # Categories with a single row share one bin, unless the model must use an identifier column.
    min_category_rows = min(1 if dataset.identifier_features else 2, min_samples_leaf)
    max_bins = check_integer("max_bins", params.max_bins, 2)
    if not communicator.is_distributed:
        edges = bin_edges.find_bin_edges(matrix, dataset.weights, max_bins, params.thread_count)
        return BinnedMatrix(matrix, edges, min_category_rows, params.thread_count)

    edges = _find_distributed_bin_edges(dataset, total_row_count, max_bins)
    frequent_categories = {}
    for feature in np.flatnonzero(dataset.schema.category_counts).tolist():
        local_counts = count_category_rows(matrix.read_column(feature), dataset.schema.category_counts[feature])
        frequent_categories[feature] = communicator.allreduce_sum(local_counts) >= min_category_rows
    return BinnedMatrix(matrix, edges, min_category_rows, params.thread_count, frequent_categories)


def _find_distributed_bin_edges(dataset: Dataset, total_row_count: int, max_bins: int) -> list[FloatArray]:
    allreduce = dataset.communicator.allreduce
    max_weight = dataset.compute_max_weight()
    summarizer = bin_edges.PartitionSummarizer(dataset.matrix, dataset.weights, max_weight, total_row_count, max_bins)
    if len(sample_rows := _select_local_rows(bin_edges.sample_rows_for_binning(total_row_count, max_bins), dataset)):
        summarizer.set_sample_rows(sample_rows)

    edges = [np.empty(0)] * dataset.matrix.feature_count
    numeric_features = np.flatnonzero(dataset.schema.category_counts == 0).tolist()
    for start in range(0, len(numeric_features), _FEATURES_PER_MESSAGE):
        features = numeric_features[start : start + _FEATURES_PER_MESSAGE]
        exact_summaries = allreduce([*map(summarizer.summarize_all_rows, features)], _merge_exact_summaries)
        summaries = {i: summary for i, summary in zip(features, exact_summaries, strict=True) if summary is not None}
        sampled_features = [feature for feature in features if feature not in summaries]
        samples = allreduce(np.array([*map(summarizer.summarize_sample, sampled_features)]), _concatenate_summaries)
        summaries |= zip(sampled_features, samples, strict=True)
        for feature, summary in summaries.items():
            edges[feature] = summarizer.choose_edges(np.ascontiguousarray(summary))
    return edges


def _select_local_rows(global_rows: NDArray[np.int64], dataset: Dataset) -> NDArray[np.int64]:
    """Return the local indices of those of the sorted `global_rows` that this worker holds."""
    local_rows = []
    local_start = 0
    for global_start, row_count in dataset.communicator.partition_extents:
        start, stop = np.searchsorted(global_rows, [global_start, global_start + row_count])
        local_rows.append(global_rows[start:stop] - global_start + local_start)
        local_start += row_count
    return np.concatenate(local_rows)


def _merge_exact_summaries(first: _ExactSummaries, second: _ExactSummaries) -> _ExactSummaries:
    pairs = zip(first, second, strict=True)
    return [None if a is None or b is None else _merge_equal_values(_concatenate_summaries(a, b)) for a, b in pairs]


def _concatenate_summaries(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.concatenate([first, second], axis=-1)


def _merge_equal_values(summary: FloatArray) -> FloatArray | None:
    values, inverse = np.unique(summary[0], return_inverse=True)
    return np.array([values, np.bincount(inverse, summary[1])]) if len(values) <= bin_edges.MAX_COUNTED_VALUES else None
