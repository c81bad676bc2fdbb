"""Computes the row hashes and value frequencies with which validation splitters detect duplicate rows.

Zeros add nothing to either result. So a sparse feature takes time proportional to its nonzero count, and its results
are bitwise identical to those of its dense form.
"""

import numpy as np

from libc.stdint cimport int32_t, uint64_t

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.runtime.portable_math cimport portable_log2
from treecore._core.runtime.primitives cimport ceil_divide, double_to_bits
from treecore._core.runtime.random cimport random_uint64
from treecore._core.runtime.thread_pool cimport parallel_for


cdef enum:
    BUCKET_COUNT = 1 << 16  # hash buckets for one feature's value counts: 256 KB, which fits in L2
    BLOCK_ROWS = 1 << 10  # a block of a row-major matrix stays in cache while each of its features is read


def hash_rows(FeatureMatrix matrix not None, int thread_count):
    """Return a uint64 for each row that is equal for rows with equal feature values, missing values included."""
    cdef _RowScanner scanner = _RowScanner(matrix)
    scanner.hashes = np.zeros(matrix.row_count, np.uint64)
    with nogil:
        parallel_for(_hash_dense_task, <void*>scanner, ceil_divide(matrix.row_count, BLOCK_ROWS), thread_count)
        if matrix.has_sparse:
            parallel_for(_hash_sparse_task, <void*>scanner, matrix.feature_count, 1)  # serial: tasks share `hashes`
    return scanner.hashes.base


def sum_log_frequencies(FeatureMatrix matrix not None):
    """Return, for each row, the sum over features of log2 of the fraction of rows that have the row's value."""
    cdef _RowScanner scanner = _RowScanner(matrix)
    scanner.log_frequencies = np.zeros(matrix.row_count)
    scanner.bucket_counts = np.zeros(BUCKET_COUNT, np.int32)
    with nogil:
        parallel_for(_add_log_frequencies_task, <void*>scanner, matrix.feature_count, 1)
    return scanner.log_frequencies.base + scanner.zero_row_log_frequency


cdef inline uint64_t _hash_value(int feature, double value) noexcept nogil:
    """Return the hash of one value. All NaN payloads have the same hash, and zero of either sign has the hash 0."""
    cdef uint64_t bits = double_to_bits(value) if value == value else 1
    return random_uint64(random_uint64(0, feature), bits ^ (bits >> 32)) if value != 0 else 0


cdef class _RowScanner:
    cdef FeatureMatrix matrix
    cdef int32_t[::1] rows  # the nonzeros of the current feature
    cdef double[::1] values
    cdef uint64_t[::1] hashes
    cdef int32_t[::1] bucket_counts  # all zero between features
    cdef double[::1] log_frequencies  # each row's log frequency minus that of a row of zeros
    cdef double zero_row_log_frequency

    def __init__(self, FeatureMatrix matrix):
        capacity = max(matrix.row_count, max([matrix.get_nonzero_count(i) for i in range(matrix.feature_count)]))
        self.matrix = matrix
        self.rows, self.values = np.empty(capacity, np.int32), np.empty(capacity)

    cdef Py_ssize_t read_nonzeros(self, int feature) noexcept nogil:
        """Fill `rows` and `values` with the nonzeros of a dense or sparse feature, and return their number."""
        cdef Py_ssize_t row, nonzero_count = 0, stored_count = self.matrix.get_nonzero_count(feature)
        if stored_count >= 0:
            return self.matrix.read_nonzeros(feature, 0, stored_count, &self.rows[0], &self.values[0])
        self.matrix.read_range(feature, 0, self.matrix.row_count, &self.values[0])
        for row in range(self.matrix.row_count):
            self.rows[nonzero_count] = row
            self.values[nonzero_count] = self.values[row]
            nonzero_count += self.values[row] != 0
        return nonzero_count

    cdef void hash_dense_block(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t row, stop = min(start + BLOCK_ROWS, self.matrix.row_count)
        cdef int feature
        for feature in range(self.matrix.feature_count):
            if self.matrix.get_nonzero_count(feature) < 0:
                self.matrix.read_range(feature, start, stop - start, &self.values[start])
                for row in range(start, stop):
                    self.hashes[row] += _hash_value(feature, self.values[row])

    cdef void hash_sparse_feature(self, int feature) noexcept nogil:
        if self.matrix.get_nonzero_count(feature) >= 0:
            for i in range(self.read_nonzeros(feature)):
                self.hashes[self.rows[i]] += _hash_value(feature, self.values[i])

    cdef void add_log_frequencies(self, int feature) noexcept nogil:
        cdef Py_ssize_t nonzero_count = self.read_nonzeros(feature)
        cdef double zero_count = max(1, self.matrix.row_count - nonzero_count)
        self.zero_row_log_frequency += portable_log2(zero_count / self.matrix.row_count)
        for i in range(nonzero_count):  # replaces each value with its bucket index
            self.values[i] = _hash_value(feature, self.values[i]) % BUCKET_COUNT
            self.bucket_counts[<int>self.values[i]] += 1
        for i in range(nonzero_count):
            self.log_frequencies[self.rows[i]] += portable_log2(self.bucket_counts[<int>self.values[i]] / zero_count)
        for i in range(nonzero_count):
            self.bucket_counts[<int>self.values[i]] = 0


cdef void _hash_dense_task(void* scanner, Py_ssize_t block, int thread) noexcept nogil:
    (<_RowScanner>scanner).hash_dense_block(block * BLOCK_ROWS)


cdef void _hash_sparse_task(void* scanner, Py_ssize_t feature, int thread) noexcept nogil:
    (<_RowScanner>scanner).hash_sparse_feature(feature)


cdef void _add_log_frequencies_task(void* scanner, Py_ssize_t feature, int thread) noexcept nogil:
    (<_RowScanner>scanner).add_log_frequencies(feature)
