"""Data-parallel gradient boosting on Dask. Each worker runs the whole fit on its rows, and allreduces the sums."""

import copy
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

from distributed import get_client

from dask import is_dask_collection
from treecore._boosting.params import DEFAULT_PARAMS
from treecore._data.identifiers import warn_about_identifiers
from treecore._estimators.base import define_estimator
from treecore._estimators.gradient_boosting import classifier, regressor
from treecore._estimators.gradient_boosting.base import BaseGradientBoosting, fit_dataset
from treecore._estimators.gradient_boosting.docstrings import BOOSTING_ENTRIES
from treecore._estimators.gradient_boosting.fit_arguments import FitArguments
from treecore._estimators.intervals import Bands
from treecore._estimators.tree_model import get_fitted_model
from treecore._utils.progress import ProgressBar
from treecore.dask.base import DaskMixin
from treecore.dask.communicator import DaskCommunicator
from treecore.dask.launcher import run_on_workers
from treecore.dask.partitions import Partition, concatenate_partitions, persist_partitions
from treecore.dask.schema_sync import read_distributed_dataset

if TYPE_CHECKING:  # at run time, the dataclass fields of BaseGradientBoosting would override those of its subclasses

    class _MixinBase(DaskMixin, BaseGradientBoosting): ...
else:
    _MixinBase = DaskMixin


