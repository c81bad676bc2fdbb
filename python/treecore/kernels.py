"""The estimators' kernels as functions on NumPy arrays.

Each function validates its arguments, and runs on one thread without the GIL. Inputs may have any real dtype and any
memory layout. NaN in a feature is a missing value, and a row of weight zero is ignored. `out` must be a writable
C-contiguous array with the dtype and shape of the result; its contents are undefined after an error.

The gain of a split is the decrease in weight times impurity. Ties go to the earlier feature, and then to the lower
threshold.

Examples
--------
>>> from treecore import kernels
>>> X, y = [[1.0], [2.0], [4.0], [8.0]], [1, 1, 5, 5]
>>> kernels.scan_thresholds([1, 2, 4, 8], y, "squared_error")
Threshold(threshold=3.0, gaps_left=False, gain=16.0)
>>> edges = kernels.find_edges(X)
>>> bins = kernels.bin_values(X, edges)
>>> gradients, hessians = kernels.compute_gradients(y, [0, 0, 0, 0], "squared_error")
>>> split = kernels.best_split(kernels.gradient_histogram(bins, gradients, hessians), "squared_error")
>>> float(edges[split.feature, split.bin]), split.gain, split.goes_left(bins).tolist()
(3.0, 16.0, [True, True, False, False])
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treecore._core.api import bindings
from treecore._core.api.bindings import CRITERIA, GAP_BIN, LOSSES, MAX_CLASSES, MAX_MAGNITUDE, N_BINS, BadArgumentError
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._kernel_api import arguments
from treecore._kernel_api.arguments import NON_NEGATIVE_RANGE, REAL_RANGE, check_values, get_code_range
from treecore._kernel_api.results import Split, Threshold
from treecore._utils.arrays import FloatArray
from treecore._utils.validation import check_integer, check_interval, check_option

__all__ = [
    "GAP_BIN",
    "N_BINS",
    "Split",
    "Threshold",
    "add_step",
    "best_split",
    "bin_values",
    "class_histogram",
    "compute_gradients",
    "find_edges",
    "gradient_histogram",
    "scan_thresholds",
    "subtract_histogram",
]


def scan_thresholds(
    values: ArrayLike, y: ArrayLike, criterion: str, *, weights: ArrayLike | None = None, min_samples_leaf: int = 1
) -> Threshold | None:
    """Find CART's best split of one feature by an exact scan of its sorted values.

    Parameters
    ----------
    values : array of shape (rows,)
        The values of the feature.
    y : array of shape (rows,)
        The targets. For "gini" and "entropy", they are class codes from 0.
    criterion : {"gini", "entropy", "squared_error"}
    weights : array of shape (rows,), default=None
    min_samples_leaf : int, default=1
        The minimum number of rows on each side of the split.

    Returns
    -------
    Threshold or None
        None if `y` is constant or no split satisfies `min_samples_leaf`.

    Examples
    --------
    >>> scan_thresholds([1, 2, 3, np.nan], [0, 1, 1, 0], "entropy")
    Threshold(threshold=1.5, gaps_left=True, gain=4.0)
    """
    values = arguments.read_floats("values", values, ("rows",))
    y = arguments.read_floats("y", y, values.shape)
    weights, rows = arguments.read_positive_weights(weights, len(values))
    criterion_code = CRITERIA[check_option("criterion", criterion, CRITERIA)]
    min_samples_leaf = check_integer("min_samples_leaf", min_samples_leaf, 1)
    try:
        result = bindings.scan_thresholds(values[rows], y[rows], weights, criterion_code, min_samples_leaf)
    except BadArgumentError:
        y_range = REAL_RANGE if criterion == "squared_error" else get_code_range(MAX_CLASSES)
        check_values(np.arange(len(y))[rows], len(y), y=(y, y_range))
        raise
    return None if result is None else Threshold(*result)


def find_edges(
    X: ArrayLike, *, max_bins: int = 255, weights: ArrayLike | None = None, out: FloatArray | None = None
) -> FloatArray:
    """Compute the upper edge of each bin of each feature, as gradient boosting does.

    Parameters
    ----------
    X : array of shape (rows, features)
    max_bins : int, default=255
        The maximum number of bins for a feature, from 2 to 255.
    weights : array of shape (rows,), default=None
    out : ndarray, default=None

    Returns
    -------
    ndarray of shape (features, 256)
        The edges of the last bin and of unused bins are infinite.
    """
    X = arguments.read_array("X", X, ("rows", "features"))
    if (bin_count := check_integer("max_bins", max_bins, 2)) >= N_BINS:
        raise ValueError(f"max_bins is {max_bins}; pass at most {N_BINS - 1}, so that a bin index fits in one byte.")
    weights, rows = arguments.read_positive_weights(weights, len(X))
    out = arguments.prepare_output(out, (X.shape[1], N_BINS), X, weights)
    if X.size and (weights is None or weights.size):
        matrix = FeatureMatrix([X])
        bindings.find_edges(matrix if isinstance(rows, slice) else matrix.take(rows), weights, bin_count, out)
    else:
        out.fill(np.inf)
    return out


def bin_values(X: ArrayLike, edges: ArrayLike, *, out: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
    """Map each value to the first bin whose upper edge is not below it, and each missing value to `GAP_BIN`.

    Parameters
    ----------
    X : array of shape (rows, features)
    edges : array of shape (features, edges)
        The result of `find_edges`, or up to 254 custom edges for each feature, in ascending order.
    out : ndarray of uint8, default=None

    Examples
    --------
    >>> bin_values([[0], [1], [1.5], [np.inf], [np.nan]], [[1, 2]]).ravel().tolist()
    [0, 0, 1, 2, 255]
    """
    X = arguments.read_array("X", X, ("rows", "features"))
    edges = arguments.read_edges(edges, X.shape[1])
    out = arguments.prepare_output(out, X.shape, X, edges, dtype=np.uint8)
    if X.size:
        bindings.bin_values(FeatureMatrix([X]), edges, out)
    return out


def gradient_histogram(
    bins: ArrayLike,
    gradients: ArrayLike,
    hessians: ArrayLike | None = None,
    *,
    rows: ArrayLike | None = None,
    out: FloatArray | None = None,
) -> FloatArray:
    """Build a histogram of gradients, hessians and row counts for each feature.

    Parameters
    ----------
    bins : array of shape (rows, features)
        The result of `bin_values`.
    gradients : array of shape (rows,)
        For a least-squares tree, pass weight times target.
    hessians : array of shape (rows,), default=None
        None means one for each row. For a least-squares tree, pass the weights.
    rows : array of row indices or boolean mask, default=None
        None means all rows. A row that is listed twice counts twice.
    out : ndarray, default=None

    Returns
    -------
    ndarray of shape (features, 256, 3)
        The last axis holds the sum of gradients, the sum of hessians and the row count.
    """
    bins = arguments.read_bins(bins)
    row_count = len(bins)
    gradients = arguments.read_floats("gradients", gradients, (row_count,))
    hessians = arguments.read_optional_floats("hessians", hessians, row_count)
    rows = None if rows is None else arguments.read_rows(rows, row_count)
    out = arguments.prepare_output(out, (bins.shape[1], N_BINS, 3), bins, gradients, hessians, rows)
    try:
        bindings.gradient_histogram(bins, rows, gradients, hessians, out)
    except BadArgumentError:
        check_values(rows, row_count, gradients=(gradients, REAL_RANGE), hessians=(hessians, NON_NEGATIVE_RANGE))
        raise
    return out


def class_histogram(
    bins: ArrayLike,
    classes: ArrayLike,
    n_classes: int,
    *,
    weights: ArrayLike | None = None,
    rows: ArrayLike | None = None,
    out: FloatArray | None = None,
) -> FloatArray:
    """Build a histogram of class weights and row counts for each feature.

    Parameters
    ----------
    bins : array of shape (rows, features)
        The result of `bin_values`.
    classes : array of shape (rows,)
        The class code of each row, from 0 to ``n_classes - 1``.
    n_classes : int
    weights : array of shape (rows,), default=None
    rows : array of row indices or boolean mask, default=None
        None means all rows. A row that is listed twice counts twice.
    out : ndarray, default=None

    Returns
    -------
    ndarray of shape (features, 256, n_classes + 1)
        The last axis holds the weight of each class, and then the row count.

    Examples
    --------
    >>> class_histogram([[0], [0], [1]], [0, 1, 1], 2, weights=[0.5, 2, 3])[0, :2].tolist()
    [[0.5, 2.0, 2.0], [0.0, 3.0, 1.0]]
    """
    bins = arguments.read_bins(bins)
    row_count = len(bins)
    if (class_count := check_integer("n_classes", n_classes, 1)) > MAX_CLASSES:
        raise ValueError(f"n_classes is {n_classes}; pass at most {MAX_CLASSES}.")
    classes = arguments.read_codes("classes", classes, (row_count,), class_count)
    weights = arguments.read_optional_floats("weights", weights, row_count)
    rows = None if rows is None else arguments.read_rows(rows, row_count)
    out = arguments.prepare_output(out, (bins.shape[1], N_BINS, class_count + 1), bins, classes, weights, rows)
    try:
        bindings.class_histogram(bins, rows, classes, weights, out)
    except BadArgumentError:
        check_values(
            rows, row_count, classes=(classes, get_code_range(class_count)), weights=(weights, NON_NEGATIVE_RANGE)
        )
        raise
    return out


def subtract_histogram(parent: ArrayLike, child: ArrayLike, *, out: FloatArray | None = None) -> FloatArray:
    """Compute the histogram of a child's sibling as ``parent - child``.

    A bin with no remaining rows is exactly zero. `out` may be either input.
    """
    parent = arguments.read_histogram("parent", parent)
    child = arguments.read_floats("child", child, parent.shape)
    out = arguments.prepare_output(
        out, parent.shape, arguments.exclude_if_in_place(parent, out), arguments.exclude_if_in_place(child, out)
    )
    try:
        bindings.subtract_histogram(parent, child, out)
    except BadArgumentError:
        arguments.check_histogram("(parent - child)", out, "The child's rows must be a subset of the parent's.")
        raise
    return out


def best_split(
    histogram: ArrayLike, criterion: str, *, min_samples_leaf: int = 1, l2_regularization: float = 0.0
) -> Split | None:
    """Find the split with the highest gain among all features of a histogram.

    Parameters
    ----------
    histogram : array of shape (features, 256, sums)
    criterion : {"gini", "entropy", "squared_error"}
        "gini" and "entropy" need a class histogram, and "squared_error" needs a gradient histogram.
    min_samples_leaf : int, default=1
        The minimum number of rows on each side of the split.
    l2_regularization : float, default=0.0
        It applies to "squared_error", whose gain is the increase in the sum of G**2 / (H + l2) over the leaves.

    Returns
    -------
    Split or None
        None if no split that satisfies `min_samples_leaf` has a positive gain.
    """
    histogram = arguments.read_histogram("histogram", histogram)
    criterion_code = CRITERIA[check_option("criterion", criterion, CRITERIA)]
    min_samples_leaf = check_integer("min_samples_leaf", min_samples_leaf, 1)
    l2 = check_interval("l2_regularization", l2_regularization, 0, MAX_MAGNITUDE)
    if criterion == "squared_error" and histogram.shape[2] != 3:
        raise ValueError(f"histogram has shape {histogram.shape}; for 'squared_error', pass a gradient_histogram.")
    if criterion != "squared_error" and l2:
        raise ValueError(f"l2_regularization is {l2}, but criterion={criterion!r} has no regularization; omit it.")
    try:
        result = bindings.best_split(histogram, criterion_code, min_samples_leaf, l2)
    except BadArgumentError:
        arguments.check_histogram("histogram", histogram, "Pass the result of gradient_histogram or class_histogram.")
        raise
    return None if result is None else Split(*result)


def compute_gradients(
    y: ArrayLike,
    raw: ArrayLike,
    loss: str,
    *,
    parameter: float | None = None,
    weights: ArrayLike | None = None,
    out: tuple[FloatArray, FloatArray] | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Compute the weighted gradients and hessians of a loss. Each has the shape of `raw`.

    Parameters
    ----------
    y : array of shape (rows,)
        The targets. For "log_loss" and "exponential", they are class codes from 0.
    raw : array of shape (rows,), or (classes, rows) for "log_loss"
        The raw predictions.
    loss : str
        The name of a regression or classification loss of gradient boosting. If its second derivative is zero, the
        hessians are the weights.
    parameter : float, default=None
        The quantile of "quantile", the delta of "huber" or the power of "tweedie".
    weights : array of shape (rows,), default=None
    out : tuple of two ndarrays, default=None

    Examples
    --------
    >>> compute_gradients([0, 1], [0, 0], "log_loss")
    (array([ 0.5, -0.5]), array([0.25, 0.25]))
    """
    loss_code = LOSSES[check_option("loss", loss, LOSSES)]
    y = arguments.read_floats("y", y, ("rows",))
    raw = arguments.read_raw_predictions(raw, len(y), loss)
    weights = arguments.read_optional_floats("weights", weights, len(y))
    gradients, hessians = arguments.prepare_output_pair(out, raw.shape, y, raw, weights)
    matrices = np.atleast_2d(raw, gradients, hessians)
    try:
        bindings.compute_gradients(loss_code, arguments.check_loss_parameter(loss, parameter), y, weights, *matrices)
    except BadArgumentError:
        y_range = arguments.get_target_range(loss, len(matrices[0]))
        check_values(y=(y, y_range), raw=(raw, REAL_RANGE), weights=(weights, NON_NEGATIVE_RANGE))
        raise
    return gradients, hessians


def add_step(raw: ArrayLike, rows: ArrayLike, step: float, *, out: FloatArray | None = None) -> FloatArray:
    """Add a leaf value to the raw predictions of the rows in that leaf. This is the residual update.

    Parameters
    ----------
    raw : array of shape (rows,)
    rows : array of row indices or boolean mask
    step : float
        The leaf value. To update residuals, pass its negative.
    out : ndarray, default=None
        With ``out=raw``, the update is in place and accesses only `rows`.

    Examples
    --------
    >>> add_step([1, 2, 3], [0, 2], -0.5)
    array([0.5, 2. , 2.5])
    """
    raw = arguments.read_floats("raw", raw, ("rows",))
    rows = arguments.read_rows(rows, len(raw))
    step = check_interval("step", step, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    source = arguments.exclude_if_in_place(raw, out)
    out = arguments.prepare_output(out, raw.shape, source, rows)
    if source is not None:
        np.copyto(out, source)
    try:
        bindings.add_step(out, rows, step)
    except BadArgumentError:
        check_values(rows, len(raw))
        raise
    return out
