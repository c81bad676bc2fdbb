# Gradients and hessians quantized to integers, so that histogram sums are exact in any order and under subtraction.
#
# Each value is multiplied by a power of two and rounded stochastically, without bias. A row is then stored as a
# HistogramBin or, where the precision suffices, as one *packed word*, which takes one instruction to add:
#
#     | gradient, signed: 26 bits | hessian: 25 bits | row count: 13 bits |
#
# A word sums up to MAX_PACKED_ROWS rows, which leaves 12 bits each for the gradient and the hessian of one row. If all
# hessians are 1, the gradient takes the bits of the hessian too.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from treecore._core.runtime.portable_math cimport (
    compute_power_of_two_scale, get_magnitude_bits, int64_to_double, round_to_int64,
)
from treecore._core.runtime.primitives cimport bit_length, bits_to_double
from treecore._core.runtime.random cimport random_uint32


cdef enum:
    PACKED_COUNT_BITS = 13
    MAX_PACKED_ROWS = (1 << PACKED_COUNT_BITS) - 1
    PACKED_VALUE_BITS = 12  # the width of one row's gradient or hessian
    PACKED_GRADIENT_ONLY_BITS = 37  # the width of one row's gradient if all hessians are 1
    MAX_SUM_BITS = 51  # the widest integer that int64_to_double converts in vector registers
    # Rows are not packed if a typical value would keep fewer bits than this. That happens with heavy-tailed gradients,
    # uneven sample weights and well-separated classes.
    MIN_TYPICAL_VALUE_BITS = 4
    # If row_count < MIN_ROWS_TO_PACK and row_count * feature_count < MIN_CELLS_TO_PACK, full precision is fast enough.
    MIN_ROWS_TO_PACK = 1 << 14
    MIN_CELLS_TO_PACK = 1 << 17


cdef struct HistogramBin:
    int64_t gradient
    uint64_t hessian_and_count  # The row count is in the low QuantizationScales.count_bits bits.


ctypedef fused QuantizedSum:
    uint64_t  # a packed word
    HistogramBin


cdef struct MagnitudeStats:  # statistics of an array with one value per row
    int64_t max_magnitude  # the largest get_magnitude_bits of any value
    int64_t exponent_sum  # The sum of the biased exponents gives the geometric mean.


cdef struct QuantizationScales:
    double gradient
    double hessian
    int count_bits
    bint is_packed
    # The layout of a packed word. If all hessians are 1, the hessian field is the row count.
    int gradient_shift
    int hessian_shift
    int unpacked_hessian_shift  # the shift from the hessian field to its position in HistogramBin.hessian_and_count
    uint64_t hessian_mask


cdef inline QuantizationScales choose_scales(
    MagnitudeStats gradients, const MagnitudeStats* hessians, int64_t row_count, int64_t feature_count,
    double l2_per_row,
) noexcept nogil:
    """Choose the scales and the storage format for one tree.

    `hessians` is NULL if all hessians are 1. `l2_per_row` is l2_regularization / min_samples_leaf.
    """
    cdef QuantizationScales scales
    scales.count_bits = scales.unpacked_hessian_shift = bit_length(row_count)
    cdef int gradient_bits = MAX_SUM_BITS - scales.count_bits
    cdef int hessian_bits = min(MAX_SUM_BITS, 64 - scales.count_bits) - scales.count_bits
    cdef bint is_large = row_count >= MIN_ROWS_TO_PACK or row_count * feature_count >= MIN_CELLS_TO_PACK
    scales.is_packed = not hessians or (is_large and _can_pack(gradients, hessians[0], row_count, l2_per_row))
    if hessians:
        if scales.is_packed:
            gradient_bits, hessian_bits = PACKED_VALUE_BITS, min(hessian_bits, PACKED_VALUE_BITS)
        scales.hessian_shift, scales.gradient_shift = PACKED_COUNT_BITS, 2 * PACKED_COUNT_BITS + PACKED_VALUE_BITS
    else:
        gradient_bits = min(gradient_bits, PACKED_GRADIENT_ONLY_BITS)
        scales.hessian_shift, scales.gradient_shift = 0, PACKED_COUNT_BITS
        scales.unpacked_hessian_shift += hessian_bits
    scales.hessian_mask = (<uint64_t>1 << (scales.gradient_shift - scales.hessian_shift)) - 1
    scales.gradient = compute_power_of_two_scale(bits_to_double(gradients.max_magnitude), gradient_bits)
    scales.hessian = compute_power_of_two_scale(bits_to_double(hessians.max_magnitude) if hessians else 1, hessian_bits)
    return scales


cdef inline bint _can_pack(
    MagnitudeStats gradients, MagnitudeStats hessians, int64_t row_count, double l2_per_row
) noexcept nogil:
    """Return whether a typical row keeps MIN_TYPICAL_VALUE_BITS bits in a packed word.

    Precision that is lost because hessians are smaller than `l2_per_row` is tolerated. Such rows affect a leaf value
    only if the leaf has many of them, and then their rounding errors cancel.
    """
    cdef int64_t l2_magnitude = min(get_magnitude_bits(l2_per_row), hessians.max_magnitude)
    cdef int64_t tolerated_bits = max(0, _sum_exponent_deficits(l2_magnitude, hessians, row_count))
    cdef int64_t lost_bits = max(
        _sum_exponent_deficits(gradients.max_magnitude, gradients, row_count),
        _sum_exponent_deficits(hessians.max_magnitude, hessians, row_count),
    )
    return lost_bits - tolerated_bits <= (PACKED_VALUE_BITS - MIN_TYPICAL_VALUE_BITS) * row_count


