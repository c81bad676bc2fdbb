"""The part of the histogram grower that reads rows: it partitions them, builds histograms and updates predictions.

The rows are divided into *shards*, which are ranges of consecutive rows. Each shard has its own row list, so threads
partition shards independently. Only exact sums and maxima leave a shard. The results are therefore the same for any
number of shards and threads, and the results of two matrices add up to those of their concatenation.

An *accumulator* holds one thread's partial histogram sums (accumulator.pxd). *Sampled* rows are those in the tree's
subsample.
"""

import numpy as np

from libc.math cimport isfinite
from libc.string cimport memset
from libcpp.algorithm cimport copy_n, rotate

from treecore._core.data.binned_matrix cimport MAX_BYTE_BINS, BinnedFeature
from treecore._core.data.counting cimport find_lower_bound
from treecore._core.data.quantized_gradients cimport (
    HistogramBin, choose_scales, compute_magnitude_stats, merge_magnitude_stats, quantize_gradients,
)
from treecore._core.histogram.accumulator cimport accumulate_rows, flush_accumulator
from treecore._core.histogram.data_partition cimport (
    ShuffleTable, add_leaf_value, append_root_rows, fill_shuffle_table, get_right_range, partition_rows, view_rows,
)
from treecore._core.runtime.exact_sums cimport (
    add_exact_sum, compute_exact_sum_scale, sum_integer_parts, sum_rows_exactly,
)
from treecore._core.runtime.memory cimport CACHE_LINE_BYTES
from treecore._core.runtime.primitives cimport bits_to_double, ceil_divide, force_load
from treecore._core.runtime.random cimport random_uint64
from treecore._core.runtime.thread_pool cimport choose_thread_count, parallel_for
from treecore._core.runtime.views cimport view_doubles, view_uint8s, view_uint32s
from treecore._core.split.histogram_view cimport clear_histogram, get_bins, get_words, slice_histogram


cdef extern from "<algorithm>" nogil:
    void inplace_merge "std::inplace_merge"(uint16_t* first, uint16_t* middle, uint16_t* last) noexcept


cdef extern from "views.h" nogil:
    RowRange[:, ::1] view_row_ranges "treecore_borrow_matrix"(RowRange*, Py_ssize_t, Py_ssize_t) noexcept


cdef enum:
    MAX_SHARD_ROWS = 1 << 15  # Row indices fit in 16 bits, and a shard's gradients and hessians fit in L2.
    MAX_SHARD_CELLS = 1 << 24  # The limit on shard_size * updates_per_row, which bounds the response time to Ctrl-C.
    SHARDS_PER_THREAD = 2
    ROW_LIST_PADDING = 256  # These entries keep the hardware prefetcher from reading another thread's list.
    # Work is measured in histogram updates, which take about one cycle each.
    MIN_WORK_PER_THREAD = 1 << 13

cdef uint8_t[2] IDENTITY_MAP = [False, True]
cdef ShuffleTable SHUFFLE_TABLE
fill_shuffle_table(&SHUFFLE_TABLE)


