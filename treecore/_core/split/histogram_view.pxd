# A view of consecutive histogram bins whose element type, packed word or HistogramBin, is chosen at run time.
# A *packed word* holds a bin's gradient sum, hessian sum and row count in 64 bits (data/quantized_gradients.pxd).
#
# A node with at most MAX_PACKED_ROWS rows stores its histogram as packed words, in half the cache space. The sums are
# the same in both formats. Loops read the bins through the typed memoryviews that get_words and get_bins return.

from libc.stdint cimport uint64_t
from libc.string cimport memset

from treecore._core.data.quantized_gradients cimport (
    HistogramBin, QuantizationScales, add_bins, subtract_bins, unpack_word,
)


cdef extern from "views.h" nogil:
    uint64_t[::1] view_sums "treecore_borrow_view"(uint64_t* data, Py_ssize_t count) noexcept
    HistogramBin[::1] view_sums "treecore_borrow_view"(HistogramBin* data, Py_ssize_t count) noexcept


cdef struct HistogramView:  # Also holds per-row quantized gradients, in which case bin_count is the row count.
    void* data  # NULL if there is no histogram
    int bin_count
    bint is_packed


cdef inline HistogramView make_null_histogram() noexcept nogil:
    return HistogramView(NULL, 0, False)


cdef inline Py_ssize_t _count_words(HistogramView histogram, Py_ssize_t bin_count) noexcept nogil:
    return bin_count if histogram.is_packed else 2 * bin_count


cdef inline uint64_t[::1] get_words(HistogramView histogram) noexcept nogil:
    """Return the storage as 64-bit words: one per bin if `histogram` is packed, and otherwise two."""
    return view_sums(<uint64_t*>histogram.data, _count_words(histogram, histogram.bin_count))


cdef inline HistogramBin[::1] get_bins(HistogramView histogram) noexcept nogil:
    """Return the bins of a histogram that is not packed."""
    return view_sums(<HistogramBin*>histogram.data, histogram.bin_count)


cdef inline HistogramBin read_bin(HistogramView histogram, Py_ssize_t index, QuantizationScales scales) noexcept nogil:
    if histogram.is_packed:
        return unpack_word((<uint64_t*>histogram.data)[index], scales)
    return (<HistogramBin*>histogram.data)[index]


cdef inline HistogramView slice_histogram(HistogramView histogram, Py_ssize_t start, int bin_count) noexcept nogil:
    return HistogramView(<uint64_t*>histogram.data + _count_words(histogram, start), bin_count, histogram.is_packed)


cdef inline void clear_histogram(HistogramView histogram) noexcept nogil:
    memset(histogram.data, 0, _count_words(histogram, histogram.bin_count) * sizeof(uint64_t))


cdef inline HistogramBin sum_bins(HistogramView histogram, QuantizationScales scales) noexcept nogil:
    cdef HistogramBin total = HistogramBin(0, 0)
    cdef Py_ssize_t i
    for i in range(histogram.bin_count):
        total = add_bins(total, read_bin(histogram, i, scales))
    return total


cdef inline void subtract_child(HistogramView parent, HistogramView child, QuantizationScales scales) noexcept nogil:
    """Subtract `child` from `parent` in place. If `parent` is packed, `child` must be packed too."""
    cdef uint64_t[::1] parent_words = get_words(parent), child_words = get_words(child)
    cdef HistogramBin[::1] parent_bins = get_bins(parent)
    cdef Py_ssize_t i
    if parent.is_packed:
        for i in range(parent.bin_count):
            parent_words[i] -= child_words[i]
    else:
        for i in range(parent.bin_count):
            parent_bins[i] = subtract_bins(parent_bins[i], read_bin(child, i, scales))


cdef inline HistogramView unpack_histogram(
    HistogramView histogram, QuantizationScales scales, HistogramBin* buffer
) noexcept nogil:
    """Return `histogram` itself if it is not packed, and otherwise an unpacked copy in `buffer`."""
    cdef Py_ssize_t i
    if not histogram.is_packed:
        return histogram
    for i in range(histogram.bin_count):
        buffer[i] = read_bin(histogram, i, scales)
    return HistogramView(buffer, histogram.bin_count, False)
