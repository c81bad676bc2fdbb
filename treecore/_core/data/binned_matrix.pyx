"""Encodes each value as its bin, stored twice: row-major for building histograms, and column-major for partitioning.

binned_matrix.pxd defines the terms record, byte feature, wide feature, group, slot, accumulator and nonzero.
"""

import numpy as np

from libc.stdint cimport INT32_MAX
from libc.string cimport memset
from libcpp.algorithm cimport copy_n, fill_n

from treecore._core.data.bin_lookup cimport (
    bin_numeric_values, build_lookup_table, choose_cell_count, get_padded_edge_count, set_missing_bins,
)
from treecore._core.data.feature_groups cimport assign_record_bytes, count_used_bins
from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL
from treecore._core.data.quantized_gradients cimport MAX_PACKED_ROWS
from treecore._core.data.sparse_bins cimport collect_nonzeros, find_most_frequent_bin, transpose_nonzeros
from treecore._core.runtime.memory cimport CACHE_LINE_BYTES
from treecore._core.runtime.primitives cimport bit_length, ceil_divide
from treecore._core.runtime.thread_pool cimport choose_thread_count, parallel_for
from treecore._core.runtime.views cimport get_data_pointer


cdef enum:
    MIN_VALUES_PER_THREAD = 8192
    RECORD_BLOCK_ROWS = 256  # a block of records stays in L1 while each feature is written to it
    # A feature's histogram is built faster from its nonzeros if nonzero_count < row_count // MIN_ROWS_PER_NONZERO,
    # provided that at least MIN_SPARSE_FEATURES features meet this condition.
    MIN_ROWS_PER_NONZERO = 8
    MIN_SPARSE_FEATURES = 8
    # With more rows per nonzero than this, a sparse matrix's feature takes less memory as nonzeros than as a column.
    MIN_ROWS_PER_NONZERO_WITHOUT_COLUMN = 16
    # Growing one tree adds each slot to a histogram about this many times, and each nonzero to a slot about once. So
    # slots for sparse features save time only if there are at least this many nonzeros per slot.
    MIN_NONZEROS_PER_SLOT = 32
    MAX_SPARSE_SLOTS = 1 << 17  # 1 MB of packed accumulators for each thread


