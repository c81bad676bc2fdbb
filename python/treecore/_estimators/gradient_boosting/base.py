"""The parameters, the fit procedure and the prediction path that the gradient boosting estimators share."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
from numpy.typing import NDArray

from treecore._boosting.binning import bin_dataset
from treecore._boosting.constraints import normalize_constraints
from treecore._boosting.custom_loss import is_custom_loss
from treecore._boosting.early_stopping import ValidationMonitor
from treecore._boosting.growers import uses_random_numbers
from treecore._boosting.loss_factory import create_loss
from treecore._boosting.params import DEFAULT_PARAMS, BoostingParams
from treecore._boosting.trainer import Callback, IterationResult, iter_boosting
from treecore._boosting.tuning import tune_params
from treecore._data.dataset import Dataset
from treecore._data.targets import read_offset
from treecore._display.mixin import BoostedTree
from treecore._estimators.gradient_boosting.fit_arguments import FitArguments, read_datasets
from treecore._estimators.tree_model import BaseTreeModel
from treecore._estimators.warm_start import check_warm_start, reorder_for_warm_start
from treecore._model.boosting_state import CUSTOM_LOSS_NAME, BoostingState, create_boosting_link
from treecore._model.ensemble import Ensemble
from treecore._model.fitted_model import OutputKind
from treecore._model_selection.splitter import Fold, ValidationSplitter
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import resolve_thread_count
from treecore._utils.progress import ProgressBar
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import UNLIMITED, check_bool, check_fraction, check_integer, resolve_seed

type _Results = list[IterationResult]

_MUTABLE_LOSS_PARAMS = ("huber_quantile", "ndcg_at")  # a warm start may change these, so the state omits them


@dataclass(kw_only=True, eq=False, repr=False)
class BaseGradientBoosting(BaseTreeModel):
    """The base class of the gradient boosting estimators. A subclass implements `_resolve_loss_params`."""

    loss: Any = None
    auto_tune: bool = True
    cv: Any = None
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    max_leaf_nodes: int | str | None = "auto"
    max_depth: int | None = None
    min_samples_leaf: int | float | str = "auto"
    max_bins: int = 255
    l1_regularization: float = 0.0
    l2_regularization: float | str = "auto"
    min_split_gain: float = 0.0
    max_leaf_step: float | str | None = "auto"
    subsample: float = 1.0
    max_features: int | float | str | None = None
    max_thresholds: int | str | None = "auto"
    trusted_levels: int | str = "auto"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    warm_start: bool = False
    verbose: bool | int = False

    if TYPE_CHECKING:
        _state: BoostingState = field(init=False)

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
        callback: Callback | None = None,
    ) -> Self:
        """Fit the gradient boosting model.

        Parameters
        ----------
        X : array-like, dataframe or sparse matrix of shape (n_samples, n_features)
            The training features.
        y : array-like of shape (n_samples,)
            The class labels or the regression targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.
        offset : array-like of shape (n_samples,), or (n_samples, n_classes) for more than two classes, optional
            A value that is added to each row's raw prediction. With a log link, pass the log of the exposure. Every
            prediction method then requires an offset too, and `offset=0` predicts the rate.
        groups : array-like of shape (n_samples,), optional
            The group of each row, such as its customer. `auto_tune` and `early_stopping` never validate on a group that
            they train on. It is also passed to a splitter in `cv`.
        X_val : array-like, dataframe or sparse matrix, optional
            The features of the validation set for `validation_loss_` and `early_stopping`, and for `auto_tune` unless
            `cv` is set.
        y_val : array-like, optional
            The targets of the validation set. Rows of a class that `y` lacks are ignored.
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
        arguments = FitArguments(X, y, offset, groups, X_val, y_val, sample_weight_val, offset_val, callback)
        with self._create_progress_bar() as progress:
            dataset = self._encode_dataset(reorder_for_warm_start(self, X), y, sample_weight)
            return self._fit_dataset(dataset, arguments, progress)

    def _create_progress_bar(self) -> ProgressBar:
        return ProgressBar(self.verbose, None, "iteration", "Preparing the data")

    def _resolve_loss_params(self, dataset: Dataset, y: Any) -> dict[str, Any]:
        """Check that the loss suits the targets, and return the validated loss fields of `BoostingParams`."""
        raise NotImplementedError

    def _check_loss_name(self, names: tuple[str, ...]) -> str:
        """Return the `loss` parameter if it is one of `names`, or `CUSTOM_LOSS_NAME` if it is a loss object."""
        if is_custom_loss(self.loss):
            return CUSTOM_LOSS_NAME
        if not (isinstance(self.loss, str) and self.loss in names):
            raise ValueError(f"loss is {self.loss!r}. Pass one of {names}, or an object with gradients(y, raw).")
        return str(self.loss)

    def _fit_dataset(self, dataset: Dataset, arguments: FitArguments, progress: ProgressBar) -> Self:
        """Select the validation rows, tune the parameters, run the boosting iterations, and store the model."""
        loss_params = self._resolve_loss_params(dataset, arguments.y)
        params = self._create_params(loss_params)
        dataset, validation_set = read_datasets(dataset, arguments, params, type(self).__name__)
        early_stopping = check_bool("early_stopping", self.early_stopping)
        n_iter_no_change = check_integer("n_iter_no_change", self.n_iter_no_change, 1)
        fraction = check_fraction("validation_fraction", self.validation_fraction)
        holdout_fraction = fraction if early_stopping and validation_set is None else None
        objective = {name: value for name, value in loss_params.items() if name not in _MUTABLE_LOSS_PARAMS}
        objective |= normalize_constraints(self.monotonic_cst, self.interaction_cst, dataset.schema)
        previous = self._get_warm_start_state(dataset, objective, holdout_fraction)
        params = replace(params, seed=self._resolve_seed(params, dataset, previous))

        splitter = ValidationSplitter(arguments.X, arguments.y, arguments.groups)
        train_set, monitored_set = dataset, validation_set
        if holdout_fraction is not None:
            train_set, monitored_set = splitter.split_holdout(dataset, holdout_fraction, params.thread_count)
        loss = create_loss(params, train_set)
        if early_stopping:
            if not loss.has_loss_value:
                raise ValueError("early_stopping needs the value of the custom loss. Add a method loss(y, raw) to it.")
            train_set.check_loss_underflow("early_stopping")

        if previous:
            ensemble = previous.model.ensemble
            params = replace(params, **self._get_warm_start_params())
        else:
            ensemble = Ensemble([], loss.compute_base_scores(), dataset.matrix.feature_count)
            if self.auto_tune:
                folds = self._make_tuning_folds(params, dataset, validation_set, splitter)
                params = tune_params(params, self._get_user_params(), loss, folds, early_stopping, progress)
                del folds  # frees their copies of the rows before the final fit

        link = create_boosting_link(objective, dataset.classes, params.custom_loss)
        state = BoostingState(
            model=self._create_model(dataset, ensemble, link),
            objective=objective,
            custom_loss=params.custom_loss,
            has_offset=dataset.offset is not None,
            validation_fraction=holdout_fraction,
            seed=params.seed,
            train_losses=previous.train_losses if previous else [],
            validation_losses=previous.validation_losses if previous else [],
        )
        monitor = ValidationMonitor(params, monitored_set, ensemble) if monitored_set else None
        iterations = iter_boosting(params, train_set, bin_dataset(params, train_set), loss, ensemble)
        if monitor:
            iterations = monitor.iter_results(iterations, n_iter_no_change if early_stopping else UNLIMITED)
        progress.start_stage("Training", params.n_estimators - len(state.train_losses))
        results = _run_iterations(iterations, arguments.callback, progress)
        best_count = monitor.best_iteration_count if monitor and early_stopping else None
        return self._store_iterations(dataset, params, state, results, best_count)

    def _store_iterations(
        self, dataset: Dataset, params: BoostingParams, state: BoostingState, results: _Results, best_count: int | None
    ) -> Self:
        """Append `results` to `state`, and store it. The model keeps the first `best_count` iterations, or all."""
        train_losses = state.train_losses + [result.train_loss for result in results]
        validation_losses = state.validation_losses + [result.validation_loss for result in results]
        attributes: dict[str, Any] = {"train_loss_": np.array(train_losses)}
        if validation_losses[-1] is not None:
            attributes["validation_loss_"] = np.array(validation_losses, np.float64)
        attributes["params_"] = {name: getattr(params, name) for name in DEFAULT_PARAMS}

        count = best_count or len(train_losses)
        ensemble = state.model.ensemble
        trees = [*ensemble.trees, *(tree for result in results for tree in result.trees)]
        del trees[count * ensemble.output_count :]
        state = replace(state, model=replace(state.model, ensemble=replace(ensemble, trees=trees)))
        state = replace(state, train_losses=train_losses[:count], validation_losses=validation_losses[:count])
        estimators = [BoostedTree(tree, i % ensemble.output_count, dataset.schema) for i, tree in enumerate(trees)]
        return self._store_fit(dataset, state, estimators_=estimators, n_estimators_=count, **attributes)

    def _get_user_params(self) -> dict[str, Any]:
        """Return the parameters that accept "auto" but have an explicit value."""
        values = {name: getattr(self, name) for name in DEFAULT_PARAMS}
        values = {name: value for name, value in values.items() if not (isinstance(value, str) and value == "auto")}
        if "n_estimators" in values:
            values["n_estimators"] = check_integer("n_estimators", self.n_estimators, 1)
        return values

    def _get_warm_start_params(self) -> dict[str, Any]:
        """Return the parameters that accept "auto", with the value of the previous fit in place of "auto"."""
        previous_params: dict[str, Any] = getattr(self, "params_", {})  # a format 1 file may have none
        return DEFAULT_PARAMS | previous_params | self._get_user_params()

    def _create_params(self, loss_params: dict[str, Any]) -> BoostingParams:
        """Return the parameters before tuning, in which "auto" has its value from `DEFAULT_PARAMS`."""
        names = {item.name for item in fields(BoostingParams)} & {item.name for item in fields(BaseGradientBoosting)}
        values = {name: getattr(self, name) for name in names} | DEFAULT_PARAMS | self._get_user_params() | loss_params
        custom_loss = self.loss if is_custom_loss(self.loss) else None
        return BoostingParams(**values, custom_loss=custom_loss, thread_count=resolve_thread_count(self.n_jobs))

    def _get_warm_start_state(
        self, dataset: Dataset, objective: dict[str, Any], holdout_fraction: float | None
    ) -> BoostingState | None:
        """Return the state that a warm start continues, after checking that this fit is compatible with it."""
        if not (check_bool("warm_start", self.warm_start) and self.__sklearn_is_fitted__()):
            return None
        state = self._state
        requested_count = check_integer("n_estimators", self._get_warm_start_params()["n_estimators"], 1)
        check_warm_start(self, dataset, len(state.train_losses), requested_count)
        changed = [name for name, value in objective.items() if state.objective.get(name) != value]
        if is_custom_loss(self.loss) and type(self.loss) is not type(state.custom_loss):
            changed.append("loss")
        if holdout_fraction and holdout_fraction != state.validation_fraction:
            changed.append("early_stopping and validation_fraction")  # the earlier trees were fitted on those rows
        if changed:
            raise ValueError(f"With warm_start, {changed[0]} must not change. Restore it, or set warm_start=False.")
        return state

    def _resolve_seed(self, params: BoostingParams, dataset: Dataset, previous: BoostingState | None) -> int:
        """Return the seed of this fit. If only `auto_tune` needs one, `random_state=None` gives a constant seed."""
        is_randomized = uses_random_numbers(params, dataset)
        auto_tune = check_bool("auto_tune", self.auto_tune)
        if previous and previous.seed:
            return previous.seed
        return resolve_seed(self.random_state, is_randomized or (auto_tune and self.random_state is not None))

    def _make_tuning_folds(
        self, params: BoostingParams, dataset: Dataset, validation_set: Dataset | None, splitter: ValidationSplitter
    ) -> list[Fold]:
        """Return the folds of `cv` if it is set, else the validation set, else the default folds."""
        if params.custom_loss is not None:
            return []  # a custom loss is not cross-validated
        if validation_set and self.cv is None:
            return [Fold(dataset, validation_set)]
        return splitter.make_folds(dataset, self.cv, params.thread_count)

    @override
    def _predict_output(self, X: Any, kind: OutputKind, offset: Any = None) -> NDArray[Any]:
        state = self._state  # read once, because a concurrent fit replaces it
        if offset is None and not state.has_offset:
            return state.model.predict(X, kind, self.n_jobs)
        return self._predict_with_offset(X, kind, offset)

    @use_snapshot
    def _predict_with_offset(self, X: Any, kind: OutputKind, offset: Any) -> NDArray[Any]:
        self._check_offset(offset)
        if type(offset) in (int, float) and offset == 0:  # the cached predictor takes no offset, but is faster
            return self._state.model.predict(X, kind, self.n_jobs)
        model, matrix, thread_count = self._encode_input(X)
        offsets = self._read_offset(offset, X, matrix.row_count)
        return model.apply_link(model.ensemble.predict(matrix, thread_count, offsets), kind)

    @override
    @use_snapshot
    def _predict_stages(self, X: Any, kind: OutputKind, offset: Any = None) -> Iterator[NDArray[Any]]:
        self._check_offset(offset)
        model, matrix, thread_count = self._encode_input(X)
        offsets = self._read_offset(offset, X, matrix.row_count)
        stages = model.ensemble.predict_stages(matrix, thread_count, offsets, model.ensemble.output_count)
        return (model.apply_link(raw, kind) for raw in stages)

    def _read_offset(self, offset: Any, X: Any, row_count: int) -> FloatArray | None:
        model = self._state.model
        column_count = 1 if model.classes is None else model.ensemble.output_count  # all quantiles share one offset
        return read_offset(offset, X, row_count, None, column_count)

    def _check_offset(self, offset: Any) -> None:
        if offset is None and self._state.has_offset:
            raise ValueError(
                "offset is required because it was passed to fit. Pass offset, or offset=0 for the rate without it. In "
                "a scikit-learn hyperparameter search, leave scoring unset, enable metadata routing, and call "
                "set_score_request(offset=True), because a named scorer cannot pass an offset to predict."
            )

    @override
    def _get_default_requests(self) -> dict[str, Any]:
        return {"groups": True}  # the groups of an outer search also apply to the folds inside each fit


def fit_dataset(estimator: BaseGradientBoosting, dataset: Dataset, arguments: FitArguments) -> BaseGradientBoosting:
    """Fit `estimator` on an encoded dataset. Through `dataset.communicator`, the fit includes other workers' rows."""
    with estimator._create_progress_bar() as progress:
        return estimator._fit_dataset(dataset, arguments, progress)


def _run_iterations(
    iterations: Iterator[IterationResult], callback: Callback | None, progress: ProgressBar
) -> _Results:
    """Consume `iterations` until they end or `callback` returns a true value."""
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback is {callback!r}. Pass a function of one argument.")
    results = []
    for result in iterations:
        results.append(result)
        progress.advance(1, train_loss=result.train_loss, validation_loss=result.validation_loss)
        if callback and callback(result):
            break
    return results
