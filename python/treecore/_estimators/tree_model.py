"""The base class of the estimators that consist of trees. Explanation and export code is imported on first use."""

from __future__ import annotations  # keeps inspect.signature from needing the lazily imported types

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._data.dataset import Dataset, read_classification_dataset, read_regression_dataset
from treecore._estimators.base import BaseEstimator, ClassifierMixin, get_input_attributes
from treecore._model.ensemble import Ensemble
from treecore._model.fitted_model import IDENTITY_LINK, FittedTreeModel, LinkSpec, OutputKind
from treecore._model.read_only import EstimatorList
from treecore._model.state import TreeModelState
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import resolve_thread_count

if TYPE_CHECKING:
    from onnx import ModelProto

    from treecore._model.native import NativeModel


@dataclass(kw_only=True, eq=False, repr=False)
class BaseTreeModel(BaseEstimator):
    """The base class of the estimators whose `fit` produces a FittedTreeModel."""

    categorical_features: Any = "from_dtype"
    n_jobs: int | None = None
    random_state: Any = None

    if TYPE_CHECKING:  # at run time, a field would be a parameter
        _state: TreeModelState = field(init=False)

    def _encode_dataset(self, X: Any, y: Any, sample_weight: Any, categorical_features: Any = None) -> Dataset:
        """Encode the arguments of `fit`. Unless None, `categorical_features` replaces the parameter of that name."""
        categorical_features = self.categorical_features if categorical_features is None else categorical_features
        if isinstance(self, ClassifierMixin):
            return read_classification_dataset(X, y, sample_weight, categorical_features, self.class_weight)
        return read_regression_dataset(X, y, sample_weight, categorical_features)

    def _create_model(self, dataset: Dataset, ensemble: Ensemble, link: LinkSpec = IDENTITY_LINK) -> FittedTreeModel:
        return FittedTreeModel(dataset.schema, ensemble, link, dataset.classes, type(self).__name__)

    def _store_fit(self, dataset: Dataset, state: TreeModelState, **attributes: Any) -> Self:
        """Atomically set `state`, `attributes`, and the attributes that describe `dataset`."""
        if isinstance(attributes.get("estimators_"), list):
            attributes["estimators_"] = EstimatorList(attributes["estimators_"])
        attributes |= get_input_attributes(dataset, dataset.matrix.feature_count, dataset.schema.names)
        return self._set_fitted_state(state, **attributes)

    def _get_fitted_model(self) -> FittedTreeModel:
        return self._state.model

    def _get_exportable_model(self) -> FittedTreeModel:
        return self._state.model

    def _encode_input(self, X: Any) -> tuple[FittedTreeModel, FeatureMatrix, int]:
        """Return the fitted model, X encoded for that model, and the thread count."""
        model = self._get_fitted_model()
        return model, model.encode(X), resolve_thread_count(self.n_jobs)

    @override
    def _predict_output(self, X: Any, kind: OutputKind) -> NDArray[Any]:
        return self._state.model.predict(X, kind, self.n_jobs)

    def _predict_stages(self, X: Any, kind: OutputKind) -> Iterator[NDArray[Any]]:
        model, matrix, thread_count = self._encode_input(X)
        return (model.apply_link(raw, kind) for raw in model.ensemble.predict_stages(matrix, thread_count))

    def apply(self, X: Any) -> NDArray[np.int32]:
        """Return the index of each row's leaf in each tree of `estimators_`, of shape (n_samples, n_trees)."""
        model, matrix, thread_count = self._encode_input(X)
        return model.ensemble.apply(matrix, thread_count)

    def native(self, *, raw: bool = False) -> NativeModel:
        """Return a handle through which Cython, Numba and C code predict without calling Python.

        Parameters
        ----------
        raw : bool, default=False
            Whether the handle returns the raw predictions, before the link function. Otherwise it returns the result
            of `predict_proba`, or of `predict` if the estimator has no `predict_proba`.
        """
        from treecore._model.native import NativeModel

        model = self._get_fitted_model()
        kind = OutputKind.RAW if raw else OutputKind.RESPONSE
        if model.uses_custom_link(kind):
            raise ValueError(
                "Compiled code cannot call the link of a custom loss. Use native(raw=True), and apply the link to "
                "its results."
            )
        return NativeModel(model, model.get_predictor(kind, self.n_jobs))

    @property
    def feature_importances_(self) -> FloatArray:
        """Each feature's fraction of the total split gain. This measure favors features with many distinct values."""
        return self._get_fitted_model().ensemble.compute_feature_importances()

    @property
    def expected_value_(self) -> float | FloatArray:
        """The base value of `shap_values`: the trees' mean over their training rows. An array for several outputs."""
        from treecore._inspection.shap_values import compute_expected_value

        return compute_expected_value(self._get_fitted_model())

    def shap_values(self, X: Any) -> FloatArray:
        """Return each feature's exact contribution to each row's prediction, by path-dependent TreeSHAP.

        The SHAP values and `expected_value_` sum to the result of the first of `decision_function`, `predict_proba`
        and `predict` that the estimator has.

        Returns
        -------
        ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
            The features are in the order of `fit`.

        Raises
        ------
        ValueError
            If X has the columns of `fit` in another order. `explain` accepts any order, since its result has names.

        Examples
        --------
        >>> import treecore as tc
        >>> tree = tc.CARTRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 2, 10, 12])
        >>> tree.expected_value_, tree.shap_values([[1, 0]]).round(9)
        (6.0, array([[ 5., -1.]]))
        """
        from treecore._inspection.shap_values import check_column_order, compute_shap_values

        model, matrix, thread_count = self._encode_input(X)
        check_column_order(X, model.schema)
        return compute_shap_values(model, matrix, thread_count)

    def shap_importances(self, X: Any) -> FloatArray:
        """Return the mean absolute SHAP value of each feature, over the rows of X and all outputs.

        Examples
        --------
        >>> import treecore as tc
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> tc.CARTRegressor().fit(X, [0, 2, 10, 12]).shap_importances(X)
        array([5., 1.])
        """
        from treecore._inspection.shap_values import check_column_order, compute_shap_importances

        model, matrix, thread_count = self._encode_input(X)
        check_column_order(X, model.schema)
        return compute_shap_importances(model, matrix, thread_count)

    def explain(self, X: Any) -> Any:
        """Return the SHAP values as a `shap.Explanation`, for the plots of the shap package, which is required.

        Its `data` holds categories as codes and times in microseconds, and its `display_data` holds them as text.

        Examples
        --------
        >>> import treecore as tc
        >>> X = {"town": ["Bern", "Chur"]}
        >>> explanation = tc.CARTRegressor().fit(X, [10, 20]).explain(X)
        >>> explanation.feature_names, explanation.display_data.tolist(), explanation.values.round(9).tolist()
        (['town'], [['Bern'], ['Chur']], [[-5.0], [5.0]])
        """
        from treecore._inspection.shap_values import create_explanation

        return create_explanation(*self._encode_input(X))

    def to_sql(
        self,
        *,
        dialect: str,
        probability_of: Any = None,
        output: int | None = None,
        raw: bool = False,
        columns: Sequence[str] | None = None,
        table: str | None = None,
    ) -> str:
        """Return a SQL expression that computes the result of `predict`, for use in a SELECT statement.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgresql"}
            The database engine that will run the expression.
        probability_of : class label, default=None
            One of `classes_`. The expression then returns its probability instead of the predicted label.
        output : int or None, default=None
            The index of the output to return, if there are several targets, quantiles or raw predictions.
        raw : bool, default=False
            Whether to return the raw prediction, before the link function.
        columns : list of str or None, default=None
            The column name of each feature. None means the names in `fit`, or x0, x1 and so on if it had none.
        table : str or None, default=None
            The table name or alias that qualifies the columns, for use in a join.

        Raises
        ------
        ValueError
            If the engine cannot represent the model exactly.

        Examples
        --------
        >>> import sqlite3
        >>> import treecore as tc
        >>> tree = tc.CARTClassifier().fit({"age": [8, 12, 30, 50]}, ["child", "child", "adult", "adult"])
        >>> database = sqlite3.connect(":memory:")
        >>> database.execute(f"SELECT {tree.to_sql(dialect='sqlite')} FROM (SELECT 40 AS age)").fetchall()
        [('adult',)]
        >>> database.close()
        """
        from treecore._export.sql.exporter import export_sql

        model = self._get_exportable_model()
        return export_sql(
            model, dialect=dialect, probability_of=probability_of, output=output, raw=raw, columns=columns, table=table
        )

    def to_onnx(self, *, raw: bool = False) -> ModelProto:
        """Return an ONNX model that makes the same predictions, in float64. It requires the onnx package.

        After a fit on a numeric array, the input is one matrix named "X". Otherwise each column is an input; see
        `onnx_inputs`. The outputs are "label" and "probabilities" for a classifier, and otherwise "prediction".

        Parameters
        ----------
        raw : bool, default=False
            Whether the only output is "raw", the raw predictions before the link function.

        Raises
        ------
        ValueError
            If ONNX cannot represent the model exactly.

        Examples
        --------
        >>> import onnxruntime
        >>> import treecore as tc
        >>> tree = tc.CARTRegressor().fit([[1], [2]], [10, 20])
        >>> session = onnxruntime.InferenceSession(tree.to_onnx().SerializeToString())
        >>> session.run(None, {"X": [[2.0]]})
        [array([20.])]
        """
        from treecore._export.onnx.exporter import export_onnx

        return export_onnx(self._get_exportable_model(), raw)

    def onnx_inputs(self, X: Any) -> dict[str, NDArray[Any]]:
        """Convert any table that `predict` accepts to the named inputs of the model that `to_onnx` returns.

        Numbers are float64 with NaN for a missing value, and so are dates, times and durations, in microseconds.
        A string tensor cannot hold a missing value, so a text column has a second, boolean input that marks them.

        Examples
        --------
        >>> import treecore as tc
        >>> tree = tc.CARTRegressor().fit({"town": ["Bern", "Chur"]}, [10, 20])
        >>> tree.onnx_inputs({"town": ["Chur", None]})
        {'town': array(['Chur', ''], dtype=object), 'town is missing': array([False,  True])}
        """
        from treecore._export.onnx.inputs import encode_onnx_inputs

        model = self._get_exportable_model()
        return encode_onnx_inputs(model.schema, X, model.estimator_name)


def get_fitted_model(estimator: BaseTreeModel) -> FittedTreeModel:
    """Return the fitted model of `estimator`, for code outside this package."""
    return estimator._get_fitted_model()


def encode_input(estimator: BaseTreeModel, X: Any) -> tuple[FittedTreeModel, FeatureMatrix, int]:
    """Return the fitted model of `estimator`, X encoded for it, and the thread count, for code outside this package."""
    return estimator._encode_input(X)