cdef class HistogramBuilder:
    """Tracks the node of each row while a tree grows, and computes sums over the rows of a node.

    The caller sets `gradients`, `hessians` and `raw` before each tree.

    Parameters
    ----------
    matrix : BinnedMatrix
    weights : ndarray of shape (row_count,) or None
    max_leaves, thread_count : int
    l2_per_row : float, default=0
        l2_regularization / min_samples_leaf, which affects the choice of quantization format.
    """

    def __init__(self, BinnedMatrix matrix not None, weights, int max_leaves, int thread_count, double l2_per_row=0):
        cdef Py_ssize_t size, row_count = matrix.row_count
        cdef Arena arena = Arena()
        self.arena = arena
        self.matrix = matrix
        self.weights = weights
        self.l2_per_row = l2_per_row
        self.subsample = 1
        self.segment_starts, self.segment_offsets = [0, row_count], [0]
        if weights is not None:
            self.weight_stats = compute_magnitude_stats(&self.weights[0], row_count)

        self.thread_count = choose_thread_count(row_count * matrix.feature_count, MIN_WORK_PER_THREAD, thread_count)
        self.updates_per_row = matrix.record_byte_count + matrix.wide_feature_count
        if matrix.accumulates_sparse:
            self.updates_per_row += matrix.row_starts[row_count] // row_count + 1
        size = ceil_divide(row_count, SHARDS_PER_THREAD * self.thread_count) if self.thread_count > 1 else row_count
        size = max(1, min(size, MAX_SHARD_ROWS, MAX_SHARD_CELLS // max(1, self.updates_per_row)))
        self.shard_size = CACHE_LINE_BYTES * ceil_divide(size, CACHE_LINE_BYTES)
        self.shard_count = ceil_divide(row_count, self.shard_size)

        size = row_count + self.shard_count * ROW_LIST_PADDING
        self.rows = view_rows(<uint16_t*>arena.allocate_zeros(size, sizeof(uint16_t)), size)
        self.allocate_row_ranges(2 * <Py_ssize_t>max_leaves - 1)
        self.quantized = HistogramView(arena.allocate(row_count, sizeof(HistogramBin)), row_count, False)
        self.workspaces = <BuilderWorkspace*>arena.allocate_zeros(self.thread_count, sizeof(BuilderWorkspace))
        for thread in range(self.thread_count):
            workspace = &self.workspaces[thread]
            workspace.accumulator.cursors = <int32_t*>arena.allocate_zeros(matrix.feature_count, sizeof(int32_t))
            workspace.accumulator.words = <uint64_t*>arena.allocate_zeros(matrix.slot_count, sizeof(uint64_t))
            workspace.accumulator.bins = <HistogramBin*>arena.allocate_zeros(matrix.slot_count, sizeof(HistogramBin))
            workspace.right_rows = <uint16_t*>arena.allocate(self.shard_size, sizeof(uint16_t))
            workspace.row_goes_left = <uint8_t*>arena.allocate(self.shard_size, 1)
            workspace.squares = <double*>arena.allocate(self.shard_size, sizeof(double))
            workspace.leaf_sums = <ExactSum*>arena.allocate(max_leaves, QUANTITY_COUNT * sizeof(ExactSum))

    cdef int allocate_row_ranges(self, Py_ssize_t node_count) except -1:
        cdef RowRange* data = <RowRange*>self.arena.allocate(node_count * self.shard_count, sizeof(RowRange))
        self.row_ranges = view_row_ranges(data, node_count, self.shard_count)
        return 0

    cdef int compute_stats(self, GradientStats* stats) except -1 nogil:
        """Measure the magnitudes of the gradients, hessians and weights, from which start_tree chooses the scales."""
        for thread in range(self.thread_count):
            memset(&self.workspaces[thread].stats, 0, sizeof(GradientStats))
        self._run_phase(COMPUTE_STATS, self.matrix.row_count * WORK_PER_ROW)
        stats[0] = GradientStats(self.matrix.row_count, MagnitudeStats(0, 0), MagnitudeStats(0, 0), self.weight_stats)
        for thread in range(self.thread_count):
            merge_magnitude_stats(&stats.gradients, self.workspaces[thread].stats.gradients)
            merge_magnitude_stats(&stats.hessians, self.workspaces[thread].stats.hessians)
        return 0

    cdef int allreduce_sum(self, void* data, Py_ssize_t byte_count) except -1 nogil:
        """Replace the 64-bit integers at `data` with their sums over all workers. With one worker, do nothing."""
        return 0

    cdef int start_tree(self, uint64_t tree_index, uint64_t rng_key, bint accumulate) except -1 nogil:
        """Quantize the gradients and sample the root's rows. If `accumulate`, add those rows to the accumulators."""
        cdef GradientStats stats
        self.compute_stats(&stats)
        if not isfinite(bits_to_double(max(stats.gradients.max_magnitude, stats.hessians.max_magnitude))):
            raise ValueError("The fit diverged: the gradients or hessians are not finite. Decrease learning_rate.")
        cdef const MagnitudeStats* hessians = &stats.hessians if self.hessians is not None else NULL
        cdef int64_t thread, square_sum = 0, count = stats.row_count
        cdef double max_gradient = bits_to_double(stats.gradients.max_magnitude)
        self.scales = choose_scales(stats.gradients, hessians, count, self.matrix.feature_count, self.l2_per_row)
        self.quantized.is_packed = self.scales.is_packed
        self.sum_scales[<int>GRADIENT] = compute_exact_sum_scale(max_gradient, count)
        self.sum_scales[<int>HESSIAN] = compute_exact_sum_scale(bits_to_double(stats.hessians.max_magnitude), count)
        self.sum_scales[<int>WEIGHT] = compute_exact_sum_scale(bits_to_double(stats.weights.max_magnitude), count)
        max_gradient *= self.scales.gradient
        self.square_scale = compute_exact_sum_scale(max_gradient * max_gradient, count)
        # Rounding does not depend on `rng_key`, so a fit without sampling gives the same model for every seed.
        self.rounding_key = random_uint64(1, tree_index)
        self.sampling_key = rng_key
        self.partition = RowPartition(NO_NODE, 0, 0, 0, NULL, 0 if accumulate else NO_NODE, 0)
        cdef Py_ssize_t row_count = self.matrix.row_count
        self._run_phase(START_TREE, self.estimate_work(row_count, row_count if accumulate else 0))
        for thread in range(self.thread_count):
            square_sum += self.workspaces[thread].square_sum
            self.workspaces[thread].square_sum = 0
        square_sum = max(0, square_sum)
        if self.sums_squares:
            self.allreduce_sum(&square_sum, sizeof(square_sum))
        self.square_sum = square_sum / self.square_scale.scale
        return 0

    cdef int partition_node(self, RowPartition partition, int thread) except -1 nogil:
        """Partition a node and accumulate a child in one pass, on ALL_THREADS or with the workspace of one `thread`.

        If `thread` is not ALL_THREADS, other threads may partition other nodes at the same time.
        """
        cdef Py_ssize_t shard
        if thread != ALL_THREADS:
            for shard in range(self.shard_count):
                self._partition_shard(shard, partition, thread)
            return 0
        self.partition = partition
        cdef Py_ssize_t work = self.estimate_work(
            0 if partition.parent == NO_NODE else partition.parent_row_count,
            0 if partition.accumulated_node == NO_NODE else partition.accumulated_row_count,
        )
        return self._run_phase(PARTITION_ROWS, work)

    cdef void merge_children(self, Py_ssize_t first_child, bint restore_row_order) noexcept nogil:
        """Make the sampled rows of two siblings contiguous again, and ascending if `restore_row_order`."""
        cdef uint16_t* rows = &self.rows[0]
        cdef RowRange left, right
        for shard in range(self.shard_count):
            left, right = self.row_ranges[first_child, shard], self.row_ranges[first_child + 1, shard]
            rotate(rows + left.sampled_stop, rows + right.start, rows + right.sampled_stop)
            if restore_row_order:
                sampled_stop = rows + left.sampled_stop + (right.sampled_stop - right.start)
                inplace_merge(rows + left.start, rows + left.sampled_stop, sampled_stop)

    cdef int renumber_nodes(self, vector[int]& nodes) except -1 nogil:
        """Give nodes[i] the index i, and discard all other nodes."""
        cdef vector[RowRange] row_ranges
        row_ranges.reserve(nodes.size() * self.shard_count)
        for node in nodes:
            for shard in range(self.shard_count):
                row_ranges.push_back(self.row_ranges[node, shard])
        copy_n(row_ranges.data(), row_ranges.size(), &self.row_ranges[0, 0])
        return 0

    cdef void flush_feature(self, int feature, HistogramView histogram, int thread) noexcept nogil:
        """Write the sums of `feature` from the accumulator of one `thread`, or of ALL_THREADS, to its `histogram`.

        Any thread may call this method. Call it once for every accumulated feature, and then call reset_accumulators.
        """
        clear_histogram(histogram)
        for i in range(self.thread_count):
            if thread in (i, ALL_THREADS):
                accumulator = &self.workspaces[i].accumulator
                flush_accumulator(accumulator, &self.matrix.features[feature], self.scales, histogram)

    cdef void flush_all_features(self, HistogramView histogram) noexcept nogil:
        for index in range(self.matrix.feature_count):
            feature = &self.matrix.features[index]
            self.flush_feature(index, slice_histogram(histogram, feature.first_bin, feature.bin_count), ALL_THREADS)
        self.reset_accumulators(ALL_THREADS)

    cdef void reset_accumulators(self, int thread) noexcept nogil:
        for i in range(self.thread_count):
            if thread in (i, ALL_THREADS):
                self.workspaces[i].accumulator.packed_row_count = 0
                self.workspaces[i].accumulator.has_bin_sums = False

    cdef const ExactSum* sum_leaves(self) except NULL nogil:
        """Return the sums over the sampled rows of `leaves`, of shape (leaf_count, QUANTITY_COUNT), in `sum_scales`."""
        cdef Py_ssize_t i, thread, sum_count = self.leaves.size() * QUANTITY_COUNT
        for thread in range(self.thread_count):
            memset(self.workspaces[thread].leaf_sums, 0, sum_count * sizeof(ExactSum))
        self._run_phase(SUM_LEAVES, self.matrix.row_count * WORK_PER_ROW)
        for thread in range(1, self.thread_count):
            for i in range(sum_count):
                add_exact_sum(&self.workspaces[0].leaf_sums[i], self.workspaces[thread].leaf_sums[i])
        self.allreduce_sum(self.workspaces[0].leaf_sums, sum_count * sizeof(ExactSum))
        return self.workspaces[0].leaf_sums

    cdef int add_leaf_values(self, const double[::1] node_values) except -1 nogil:
        """Add node_values[leaf] to the raw predictions of all rows of each leaf in `leaves`, sampled or not."""
        self.node_values = node_values
        return self._run_phase(ADD_LEAF_VALUES, self.matrix.row_count * WORK_PER_ROW)

    cdef int _run_phase(self, BuilderPhase phase, Py_ssize_t work) except -1 nogil:
        cdef int thread_count = choose_thread_count(work, MIN_WORK_PER_THREAD, self.thread_count)
        self.phase = phase
        return parallel_for(_run_task, <void*>self, self.shard_count, thread_count)

    cdef void _start_shard(self, Py_ssize_t shard, int start, int stop, BuilderWorkspace* workspace) noexcept nogil:
        cdef uint32_t offset, list_start = start + shard * ROW_LIST_PADDING
        cdef Py_ssize_t i = find_lower_bound(self.segment_starts.data(), 1, self.segment_starts.size(), start + 1) - 1
        cdef int segment_stop, segment_start = start
        self.row_ranges[0, shard] = RowRange(list_start, list_start, list_start + stop - start)
        while segment_start < stop:
            segment_stop = min(stop, self.segment_starts[i + 1])
            offset = self.segment_offsets[i]
            quantize_gradients(
                self.gradients, self.hessians, segment_start, segment_stop, self.scales, self.rounding_key + offset,
                get_words(self.quantized), get_bins(self.quantized),
            )
            append_root_rows(
                self.rows, &self.row_ranges[0, shard], segment_start - start, segment_stop - start,
                self.sampling_key + offset + start, self.subsample,
            )
            segment_start = segment_stop
            i += 1
        if self.sums_squares:
            _square_gradients(
                self.gradients, self.weights, start, stop, self.scales.gradient, self.category_weight,
                view_doubles(workspace.squares, stop - start),
            )
            workspace.square_sum += sum_integer_parts(workspace.squares, stop - start, self.square_scale)

    cdef void _partition_shard(self, Py_ssize_t shard, RowPartition partition, int thread) noexcept nogil:
        cdef Py_ssize_t start = shard * self.shard_size, stop = min(start + self.shard_size, self.matrix.row_count)
        cdef BuilderWorkspace* workspace = &self.workspaces[thread]
        if partition.parent != NO_NODE:
            node = self.row_ranges[partition.parent, shard]
            left = _partition_by_feature(
                self.rows, node, &self.matrix.features[partition.feature], <uint8_t*>partition.goes_left, start, stop,
                workspace,
            )
            self.row_ranges[partition.first_child, shard] = left
            self.row_ranges[partition.first_child + 1, shard] = get_right_range(node, left)
        if partition.accumulated_node != NO_NODE and self.updates_per_row:
            node = self.row_ranges[partition.accumulated_node, shard]
            accumulate_rows(
                &workspace.accumulator, self.matrix, self.scales, start,
                slice_histogram(self.quantized, start, stop - start), self.rows, node.start, node.sampled_stop,
            )

    def build_split_histograms(self, gradients, hessians, int feature, const uint8_t[::1] goes_left not None):
        """Split the root on `feature`, where `goes_left` holds 0 or 1 for each bin. Only tests call this method.

        It requires a matrix without sparse features, and max_leaves >= 2.

        Return the quantization scales, and the histograms of the root and its children: int64, shape (3, bin_count, 2).
        The first word of a bin is its quantized gradient sum. The second word has the row count in its low
        scales["count_bits"] bits, and the quantized hessian sum in the bits above them.
        """
        cdef Py_ssize_t node, row_count = self.matrix.row_count
        cdef int64_t[:, :, ::1] histograms = np.empty((3, self.matrix.bin_count, 2), np.int64)
        self.gradients, self.hessians = gradients, hessians
        with nogil:
            self.start_tree(0, 0, False)
            for node in range(3):
                parent = 0 if node == 1 else NO_NODE
                partition = RowPartition(parent, row_count, 1, feature, &goes_left[0], node, row_count)
                self.partition_node(partition, ALL_THREADS)
                self.flush_all_features(HistogramView(&histograms[node, 0, 0], self.matrix.bin_count, False))
        return self.scales, histograms.base


cdef void _run_task(void* builder, Py_ssize_t shard, int thread) noexcept nogil:
    _process_shard(<HistogramBuilder>builder, shard, thread)


cdef inline void _process_shard(HistogramBuilder builder, Py_ssize_t shard, int thread) noexcept nogil:
    """Run builder.phase on the rows of `shard`."""
    cdef BuilderWorkspace* workspace = &builder.workspaces[thread]
    cdef Py_ssize_t leaf, start = shard * builder.shard_size
    cdef Py_ssize_t stop = min(start + builder.shard_size, builder.matrix.row_count), count = stop - start
    cdef GradientStats* stats = &workspace.stats
    if builder.phase == PARTITION_ROWS:
        builder._partition_shard(shard, builder.partition, thread)
    elif builder.phase == COMPUTE_STATS:
        merge_magnitude_stats(&stats.gradients, compute_magnitude_stats(&builder.gradients[start], count))
        if builder.hessians is not None:
            merge_magnitude_stats(&stats.hessians, compute_magnitude_stats(&builder.hessians[start], count))
    elif builder.phase == START_TREE:
        builder._start_shard(shard, start, stop, workspace)
        builder._partition_shard(shard, builder.partition, thread)
    elif builder.phase == SUM_LEAVES:
        _sum_quantity(builder, GRADIENT, builder.gradients, shard, start, stop, workspace)
        _sum_quantity(builder, HESSIAN, builder.hessians, shard, start, stop, workspace)
        _sum_quantity(builder, WEIGHT, builder.weights, shard, start, stop, workspace)
    else:
        _load_into_cache(builder.raw, start, stop)
        for leaf in builder.leaves:
            node = builder.row_ranges[leaf, shard]
            add_leaf_value(
                view_doubles(&builder.raw[start], count), builder.rows, node.start, node.stop, builder.node_values[leaf]
            )


cdef inline void _square_gradients(
    const double[::1] gradients, const double[::1] weights, Py_ssize_t start, Py_ssize_t stop, double scale,
    double category_weight,
    double[::1] squares,  # OUT, (stop - start,)
) noexcept nogil:
    """Square the weighted gradients of the rows [start, stop) in quantized units, in which they cannot overflow.

    A row whose weight exceeds `category_weight` dominates its own category and adds little noise to any split, so its
    square is multiplied by category_weight / weight.
    """
    cdef Py_ssize_t row
    for row in range(start, stop):
        squares[row - start] = (gradients[row] * scale) * (gradients[row] * scale)
    if weights is not None:
        for row in range(start, stop):
            squares[row - start] *= min(1.0, category_weight / weights[row])


cdef inline RowRange _partition_by_feature(
    uint16_t[::1] rows, RowRange node, const BinnedFeature* feature, uint8_t* goes_left, Py_ssize_t start,
    Py_ssize_t stop, BuilderWorkspace* workspace,
) noexcept nogil:
    """Partition `node` in the shard with the matrix rows [start, stop), and return the range of the left child."""
    cdef Py_ssize_t i, count = stop - start, bin_count = feature.bin_count
    cdef uint16_t[::1] right_rows = view_rows(workspace.right_rows, count)
    cdef uint8_t* column = workspace.row_goes_left
    if feature.column and bin_count > MAX_BYTE_BINS:
        return partition_rows(
            rows, node, view_uint32s(<uint32_t*>feature.column + start, count), view_uint8s(goes_left, bin_count),
            right_rows, &SHUFFLE_TABLE,
        )
    if feature.column:
        column = <uint8_t*>feature.column + start
    else:  # The feature stores only its nonzeros, so build a column with two bins: 0 goes right and 1 goes left.
        memset(column, goes_left[feature.most_frequent_bin], count)
        i = find_lower_bound(feature.nonzero_rows, 1, feature.nonzero_count, start)
        while i < feature.nonzero_count and feature.nonzero_rows[i] < stop:
            column[feature.nonzero_rows[i] - start] = goes_left[feature.nonzero_bins[i]]
            i += 1
        goes_left, bin_count = IDENTITY_MAP, 2
    return partition_rows(
        rows, node, view_uint8s(column, count), view_uint8s(goes_left, bin_count), right_rows, &SHUFFLE_TABLE
    )


cdef inline void _sum_quantity(
    HistogramBuilder builder, Quantity quantity, const double[::1] values, Py_ssize_t shard, Py_ssize_t start,
    Py_ssize_t stop, BuilderWorkspace* workspace,
) noexcept nogil:
    """Add the `values` of the shard's sampled rows to the leaf sums in `workspace`. Do nothing if `values` is None."""
    cdef ExactSumScale scale = builder.sum_scales[<int>quantity]
    cdef size_t i
    if values is None:
        return
    _load_into_cache(values, start, stop)
    for i in range(builder.leaves.size()):
        node = builder.row_ranges[builder.leaves[i], shard]
        add_exact_sum(
            &workspace.leaf_sums[i * QUANTITY_COUNT + quantity],
            sum_rows_exactly(&values[start], &builder.rows[node.start], node.sampled_stop - node.start, scale),
        )


cdef inline void _load_into_cache(const double[::1] values, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Read values[start:stop] sequentially, which is faster than missing the cache leaf by leaf."""
    cdef Py_ssize_t line, values_per_line = CACHE_LINE_BYTES // sizeof(double)
    for line in range(ceil_divide(stop - start, values_per_line)):
        force_load(&values[start + line * values_per_line])
