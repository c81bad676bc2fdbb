# Bins a node's samples over the node's own range of a feature's ranks, so that resolution increases as nodes shrink.
#
# A value's *rank* is its index among the feature's sorted distinct values. A stored rank takes 1 to 4 bytes, so it is
# loaded as an *unmasked* int32 and then masked with missing_rank (see data/rank_matrix.pxd).
#
# Loops run over multiples of VECTOR_LANES samples. The padding after the last sample repeats the first sample's rank.

from libc.stdint cimport INT32_MAX, int32_t, uint8_t

from treecore._core.data.counting cimport MAX_INT32_KEYS, VECTOR_LANES, count_smaller_keys, round_up_to_lanes
from treecore._core.data.rank_matrix cimport load_unmasked
from treecore._core.forest.quantized_targets cimport Sample


cdef enum:
    MAX_BINS = 256
    MAX_BATCH_SIZE = 4  # Features processed in one pass over the samples. More would not fit the registers.
    MAX_PAIRWISE_COUNT = MAX_INT32_KEYS  # Up to this many keys, comparing all pairs costs no more than coarse binning.


cdef struct NodeBins:  # The binning of one feature in one node.
    int feature
    const uint8_t* source  # The rank of row r is at source + r * stride.
    Py_ssize_t stride
    int32_t* ranks  # (padded sample count,)
    int32_t* bins  # (padded sample count,)
    int32_t missing_rank  # The rank of a missing value, which is also the mask for the bytes of a rank.
    int32_t min_rank
    int32_t max_rank  # The highest rank except missing_rank. Ranks outside [min_rank, max_rank] are clipped.
    float bins_per_rank  # 1 if no bin contains two distinct values, and below 1 for *coarse* bins.
    bint has_missing  # Whether any value is missing. Missing values go to the last bin.
    int bin_count  # The bin count is a multiple of VECTOR_LANES.
    float gain_factor  # The factor that multiplies the feature's gains (see split/category_discount.pxd).


cdef inline void gather_ranks(
    const Sample* samples, Py_ssize_t sample_count, NodeBins** batch, int batch_size
) noexcept nogil:
    """Load the unmasked ranks of each feature in `batch`. A constant batch size lets the compiler unroll the loop."""
    if batch_size == 4:
        _gather_unrolled(samples, sample_count, batch, 4)
    elif batch_size == 3:
        _gather_unrolled(samples, sample_count, batch, 3)
    elif batch_size == 2:
        _gather_unrolled(samples, sample_count, batch, 2)
    else:
        _gather_unrolled(samples, sample_count, batch, 1)


cdef inline void _gather_unrolled(
    const Sample* samples, Py_ssize_t sample_count, NodeBins** batch, int batch_size
) noexcept nogil:
    cdef (const uint8_t*)[MAX_BATCH_SIZE] sources
    cdef Py_ssize_t[MAX_BATCH_SIZE] strides
    cdef (int32_t*)[MAX_BATCH_SIZE] ranks
    cdef Py_ssize_t i, j, row
    cdef int32_t first_rank
    cdef bint has_equal_strides = True
    for j in range(batch_size):
        sources[j], strides[j], ranks[j] = batch[j].source, batch[j].stride, batch[j].ranks
        first_rank = load_unmasked(sources[j] + samples[0].row * strides[j])
        for i in range(VECTOR_LANES):
            ranks[j][round_up_to_lanes(sample_count) - VECTOR_LANES + i] = first_rank
        has_equal_strides &= strides[j] == strides[0]
    for i in range(sample_count):  # The compiler moves the test of has_equal_strides out of the loop.
        row = samples[i].row
        if has_equal_strides:  # Row-major ranks have equal strides. One offset then serves all features.
            for j in range(batch_size):
                ranks[j][i] = load_unmasked(sources[j] + row * strides[0])
        else:
            for j in range(batch_size):
                ranks[j][i] = load_unmasked(sources[j] + row * strides[j])


