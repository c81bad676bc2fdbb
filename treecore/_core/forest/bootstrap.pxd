# Samples the training rows of one sub-estimator. RowSampler, in Python, derives the sampling rates from the weights.
#
# A row's *rate* is an integer that is proportional to its probability of being drawn.

from libc.stdint cimport uint32_t, uint64_t

from treecore._core.runtime.random cimport random_below, random_uint64, random_uniform, shuffle_next


cdef enum:
    RATE_BITS = 30  # The most probable row has the rate 2**RATE_BITS.


cdef struct Sampling:  # Model files store these field names.
    uint64_t seed
    Py_ssize_t n_draws
    bint replace


cdef inline uint64_t derive_estimator_key(Sampling sampling, Py_ssize_t estimator_index) noexcept nogil:
    return random_uint64(sampling.seed, estimator_index)


cdef inline int check_rates(const uint32_t[::1] rates, Py_ssize_t row_count) except -1:
    cdef uint32_t max_rate = 0
    if rates is not None:
        for i in range(rates.shape[0]):
            max_rate = max(max_rate, rates[i])
        if rates.shape[0] != row_count or row_count >= 1LL << 31 or max_rate != 1 << RATE_BITS:
            raise ValueError(f"rates must have {row_count} elements, with a maximum of 2**{RATE_BITS}.")
    return 0


cdef inline void count_draws(
    Sampling sampling, Py_ssize_t estimator_index, const uint32_t[::1] rates, uint32_t[::1] counts
) noexcept nogil:
    """Fill `counts` with the number of times that each row is drawn: in proportion to `rates`, or uniformly if None."""
    cdef uint64_t rng_key = ~derive_estimator_key(sampling, estimator_index)
    cdef Py_ssize_t i, row_count = counts.shape[0], remaining_count = sampling.n_draws
    if sampling.replace:
        for i in range(row_count):
            counts[i] = 0
        if rates is not None:
            _draw_by_rejection(rng_key, sampling.n_draws, rates, counts)
        else:
            for i in range(sampling.n_draws):
                counts[random_below(rng_key, i, row_count)] += 1
    elif rates is not None:
        _draw_systematically(rng_key, sampling.n_draws, rates, counts)
    else:  # Selection sampling, in which every subset is equally likely.
        for i in range(row_count):
            counts[i] = random_below(rng_key, i, row_count - i) < remaining_count
            remaining_count -= counts[i]


cdef inline void _draw_by_rejection(
    uint64_t rng_key, Py_ssize_t draw_count, const uint32_t[::1] rates, uint32_t[::1] counts
) noexcept nogil:
    """Sample with replacement, which takes max(rates) / mean(rates) trials per draw on average."""
    cdef uint64_t bits, row, trial = 0, row_count = counts.shape[0]
    cdef bint is_accepted
    while draw_count > 0:
        bits = random_uint64(rng_key, trial)
        row = (bits >> 32) * row_count >> 32
        is_accepted = (bits & ((1 << RATE_BITS) - 1)) < rates[row]
        counts[row] += is_accepted
        draw_count -= is_accepted
        trial += 1


cdef inline void _draw_systematically(
    uint64_t rng_key, Py_ssize_t draw_count, const uint32_t[::1] rates, uint32_t[::1] counts
) noexcept nogil:
    """Sample without replacement, at equal intervals of the cumulative rate over a random order of the rows.

    Until the last loop, the low 31 bits of `counts` hold the row order, and the high bit marks the selected rows.
    """
    cdef uint32_t row, selected_bit = 1U << 31
    cdef uint64_t total_rate = 0, cumulative_rate = 0
    cdef Py_ssize_t i, row_count = counts.shape[0]
    for i in range(row_count):
        counts[i] = i
        total_rate += rates[i]
    for i in range(row_count):
        shuffle_next(<int*>&counts[0], row_count, i, rng_key)
    cdef uint64_t interval = total_rate // <uint64_t>max(1, draw_count)
    cdef uint64_t next_point = <uint64_t>(random_uniform(rng_key, row_count) * interval)
    for i in range(row_count):
        row = counts[i] & ~selected_bit
        cumulative_rate += rates[row]
        if next_point < cumulative_rate and draw_count > 0:
            counts[row] |= selected_bit
            next_point += interval
            draw_count -= 1
    for i in range(row_count):
        counts[i] >>= 31
