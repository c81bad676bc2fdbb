from libc.stdint cimport int32_t, uint32_t

from treecore._core.runtime.memory cimport Arena
from treecore._core.split.criteria cimport CriterionKind, NodeStats


cdef class Targets:
    cdef CriterionKind kind
    cdef Py_ssize_t row_count
    cdef int value_count  # the number of classes or numeric targets
    cdef int max_output_count  # an upper bound on NodeStats.output_count
    cdef int record_size  # the number of doubles in a row's record: its weight and statistics (see criteria.pxd)
    # These four point into `arrays`, and are NULL if absent.
    cdef const double* weights
    cdef const double* numeric_targets
    cdef const double* scales
    cdef const int32_t* classes
    cdef double* entropy_table
    cdef tuple arrays
    cdef Arena arena

    cdef int allocate_node_stats(self, NodeStats* node) except -1
    cdef bint has_distinct_targets(self, const uint32_t* matrix_rows, int row_count) noexcept nogil
    cdef bint compute_node_stats(
        self, const uint32_t* matrix_rows, const double* fractions, double* records, int start, int row_count,
        NodeStats* node,
    ) noexcept nogil
