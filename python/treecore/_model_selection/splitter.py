"""Splitting of the training rows into the folds of `auto_tune` and the validation set of `early_stopping`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._data.dataset import Dataset
from treecore._data.targets import read_query_ids
from treecore._model_selection.blocks import assign_folds
from treecore._utils.validation import check_integer

type _FoldMasks = tuple[NDArray[np.bool_], NDArray[np.bool_]]  # (training row mask, validation row mask)

_DEFAULT_FOLD_COUNT = 5
_MIN_ROWS_FOR_DEFAULT_FOLDS = 20
_SUFFICIENT_VALIDATION_ROWS = 2000  # only as many default folds are used as it takes to validate on this many rows
# A row is an outlier if influence > _OUTLIER_RATIO * the _OUTLIER_RANK-th largest influence in its class. The influence
# is the sample weight, in regression multiplied by max(1, deviation / the 0.9 quantile of the deviations), where
# deviation = abs(y - median(y)).
_OUTLIER_RATIO = 100
_OUTLIER_RANK = 10


class Fold(NamedTuple):
    train: Dataset
    validation: Dataset


@dataclass(frozen=True)
class ValidationSplitter:
    """Splits a dataset. The fields are the original arguments of `fit`, which a scikit-learn splitter needs."""

    X: Any
    y: Any
    groups: Any

    def make_folds(self, dataset: Dataset, cv: Any, thread_count: int) -> list[Fold]:
        """Return the folds that `cv` describes. If `cv` is None and there are too few rows, the list is empty."""
        row_count = len(dataset.y)
        if cv is None:
            if row_count < _MIN_ROWS_FOR_DEFAULT_FOLDS:
                return []
            masks = self._make_block_masks(dataset, _DEFAULT_FOLD_COUNT, thread_count)
            needed_count = math.ceil(_SUFFICIENT_VALIDATION_ROWS * _DEFAULT_FOLD_COUNT / row_count)
            return [*islice(_iter_folds(dataset, masks), needed_count)]
        if isinstance(cv, Integral):
            masks = self._make_block_masks(dataset, min(check_integer("cv", cv, 2), row_count), thread_count)
        else:
            masks = (_convert_indices_to_masks(pair, dataset) for pair in self._list_index_pairs(cv, dataset))
        if not (folds := [*_iter_folds(dataset, masks)]):
            raise ValueError(
                f"cv={cv!r} yields no fold with both training and validation rows. Pass more rows or groups. If cv is "
                "an iterator that an earlier fit has consumed, pass a list."
            )
        return folds

    def split_holdout(self, dataset: Dataset, fraction: float, thread_count: int) -> Fold:
        """Hold out about `fraction` of the rows. With groups or queries, hold out at least one and never all."""
        groups = unit_codes = self._read_groups(dataset)
        if groups is None and dataset.query_codes is not None:
            unit_codes = dataset.query_codes[dataset.y[:, 0] > 0]
        if unit_codes is not None:
            unit_count = max(2, len(np.unique(unit_codes)))
            fraction = min(max(fraction, 1 / unit_count), 1 - 1 / unit_count)
        is_validation = assign_folds(dataset, 1, fraction, groups, thread_count) == 0
        if fold := next(_iter_folds(dataset, [(~is_validation, is_validation)]), None):
            return fold
        remedy = "X_val, or set early_stopping=False."
        if dataset.query_codes is not None:
            raise ValueError(f"early_stopping needs two queries with a relevant row, to hold one out. Pass {remedy}")
        raise ValueError(
            f"validation_fraction={fraction} holds out none of the {len(dataset.y)} rows. Increase it, pass {remedy}"
        )

    def _read_groups(self, dataset: Dataset) -> NDArray[np.int32] | None:
        """Return the group code of each row, or None unless there are at least two groups."""
        if self.groups is None:
            return None
        groups = read_query_ids(self.groups, self.X, dataset.input_row_count, dataset.row_indices, "groups")
        return groups if groups.any() else None  # the training fold of a hyperparameter search may be a single group

    def _make_block_masks(self, dataset: Dataset, fold_count: int, thread_count: int) -> Iterator[_FoldMasks]:
        row_folds = assign_folds(dataset, fold_count, 1 / fold_count, self._read_groups(dataset), thread_count)
        row_folds[_find_outliers(dataset)] = fold_count  # outliers are training rows in every fold
        return ((row_folds != fold, row_folds == fold) for fold in range(fold_count))

    def _list_index_pairs(self, cv: Any, dataset: Dataset) -> list[Any]:
        if isinstance(cv, str | bytes | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise ValueError(f"cv is {cv!r}. Pass None, a fold count, a splitter or (train, validation) index pairs.")
        if not hasattr(cv, "split"):
            return [*cv]
        # A splitter would take the len() of a dict of columns for the row count.
        is_dict = isinstance(self.X, Mapping) and not hasattr(self.X, "shape")
        return [*cv.split(np.empty((dataset.input_row_count, 0)) if is_dict else self.X, self.y, self.groups)]


def _convert_indices_to_masks(index_pair: Any, dataset: Dataset) -> _FoldMasks:
    """Return masks over the rows of `dataset`. The indices refer to the rows passed to `fit`, whatever their weight."""
    masks = np.zeros((2, dataset.input_row_count), bool)
    try:
        for mask, indices in zip(masks, index_pair, strict=True):
            mask[np.asarray(indices) if len(indices) else []] = True
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must yield (train, validation) pairs of row indices below {dataset.input_row_count}: {error}"
        ) from None
    train, validation = masks if dataset.row_mask is None else masks[:, dataset.row_mask]
    return train, validation


def _iter_folds(dataset: Dataset, masks: Iterable[_FoldMasks]) -> Iterator[Fold]:
    """Yield the folds that have rows on both sides, after moving any class without training rows to that side.

    In regression and ranking, the positive targets count as a class, because a log link and NDCG need one.
    """
    labels = dataset.y if dataset.classes is not None else (dataset.y[:, 0] > 0).astype(np.intp)
    for train, validation in masks:
        is_absent = np.bincount(labels[train], minlength=max(2, dataset.output_count)) == 0
        if dataset.classes is None:
            is_absent[0] = False
        train, validation = train | is_absent[labels], validation & ~is_absent[labels]
        if train.any() and (validation if dataset.query_codes is None else labels[validation]).any():
            yield Fold(dataset.take(np.flatnonzero(train)), dataset.take(np.flatnonzero(validation)))


def _find_outliers(dataset: Dataset) -> NDArray[np.bool_]:
    """Return a mask of the few rows whose weight or target is so large that their noise would dominate the tuning.

    Rows are compared within their class, so `_OUTLIER_RANK` or more rows of similar influence are not outliers.
    """
    y = dataset.y
    if dataset.query_codes is not None or (dataset.classes is not None and dataset.weights is None):
        return np.zeros(len(y), bool)
    influences = np.ones(len(y)) if dataset.weights is None else dataset.weights
    if dataset.classes is None:
        deviations = abs(y[:, 0] - np.median(y))
        influences = influences * np.maximum(1, deviations / (np.quantile(deviations, 0.9, method="lower") or np.inf))
    labels = np.zeros(len(y), np.intp) if dataset.classes is None else y
    class_sizes = np.bincount(labels)
    # The index of each class's reference row, after sorting by class and then by influence. The reference row has the
    # _OUTLIER_RANK-th largest influence in its class, or the median influence if that is larger.
    reference_indices = np.cumsum(class_sizes) - np.clip(class_sizes // 2 + 1, 1, _OUTLIER_RANK)
    reference_influences = influences[np.lexsort([influences, labels])[reference_indices]]
    return np.asarray(influences > _OUTLIER_RATIO * reference_influences[labels])
