"""The gradient boosting ranker, and its handling of the query column."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self, override

import numpy as np
from numpy.typing import NDArray

from treecore._boosting.constraints import is_list_like
from treecore._boosting.losses import RankingLoss
from treecore._boosting.trainer import Callback
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data.dataset import Dataset, read_validation_dataset
from treecore._data.sources import InputTable, is_sparse, open_table
from treecore._data.targets import warn_if_column_vector
from treecore._estimators.base import define_estimator
from treecore._estimators.gradient_boosting.base import BaseGradientBoosting
from treecore._estimators.gradient_boosting.docstrings import BOOSTING_ENTRIES
from treecore._estimators.gradient_boosting.fit_arguments import FitArguments, attach_offset, attach_queries
from treecore._estimators.warm_start import reorder_for_warm_start
from treecore._model.fitted_model import FittedTreeModel, OutputKind
from treecore._utils.arrays import FloatArray
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import check_integer, check_option

_QUERY_COLUMN = "qid"
_MAX_EXPONENTIAL_RELEVANCE = 10  # with a higher relevance, a query's top row would have nearly all of the gain


@define_estimator("gradient_boosting", BOOSTING_ENTRIES)
class GradientBoostingRanker(BaseGradientBoosting):
    """Histogram-based gradient-boosted trees for learning to rank the rows within each query.

    Pass the query IDs as `qid`, or as a column of X named "qid". That column is not a feature, so a parameter
    such as `categorical_features` must identify the columns to its right by name and not by index. Query IDs may have
    any type, and the rows may be in any order.

    Parameters
    ----------
    loss : "lambdamart", "ranknet" or a loss object, default="lambdamart"
        The loss function. A custom loss object has the method ``gradients(y, raw)``, and optionally
        ``start(y, weights)``, ``loss(y, raw)`` and ``link(raw)``. If `gradients` has a parameter `qid`, it receives the
        query IDs as integer codes.
    ndcg_at : int, default=10
        The number of top-ranked rows per query that NDCG counts, in `score`, the loss curves and early stopping.
    ndcg_gain : "auto", "exponential" or "linear", default="auto"
        The gain of a row in NDCG and LambdaMART, which is either 2**relevance - 1 or the relevance itself. "auto" is
        exponential if no relevance in `fit` is above 10, and otherwise linear.
    $auto_tune $cv $n_estimators $learning_rate $max_leaf_nodes $max_depth $min_samples_leaf $max_bins
    $l1_regularization $l2_regularization $min_split_gain $max_leaf_step $subsample $max_features $max_thresholds
    $trusted_levels $monotonic_cst $interaction_cst $early_stopping $validation_fraction $n_iter_no_change $warm_start
    $verbose $categorical_features $n_jobs $random_state

    Attributes
    ----------
    $estimators_ $n_estimators_ $params_ $train_loss_ $validation_loss_
    $n_features_in_ $feature_names_in_ $feature_importances_ $expected_value_

    Examples
    --------
    >>> import treecore as tc
    >>> X, y = [[0.2], [0.9], [0.5]] * 30, [0, 2, 1] * 30
    >>> qid = [f"search {row // 3}" for row in range(90)]
    >>> ranker = tc.GradientBoostingRanker().fit(X, y, qid=qid)
    >>> ranker.predict(X[:3]).argsort().tolist(), ranker.score(X, y, qid=qid)
    ([0, 2, 1], 1.0)
    """

    loss: Any = "lambdamart"
    ndcg_at: int = 10
    ndcg_gain: str = "auto"

    @override
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Fit the ranker.

        Parameters
        ----------
        X : array-like, dataframe or sparse matrix of shape (n_samples, n_features)
            The training features.
        y : array-like of shape (n_samples,)
            The non-negative relevance of each row.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. The weight of a pair of rows, or of a query, is the mean weight of its rows.
        qid : array-like of shape (n_samples,), optional
            The query ID of each row. It is required unless X has a column named "qid".
        offset : array-like of shape (n_samples,), optional
            A value that is added to each row's score. Every prediction method then requires an offset too.
        groups : array-like of shape (n_samples,), optional
            The group of each row, such as its customer. `auto_tune` and `early_stopping` never validate on a group that
            they train on. It is also passed to a splitter in `cv`.
        X_val : array-like, dataframe or sparse matrix, optional
            The features of the validation set for `validation_loss_` and `early_stopping`, and for `auto_tune` unless
            `cv` is set.
        y_val : array-like, optional
            The relevance labels of the validation set.
        qid_val : array-like, optional
            The query IDs of the validation set.
        sample_weight_val : array-like, optional
            The weights of the validation set.
        offset_val : array-like, optional
            The offsets of the validation set, which are required if `offset` is passed.
        callback : callable, optional
            A function that is called after each iteration, with an object that has the attributes `n_rounds`, `trees`,
            `train_loss` and `validation_loss`. If it returns a true value, the fit ends.

        Returns
        -------
        self
        """
        table = open_table(X)
        if table.series and _QUERY_COLUMN in table.series:
            self._check_column_indices(table.get_column_keys())
        features, qid = _extract_query_ids(table, qid, "qid")
        if X_val is not None:
            X_val, qid_val = _extract_query_ids(X_val, qid_val, "qid_val")
        arguments = FitArguments(X, y, offset, groups, X_val, y_val, sample_weight_val, offset_val, callback, qid_val)
        with self._create_progress_bar() as progress:
            dataset = self._encode_dataset(reorder_for_warm_start(self, features), y, sample_weight)
            return self._fit_dataset(attach_queries(dataset, X, qid), arguments, progress)

    def predict(self, X: Any, offset: Any = None) -> FloatArray:
        """Return the ranking score of each row, including `offset`. Scores are comparable only within a query."""
        return self._predict_output(X, OutputKind.RESPONSE, offset)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[FloatArray]:
        """Yield the result of `predict` after each boosting iteration."""
        return self._predict_stages(X, OutputKind.RESPONSE, offset)

    @use_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, offset: Any = None) -> float:
        """Return the mean NDCG at `ndcg_at` of the queries that have a relevant row, with the gain that `fit` used."""
        model = self._get_fitted_model()
        features, qid = _extract_query_ids(X, qid, "qid")
        dataset = read_validation_dataset(features, y, sample_weight, model.schema, None, None, type(self).__name__)
        dataset = attach_offset(attach_queries(dataset, X, qid), X, offset)
        self._check_offset(offset)
        if not dataset.y.any():
            raise ValueError("y is all zero, so NDCG is undefined. Pass queries that have a relevant row.")
        loss_params = {name: self._state.objective[name] for name in ("loss", "ndcg_gain")}
        params = self._create_params(loss_params | {"ndcg_at": check_integer("ndcg_at", self.ndcg_at, 1)})
        raw = model.ensemble.predict(dataset.matrix, params.thread_count, dataset.offset)
        return 1 - RankingLoss(dataset, params).compute_loss(raw)

    @override
    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"  # sklearn.inspection accepts only classifiers and regressors
        tags.regressor_tags = RegressorTags(poor_score=True)
        tags.target_tags.positive_only = True
        return tags

    @override
    def _resolve_loss_params(self, dataset: Dataset, y: Any) -> dict[str, Any]:
        loss_name = self._check_loss_name(("lambdamart", "ranknet"))
        ndcg_at = check_integer("ndcg_at", self.ndcg_at, 1)
        _check_has_ordered_pairs(dataset)
        warn_if_column_vector(y)
        return {"loss": loss_name, "ndcg_gain": self._resolve_ndcg_gain(dataset), "ndcg_at": ndcg_at}

    @override
    def _get_default_requests(self) -> dict[str, Any]:
        return super()._get_default_requests() | {"qid": True}

    @override
    def _predict_output(self, X: Any, kind: OutputKind, offset: Any = None) -> NDArray[Any]:
        if type(X) is np.ndarray and X.ndim == 2:  # an array has no query column, and one-row latency matters
            return super()._predict_output(X, kind, offset)
        return self._predict_without_query_column(X, kind, offset)

    @use_snapshot
    def _predict_without_query_column(self, X: Any, kind: OutputKind, offset: Any) -> NDArray[Any]:
        return super()._predict_output(self._drop_query_column(X), kind, offset)

    @override
    @use_snapshot
    def _encode_input(self, X: Any) -> tuple[FittedTreeModel, FeatureMatrix, int]:
        return super()._encode_input(self._drop_query_column(X))

    def _drop_query_column(self, X: Any) -> Any:
        """Return X without its query column, if the model has no feature names and so matches columns by index."""
        if self._state.model.schema.names is not None or isinstance(X, list | tuple) or is_sparse(X):
            return X
        table = open_table(X)
        return table.drop_column(_QUERY_COLUMN) if _QUERY_COLUMN in (table.series or ()) else table

    def _resolve_ndcg_gain(self, dataset: Dataset) -> str:
        """Return "exponential" or "linear". In a warm start, "auto" keeps the gain of the previous fit."""
        if check_option("ndcg_gain", self.ndcg_gain, ("auto", "exponential", "linear")) != "auto":
            return str(self.ndcg_gain)
        if self.warm_start and self.__sklearn_is_fitted__():
            return str(self._state.objective["ndcg_gain"])
        return "exponential" if dataset.y.max() <= _MAX_EXPONENTIAL_RELEVANCE else "linear"

    def _check_column_indices(self, column_keys: list[Any]) -> None:
        """Reject the column indices in parameters whose meaning depends on whether the query column is counted."""
        query_index = column_keys.index(_QUERY_COLUMN)
        columns_by_parameter = {
            "categorical_features": _list_items(self.categorical_features),
            "monotonic_cst": [*self.monotonic_cst.keys()] if hasattr(self.monotonic_cst, "keys") else [],
            "interaction_cst": [item for group in _list_items(self.interaction_cst) for item in _list_items(group)],
        }
        for parameter, columns in columns_by_parameter.items():
            for column in columns:
                is_index = isinstance(column, Integral) and not isinstance(column, bool) and column not in column_keys
                if is_index and not query_index - len(column_keys) < int(column) < query_index:
                    raise ValueError(
                        f"{parameter} contains the column index {column}, which is ambiguous because X has the query "
                        f"column {_QUERY_COLUMN!r}. Use column names, or drop that column and pass it as qid."
                    )