class _BoostingMixin(_MixinBase):
    _supported_losses: ClassVar[tuple[str, ...]]  # the losses whose leaf values depend only on sums over rows

    @override
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callback: Any = None,
    ) -> Self:
        """Fit the model on the workers of the default client, or in this process if X is not a Dask collection.

        Parameters
        ----------
        X : Dask DataFrame, Dask Array or in-memory table
            The training features.
        y, sample_weight, offset : Dask collections partitioned like X
            The targets, and optionally each row's weight and the offset of its raw prediction.
        X_val, y_val, sample_weight_val, offset_val : in-memory arrays or tables, optional
            The validation set, of which each worker gets a copy.
        groups, callback : optional
            The groups for internal validation, and a function to call after each iteration. They apply only if X is in
            memory.

        Returns
        -------
        self
        """
        train = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val, "offset_val": offset_val}
        if not is_dask_collection(X):
            return self._copy_fit_from(self.to_local().fit(**train, **validation, groups=groups, callback=callback))
        self._check_distributable(y, validation, callback)
        client = get_client()
        iteration_count = (DEFAULT_PARAMS | self._get_user_params())["n_estimators"]
        with (
            persist_partitions(client, train) as (partitions, meta),
            ProgressBar(self.verbose, iteration_count, "iteration") as progress,
        ):
            reported_count = 0

            def report_progress(train_losses: list[float]) -> None:
                nonlocal reported_count
                if train_losses:
                    progress.advance(len(train_losses) - reported_count, train_loss=train_losses[-1])
                reported_count = len(train_losses)

            fit_on_worker = partial(_fit_on_worker, self._create_worker_estimator(), meta, validation)
            fitted = run_on_workers(client, fit_on_worker, partitions, report_progress if self.verbose else None)
            report_progress(fitted.train_loss_.tolist())
        warn_about_identifiers(get_fitted_model(fitted).schema.identifier_keys)
        return self._copy_fit_from(fitted)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Return each row's most probable class or predicted target, as a Dask array if X is a Dask collection."""
        return self._predict_lazily("predict", X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the weighted accuracy of a classifier, or the R squared of a regressor."""
        self._check_offset(offset)
        return self._compute_score(X, y, sample_weight, offset)

    def _check_distributable(self, y: Any, validation: dict[str, Any], callback: Any) -> None:
        restrictions = [
            (y is None, "y=None", "Pass the targets"),
            (self.auto_tune, "auto_tune=True", "Tune on a sample that fits in memory, and pass its params_"),
            (self.loss not in self._supported_losses, f"loss={self.loss!r}", f"Use one of {self._supported_losses}"),
            (self.early_stopping and validation["X_val"] is None, "early_stopping without X_val", "Pass X_val, y_val"),
            (callback is not None, "callback", "Pass callback=None"),
            *((is_dask_collection(v), f"A Dask collection as {k}", "Compute it first") for k, v in validation.items()),
        ]
        for is_violated, option, remedy in restrictions:
            if is_violated:
                raise ValueError(f"{option} cannot be used on Dask. {remedy}.")


@define_estimator(None, BOOSTING_ENTRIES)
class GradientBoostingClassifier(_BoostingMixin, classifier.GradientBoostingClassifier):
    """Histogram-based gradient-boosted trees for classification on Dask collections.

    A fit on a Dask collection requires ``auto_tune=False``, and `X_val` for early stopping.

    Parameters
    ----------
    loss : "log_loss" or "exponential", default="log_loss"
        The loss function. "exponential" is AdaBoost's loss, and requires two classes.
    $auto_tune $cv $n_estimators $learning_rate $max_leaf_nodes $max_depth $min_samples_leaf $max_bins
    $l1_regularization $l2_regularization $min_split_gain $max_leaf_step $subsample $max_features $max_thresholds
    $trusted_levels $monotonic_cst $interaction_cst $early_stopping $validation_fraction $n_iter_no_change $warm_start
    $verbose $class_weight $categorical_features $n_jobs $random_state

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> import treecore.dask
    >>> sizes = da.arange(100, chunks=25)
    >>> with Client(processes=False, dashboard_address="127.0.0.1:0"):
    ...     model = treecore.dask.GradientBoostingClassifier().fit(sizes[:, None], sizes >= 50)
    >>> model.predict([[10], [90]]).tolist()
    [False, True]
    """

    _supported_losses = ("log_loss", "exponential")

    auto_tune: bool = False

    @override
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Return the class probabilities, as a Dask array if X is a Dask collection."""
        return self._predict_lazily("predict_proba", X, offset)

    @override
    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """Return the raw predictions, as a Dask array if X is a Dask collection."""
        return self._predict_lazily("decision_function", X, offset)


@define_estimator(None, BOOSTING_ENTRIES)
class GradientBoostingRegressor(_BoostingMixin, regressor.GradientBoostingRegressor):
    """Histogram-based gradient-boosted trees for regression on Dask collections.

    A fit on a Dask collection requires ``auto_tune=False``, and `X_val` for early stopping.

    Parameters
    ----------
    loss : str, default="squared_error"
        The loss function: "squared_error" or, with a log link, "poisson", "gamma" or "tweedie". The other losses of
        `treecore.GradientBoostingRegressor` require X to be in memory.
    $quantile $huber_quantile $tweedie_power
    $auto_tune $cv $n_estimators $learning_rate $max_leaf_nodes $max_depth $min_samples_leaf $max_bins
    $l1_regularization $l2_regularization $min_split_gain $max_leaf_step $subsample $max_features $max_thresholds
    $trusted_levels $monotonic_cst $interaction_cst $early_stopping $validation_fraction $n_iter_no_change $warm_start
    $verbose $categorical_features $n_jobs $random_state
    """

    _supported_losses = ("squared_error", "poisson", "gamma", "tweedie")

    auto_tune: bool = False

    @override
    def _predict_bands(self, X: Any, offset: Any = None) -> Bands:
        return self._create_bands(self.to_local().predict(X, offset))


def _fit_on_worker(
    estimator: BaseGradientBoosting,
    meta: Partition,
    validation: dict[str, Any],
    communicator: DaskCommunicator,
    partitions: list[Partition],
    thread_count: int,
) -> BaseGradientBoosting:
    """Return a fitted copy of `estimator`. `meta` is an empty partition with the dtypes that all workers use."""
    estimator = copy.copy(estimator).set_params(n_jobs=estimator.n_jobs or thread_count)
    rows = concatenate_partitions([meta, *partitions])
    dataset = read_distributed_dataset(estimator, rows["X"], rows["y"], rows.pop("sample_weight", None), communicator)
    return fit_dataset(estimator, dataset, FitArguments(**rows, **validation, callback=communicator.record_iteration))
