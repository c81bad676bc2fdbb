"""Validation of the `fit` arguments that only gradient boosting has: offsets, queries and the validation set."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treecore._boosting.losses import count_raw_outputs
from treecore._boosting.params import BoostingParams
from treecore._boosting.trainer import Callback
from treecore._data.dataset import Dataset, read_validation_dataset
from treecore._data.targets import read_offset, read_query_ids

_MAX_LOG_OFFSET = 100


class FitArguments(NamedTuple):
    """The arguments of `fit`, as the caller passed them."""

    X: Any
    y: Any
    offset: Any = None
    groups: Any = None
    X_val: Any = None
    y_val: Any = None
    sample_weight_val: Any = None
    offset_val: Any = None
    callback: Callback | None = None
    qid_val: Any = None


def read_datasets(
    dataset: Dataset, arguments: FitArguments, params: BoostingParams, estimator_name: str
) -> tuple[Dataset, Dataset | None]:
    """Return `dataset` with its offsets, and the validation set if there is one."""
    dataset = attach_offset(dataset, arguments.X, arguments.offset)
    validation_set = _read_validation_set(arguments, dataset, estimator_name)
    _check_loss_domain(dataset, params)
    if validation_set:
        _check_loss_domain(validation_set, params, "_val")
    return dataset, validation_set


def attach_offset(dataset: Dataset, X: Any, offset: Any, suffix: str = "") -> Dataset:
    """Return `dataset` with the offsets of its rows. `suffix` completes the argument name in error messages."""
    name = f"offset{suffix}"
    offsets = read_offset(offset, X, dataset.input_row_count, dataset.row_indices, count_raw_outputs(dataset), name)
    return replace(dataset, offset=offsets)


def attach_queries(dataset: Dataset, X: Any, qid: Any, suffix: str = "") -> Dataset:
    """Return `dataset` with the query codes of its rows, after checking that its targets are relevance labels."""
    if dataset.output_count != 1 or dataset.y.min() < 0:
        actual = f"{dataset.output_count} columns" if dataset.output_count != 1 else f"the value {dataset.y.min():g}"
        raise ValueError(f"y{suffix} has {actual}, but a ranker needs one column of non-negative relevance labels.")
    query_codes = read_query_ids(qid, X, dataset.input_row_count, dataset.row_indices, f"qid{suffix}")
    return replace(dataset, query_codes=query_codes)


def _read_validation_set(arguments: FitArguments, dataset: Dataset, estimator_name: str) -> Dataset | None:
    """Return the validation set for a fit on `dataset`, or None if no argument ending in `_val` was passed."""
    passed = {name for name, value in arguments._asdict().items() if name.endswith("_val") and value is not None}
    if not passed:
        return None
    required = {"X_val", "y_val"} if dataset.offset is None else {"X_val", "y_val", "offset_val"}
    if missing := required - passed:
        raise ValueError(f"{min(passed)} was passed, so {min(missing)} is required. Pass both.")
    X, y, weights = arguments.X_val, arguments.y_val, arguments.sample_weight_val
    try:
        result = read_validation_dataset(
            X, y, weights, dataset.schema, dataset.classes, dataset.class_weights, estimator_name
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"In X_val, y_val or sample_weight_val: {error}") from None
    if result.output_count != dataset.output_count:
        raise ValueError(f"y_val has {result.output_count} columns, but y has {dataset.output_count}. They must match.")
    result = attach_offset(result, X, arguments.offset_val, "_val")
    if dataset.query_codes is not None:
        result = attach_queries(result, X, arguments.qid_val, "_val")
        if not result.y.any():
            raise ValueError("y_val is all zero, so NDCG is undefined. Pass queries that have a relevant row.")
    if dataset.classes is not None and result.y.min() < 0:  # a class that y lacks has the code -1
        return result.take(np.flatnonzero(result.y >= 0))
    return result


def _check_loss_domain(dataset: Dataset, params: BoostingParams, suffix: str = "") -> None:
    """Reject the targets and offsets for which the loss is undefined or overflows."""
    y, power = dataset.y, params.tweedie_power
    if power and (y.min() <= 0 if power == 2 else y.min() < 0):
        row = y.argmin() if dataset.row_indices is None else dataset.row_indices[y.argmin()]
        domain = "> 0" if power == 2 else ">= 0"
        raise ValueError(
            f"y{suffix} is {y.min():g} in row {row}, but loss={params.loss!r} needs targets {domain}. Drop such rows, "
            "or use another loss."
        )
    exponentiates = power or params.loss == "exponential"
    if exponentiates and dataset.offset is not None and (magnitude := abs(dataset.offset).max()) > _MAX_LOG_OFFSET:
        raise ValueError(
            f"offset{suffix} has a value of magnitude {magnitude:g}, and loss={params.loss!r} exponentiates it. Pass "
            f"the log of an exposure, between -{_MAX_LOG_OFFSET} and {_MAX_LOG_OFFSET}."
        )