cdef class BinnedMatrix:
    """The bin of each value of a FeatureMatrix.

    Parameters
    ----------
    source : FeatureMatrix
        The values to bin.
    edges : list of ndarray
        The bin edges of each feature, as find_bin_edges returns them.
    min_category_rows : int
        Categories with fewer rows share one bin.
    thread_count : int
        The maximum number of threads.
    frequent_categories : dict, optional
        Used if `source` is a partition of a larger dataset. It maps the index of each categorical feature to a boolean
        mask of the categories that have at least `min_category_rows` rows in the entire dataset.
    """

    def __init__(
        self, FeatureMatrix source not None, edges, Py_ssize_t min_category_rows, int thread_count,
        frequent_categories=None,
    ):
        self.source = source
        self.row_count, self.feature_count = source.row_count, source.feature_count
        self.min_category_rows = max(1, min_category_rows)
        self.thread_count = thread_count
        self.arena = Arena()
        self._define_bins(edges, frequent_categories or {})
        self._build_columns()
        self._select_sparse_features()
        self._build_records()
        if self.sparse_features.size():
            self._build_nonzeros()

    cdef void _define_bins(self, edges, frequent_categories):
        """Set up each feature's mapping from values to bins, and its range in the histogram."""
        cdef Arena arena = self.arena
        cdef double* padded_edges = <double*>arena.allocate(3 * sum(map(len, edges)) + len(edges), sizeof(double))
        cdef uint32_t* cell_starts = <uint32_t*>arena.allocate(sum([choose_cell_count(len(e)) for e in edges]), 4)
        cdef const double[::1] feature_edges
        cdef BinnedFeature* feature
        cdef Py_ssize_t index, category, edge_count, cell_count, category_count, categorical_count = 0
        self.features.resize(self.feature_count)
        for index in range(self.feature_count):
            feature = &self.features[index]
            category_count = self.source.columns[index].category_count
            if category_count == NOT_CATEGORICAL:
                feature_edges = edges[index]
                edge_count = feature_edges.shape[0]
                cell_count = choose_cell_count(edge_count) if _needs_column(self.source, index) else 1
                copy_n(<double*>get_data_pointer(feature_edges), edge_count, padded_edges)
                feature.bin_count = edge_count + 2
                feature.lookup = build_lookup_table(padded_edges, edge_count, cell_starts, cell_count)
                padded_edges += get_padded_edge_count(feature.lookup, edge_count)
                cell_starts += cell_count
                continue
            feature.is_categorical = True
            categorical_count += 1
            feature.category_to_bin = <int32_t*>arena.allocate_zeros(2 * category_count + 1, sizeof(int32_t))
            feature.bin_to_category = feature.category_to_bin + category_count + 1
            if index in frequent_categories:
                feature.is_frequent = <uint8_t*>arena.allocate_zeros(category_count, 1)
                for category in np.flatnonzero(np.reshape(frequent_categories[index], category_count)):
                    feature.is_frequent[category] = True
            if category_count > MAX_BYTE_BINS:
                feature.large_bins = <int32_t*>arena.allocate(self.row_count // MAX_PACKED_ROWS + 2, sizeof(int32_t))
        if categorical_count:
            self._run_tasks(_assign_category_bins_task, self.feature_count, self.row_count * categorical_count)
        for index in range(self.feature_count):
            feature = &self.features[index]
            feature.first_bin = self.bin_count
            self.bin_count += feature.bin_count
            self.max_bin_count = max(self.max_bin_count, feature.bin_count)
            if feature.is_categorical:
                self.max_category_count = max(self.max_category_count, feature.bin_count - 1)
        if self.bin_count > INT32_MAX:
            raise ValueError(f"X needs {self.bin_count:,} bins, but the limit is 2**31 - 1. Decrease max_bins.")
        self.histogram_size = self.bin_count + ceil_divide(self.feature_count, 4)

    cdef void _build_columns(self):
        """Bin each feature that needs a column. `dense_features` lists them until _select_sparse_features runs."""
        cdef Py_ssize_t index, total_size = 0
        for index in range(self.feature_count):
            if _needs_column(self.source, index):
                self.features[index].nonzero_count = self.row_count  # until the most frequent bin is known
                self.dense_features.push_back(index)
                total_size += _get_column_size(&self.features[index], self.row_count)
            else:
                self.features[index].nonzero_count = self.source.get_nonzero_count(index)
        cdef char* column = <char*>self.arena.allocate(total_size, 1)
        for index in self.dense_features:
            self.features[index].column = column
            column += _get_column_size(&self.features[index], self.row_count)
        self.has_all_columns = <int>self.dense_features.size() == self.feature_count
        self._run_tasks(_fill_columns_task, ceil_divide(self.row_count, READ_BLOCK_ROWS), total_size)

    cdef void _select_sparse_features(self):
        cdef Py_ssize_t index, sparse_count = 0, nonzero_limit = self.row_count // MIN_ROWS_PER_NONZERO
        cdef Py_ssize_t column_count = self.dense_features.size()
        cdef BinnedFeature* feature
        # The scan is vectorized, so it costs about 1/16 as much per value as the other tasks.
        self._run_tasks(_summarize_column_task, column_count, self.row_count * column_count // 16)
        for index in range(self.feature_count):
            sparse_count += self.features[index].nonzero_count < nonzero_limit
        self.dense_features.clear()
        for index in range(self.feature_count):
            feature = &self.features[index]
            if not feature.column or (feature.nonzero_count < nonzero_limit and sparse_count >= MIN_SPARSE_FEATURES):
                self.sparse_features.push_back(index)
            else:
                feature.nonzero_count = 0
                self.dense_features.push_back(index)

    cdef void _build_records(self):
        """Assign each dense feature its record offset and its slots, and then fill the records."""
        cdef BinnedFeature* feature
        assign_record_bytes(self)
        self.wide_offset = 4 * ceil_divide(self.record_byte_count, 4)
        self.first_wide_slot = self.slot_count
        for index in self.dense_features:
            feature = &self.features[index]
            if feature.bin_count > MAX_BYTE_BINS:
                feature.record_offset = self.wide_offset + 4 * self.wide_feature_count
                feature.first_slot = self.slot_count
                self.wide_feature_count += 1
                self.slot_count += feature.bin_count
        self.record_size = _pad_record_size(self.wide_offset + 4 * self.wide_feature_count)
        self.records = <uint8_t*>self.arena.allocate(self.row_count, self.record_size)
        cdef Py_ssize_t block_count = ceil_divide(self.row_count, RECORD_BLOCK_ROWS)
        self._run_tasks(_fill_records_task, block_count, self.row_count * self.dense_features.size())

    cdef void _build_nonzeros(self):
        """Store the nonzeros of the sparse features by column and by row, and choose how they are summed."""
        cdef Py_ssize_t count = 0
        for index in self.sparse_features:
            count += self.features[index].nonzero_count
        cdef int32_t* rows = <int32_t*>self.arena.allocate(count, sizeof(int32_t))
        cdef uint32_t* bins = <uint32_t*>self.arena.allocate(count, sizeof(uint32_t))
        for index in self.sparse_features:
            self.features[index].nonzero_rows, self.features[index].nonzero_bins = rows, bins
            rows, bins = rows + self.features[index].nonzero_count, bins + self.features[index].nonzero_count
        self._run_tasks(_collect_nonzeros_task, self.sparse_features.size(), count)
        self.nonzeros_by_row = <NonzeroBin*>self.arena.allocate(count, sizeof(NonzeroBin))
        self.row_starts = <int64_t*>self.arena.allocate_zeros(self.row_count + 1, sizeof(int64_t))
        self.has_nonzeros = <uint8_t*>self.arena.allocate(self.row_count, 1)
        self._run_tasks(_transpose_task, choose_thread_count(count, MIN_VALUES_PER_THREAD, self.thread_count), count)
        self.density = <double>count / self.row_count / self.sparse_features.size()
        cdef bint has_few_bins = self.bin_count <= min(count // MIN_NONZEROS_PER_SLOT, MAX_SPARSE_SLOTS)
        self.accumulates_sparse = self.has_all_columns or has_few_bins
        self.sums_sparse_separately = not self.accumulates_sparse
        self.first_sparse_slot = self.slot_count
        if self.accumulates_sparse:
            self.slot_count += self.bin_count
            for index in self.sparse_features:
                self.features[index].first_slot = self.first_sparse_slot + self.features[index].first_bin

    cdef void _run_tasks(self, TaskFunction task, Py_ssize_t task_count, Py_ssize_t value_count):
        """Run the tasks on as many threads as `value_count`, the total amount of work, justifies."""
        cdef int thread_count = choose_thread_count(value_count, MIN_VALUES_PER_THREAD, self.thread_count)
        self.task_count = task_count
        with nogil:
            parallel_for(task, <void*>self, task_count, thread_count)

    cdef void _assign_category_bins(self, int index) noexcept nogil:
        """Count the rows of each category, and give each frequent category its own bin."""
        cdef BinnedFeature* feature = &self.features[index]
        # The counts temporarily use category_to_bin. counts[category_count] is for missing and unknown values.
        cdef int32_t* counts = feature.category_to_bin
        cdef const uint8_t* is_frequent = feature.is_frequent
        cdef int frequent_count = 0, category_count = self.source.columns[index].category_count
        cdef double[READ_BLOCK_ROWS] codes
        cdef Py_ssize_t block, i, count
        for block in range(ceil_divide(self.row_count, READ_BLOCK_ROWS)):
            count = min(READ_BLOCK_ROWS, self.row_count - block * READ_BLOCK_ROWS)
            self.source.read_range(index, block * READ_BLOCK_ROWS, count, codes)
            for i in range(count):
                counts[<int>codes[i] if codes[i] >= 0 else category_count] += 1
        for category in range(category_count):
            if is_frequent[category] != 0 if is_frequent else counts[category] >= self.min_category_rows:
                feature.bin_to_category[frequent_count] = category
                if counts[category] > MAX_PACKED_ROWS:
                    _add_large_bin(feature, frequent_count)
                frequent_count += 1
        fill_n(feature.category_to_bin, category_count, frequent_count)
        for bin in range(frequent_count):
            feature.category_to_bin[feature.bin_to_category[bin]] = bin
        feature.bin_count = frequent_count + 2
        _add_large_bin(feature, frequent_count)  # rare categories
        _add_large_bin(feature, frequent_count + 1)  # missing values

    cdef void _fill_columns(self, Py_ssize_t start) noexcept nogil:
        cdef double[READ_BLOCK_ROWS] values
        cdef uint32_t[READ_BLOCK_ROWS] bins
        cdef BinnedFeature feature
        cdef int index, i, count = min(READ_BLOCK_ROWS, self.row_count - start)
        for index in self.dense_features:
            feature = self.features[index]
            self.source.read_range(index, start, count, values)
            if feature.is_categorical:
                for i in range(count):
                    bins[i] = feature.category_to_bin[<int>values[i]] if values[i] >= 0 else feature.bin_count - 2
                set_missing_bins(feature.bin_count - 1, values, count, bins)
            else:
                bin_numeric_values(feature.lookup, feature.bin_count - 1, values, count, bins)
            if feature.bin_count <= MAX_BYTE_BINS:
                for i in range(count):
                    (<uint8_t*>feature.column)[start + i] = bins[i]
            else:
                copy_n(&bins[0], count, <uint32_t*>feature.column + start)

    cdef void _fill_records(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t row, stop = min(start + RECORD_BLOCK_ROWS, self.row_count), record_size = self.record_size
        cdef BinnedFeature feature
        cdef uint32_t slot_offset
        memset(self.records + start * record_size, 0, (stop - start) * record_size)
        for index in self.dense_features:
            feature = self.features[index]
            out = self.records + feature.record_offset
            if feature.codes_by_bin:
                for row in range(start, stop):
                    out[row * record_size] += (<uint8_t*>feature.column)[row] * feature.code_stride
            elif feature.bin_count <= MAX_BYTE_BINS:
                for row in range(start, stop):
                    out[row * record_size] = (<uint8_t*>feature.column)[row]
            else:
                slot_offset = feature.first_slot - self.first_wide_slot
                for row in range(start, stop):
                    (<uint32_t*>(out + row * record_size))[0] = slot_offset + (<uint32_t*>feature.column)[row]

    def read_column(self, int index):
        """Return the bin of each row for the feature `index`."""
        cdef BinnedFeature feature = self.features[self.source.check_feature(index)]
        if feature.nonzero_rows:
            bins = np.full(self.row_count, feature.most_frequent_bin, np.uint32)
            for i in range(feature.nonzero_count):
                bins[feature.nonzero_rows[i]] = feature.nonzero_bins[i]
            return bins
        if feature.bin_count <= MAX_BYTE_BINS:
            return np.array(<uint8_t[:self.row_count]><uint8_t*>feature.column)
        return np.array(<uint32_t[:self.row_count]><uint32_t*>feature.column)


cdef void _assign_category_bins_task(void* matrix, Py_ssize_t index, int thread) noexcept nogil:
    if (<BinnedMatrix>matrix).features[index].is_categorical:
        (<BinnedMatrix>matrix)._assign_category_bins(index)


cdef void _fill_columns_task(void* matrix, Py_ssize_t block, int thread) noexcept nogil:
    (<BinnedMatrix>matrix)._fill_columns(block * READ_BLOCK_ROWS)


cdef void _summarize_column_task(void* matrix, Py_ssize_t task, int thread) noexcept nogil:
    cdef int index = (<BinnedMatrix>matrix).dense_features[task]
    find_most_frequent_bin(<BinnedMatrix>matrix, index)
    count_used_bins(&(<BinnedMatrix>matrix).features[index], (<BinnedMatrix>matrix).row_count)


cdef void _fill_records_task(void* matrix, Py_ssize_t block, int thread) noexcept nogil:
    (<BinnedMatrix>matrix)._fill_records(block * RECORD_BLOCK_ROWS)


cdef void _collect_nonzeros_task(void* matrix, Py_ssize_t task, int thread) noexcept nogil:
    collect_nonzeros(<BinnedMatrix>matrix, (<BinnedMatrix>matrix).sparse_features[task])


cdef void _transpose_task(void* matrix, Py_ssize_t task, int thread) noexcept nogil:
    cdef Py_ssize_t row_count = (<BinnedMatrix>matrix).row_count, task_count = (<BinnedMatrix>matrix).task_count
    transpose_nonzeros(<BinnedMatrix>matrix, row_count * task // task_count, row_count * (task + 1) // task_count)


cdef inline bint _needs_column(FeatureMatrix source, int feature) noexcept:
    """Return False for a numeric feature of a sparse matrix whose nonzeros take less memory than a column."""
    return (source.columns[feature].category_count != NOT_CATEGORICAL
            or not 0 <= source.get_nonzero_count(feature) < source.row_count // MIN_ROWS_PER_NONZERO_WITHOUT_COLUMN)


cdef inline Py_ssize_t _get_column_size(const BinnedFeature* feature, Py_ssize_t row_count) noexcept:
    """Return the size of the feature's column in bytes, padded to a multiple of 4."""
    return 4 * (ceil_divide(row_count, 4) if feature.bin_count <= MAX_BYTE_BINS else row_count)


cdef inline void _add_large_bin(BinnedFeature* feature, int bin) noexcept nogil:
    if feature.large_bins:
        feature.large_bins[feature.large_bin_count] = bin
        feature.large_bin_count += 1


cdef Py_ssize_t _pad_record_size(Py_ssize_t size) noexcept:
    """Round `size` up to a power of two or a multiple of a cache line, so that a record spans the fewest lines."""
    if size < CACHE_LINE_BYTES:
        return 1 << bit_length(max(1, size) - 1)
    return CACHE_LINE_BYTES * ceil_divide(size, CACHE_LINE_BYTES)
