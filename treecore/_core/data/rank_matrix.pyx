"""Encodes each value as its rank, in the fewest bytes that its feature needs. All trees of a forest share the ranks.

rank_matrix.pxd defines the terms rank, record and nonzero.
"""

from libc.stdint cimport INT32_MAX, uint64_t

from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL
from treecore._core.data.sorting cimport MISSING_RANK, rank_feature_values
from treecore._core.runtime.primitives cimport bit_length, ceil_divide
from treecore._core.runtime.thread_pool cimport choose_thread_count, parallel_for


cdef enum:
    MIN_VALUES_PER_THREAD = 4096
    BLOCK_BYTES = 1 << 15  # a block of records stays in L1 while each feature is written to it
    MIN_BLOCK_ROWS = 32
    MIN_ROWS_PER_NONZERO = 16  # a sparse matrix's feature with fewer rows per nonzero is stored as a dense feature
    PADDING_BYTES = 3  # the most that a 4-byte load or store can reach past the last rank


cdef class RankMatrix:
    """Stores the ranks twice: column-major for large nodes, and row-major for nodes whose rows fit in cache."""

    def __init__(self, FeatureMatrix source not None, int thread_count):
        cdef Py_ssize_t index, row_count = source.row_count
        thread_count = choose_thread_count(row_count * source.feature_count, MIN_VALUES_PER_THREAD, thread_count)
        cdef int sort_thread_count = min(thread_count, source.feature_count)
        self.source = source
        self.arena = Arena()
        self.sort_workspace = <double*>self.arena.allocate(3 * row_count * sort_thread_count, sizeof(double))
        self.features.resize(source.feature_count)
        self.columns.resize(source.feature_count)
        with nogil:
            parallel_for(_rank_feature_task, <void*>self, source.feature_count, sort_thread_count)
        self.arena = Arena()  # frees sort_workspace before the records are allocated

        for index in range(source.feature_count):
            self.features[index].record_offset = self.record_size
            self.record_size += self.features[index].rank_size
            if not self.features[index].nonzeros:
                self.dense_features.push_back(self.features[index])
        if self.dense_features.size() < self.features.size():
            self._build_sparse_rows()
        self.record_size += PADDING_BYTES
        self.records = <uint8_t*>self.arena.allocate(row_count, self.record_size)
        self.block_rows = max(MIN_BLOCK_ROWS, BLOCK_BYTES // self.record_size)
        with nogil:
            parallel_for(_fill_records_task, <void*>self, ceil_divide(row_count, self.block_rows), thread_count)

    cdef void _rank_feature(self, int index, int thread) noexcept nogil:
        cdef RankedFeature* feature = &self.features[index]
        cdef Py_ssize_t i, row_count = self.source.row_count
        cdef double* values = self.sort_workspace + 3 * row_count * thread
        cdef const RankedRow* sorted_rows = <RankedRow*>values  # the sort overwrites the values
        cdef int32_t* ranks = <int32_t*>(values + row_count)
        cdef int32_t rank_count = 0
        feature.category_count = self.source.columns[index].category_count
        cdef bint is_numeric = feature.category_count == NOT_CATEGORICAL
        if is_numeric and 0 <= self.source.get_nonzero_count(index) < row_count // MIN_ROWS_PER_NONZERO:
            self._rank_sparse_feature(index, values)
            return
        self.source.read_range(index, 0, row_count, values)
        if is_numeric:
            rank_feature_values(values, row_count, <uint64_t*>(values + row_count))
            for i in range(row_count):
                ranks[sorted_rows[i].row] = sorted_rows[i].rank
        else:
            for i in range(row_count):
                ranks[i] = <int32_t>values[i] if values[i] >= 0 else <int32_t>MISSING_RANK
        for i in range(row_count):
            rank_count = max(rank_count, ranks[i] + 1 if ranks[i] != MISSING_RANK else 1)

        cdef Py_ssize_t rank_size = ceil_divide(bit_length(rank_count), 8)
        self.columns[index].resize(row_count * rank_size + PADDING_BYTES)
        cdef uint8_t* column = self.columns[index].data()
        feature.column = column
        feature.rank_size = rank_size
        feature.missing_rank = INT32_MAX if rank_size == 4 else (1 << 8 * rank_size) - 1
        for i in range(row_count):  # each store writes 4 bytes, and the next one overwrites the excess
            memcpy(column + i * rank_size, &ranks[i], 4)

    cdef void _rank_sparse_feature(self, int index, double* values) noexcept nogil:
        """Rank the nonzeros together with a single zero. `values` is a workspace of 3 * row_count doubles."""
        cdef RankedFeature* feature = &self.features[index]
        cdef Py_ssize_t i, row_count = self.source.row_count, count = self.source.get_nonzero_count(index)
        cdef const RankedRow* sorted_rows = <RankedRow*>values  # its `row` fields are indices into `rows`
        cdef int32_t* rows = <int32_t*>(values + 2 * row_count)
        count = self.source.read_nonzeros(index, 0, count, rows, values)
        values[count] = 0
        rank_feature_values(values, count + 1, <uint64_t*>(values + row_count))
        self.columns[index].resize((count + 1) * sizeof(RankedRow))
        cdef RankedRow* nonzeros = <RankedRow*>self.columns[index].data()
        feature.nonzeros = nonzeros
        feature.missing_rank = MISSING_RANK
        for i in range(count + 1):
            if sorted_rows[i].row == count:
                feature.zero_rank = sorted_rows[i].rank
        for i in range(count + 1):
            if <int32_t>sorted_rows[i].rank != feature.zero_rank:  # rounding noise around 0 also has zero_rank
                nonzeros[feature.nonzero_count] = RankedRow(rows[sorted_rows[i].row], sorted_rows[i].rank)
                feature.nonzero_count += 1

    cdef void _build_sparse_rows(self):
        """Transpose the nonzeros of the sparse features to CSR format, with a counting sort."""
        cdef Py_ssize_t i, row_count = self.source.row_count
        cdef RankedFeature feature
        cdef int64_t* offsets = <int64_t*>self.arena.allocate_zeros(row_count + 1, sizeof(int64_t))
        for feature in self.features:
            for i in range(feature.nonzero_count):
                offsets[feature.nonzeros[i].row] += 1
        for i in range(row_count):
            offsets[i + 1] += offsets[i]
        cdef NonzeroRank* nonzeros = <NonzeroRank*>self.arena.allocate(offsets[row_count], sizeof(NonzeroRank))
        for index in range(self.source.feature_count):  # offsets[row] decreases from the row's end to its start
            feature = self.features[index]
            for i in range(feature.nonzero_count):
                offsets[feature.nonzeros[i].row] -= 1
                nonzeros[offsets[feature.nonzeros[i].row]] = NonzeroRank(index, feature.nonzeros[i].rank)
        self.sparse_rows = SparseRankRows(offsets, nonzeros)

    cdef void _fill_records(self, Py_ssize_t block) noexcept nogil:
        cdef Py_ssize_t start = block * self.block_rows, stop = min(start + self.block_rows, self.source.row_count)
        cdef Py_ssize_t row, record_size = self.record_size
        cdef uint8_t* records = self.records
        cdef RankedFeature feature
        for feature in self.dense_features:  # each store writes 4 bytes, and the next feature overwrites the excess
            for row in range(start, stop):
                memcpy(records + row * record_size + feature.record_offset, feature.column + row * feature.rank_size, 4)


cdef void _rank_feature_task(void* matrix, Py_ssize_t feature, int thread) noexcept nogil:
    (<RankMatrix>matrix)._rank_feature(feature, thread)


cdef void _fill_records_task(void* matrix, Py_ssize_t block, int thread) noexcept nogil:
    (<RankMatrix>matrix)._fill_records(block)
