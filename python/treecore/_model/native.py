"""The handle through which Cython, Numba and C code call a fitted model."""

import ctypes
from typing import Any, NoReturn, override

import numpy as np

from treecore._core.predict.native import CompiledModel
from treecore._core.predict.output_predictor import OutputPredictor
from treecore._data.scalars import ValueKind
from treecore._data.schema import CategoricalFeature, Feature, OrdinalFeature, get_categorical
from treecore._model.fitted_model import FittedTreeModel
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import count_usable_cpus

_PREDICT_FUNCTION_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_void_p)
_NUMERIC_CODINGS = {
    ValueKind.NUMBER: "number",
    ValueKind.DATE: "microseconds since 1970",
    ValueKind.TIME: "microseconds since midnight",
    ValueKind.DURATION: "microseconds",
}


class NativeModel:
    """A handle to a fitted model for Cython, Numba and C. Refitting the estimator does not affect it.

    Compiled code passes rows of float64, with NaN for a missing value, and receives `n_outputs` float64 values for
    each row. It may call from any thread, without the GIL, for as long as this handle or its `capsule` is alive.

    Attributes
    ----------
    n_features : int
        The number of values in an input row.
    n_outputs : int
        The number of values that are predicted for each row.
    features : list
        The name of each feature, or its index if it has no name, in the order of an input row.
    codings : dict
        How each feature is encoded: "number", "level" (a category code), "ordered level", "microseconds since 1970",
        "microseconds since 1970 UTC", "microseconds since midnight", "microseconds" (a duration), or "unused".
    levels : dict
        The list of categories of each categorical feature. The code of a category is its index. For the coding
        "level", any other number is an unknown category.
    unknown_codes : dict
        For each "ordered level" feature, the code to pass for an unknown category.
    capsule : PyCapsule
        Holds a pointer to the ``treecore_model`` that treecore.h and `treecore.cython_api` declare.
    address : int
        The same pointer as an integer.
    function : ctypes function
        ``function(address, rows, n_rows, out)``, for Numba. It does not validate its arguments.

    Examples
    --------
    >>> import treecore as tc
    >>> native = tc.CARTRegressor().fit({"town": ["Bern", "Chur"]}, [1, 5]).native()
    >>> native.levels, native.encode({"town": "Chur"})
    ({'town': ['Bern', 'Chur']}, array([[1.]]))
    """

    def __init__(self, model: FittedTreeModel, predictor: OutputPredictor) -> None:
        features = dict(zip(model.schema.column_keys, model.schema.features, strict=True))
        self._model = model
        self._compiled = CompiledModel(predictor, model.schema.category_counts, count_usable_cpus())
        self.n_features = len(features)
        self.n_outputs = predictor.link.prediction_width
        self.features = [*features]
        self.codings = {key: _get_coding(feature) for key, feature in features.items()}
        categoricals = {key: get_categorical(feature) for key, feature in features.items()}
        self.levels = {key: [*feature.categories] for key, feature in categoricals.items() if feature}
        self.unknown_codes = {
            key: feature.unknown_position for key, feature in features.items() if isinstance(feature, OrdinalFeature)
        }
        self.capsule = self._compiled.make_capsule()
        self.address = self._compiled.address
        self.function = _PREDICT_FUNCTION_TYPE(self._compiled.function_address)

    def encode(self, X: Any) -> FloatArray:
        """Encode any table that `predict` accepts as the (n_samples, n_features) array that compiled code must pass."""
        matrix = self._model.encode_columns(X)
        return np.column_stack([matrix.read_column(feature) for feature in range(matrix.feature_count)])

    @override
    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A NativeModel is valid in one process only. Pickle the model instead, and call native() after loading it."
        )


def _get_coding(feature: Feature) -> str:
    if feature is None:
        return "unused"
    if isinstance(feature, CategoricalFeature):
        return "level"
    if isinstance(feature, OrdinalFeature):
        return "ordered level"
    return _NUMERIC_CODINGS[feature.kind] + (" UTC" if feature.time_zone else "")
