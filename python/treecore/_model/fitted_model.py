"""A fitted model of trees, independent of the estimator that fitted it: it encodes X, and predicts each output kind."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, override

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.loss.links import Link
from treecore._core.predict.output_predictor import OutputPredictor
from treecore._data.row_encoder import MAX_ROW_ENCODER_ROWS, RowEncoder
from treecore._data.schema import Schema
from treecore._data.sources import is_sparse, validate_sparse
from treecore._model.ensemble import Ensemble
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import resolve_thread_count


class OutputKind(IntEnum):
    """What a prediction method returns."""

    RAW = 0  # the predictions before the link function
    RESPONSE = 1  # class probabilities, or a regressor's predictions
    CLASS_INDEX = 2  # indices into `classes_`


@dataclass(frozen=True)
class LinkSpec:
    """A picklable description of the function that maps raw predictions to responses.

    Attributes
    ----------
    kind : str
        The kind of the compiled `Link`. "raw" is the identity.
    scale : float
        Multiplies the log odds of a "logistic" link.
    quantiles : tuple of float
        The quantile of each output of a "sorted" link, which sorts each row's predicted quantiles so that they do not
        cross. Sorting never increases the quantile loss.
    custom : callable or None
        The link of a custom loss, which replaces `kind`. It takes and returns (output_count, row_count) arrays.
    """

    kind: Literal["raw", "exp", "logistic", "softmax", "sorted"] = "raw"
    scale: float = 1.0
    quantiles: tuple[float, ...] = ()
    custom: Callable[[FloatArray], FloatArray] | None = None


IDENTITY_LINK = LinkSpec()


def create_adaboost_link(class_count: int) -> LinkSpec:
    """Return the link from AdaBoost's votes to the probabilities that minimize the exponential loss."""
    return LinkSpec("logistic" if class_count == 2 else "softmax", scale=2)


@dataclass(eq=False, repr=False)
class FittedTreeModel:
    """Everything that prediction, explanation and export need.

    Predictors and other derived objects are cached, so use `dataclasses.replace` instead of assigning to a field.

    Attributes
    ----------
    schema : Schema
    ensemble : Ensemble
    link : LinkSpec
    classes : ndarray or None
        The class labels. None for a regressor or a ranker.
    estimator_name : str
        The class name of the estimator, for error messages.
    """

    schema: Schema
    ensemble: Ensemble
    link: LinkSpec
    classes: NDArray[Any] | None
    estimator_name: str
    _predictors: dict[OutputKind, OutputPredictor] = field(default_factory=dict, init=False)
    _derived_objects: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._is_numeric = not self.schema.converted_indices  # if true, kernels read a numeric array in place

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy without the caches."""
        return FittedTreeModel, tuple(getattr(self, item.name) for item in fields(self) if item.init)

    def get_or_create[Result](self, factory: Callable[..., Result], *args: Any) -> Result:
        """Return `factory(*args)`, cached by `factory` alone. Callers cache objects such as the SHAP explainer here."""
        if factory not in self._derived_objects:
            self._derived_objects[factory] = factory(*args)
        result: Result = self._derived_objects[factory]
        return result

    def predict(self, X: Any, kind: OutputKind, n_jobs: int | None) -> NDArray[Any]:
        """Return the predictions for X. Each function call added here increases the latency of one-row prediction."""
        try:
            predictor = self._predictors[kind]
        except KeyError:
            if self.uses_custom_link(kind):
                return self.apply_link(self.ensemble.predict(self.encode(X), resolve_thread_count(n_jobs)), kind)
            predictor = self.get_predictor(kind, n_jobs)
        if self._is_numeric and (predictions := predictor.predict_small_array(X)) is not None:
            return predictions
        if (rows := self._encode_small_batch(X)) is None:
            return predictor.predict(self.encode_columns(X), resolve_thread_count(n_jobs))
        predictions = predictor.predict_small_array(rows)
        return predictor.predict(FeatureMatrix([rows]), 1) if predictions is None else predictions

    def get_predictor(self, kind: OutputKind, n_jobs: int | None) -> OutputPredictor:
        """Return the cached compiled predictor. `uses_custom_link(kind)` must be false."""
        if kind not in self._predictors:
            link = self.create_link(kind)
            self._predictors[kind] = self.ensemble.create_output_predictor(link, resolve_thread_count(n_jobs))
        return self._predictors[kind]

    def uses_custom_link(self, kind: OutputKind) -> bool:
        return self.link.custom is not None and kind is not OutputKind.RAW

    def create_link(self, kind: OutputKind) -> Link:
        """Return the compiled link from raw predictions to `kind`. `uses_custom_link(kind)` must be false."""
        return self._compile_link(self.link, kind, self.ensemble.output_count)

    def apply_link(self, raw: FloatArray, kind: OutputKind) -> NDArray[Any]:
        """Convert raw predictions of shape (output_count, row_count) to what `predict` returns for `kind`."""
        if self.link.custom is None or kind is OutputKind.RAW:
            return self.create_link(kind)(raw)
        responses = self.link.custom(raw)
        if self.classes is not None and len(self.classes) == 1:
            responses = np.ones_like(responses)
        elif self.classes is not None and len(responses) == 1:
            responses = np.concatenate([1 - responses, responses])
        return self._compile_link(IDENTITY_LINK, kind, len(responses))(responses)

    def _compile_link(self, spec: LinkSpec, kind: OutputKind, output_count: int) -> Link:
        if kind is OutputKind.RAW:
            return Link("raw", output_count)
        if kind is OutputKind.CLASS_INDEX:
            is_log_odds = spec.kind == "logistic" and output_count == 1
            return Link("positive" if is_log_odds else "highest", output_count, order=self.ensemble.tie_order)
        if spec.kind == "sorted":
            return Link("sorted", output_count, order=np.argsort(np.argsort(spec.quantiles)), keepdims=True)
        return Link(spec.kind, output_count, scale=spec.scale, keepdims=self.classes is not None)

    def encode(self, X: Any) -> FeatureMatrix:
        """Encode X, through the fast path if it has few rows."""
        rows = self._encode_small_batch(X)
        return self.encode_columns(X) if rows is None else FeatureMatrix([rows])

    def encode_columns(self, X: Any) -> FeatureMatrix:
        """Encode X column by column, which works for every supported input."""
        return self.schema.encode(self.schema.open_table(X), self.estimator_name)

    def _encode_small_batch(self, X: Any) -> FloatArray | None:
        """Return X as an encoded array if it has few rows and a fast path applies, and otherwise None."""
        if self._is_numeric:
            is_numeric_csr = is_sparse(X) and X.format == "csr" and X.dtype.kind in "biuf"
            if is_numeric_csr and X.shape[1:] == (self.ensemble.feature_count,):
                return validate_sparse(X).toarray() if 0 < X.shape[0] <= MAX_ROW_ENCODER_ROWS else None
            if type(X) is np.ndarray and X.dtype.kind in "biuf":
                return None
        return self._row_encoder.encode(X)

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.schema)
