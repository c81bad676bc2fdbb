"""Conversion of the arguments of treecore.kernels to the arrays that the bindings take.

This module checks dtypes and shapes. The kernels check values as they read them, so that a call on a subset of the
rows needs no pass over all rows. Only after a kernel rejects its input does `check_values` locate the invalid value.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._core.api.bindings import GAP_BIN, MAX_CLASSES, MAX_MAGNITUDE, MAX_ROWS, N_BINS
from treecore._utils.validation import check_fraction, check_interval, check_positive

type Array = NDArray[Any]
type Shape = tuple[int | str, ...]  # A string names an axis of any length.


class ValueRange(NamedTuple):
    minimum: float
    maximum: float
    is_integer: bool = False


REAL_RANGE = ValueRange(-MAX_MAGNITUDE, MAX_MAGNITUDE)
NON_NEGATIVE_RANGE = ValueRange(0, MAX_MAGNITUDE)


def get_code_range(code_count: int) -> ValueRange:
    return ValueRange(0, code_count - 1, is_integer=True)


def get_target_range(loss: str, output_count: int) -> ValueRange:
    if loss in ("log_loss", "exponential"):
        return get_code_range(max(2, output_count))
    return NON_NEGATIVE_RANGE if loss in ("poisson", "gamma", "tweedie") else REAL_RANGE


def check_values(rows: Array | None = None, row_count: int = 0, **arrays: tuple[Array | None, ValueRange]) -> None:
    """Raise a ValueError that names the first invalid index in `rows`, or the first invalid value in those rows."""
    _check_range("rows", rows, get_code_range(row_count))
    for name, (array, expected) in arrays.items():
        _check_range(name, array, expected, rows)


def check_histogram(name: str, histogram: Array, remedy: str) -> None:
    try:
        _check_range(name, histogram, ValueRange(-1e150, 1e150))
        _check_range(f"{name}[:, :, -1]", histogram[:, :, -1], get_code_range(MAX_ROWS + 1))
    except ValueError as error:
        raise ValueError(f"{error} {remedy}") from None


def check_loss_parameter(loss: str, parameter: Any) -> float:
    if loss == "quantile":
        return check_fraction("parameter (the quantile)", parameter)
    if loss == "huber":
        return check_positive("parameter (the delta)", parameter, MAX_MAGNITUDE)
    if loss == "tweedie":
        return check_interval("parameter (the power)", parameter, 1, 2)
    if parameter is not None:
        raise ValueError(f"parameter is {parameter!r}, but loss={loss!r} has no parameter; omit it.")
    return 2 if loss == "gamma" else 1  # The gamma and Poisson losses are Tweedie losses with these powers.


def read_array(name: str, data: Any, *shapes: Shape) -> Array:
    """Return `data` as an array of real numbers with one of `shapes`. An ndarray is not copied."""
    if type(data) is not np.ndarray and hasattr(data, "filled") and np.ma.is_masked(data):
        raise ValueError(f"{name} has masked values; fill them, with NaN for the missing values of a feature.")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {array.dtype}; pass an array of real numbers.")
    for shape in shapes:
        if array.shape == shape or _matches_shape(array, shape):
            return array
    expected = " or ".join(str(shape).replace("'", "") for shape in shapes)
    raise ValueError(f"{name} has shape {array.shape}; pass an array of shape {expected}, with no axis over 2**30.")


def read_floats(name: str, data: Any, *shapes: Shape) -> Array:
    return _to_contiguous(read_array(name, data, *shapes), np.float64)


def read_optional_floats(name: str, data: Any, row_count: int) -> Array | None:
    return None if data is None else read_floats(name, data, (row_count,))


def read_codes(name: str, data: Any, shape: Shape, code_count: int, dtype: type = np.intp) -> Array:
    """Return integers below `code_count`. The range is checked here only if the cast could hide an invalid value."""
    array = read_array(name, data, shape)
    if array.dtype != dtype and not np.can_cast(array.dtype, dtype):
        _check_range(name, array, get_code_range(code_count))
    return _to_contiguous(array, dtype)


def read_rows(rows: Any, row_count: int) -> Array:
    """Return row indices, given either indices or a boolean mask."""
    array = read_array("rows", rows, ("listed rows",))
    if array.dtype == bool:
        return np.flatnonzero(read_array("rows", array, (row_count,)))
    return read_codes("rows", array, array.shape, row_count)


def read_bins(bins: Any) -> Array:
    return read_codes("bins", bins, ("rows", "features"), N_BINS, np.uint8)


def read_histogram(name: str, histogram: Any) -> Array:
    array = read_floats(name, histogram, ("features", N_BINS, "sums"))
    if not 2 <= array.shape[2] <= MAX_CLASSES + 1:
        raise ValueError(f"{name} has shape {array.shape}; its last axis needs 1 to {MAX_CLASSES} sums and a count.")
    return array


def read_edges(edges: Any, feature_count: int) -> Array:
    """Return the bin edges, padded with infinity to N_BINS columns."""
    array = read_floats("edges", edges, (feature_count, "edges"))
    if array.shape[1] < N_BINS:
        array = np.hstack([array, np.full((feature_count, N_BINS - array.shape[1]), np.inf)])
    is_valid = (array[:, :-1] <= array[:, 1:]).all(axis=1) & (array[:, GAP_BIN - 1] == np.inf)
    if not is_valid.all():
        raise ValueError(
            f"edges[{is_valid.argmin()}] is {np.array2string(array[is_valid.argmin()], threshold=6)}; pass edges in "
            f"ascending order, without NaN, and with at most {GAP_BIN - 1} values below infinity."
        )
    return array


def read_positive_weights(data: Any, row_count: int) -> tuple[Array | None, Array | slice]:
    """Return the positive weights (None if they all equal one) and the rows that have them."""
    weights = read_optional_floats("weights", data, row_count)
    if weights is None or not row_count:
        return None, slice(None)
    if not 0 <= weights.min() <= weights.max() <= MAX_MAGNITUDE:
        _check_range("weights", weights, NON_NEGATIVE_RANGE)
    rows = slice(None) if weights.all() else np.flatnonzero(weights)
    return None if (weights[rows] == 1).all() and weights.any() else weights[rows], rows


def read_raw_predictions(raw: Any, row_count: int, loss: str) -> Array:
    array = read_floats("raw", raw, (row_count,), ("classes" if loss == "log_loss" else 1, row_count))
    if array.ndim == 2 and not 1 <= len(array) <= MAX_CLASSES:
        raise ValueError(f"raw has shape {array.shape}; the number of classes must be from 1 to {MAX_CLASSES}.")
    return array


def prepare_output(out: Any, shape: tuple[int, ...], *inputs: Array | None, dtype: type = np.float64) -> Array:
    """Allocate the output array if `out` is None. Otherwise check `out`, which must not overlap any of `inputs`."""
    if out is None:
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        actual = f"has dtype {out.dtype}" if isinstance(out, np.ndarray) else f"has type {type(out).__name__}"
        raise TypeError(f"out {actual}; pass a NumPy array of {np.dtype(dtype)}.")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; pass an array of shape {shape}.")
    if not out.flags.carray:
        raise ValueError("out is read-only, unaligned or not C-contiguous; allocate it with np.empty.")
    for array in inputs:
        if array is not None and np.may_share_memory(out, array):
            raise ValueError("out overlaps another argument; pass a separate array.")
    return out


def prepare_output_pair(out: Any, shape: tuple[int, ...], *inputs: Array | None) -> tuple[Array, Array]:
    if out is None:
        return np.empty(shape), np.empty(shape)
    if not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError(f"out has type {type(out).__name__}; pass a tuple of two arrays, for gradients and hessians.")
    gradients = prepare_output(out[0], shape, *inputs)
    return gradients, prepare_output(out[1], shape, gradients, *inputs)


def exclude_if_in_place(array: Array, out: Any) -> Array | None:
    """Return None if `out` is exactly the memory of `array`, which exempts it from the overlap check; else `array`."""
    overlaps = isinstance(out, np.ndarray) and np.may_share_memory(out, array)
    return None if overlaps and (out is array or out.__array_interface__ == array.__array_interface__) else array


def _check_range(name: str, array: Array | None, expected: ValueRange, rows: Array | None = None) -> None:
    if array is None:
        return
    with np.errstate(over="ignore"):
        values = (array if rows is None else array[rows]).astype(np.float64)
    is_valid = (expected.minimum <= values) & (values <= expected.maximum)
    if expected.is_integer:
        is_valid &= np.floor(values) == values
    if not is_valid.all():
        index = np.unravel_index(is_valid.argmin(), is_valid.shape) if rows is None else (rows[is_valid.argmin()],)
        noun = "integers" if expected.is_integer else "numbers"
        raise ValueError(
            f"{name}[{', '.join(map(str, index))}] is {array[index]}; pass {noun} "
            f"from {expected.minimum:.12g} to {expected.maximum:.12g}."
        ) from None


def _matches_shape(array: Array, shape: Shape) -> bool:
    return array.ndim == len(shape) and all(map(_is_valid_length, array.shape, shape, strict=True))


def _is_valid_length(length: int, expected: int | str) -> bool:
    return length <= MAX_ROWS if isinstance(expected, str) else length == expected


def _to_contiguous(array: Array, dtype: type) -> Array:
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):  # A long double may overflow to infinity.
        return np.array(array, dtype, order="C")
