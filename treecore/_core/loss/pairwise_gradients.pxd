# The gradients and hessians of the pairwise logistic loss on the score differences within one query.
#
# `query` has shape (QUERY_FIELD_COUNT, row_count + SAMPLED_PAIRS_PER_ROW): one array for each field, padded so that
# vectorized loops need no remainder.

from libc.math cimport fabs

from treecore._core.data.counting cimport round_up_to_lanes
from treecore._core.runtime.portable_math cimport sum_in_fixed_order
from treecore._core.runtime.thread_pool cimport is_cancelled


cdef enum:
    SAMPLED_PAIRS_PER_ROW = 64
    PAIRS_PER_CHUNK = 128
    MIN_CANCELLATION_ROWS = 1 << 16  # a query with this many rows checks for cancellation after each row


cdef enum:  # The fields of `query`. Cython rejects the values of a named enum as memoryview indices.
    SCORE
    GAIN  # the row's gain in DCG, which increases with its relevance
    EXP_SCORE  # exp(score - highest score)
    HALF_WEIGHT  # the weight of a pair is the mean of its rows' weights
    GRADIENT
    HESSIAN
    QUERY_FIELD_COUNT


cdef inline void add_all_pairs(
    double[:, ::1] query, const double[::1] discounts, Py_ssize_t row_count, Py_ssize_t top_count, bint use_ndcg
) noexcept nogil:
    """Add the derivatives of the pairs of each of the first top_count rows with every later row.

    With use_ndcg, the scores must be in descending order, and a pair's weight is multiplied by
    |change in DCG from swapping its rows| / (0.01 + score difference), because one tree can only swap rows with close
    scores. If all scores are equal, the divisor is 1.
    """
    cdef Py_ssize_t i, start, stop
    for i in range(row_count, row_count + SAMPLED_PAIRS_PER_ROW):  # pairs with the padding contribute zero
        query[SCORE, i] = query[SCORE, row_count - 1]
        query[GAIN, i] = -1
        query[EXP_SCORE, i] = query[HALF_WEIGHT, i] = 0
    for i in range(min(top_count, row_count - 1)):
        start = i + 1
        while start < row_count:
            stop = start + round_up_to_lanes(min(PAIRS_PER_CHUNK, row_count - start))
            if use_ndcg:  # a constant argument lets the compiler specialize the loop
                _add_pairs(query, discounts, row_count, i, start, stop, True)
            else:
                _add_pairs(query, discounts, row_count, i, start, stop, False)
            start += PAIRS_PER_CHUNK
        if row_count >= MIN_CANCELLATION_ROWS and is_cancelled():
            return


cdef inline double add_sampled_pairs(
    double[:, ::1] query, const double[::1] discounts, Py_ssize_t row_count
) noexcept nogil:
    """Pair each row with the next SAMPLED_PAIRS_PER_ROW rows, cyclically. Return the inverse of the sampling rate."""
    cdef Py_ssize_t i, field
    for field in range(GAIN, HALF_WEIGHT + 1):
        for i in range(SAMPLED_PAIRS_PER_ROW):
            query[field, row_count + i] = query[field, i]
    for i in range(row_count):
        _add_pairs(query, discounts, row_count, i, i + 1, i + 1 + SAMPLED_PAIRS_PER_ROW, False)
    for field in range(GRADIENT, HESSIAN + 1):
        for i in range(SAMPLED_PAIRS_PER_ROW):
            query[field, i] += query[field, row_count + i]
    return (row_count - 1) / (2.0 * SAMPLED_PAIRS_PER_ROW)


cdef inline void _add_pairs(
    double[:, ::1] query, const double[::1] discounts, Py_ssize_t row_count, Py_ssize_t row, Py_ssize_t start,
    Py_ssize_t stop, bint use_ndcg,
) noexcept nogil:
    """Add the derivatives of the pairs of `row` with each row in [start, stop), at most PAIRS_PER_CHUNK of them."""
    cdef double[PAIRS_PER_CHUNK] gradients, hessians  # derivatives with respect to the score of the other row
    cdef double score = query[SCORE, row], gain = query[GAIN, row], discount = discounts[row]
    cdef double exp_score = query[EXP_SCORE, row], half_weight = query[HALF_WEIGHT, row]
    cdef double distance_offset = 0.01 if query[SCORE, 0] > query[SCORE, row_count - 1] else 1
    cdef double gain_difference, weight, exp_sum, distance, inverse, p_row_first, p_other_first
    cdef Py_ssize_t i, count = stop - start
    for i in range(count):
        gain_difference = gain - query[GAIN, start + i]
        weight = half_weight + query[HALF_WEIGHT, start + i]
        exp_sum = exp_score + query[EXP_SCORE, start + i]
        if use_ndcg:  # one division yields both 1 / distance and 1 / exp_sum
            distance = distance_offset + (score - query[SCORE, start + i])
            inverse = 1 / (exp_sum * distance)
            weight *= fabs(gain_difference) * (discount - discounts[start + i]) * (inverse * exp_sum)
            inverse *= distance
        else:
            weight = weight if gain_difference else 0
            inverse = 1 / exp_sum
        p_row_first, p_other_first = exp_score * inverse, query[EXP_SCORE, start + i] * inverse
        gradients[i] = weight * (p_other_first if gain_difference > 0 else -p_row_first)
        hessians[i] = weight * (p_row_first * p_other_first)
    for i in range(count):
        query[GRADIENT, start + i] += gradients[i]
    for i in range(count):
        query[HESSIAN, start + i] += hessians[i]
    query[GRADIENT, row] -= sum_in_fixed_order(gradients, count)
    query[HESSIAN, row] += sum_in_fixed_order(hessians, count)
