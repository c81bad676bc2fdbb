# Builds a node's histograms for a batch of features in one pass over its samples, and computes their prefix sums.
#
# Histograms are indexed [plane, feature in the batch, bin], and each element is a StatPair packed into a uint64_t.
# A StatPair is two int32 sums: a weight and a weighted target, or the weights of two classes.
# A *plane* is the histogram of one StatPair, so there is one for each numeric target or for each two classes.
#
# If min_samples_leaf > 1, the samples are counted too. The counts are *packed* into the unused high bits of
# StatPair.first if they fit. Otherwise, a plane of counts follows the planes of statistics.

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy

from treecore._core.data.counting cimport VECTOR_LANES
from treecore._core.forest.node_bins cimport MAX_BATCH_SIZE, NodeBins
from treecore._core.forest.quantized_targets cimport QuantizedTargets, Sample, StatPair
from treecore._core.runtime.primitives cimport bit_length
from treecore._core.runtime.views cimport view_int32s


cdef struct BatchHistograms:
    uint64_t* data  # (plane_count + has_count_plane, MAX_BATCH_SIZE, histogram_size)
    Py_ssize_t histogram_size
    int plane_count  # The number of planes, excluding the plane of counts.
    bint has_count_plane
    int count_shift  # The position of the packed counts in StatPair.first, or 0 if there are none.


cdef struct PrefixPlanes:  # The layout of one feature's prefix sums, which are indexed [plane, bin].
    Py_ssize_t bin_count
    int plane_count  # Planes [0, plane_count) hold the statistics.
    int weight_plane  # The plane that holds the weight of all samples.
    int count_plane  # The plane of sample counts. It equals weight_plane if min_samples_leaf is 1.


cdef extern from "views.h" nogil:
    const Sample[::1] view_samples "treecore_borrow_view"(const Sample*, Py_ssize_t) noexcept
    StatPair[:, ::1] view_prefix_sums "treecore_borrow_matrix"(StatPair*, Py_ssize_t, Py_ssize_t) noexcept
    uint64_t[:, :, ::1] _view_planes "treecore_make_slice<__Pyx_memviewslice>"(
        uint64_t* data, Py_ssize_t plane_count, Py_ssize_t feature_count, Py_ssize_t bin_count
    ) noexcept


cdef inline uint64_t[:, :, ::1] view_histograms(BatchHistograms layout) noexcept nogil:
    cdef Py_ssize_t plane_count = layout.plane_count + layout.has_count_plane
    return _view_planes(layout.data, plane_count, MAX_BATCH_SIZE, layout.histogram_size)


cdef inline BatchHistograms choose_layout(
    const QuantizedTargets* quantized, int max_bin_count, bint needs_counts
) noexcept nogil:
    """Return the layout of the node's histograms, without their `data`."""
    # One cache line of padding keeps the same bin of different histograms out of the same cache set.
    cdef BatchHistograms layout = BatchHistograms(
        NULL, max_bin_count + VECTOR_LANES, quantized.plane_count, needs_counts, 0
    )
    cdef int count_shift = 32 - bit_length(quantized.sample_count)
    cdef uint32_t weight = 0
    if needs_counts and not quantized.is_label_the_plane:
        for i in range(quantized.sample_count):
            weight += quantized.samples[i].stats.first
        if weight >> count_shift == 0:
            layout.has_count_plane, layout.count_shift = False, count_shift
    return layout


cdef inline void build_histograms(
    const QuantizedTargets* quantized, NodeBins** batch, int batch_size, BatchHistograms layout
) noexcept nogil:
    """Add the node's samples to the histograms of `batch`. Constant flags compile to a separate loop for each case."""
    cdef Py_ssize_t plane, count = quantized.sample_count
    cdef const Sample[::1] samples = view_samples(
        quantized.samples, count if quantized.is_label_the_plane else count * layout.plane_count
    )
    cdef uint64_t[:, :, ::1] histograms = view_histograms(layout)
    cdef uint64_t count_unit = <uint64_t>1 << layout.count_shift
    if quantized.is_label_the_plane and layout.has_count_plane:
        _add_samples(samples, 0, batch, batch_size, count, histograms, True, True, 0)
    elif quantized.is_label_the_plane:
        _add_samples(samples, 0, batch, batch_size, count, histograms, True, False, 0)
    else:
        if layout.has_count_plane:
            _add_samples(samples, 0, batch, batch_size, count, histograms, False, True, 0)
        elif layout.count_shift:
            _add_samples(samples, 0, batch, batch_size, count, histograms, False, False, count_unit)
        for plane in range(layout.has_count_plane or layout.count_shift != 0, layout.plane_count):
            _add_samples(samples, plane, batch, batch_size, count, histograms, False, False, 0)


