from treecore._core.histogram.histogram_builder cimport HistogramBuilder
from treecore._core.split.histogram_view cimport HistogramView


cdef class DataParallelBuilder(HistogramBuilder):
    cdef object reducer

    cdef void fill_most_frequent_bins(self, int node, HistogramView histogram) noexcept nogil
    cdef int reserve_nodes(self, Py_ssize_t node_count) except -1 nogil
