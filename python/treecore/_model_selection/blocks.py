"""Assignment of rows to folds in contiguous blocks.

Adjacent rows are often correlated, because they are close in time or belong to one customer. A random split puts such
rows on both sides, so the validation loss rewards memorizing them. Blocks keep them on one side, and on shuffled rows
blocks are equivalent to a random split.
"""

import numpy as np
from numpy.typing import NDArray

from treecore._data.dataset import Dataset
from treecore._model_selection.row_order import analyze_row_order
from treecore._model_selection.units import find_units
from treecore._utils.arrays import FloatArray

_BLOCK_COUNT = 25  # the approximate number of contiguous blocks into which the rows are divided
_INVERSE_GOLDEN_RATIO = 0.6180339887498949  # its multiples modulo 1 are a low-discrepancy sequence


def assign_folds(
    dataset: Dataset, fold_count: int, fraction: float, groups: NDArray[np.int32] | None, thread_count: int
) -> NDArray[np.intp]:
    """Return each row's fold, or `fold_count` for a row in no fold. Each fold has about `fraction` of the units.

    A unit is a set of rows that must stay together (see units.py). Each unit gets a fold key in [0, 1), and fold k
    has the keys in [k * fraction, (k + 1) * fraction). The key is a sawtooth function of the unit's index that is zero
    at the last unit, so fold 0 has the most recent rows.
    """
    row_count = len(dataset.y)
    order = analyze_row_order(dataset)
    unit_starts = find_units(dataset, groups, order.counter_features, thread_count)
    is_start = unit_starts == np.arange(row_count)
    if dataset.query_codes is not None:  # a query without a relevant row has no NDCG
        is_start &= np.bincount(unit_starts, dataset.y[:, 0] > 0, row_count) > 0
    starts = np.flatnonzero(is_start)
    cycle_count = max(1, round(fraction * min(_BLOCK_COUNT, len(starts) - 1)))
    fold_keys = _compute_sawtooth_fold_keys(len(starts), cycle_count)

    def convert_keys_to_folds() -> NDArray[np.intp]:
        return np.minimum(fold_keys / fraction, fold_count).astype(np.intp)

    if dataset.query_codes is None and groups is None and order.sort_key is not None:
        fold_keys = _stratify_by_runs(dataset.matrix.read_column(order.sort_key)[starts])
    if dataset.classes is not None:
        labels = dataset.y[starts]
        is_unbalanced = _find_unbalanced_classes(labels, convert_keys_to_folds(), fold_count, fraction)[labels]
        fold_keys[is_unbalanced] = _compute_stratified_fold_keys(labels[is_unbalanced])
    elif dataset.query_codes is None and _is_piecewise_monotonic(targets := dataset.y[starts, 0]):
        fold_keys = _stratify_by_runs(targets)  # blocks would hold out whole ranges of the target

    folds = np.full(row_count, fold_count)
    folds[starts] = convert_keys_to_folds()
    return folds[unit_starts]


def _compute_sawtooth_fold_keys(unit_count: int, cycle_count: int) -> FloatArray:
    """Return distinct fold keys that decrease from 1 to 0 in each of `cycle_count` contiguous ranges."""
    indices = np.arange(unit_count)[::-1]
    ranks = np.argsort(np.argsort(indices * cycle_count % unit_count, kind="stable"))
    return (ranks + 0.5) / unit_count


def _compute_stratified_fold_keys(strata: NDArray[np.intp]) -> FloatArray:
    """Return fold keys that give each stratum one contiguous block per fold. Small strata start in different folds."""
    sizes = np.bincount(strata)
    ranks = np.empty(len(strata))
    ranks[np.argsort(strata, kind="stable")] = np.arange(len(strata))
    ranks_from_end = np.cumsum(sizes)[strata] - 1 - ranks
    return np.asarray((ranks_from_end + (0.5 + strata * _INVERSE_GOLDEN_RATIO) % 1) / sizes[strata])


def _stratify_by_runs(values: FloatArray) -> FloatArray:
    """Return fold keys that divide each run of equal values among the folds, and interleave runs of length 1."""
    return _compute_stratified_fold_keys(np.cumsum(np.append(False, values[1:] != values[:-1])))


def _find_unbalanced_classes(
    labels: NDArray[np.intp], folds: NDArray[np.intp], fold_count: int, fraction: float
) -> NDArray[np.bool_]:
    """Return a mask of the classes whose unit count in some fold is outside [0.5, 2] * fraction * class size."""
    expected_counts = fraction * np.bincount(labels)
    is_unbalanced = np.zeros(len(expected_counts), bool)
    for fold in range(fold_count):
        counts = np.bincount(labels[folds == fold], minlength=len(expected_counts))
        is_unbalanced |= (counts < expected_counts / 2) | (counts > 2 * expected_counts)
    return is_unbalanced


def _is_piecewise_monotonic(targets: FloatArray) -> bool:
    """Return whether `targets` consists of a few long monotonic runs."""
    signs = np.sign(np.diff(targets))
    reversal_count = np.count_nonzero(np.diff(signs[signs != 0]))
    return bool(reversal_count <= min(_BLOCK_COUNT, len(targets) // _BLOCK_COUNT))
