# C4.5's pessimistic estimate of the errors of a leaf: an upper confidence limit on its training errors.

from libc.math cimport sqrt
from libc.stdint cimport int32_t

from treecore._core.runtime.portable_math cimport portable_exp
from treecore._core.runtime.thread_pool cimport TaskVector


cdef cppclass ErrorEstimator:  # accumulates the class weights of one leaf
    TaskVector[double] class_weights  # (class_count,), all zero between leaves
    TaskVector[int32_t] labels  # the classes with a nonzero weight
    double log_confidence
    double z  # the standard normal quantile of 1 - confidence


cdef inline double get_weight_tolerance() noexcept nogil:
    """Return the difference below which C4.5 treats two case counts as equal."""
    return 1e-6


cdef inline void add_class_weight(ErrorEstimator* estimator, int label, double weight) noexcept nogil:
    if not estimator.class_weights[label] and weight:
        estimator.labels.push_back(label)
    estimator.class_weights[label] += weight


cdef inline double finish_leaf(ErrorEstimator* estimator) noexcept nogil:
    """Return the estimated errors of a leaf with the accumulated class weights, and reset those weights."""
    cdef double weight = 0, majority_weight = 0
    for i in range(estimator.labels.size()):
        weight += estimator.class_weights[estimator.labels[i]]
        majority_weight = max(majority_weight, estimator.class_weights[estimator.labels[i]])
        estimator.class_weights[estimator.labels[i]] = 0
    estimator.labels.clear()
    cdef double errors = weight - majority_weight
    if weight < get_weight_tolerance():
        return 0
    if errors >= 1:
        return errors + _compute_wilson_margin(weight, errors, estimator.z)
    # The binomial limit is exact for zero errors. The margin is interpolated linearly from there to one error.
    cdef double zero_margin = weight * (1 - portable_exp(estimator.log_confidence / weight))
    return errors + zero_margin + errors * (_compute_wilson_margin(weight, 1, estimator.z) - zero_margin)


cdef inline double _compute_wilson_margin(double n, double errors, double z) noexcept nogil:
    """Return the continuity-corrected Wilson upper limit on the errors in `n` cases, minus the observed `errors`."""
    if errors + 0.5 >= n:
        return max(n - errors, 0.0)
    cdef double rate = (errors + 0.5) / n, deviation = sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
    return n * (rate + z * z / (2 * n) + z * deviation) / (1 + z * z / n) - errors
