"""Row sampling for the sub-estimators of forests and bagging ensembles."""

import numpy as np

MAX_RATE = 1 << RATE_BITS


def draw_sample_counts(
    Sampling sampling, Py_ssize_t estimator_index, Py_ssize_t row_count, const uint32_t[::1] rates=None
):
    """Return the number of times that each row is drawn: in proportion to `rates`, or uniformly if it is None."""
    if not 0 < row_count < 2**32:
        raise ValueError(f"row_count must be from 1 to 2**32 - 1, got {row_count}.")
    check_rates(rates, row_count)
    cdef uint32_t[::1] counts = np.empty(row_count, np.uint32)
    with nogil:
        count_draws(sampling, estimator_index, rates, counts)
    return counts.base