def _list_items(value: Any) -> list[Any]:
    return [*value] if is_list_like(value) else []


def _check_has_ordered_pairs(dataset: Dataset) -> None:
    """Require a query that has two rows of different relevance."""
    assert dataset.query_codes is not None
    if len(dataset.y) == 1:
        raise ValueError("X has 1 sample, so there are no pairs to rank. Pass queries that have several rows.")
    relevance_by_query = np.empty(dataset.query_codes.max() + 1)  # the relevance of an arbitrary row of each query
    relevance_by_query[dataset.query_codes] = dataset.y[:, 0]
    if (relevance_by_query[dataset.query_codes] == dataset.y[:, 0]).all():
        raise ValueError("No query has rows of different relevance, so there are no pairs to rank. Check y and qid.")


def _extract_query_ids(X: Any, qid: Any, argument_name: str) -> tuple[InputTable, Any]:
    """Return X without its query column, and the query IDs. `qid` takes precedence over that column."""
    table = open_table(X)
    if table.series and _QUERY_COLUMN in table.series:
        qid = table.series[_QUERY_COLUMN] if qid is None else qid
        table = table.drop_column(_QUERY_COLUMN)
    if qid is None:
        raise ValueError(
            f"A ranker needs the query ID of each row. Pass {argument_name}, or add a column named {_QUERY_COLUMN!r} "
            "to X. A scikit-learn search passes qid to score only after set_config(enable_metadata_routing=True)."
        )
    return table, qid
