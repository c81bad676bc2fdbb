"""The functions of treecore.kernels accept any dtype and memory layout, and their errors name the invalid argument."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from treecore import kernels

X = np.array([[0, 3], [1, 2], [2, 1], [3, 1]])
Y = np.array([0, 0, 1, 1])
WEIGHTS = np.array([1, 2, 1, 3])
ROWS = np.array([3, 0, 2])
HISTOGRAM = kernels.gradient_histogram(X, Y)
VALID_ARGUMENTS = {
    "scan_thresholds": {"values": X[:, 0], "y": Y, "criterion": "gini", "weights": WEIGHTS},
    "find_edges": {"X": X, "weights": WEIGHTS},
    "bin_values": {"X": X, "edges": np.array([[0, 2], [1, 2]])},
    "gradient_histogram": {"bins": X, "gradients": Y, "hessians": WEIGHTS, "rows": ROWS},
    "class_histogram": {"bins": X, "classes": Y, "n_classes": 2, "weights": WEIGHTS, "rows": ROWS},
    "subtract_histogram": {"parent": 2 * HISTOGRAM, "child": HISTOGRAM},
    "best_split": {"histogram": HISTOGRAM, "criterion": "squared_error"},
    "compute_gradients": {"y": Y, "raw": WEIGHTS, "loss": "log_loss", "weights": WEIGHTS},
    "add_step": {"raw": WEIGHTS, "rows": ROWS, "step": 1},
}
ARRAY_PARAMETERS = [
    (kernel, parameter)
    for kernel, arguments in VALID_ARGUMENTS.items()
    for parameter, value in arguments.items()
    if isinstance(value, np.ndarray)
]
KERNELS_WITH_OUT = [kernel for kernel in VALID_ARGUMENTS if kernel not in ("scan_thresholds", "best_split")]

INVALID_REALS = [np.nan, np.inf, -np.inf, 1e200]  # The largest valid magnitude is 1e100.
# Several of these would become valid indices after an unchecked cast.
INVALID_INDICES = [-1, 0.5, 2**40, 2**32, -(2**63), np.uint64(2**64 - 1), *INVALID_REALS]
INVALID_ELEMENTS = {
    "y": [2**16, *INVALID_INDICES],
    "classes": [2, *INVALID_INDICES],
    "rows": [4, *INVALID_INDICES],
    "bins": [256, *INVALID_INDICES],
    "weights": [-1, *INVALID_REALS],
    "hessians": [-1, *INVALID_REALS],
    "gradients": INVALID_REALS,
    "histogram": INVALID_REALS,
    "edges": [np.nan, 5],
}


def call_kernel(kernel, **overrides):
    """Call the named kernel with its valid arguments, except for `overrides`."""
    return getattr(kernels, kernel)(**VALID_ARGUMENTS[kernel] | overrides)


def call_kernel_with_out(kernel, out, **overrides):
    """Call the named kernel with `out` as its first output array, and return its first output."""
    if kernel == "compute_gradients":
        return call_kernel(kernel, out=(out, np.empty(4)), **overrides)[0]
    return call_kernel(kernel, out=out, **overrides)


def make_unaligned(array):
    unaligned = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    unaligned[...] = array
    return unaligned


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def make_strided(array):
    """Return an equal array with a negative, non-contiguous stride."""
    return np.repeat(array[::-1], 2, axis=0)[::-2]


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, make_unaligned, make_read_only, make_strided, np.ndarray.tolist]
)
@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "u4", "i8", ">u8", "f2", ">f2", "f4", "f8", ">f8", "g", ">g"])
@pytest.mark.parametrize(("kernel", "parameter"), ARRAY_PARAMETERS)
def test_result_is_independent_of_dtype_and_layout(kernel, parameter, dtype, convert):
    argument = convert(VALID_ARGUMENTS[kernel][parameter].astype(dtype))
    assert_equal(call_kernel(kernel, **{parameter: argument}), call_kernel(kernel))


@pytest.mark.parametrize("dtype", [complex, str, object])
@pytest.mark.parametrize(("kernel", "parameter"), ARRAY_PARAMETERS)
def test_non_real_dtype_raises(kernel, parameter, dtype):
    with pytest.raises(TypeError, match=f"^{parameter} has dtype"):
        call_kernel(kernel, **{parameter: VALID_ARGUMENTS[kernel][parameter].astype(dtype)})


@pytest.mark.parametrize(
    ("argument", "error_class", "message"),
    [("text", TypeError, "has dtype"), (1, ValueError, "has shape"), ([[1], [1, 2]], ValueError, "is not an array")],
    ids=["string", "scalar", "ragged list"],
)
@pytest.mark.parametrize(("kernel", "parameter"), ARRAY_PARAMETERS)
def test_non_array_argument_raises(kernel, parameter, argument, error_class, message):
    with pytest.raises(error_class, match=f"^{parameter} {message}"):
        call_kernel(kernel, **{parameter: argument})


@pytest.mark.parametrize(("kernel", "parameter"), ARRAY_PARAMETERS)
def test_extra_dimensions_raise(kernel, parameter):
    with pytest.raises(ValueError, match=f"^{parameter} has shape"):
        call_kernel(kernel, **{parameter: VALID_ARGUMENTS[kernel][parameter][None, None]})


# The excluded arrays have no length that must match another argument.
@pytest.mark.parametrize(
    ("kernel", "parameter"),
    [
        (kernel, parameter)
        for kernel, parameter in ARRAY_PARAMETERS
        if parameter != "rows" and kernel not in ("best_split", "add_step")
    ],
)
def test_mismatched_length_raises(kernel, parameter):
    array = VALID_ARGUMENTS[kernel][parameter]
    # bin_values accepts any number of rows, but its features must match the edges.
    truncated = array[:, :1] if (kernel, parameter) == ("bin_values", "X") else array[:-1]
    with pytest.raises(ValueError, match="has shape"):
        call_kernel(kernel, **{parameter: truncated})


@pytest.mark.parametrize(
    ("kernel", "parameter", "value"),
    [
        (kernel, parameter, value)
        for kernel, parameter in ARRAY_PARAMETERS
        for value in INVALID_ELEMENTS.get(parameter, [])
    ],
)
def test_invalid_element_is_reported_with_its_index(kernel, parameter, value):
    array = VALID_ARGUMENTS[kernel][parameter].astype(np.asarray(value).dtype)
    array.flat[0] = value
    with pytest.raises(ValueError, match=rf"^{parameter}\[0"):
        call_kernel(kernel, **{parameter: array})


@pytest.mark.parametrize(
    ("kernel", "overrides", "message"),
    [
        ("scan_thresholds", {"criterion": "mse"}, "criterion"),
        ("scan_thresholds", {"min_samples_leaf": 0}, "min_samples_leaf"),
        ("scan_thresholds", {"criterion": "squared_error", "y": [0, 1, np.nan, 1]}, r"y\[2\] is nan"),
        ("find_edges", {"max_bins": 256}, "max_bins is 256"),
        ("find_edges", {"max_bins": 1}, "max_bins"),
        ("bin_values", {"edges": np.zeros((2, 255))}, "at most 254"),
        ("class_histogram", {"n_classes": 0}, "n_classes"),
        ("class_histogram", {"n_classes": 2**70}, "n_classes"),
        ("gradient_histogram", {"rows": [True, False]}, "rows has shape"),
        ("subtract_histogram", {"child": 3 * HISTOGRAM}, "subset of the parent's"),
        ("subtract_histogram", {"child": HISTOGRAM * np.nan}, "is nan"),
        ("best_split", {"histogram": HISTOGRAM / 3}, "integers"),
        ("best_split", {"histogram": HISTOGRAM[:, :9]}, "histogram has shape"),
        ("best_split", {"histogram": HISTOGRAM[:, :, 1:]}, "gradient_histogram"),
        ("best_split", {"histogram": HISTOGRAM[:, :, :0], "criterion": "gini"}, "histogram has shape"),
        ("best_split", {"l2_regularization": np.nan}, "l2_regularization"),
        ("best_split", {"l2_regularization": 1, "criterion": "gini"}, "l2_regularization"),
        ("compute_gradients", {"loss": "ranknet"}, "loss"),
        ("compute_gradients", {"loss": "quantile"}, "parameter"),
        ("compute_gradients", {"parameter": 1}, "parameter"),
        ("compute_gradients", {"loss": "poisson", "y": -Y}, r"y\[2\] is -1"),
        ("compute_gradients", {"y": 2 * Y}, r"y\[2\] is 2"),
        ("compute_gradients", {"raw": [0, np.inf, 0, 0]}, r"raw\[1\] is inf"),
        ("compute_gradients", {"raw": np.zeros((0, 4))}, "raw has shape"),
        ("compute_gradients", {"raw": np.zeros((2, 4)), "loss": "gamma"}, "raw has shape"),
        ("add_step", {"step": np.nan}, "step"),
    ],
)
def test_invalid_argument_raises(kernel, overrides, message):
    with pytest.raises(ValueError, match=message):
        call_kernel(kernel, **overrides)


def test_masked_array_raises():
    with pytest.raises(ValueError, match="X has masked values"):
        kernels.find_edges(np.ma.array([[1.0], [99]], mask=[[0], [1]]))


@pytest.mark.parametrize("kernel", KERNELS_WITH_OUT)
def test_out_is_overwritten_and_returned(kernel):
    expected = call_kernel_with_out(kernel, None)
    out = np.full_like(expected, 77)
    assert call_kernel_with_out(kernel, out) is out
    assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("convert", "error_class"),
    [
        pytest.param(lambda out: out.astype("f4"), TypeError, id="float32"),
        pytest.param(lambda out: out.astype(">f8"), TypeError, id="big-endian"),
        pytest.param(np.ndarray.tolist, TypeError, id="list"),
        pytest.param(lambda out: out[:-1], ValueError, id="too short"),
        pytest.param(lambda out: out[None], ValueError, id="extra dimension"),
        pytest.param(make_read_only, ValueError, id="read-only"),
        pytest.param(make_strided, ValueError, id="strided"),
    ],
)
@pytest.mark.parametrize("kernel", KERNELS_WITH_OUT)
def test_out_with_wrong_type_shape_or_layout_raises(kernel, convert, error_class):
    out = convert(call_kernel_with_out(kernel, None))
    with pytest.raises(error_class, match=r"^out "):
        call_kernel_with_out(kernel, out)


# The output of bin_values is uint8, which is always aligned.
@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS_WITH_OUT if kernel != "bin_values"])
def test_unaligned_out_raises(kernel):
    out = make_unaligned(call_kernel_with_out(kernel, None))
    with pytest.raises(ValueError, match=r"^out .*unaligned"):
        call_kernel_with_out(kernel, out)


# Edges that need padding are copied, so they cannot overlap the output.
@pytest.mark.parametrize(
    ("kernel", "parameter"),
    [
        (kernel, parameter)
        for kernel, parameter in ARRAY_PARAMETERS
        if kernel in KERNELS_WITH_OUT and parameter != "edges"
    ],
)
def test_out_that_overlaps_input_raises(kernel, parameter):
    buffer = np.zeros(4000)
    # The input has the kernel's dtype, so that it is not copied.
    dtype = {"bins": np.uint8, "rows": np.intp, "classes": np.intp}.get(parameter, np.float64)
    values = VALID_ARGUMENTS[kernel][parameter]
    argument = np.ndarray(values.shape, dtype, buffer, offset=8)
    argument[...] = values
    # The output starts before the input, because some kernels allow the two to be identical. The output of bin_values
    # has only 8 bytes, so it has to start at the input.
    result = call_kernel_with_out(kernel, None)
    out = np.ndarray(result.shape, result.dtype, buffer, offset=8 if kernel == "bin_values" else 0)
    with pytest.raises(ValueError, match="out overlaps"):
        call_kernel_with_out(kernel, out, **{parameter: argument})


def test_same_out_array_for_gradients_and_hessians_raises():
    out = np.empty(4)
    with pytest.raises(ValueError, match="out overlaps"):
        call_kernel("compute_gradients", out=(out, out))


def test_single_out_array_for_compute_gradients_raises():
    with pytest.raises(TypeError, match="tuple of two"):
        call_kernel("compute_gradients", out=np.empty(4))


@pytest.mark.parametrize(("row_count", "feature_count"), [(0, 2), (3, 0), (0, 0)])
def test_empty_input_has_consistent_shapes_and_no_split(row_count, feature_count):
    X_empty = np.empty((row_count, feature_count))
    edges = kernels.find_edges(X_empty)
    bins = kernels.bin_values(X_empty, edges)
    histogram = kernels.gradient_histogram(bins, np.ones(row_count))
    assert edges.shape == (feature_count, 256)
    assert bins.shape == (row_count, feature_count)
    assert histogram.shape == (feature_count, 256, 3)
    assert kernels.best_split(kernels.subtract_histogram(histogram, histogram), "squared_error") is None
    assert kernels.best_split(histogram, "gini") is None


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_inconsistent_histogram_gives_valid_split_or_none(rng, criterion):
    """The sums are negative, subnormal or huge, and unrelated to the row counts, so no dataset could produce them."""
    splits = []
    for _ in range(300):
        histogram = rng.normal(size=(3, 256, 3)) * 10.0 ** rng.choice([-320, -150, 0, 0, 140], (3, 1, 3))
        histogram[:, :, 2] = rng.choice([0, 1, 2**30], (3, 256), p=rng.dirichlet([1, 0.3, 0.1]))
        split = kernels.best_split(histogram, criterion)
        if split is not None:
            splits.append(split)
    assert len(splits) > 150
    assert {split.feature for split in splits} == {0, 1, 2}
    assert {split.bin for split in splits} <= set(range(kernels.GAP_BIN))
    assert np.min([split.gain for split in splits]) >= 0  # The gain of subnormal sums underflows to zero.


@pytest.fixture
def bins_and_split():
    bins = np.uint8([[0], [1]])
    return bins, kernels.best_split(kernels.gradient_histogram(bins, [1, -1]), "squared_error")


@pytest.mark.parametrize(("rows", "expected"), [([], []), ([1, 0], [False, True])])
def test_goes_left_selects_rows(bins_and_split, rows, expected):
    bins, split = bins_and_split
    assert split.goes_left(bins, rows).tolist() == expected


@pytest.mark.parametrize("row", [-1, 2])
def test_goes_left_rejects_row_out_of_range(bins_and_split, row):
    bins, split = bins_and_split
    with pytest.raises(ValueError, match=r"rows\[0\]"):
        split.goes_left(bins, [row])