cdef inline int64_t _sum_exponent_deficits(int64_t magnitude, MagnitudeStats stats, int64_t row_count) noexcept nogil:
    """Return the sum, over all rows, of the exponent of `magnitude` minus the exponent of the row's value."""
    return (magnitude >> 52) * row_count - stats.exponent_sum


cdef inline MagnitudeStats compute_magnitude_stats(const double* values, Py_ssize_t count) noexcept nogil:
    cdef int64_t max_magnitude = 0, exponent_sum = 0
    for i in range(count):
        max_magnitude = max(max_magnitude, get_magnitude_bits(values[i]))
        exponent_sum += <uint64_t>get_magnitude_bits(values[i]) >> 52
    return MagnitudeStats(max_magnitude, exponent_sum)


cdef inline void merge_magnitude_stats(MagnitudeStats* total, MagnitudeStats part) noexcept nogil:
    total.max_magnitude = max(total.max_magnitude, part.max_magnitude)
    total.exponent_sum += part.exponent_sum


cdef inline void quantize_gradients(
    const double[::1] gradients,  # IN
    const double[::1] hessians,  # IN, None if all are 1
    int start, int stop, QuantizationScales scales, uint32_t rng_key,
    uint64_t[::1] words,  # OUT if scales.is_packed
    HistogramBin[::1] bins,  # OUT otherwise
) noexcept nogil:
    """Quantize the rows in [start, stop). All arrays have shape (row_count,)."""
    # Each case has its own loop, because a branch inside the loop would prevent vectorization.
    if hessians is None:
        for row in range(start, stop):
            words[row] = _pack_bin(_quantize_row(gradients[row], 0, scales, random_uint32(rng_key, row), 0), scales)
    elif scales.is_packed:
        for row in range(start, stop):
            value = _quantize_row(gradients[row], hessians[row], scales, random_uint32(rng_key, row), PACKED_COUNT_BITS)
            words[row] = _pack_bin(value, scales)
    else:
        for row in range(start, stop):
            bins[row] = _quantize_row(
                gradients[row], hessians[row], scales, random_uint32(rng_key, row), scales.count_bits
            )


cdef inline HistogramBin _quantize_row(
    double gradient, double hessian, QuantizationScales scales, uint32_t random_bits, int count_bits
) noexcept nogil:
    """Scale both values, add uniform noise in (-0.5, 0.5) and round. A scaled value that is an integer is exact."""
    gradient = gradient * scales.gradient + (<int>(random_bits & 0xFFFF) - 32767.5) * (1 / 65536.)
    hessian = hessian * scales.hessian + (<int>(random_bits >> 16) - 32767.5) * (1 / 65536.)
    return HistogramBin(round_to_int64(gradient), (<uint64_t>round_to_int64(hessian) << count_bits) + 1)


cdef inline uint64_t _pack_bin(HistogramBin value, QuantizationScales scales) noexcept nogil:
    return (<uint64_t>value.gradient << scales.gradient_shift) + value.hessian_and_count


cdef inline HistogramBin unpack_word(uint64_t word, QuantizationScales scales) noexcept nogil:
    cdef uint64_t sign = <uint64_t>1 << 63  # AVX2 has no signed 64-bit shift, so the gradient is shifted with a bias.
    return HistogramBin(
        <int64_t>(((word ^ sign) >> scales.gradient_shift) - (sign >> scales.gradient_shift)),
        (_get_hessian_field(word, scales) << scales.unpacked_hessian_shift) + (word & MAX_PACKED_ROWS),
    )


cdef inline uint64_t _get_hessian_field(uint64_t word, QuantizationScales scales) noexcept nogil:
    return word >> scales.hessian_shift & scales.hessian_mask


cdef inline HistogramBin convert_to_bin(QuantizedSum sums, QuantizationScales scales) noexcept nogil:
    if QuantizedSum is HistogramBin:
        return sums
    else:
        return unpack_word(sums, scales)


cdef inline int64_t read_hessian(QuantizedSum sums, QuantizationScales scales) noexcept nogil:
    """Return the hessian sum of convert_to_bin(sums, scales), in fewer instructions."""
    if QuantizedSum is HistogramBin:
        return sums.hessian_and_count >> scales.count_bits
    else:
        return _get_hessian_field(sums, scales) << (scales.unpacked_hessian_shift - scales.count_bits)


cdef inline int64_t read_row_count(QuantizedSum sums, QuantizationScales scales) noexcept nogil:
    if QuantizedSum is HistogramBin:
        return get_row_count(sums, scales.count_bits)
    else:
        return sums & MAX_PACKED_ROWS


cdef inline QuantizedSum add_sums(QuantizedSum a, QuantizedSum b) noexcept nogil:
    if QuantizedSum is HistogramBin:
        return add_bins(a, b)
    else:
        return a + b


cdef inline HistogramBin add_bins(HistogramBin a, HistogramBin b) noexcept nogil:
    return HistogramBin(a.gradient + b.gradient, a.hessian_and_count + b.hessian_and_count)


cdef inline HistogramBin subtract_bins(HistogramBin a, HistogramBin b) noexcept nogil:
    return HistogramBin(a.gradient - b.gradient, a.hessian_and_count - b.hessian_and_count)


cdef inline int64_t get_row_count(HistogramBin sums, int count_bits) noexcept nogil:
    return sums.hessian_and_count & ((<uint64_t>1 << count_bits) - 1)


cdef inline double get_gradient(HistogramBin sums) noexcept nogil:
    return int64_to_double(sums.gradient)


cdef inline double get_hessian(HistogramBin sums, int count_bits) noexcept nogil:
    return int64_to_double(sums.hessian_and_count >> count_bits)