cdef inline bint find_rank_range(NodeBins* node_bins, Py_ssize_t sample_count) noexcept nogil:
    """Mask the ranks and set min_rank, max_rank and has_missing. Return False if the feature is constant."""
    cdef int32_t* ranks = node_bins.ranks
    cdef int32_t rank, missing_rank = node_bins.missing_rank, min_rank = INT32_MAX, max_rank = 0
    for i in range(round_up_to_lanes(sample_count)):
        ranks[i] = rank = ranks[i] & missing_rank
        min_rank, max_rank = min(min_rank, rank), max(max_rank, rank)
    if min_rank == max_rank:
        return False
    node_bins.has_missing = max_rank == missing_rank
    if node_bins.has_missing:
        max_rank = 0
        for i in range(round_up_to_lanes(sample_count)):
            max_rank = max(max_rank, ranks[i] & -(ranks[i] != missing_rank))
    node_bins.min_rank, node_bins.max_rank = min_rank, max_rank
    return True


cdef inline void assign_bins(NodeBins* node_bins, Py_ssize_t sample_count, int max_bin_count) noexcept nogil:
    """Give each rank its own bin if there are few ranks or few samples. Otherwise use equal-width ranges of ranks."""
    cdef int32_t* ranks = node_bins.ranks
    cdef int32_t* bins = node_bins.bins
    cdef int32_t min_rank = node_bins.min_rank, max_rank = node_bins.max_rank, rank_count = max_rank - min_rank + 1
    cdef float scale
    if sample_count <= MAX_PAIRWISE_COUNT and rank_count + node_bins.has_missing > round_up_to_lanes(sample_count):
        node_bins.bin_count, node_bins.bins_per_rank = round_up_to_lanes(sample_count), 1
        count_smaller_keys(ranks, sample_count, bins)
    elif rank_count + node_bins.has_missing <= max_bin_count:
        node_bins.bin_count, node_bins.bins_per_rank = round_up_to_lanes(rank_count + node_bins.has_missing), 1
        for i in range(round_up_to_lanes(sample_count)):
            bins[i] = max(min(ranks[i], max_rank), min_rank) - min_rank
    else:
        scale = (max_bin_count - node_bins.has_missing - <float>0.01) / rank_count  # 0.01 absorbs rounding errors.
        for i in range(round_up_to_lanes(sample_count)):
            bins[i] = <int32_t>((max(min(ranks[i], max_rank), min_rank) - min_rank) * scale)
        node_bins.bin_count, node_bins.bins_per_rank = max_bin_count, scale
    _assign_missing_bin(node_bins, sample_count)


cdef inline void narrow_rank_range(NodeBins* node_bins, int start_bin, int stop_bin) noexcept nogil:
    """Restrict the rank range to that of the bins [start_bin, stop_bin), plus one rank on each side."""
    cdef double origin = node_bins.min_rank, bins_per_rank = node_bins.bins_per_rank
    node_bins.max_rank = <int32_t>min(<double>node_bins.max_rank, origin + stop_bin / bins_per_rank + 1)
    node_bins.min_rank = <int32_t>max(origin, origin + start_bin / bins_per_rank - 1)


cdef inline void assign_two_bins(NodeBins* node_bins, Py_ssize_t sample_count, int32_t last_left_rank) noexcept nogil:
    """Assign bin 0 to ranks up to `last_left_rank` and bin 1 to the others, for the one threshold of an extra-tree."""
    cdef const int32_t* ranks = node_bins.ranks
    cdef int32_t* bins = node_bins.bins
    node_bins.bin_count, node_bins.bins_per_rank = VECTOR_LANES, 1
    for i in range(round_up_to_lanes(sample_count)):
        bins[i] = ranks[i] > last_left_rank
    _assign_missing_bin(node_bins, sample_count)


cdef inline void _assign_missing_bin(NodeBins* node_bins, Py_ssize_t sample_count) noexcept nogil:
    cdef const int32_t* ranks = node_bins.ranks
    cdef int32_t* bins = node_bins.bins
    cdef int32_t missing_rank = node_bins.missing_rank, missing_bin = node_bins.bin_count - 1
    if node_bins.has_missing:
        for i in range(round_up_to_lanes(sample_count)):
            bins[i] = missing_bin if ranks[i] == missing_rank else bins[i]
