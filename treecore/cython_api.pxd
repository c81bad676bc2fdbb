# treecore's kernels and prediction for Cython. Compile your module as C or C++, with get_include() on its include path:
#
#     from treecore.cython_api cimport N_BINS, best_split, gradient_histogram
#
# Each function runs on the calling thread, is stateless and does not use Python, so it can be called from any thread or
# inside a prange. It validates sizes, indices and values. It assumes only that each array has the size stated here.
#
# Arrays are C-contiguous. Outputs must not overlap inputs unless stated otherwise, and their contents are unspecified
# after an error. A missing value is NaN. Feature values may be infinite; all other values must be finite and at most
# 1e100 in magnitude. `weights` may be NULL if all are 1. A call accepts up to 2**30 rows and 2**16 classes.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint8_t


cdef extern from "treecore.h":
    const char* MODEL_CAPSULE "TREECORE_MODEL_CAPSULE"

    ctypedef struct Model "treecore_model":
        Py_ssize_t n_features
        Py_ssize_t n_outputs

    # Predict `rows`, of shape (n_rows, n_features), into `out`, of shape (n_rows, n_outputs), without allocating.
    void predict "treecore_predict"(
        const Model* model, const double* rows, Py_ssize_t n_rows, double* out
    ) noexcept nogil


cdef inline const Model* model_of(native) except NULL:
    """Return the Model of `native`, a fitted estimator's handle, which must outlive its use. This needs the GIL."""
    return <const Model*>PyCapsule_GetPointer(native.capsule, MODEL_CAPSULE)


cdef enum:
    N_BINS = 256  # the bin count of every feature. Unused bins stay empty.
    GAP_BIN = 255  # the bin of missing values

ctypedef enum Status:
    OK = 0
    NO_SPLIT = 1  # a valid result, not an error
    BAD_ARGUMENT = -1
    NO_MEMORY = -2

ctypedef enum Criterion:
    GINI = 0
    ENTROPY = 1  # in bits
    MSE = 2

ctypedef enum Loss:
    SQUARED_ERROR = 0
    ABSOLUTE_ERROR = 1
    QUANTILE = 2  # `parameter` is the quantile, in (0, 1).
    HUBER = 3  # `parameter` is the positive residual at which the loss becomes linear.
    TWEEDIE = 4  # `parameter` is the power, from 1 (Poisson) to 2 (gamma). It has a log link, and y is non-negative.
    LOG_LOSS = 5  # y holds class codes. Binary classification may use a single output.
    EXPONENTIAL = 6  # y holds 0 and 1.


# `gain` is the decrease in weight times impurity. Ties go to the lower feature index, and then to the lower threshold.
# `gaps_left` is whether missing values go to the left child. If the data has none, it is whether the left child has the
# larger weight or, for a gradient histogram, more rows.

ctypedef struct Threshold:
    double threshold  # Values up to and including this go left.
    bint gaps_left
    double gain

ctypedef struct Split:
    Py_ssize_t feature
    int bin  # Bins up to and including this go left.
    bint gaps_left
    double gain


# Find CART's best threshold on one feature. y holds numeric targets for MSE, and otherwise class codes. Weights must be
# positive. Return NO_SPLIT if y is constant, or if no threshold leaves min_samples_leaf rows in both children.
cdef Status scan_thresholds(
    const double* values, const double* y, const double* weights, Py_ssize_t n_rows, Criterion criterion,
    Py_ssize_t min_samples_leaf, Threshold* out,
) noexcept nogil

# Find the upper bin edges that gradient boosting would use for one feature. max_bins is from 2 to 255. `edges` has
# length N_BINS, and the edges of the last used bin and of unused bins are infinite. Weights must be positive.
cdef Status find_edges(
    const double* values, const double* weights, Py_ssize_t n_rows, int max_bins, double* edges
) noexcept nogil

# Set bins[row * stride] to the first bin whose edge is at least values[row], or to GAP_BIN for a missing value.
cdef Status bin_values(
    const double* values, Py_ssize_t n_rows, const double* edges, uint8_t* bins, Py_ssize_t stride
) noexcept nogil

# The next two functions build a histogram from `bins`, of shape (n_rows, n_features). They use the n_listed row indices
# in `rows`, or all rows if `rows` is NULL. `out` has shape (n_features, N_BINS, n_sums). Hessians and weights must be
# non-negative, and may be NULL if all are 1.

# Each bin has three sums: the gradients, the hessians and the row count.
cdef Status gradient_histogram(
    const uint8_t* bins, Py_ssize_t n_rows, Py_ssize_t n_features, const Py_ssize_t* rows, Py_ssize_t n_listed,
    const double* gradients, const double* hessians, double* out,
) noexcept nogil

# Each bin has n_classes + 1 sums: the weight of each class, and the count of rows with a positive weight.
cdef Status class_histogram(
    const uint8_t* bins, Py_ssize_t n_rows, Py_ssize_t n_features, const Py_ssize_t* rows, Py_ssize_t n_listed,
    const Py_ssize_t* classes, Py_ssize_t n_classes, const double* weights, double* out,
) noexcept nogil

# Compute parent - child, the histogram of the child's sibling. `out` may be either input. Empty bins are exactly zero.
cdef Status subtract_histogram(
    const double* parent, const double* child, Py_ssize_t n_features, Py_ssize_t n_sums, double* out
) noexcept nogil

# Find the best split of a gradient histogram by MSE, or of a class histogram by GINI or ENTROPY, for which
# l2_regularization must be 0. Return NO_SPLIT if no split that leaves min_samples_leaf rows in both children has a gain
# above rounding error.
cdef Status best_split(
    const double* histogram, Py_ssize_t n_features, Py_ssize_t n_sums, Criterion criterion,
    Py_ssize_t min_samples_leaf, double l2_regularization, Split* out,
) noexcept nogil

# Compute the weighted derivatives of the loss with respect to the raw predictions. `raw`, `gradients` and `hessians`
# have shape (n_outputs, n_rows), and only LOG_LOSS allows several outputs. Weights must be non-negative. For
# SQUARED_ERROR, ABSOLUTE_ERROR, QUANTILE and HUBER, the hessians equal the weights.
cdef Status compute_gradients(
    Loss loss, double parameter, const double* y, const double* raw, const double* weights, Py_ssize_t n_rows,
    Py_ssize_t n_outputs, double* gradients, double* hessians,
) noexcept nogil

# Add the leaf value `step` to raw[row], for the n_listed indices in `rows`. To update residuals instead, pass them as
# `raw` and negate `step`. After an error, `raw` is unchanged.
cdef Status add_step(
    double* raw, Py_ssize_t n_rows, const Py_ssize_t* rows, Py_ssize_t n_listed, double step
) noexcept nogil