cdef inline void _add_samples(
    const Sample[::1] samples,  # IN: (planes, count), flattened
    Py_ssize_t plane, NodeBins** batch, int batch_size, Py_ssize_t count,
    uint64_t[:, :, ::1] histograms,  # OUT
    bint uses_labels, bint has_count_plane, uint64_t count_unit,
) noexcept nogil:
    """Add the samples of `plane` to that plane, or to the plane Sample.label if `uses_labels` is set.

    In that case Sample.label is a plane index, not a class index. `count_unit` is a packed count of one, or 0.
    """
    cdef Py_ssize_t i, start = plane * count
    # IN: bins_j[i] is the bin of samples[start + i] for feature j. Separate views each keep their base in a register.
    cdef const int32_t[::1] bins_0 = view_int32s(batch[0].bins, count), bins_1 = view_int32s(batch[1].bins, count)
    cdef const int32_t[::1] bins_2 = view_int32s(batch[2].bins, count), bins_3 = view_int32s(batch[3].bins, count)
    cdef uint64_t stats
    # One addition updates both halves of a StatPair: `first` is non-negative and stays below 2**32, so it never
    # carries into `second`. Repeated scalar additions to one bin have a shorter latency than vector additions.
    for i in range(count):  # The compiler moves the tests of batch_size out of the loop.
        memcpy(&stats, &samples[start + i].stats, sizeof(StatPair))
        stats += count_unit
        if uses_labels:
            plane = samples[start + i].label
        _add_to_bin(histograms, plane, 0, bins_0[i], stats, has_count_plane)
        if batch_size > 1:
            _add_to_bin(histograms, plane, 1, bins_1[i], stats, has_count_plane)
        if batch_size > 2:
            _add_to_bin(histograms, plane, 2, bins_2[i], stats, has_count_plane)
        if batch_size > 3:
            _add_to_bin(histograms, plane, 3, bins_3[i], stats, has_count_plane)


cdef inline void _add_to_bin(
    uint64_t[:, :, ::1] histograms, Py_ssize_t plane, int feature, int bin_index, uint64_t stats, bint has_count_plane
) noexcept nogil:
    histograms[plane, feature, bin_index] += stats
    if has_count_plane:
        histograms[histograms.shape[0] - 1, feature, bin_index] += 1


cdef inline PrefixPlanes compute_prefix_sums(
    BatchHistograms layout,  # IN, OUT: the histograms of `feature` are reset to 0
    int feature, int32_t class_mask,
    StatPair[:, ::1] prefix_sums,  # OUT: (layout.plane_count + 2, bin count of the feature)
) noexcept nogil:
    """Set prefix_sums[plane, b] to the sum of the bins 0 to b, and return the indices of the planes."""
    cdef uint64_t[:, :, ::1] histograms = view_histograms(layout)
    cdef Py_ssize_t block, i, plane, start, bin_count = prefix_sums.shape[1], stored_count = histograms.shape[0]
    cdef int weight_plane = 0, plane_count = layout.plane_count
    cdef uint64_t total
    for plane in range(stored_count):
        total = 0
        for block in range(<Py_ssize_t>(<size_t>bin_count // VECTOR_LANES)):  # Blocks of a constant size are unrolled.
            start = block * VECTOR_LANES
            for i in range(VECTOR_LANES):
                total += histograms[plane, feature, start + i]
                memcpy(&prefix_sums[plane, start + i], &total, sizeof(StatPair))
            for i in range(VECTOR_LANES):
                histograms[plane, feature, start + i] = 0
    if layout.count_shift:
        _unpack_counts(prefix_sums, layout.count_shift, plane_count)
        return PrefixPlanes(bin_count, plane_count, 0, plane_count)
    if class_mask and plane_count > 1:  # A plane covers only two classes, so an extra plane holds the sum of all.
        weight_plane = stored_count
        _add_planes(prefix_sums, 0, 1, weight_plane)
        for plane in range(2, plane_count):
            _add_planes(prefix_sums, weight_plane, plane, weight_plane)
    cdef int count_plane = plane_count if stored_count > plane_count else weight_plane
    return PrefixPlanes(bin_count, plane_count, weight_plane, count_plane)


cdef inline void _unpack_counts(StatPair[:, ::1] sums, int count_shift, Py_ssize_t count_plane) noexcept nogil:
    """Move the packed counts from plane 0 to `count_plane`."""
    cdef uint64_t pair, count
    for i in range(sums.shape[1] & -VECTOR_LANES):
        memcpy(&pair, &sums[0, i], sizeof(StatPair))
        count = (pair & 0xFFFFFFFFu) >> count_shift
        pair -= count << count_shift
        memcpy(&sums[0, i], &pair, sizeof(StatPair))
        memcpy(&sums[count_plane, i], &count, sizeof(StatPair))


cdef inline void _add_planes(StatPair[:, ::1] sums, Py_ssize_t a, Py_ssize_t b, Py_ssize_t result) noexcept nogil:
    for i in range(sums.shape[1] & -VECTOR_LANES):  # The mask tells the compiler that no scalar remainder exists.
        sums[result, i] = StatPair(sums[a, i].first + sums[b, i].first, sums[a, i].second + sums[b, i].second)


cdef inline void move_missing_left(StatPair[:, ::1] sums, PrefixPlanes planes) noexcept nogil:
    """Add the last bin, which holds the missing values, to all prefix sums before it."""
    cdef Py_ssize_t i, plane, last = planes.bin_count - 1
    cdef int32_t first, second
    for plane in range(max(planes.plane_count - 1, planes.weight_plane, planes.count_plane) + 1):
        first = sums[plane, last].first - sums[plane, last - 1].first
        second = sums[plane, last].second - sums[plane, last - 1].second
        for i in range(last):
            sums[plane, i] = StatPair(sums[plane, i].first + first, sums[plane, i].second + second)
