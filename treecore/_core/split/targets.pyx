"""The targets and weights of a tree, and the per-node statistics that the exact scans read.

Each node centers, scales and quantizes its own targets. So neither the scale of the targets and weights nor an outlier
in another node reduces the precision of a node's statistics. criteria.pxd defines statistics and records.
"""

from libc.stdint cimport INT32_MAX

from treecore._core.runtime.views cimport view_int32s, view_matrix, view_uint32s
from treecore._core.split.classification_stats cimport compute_classification_stats
from treecore._core.split.criteria cimport ABSOLUTE_ERROR, ENTROPY, GINI, POISSON, SQUARED_ERROR, fill_entropy_table
from treecore._core.split.regression_stats cimport compute_regression_stats
from treecore._core.split.row_weights cimport load_weights

_CRITERIA = {
    "gini": GINI,
    "entropy": ENTROPY,
    "squared_error": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR,
    "poisson": POISSON,
}


cdef class Targets:
    """The training targets, sample weights and criterion of a tree. The arrays come from a validated Dataset.

    Parameters
    ----------
    y : ndarray
        Non-negative class codes (int32, shape (rows,)) or finite numeric targets (float64, shape (rows, targets)).
    weights : ndarray of shape (rows,) or None
        Positive sample weights.
    criterion : {"gini", "entropy", "squared_error", "absolute_error", "poisson"}
        The impurity criterion.
    scales : ndarray of shape (targets,), optional
        Positive factors that multiply the targets in impurities and gains, but not in node values.
    """

    def __init__(self, y, const double[::1] weights, criterion, const double[::1] scales=None):
        cdef const double[:, ::1] numeric_targets
        cdef const int32_t[::1] classes
        self.kind = _CRITERIA[criterion]
        self.row_count = len(y)
        self.arrays = (y, weights, scales)
        self.arena = Arena()
        if weights is not None:
            self.weights = &weights[0]
        if self.kind in (GINI, ENTROPY):
            classes = y
            self.classes = &classes[0]
            self.value_count = int(y.max()) + 1
            self.record_size = 2
            if weights is None:
                self.entropy_table = <double*>self.arena.allocate(self.row_count + 1, sizeof(double))
                fill_entropy_table(self.kind, self.row_count, self.entropy_table)
        else:
            numeric_targets = y
            self.numeric_targets = &numeric_targets[0, 0]
            self.value_count = numeric_targets.shape[1]
            self.record_size = 1 + self.value_count
        if scales is not None:
            self.scales = &scales[0]
        if self.kind == ABSOLUTE_ERROR and 3 * (self.row_count + 1) * self.value_count > INT32_MAX:
            raise ValueError(
                f"y has {y.size} values, but criterion='absolute_error' supports at most 700 million. "
                "Use fewer rows or targets."
            )
        self.max_output_count = self.value_count * (self.row_count + 1 if self.kind == ABSOLUTE_ERROR else 1)

    cdef int allocate_node_stats(self, NodeStats* node) except -1:
        node.totals = <double*>self.arena.allocate_zeros(self.max_output_count, 2 * sizeof(double))
        node.values = <double*>self.arena.allocate(self.value_count, sizeof(double))
        node.outputs = <int32_t*>self.arena.allocate(self.value_count + 1, sizeof(int32_t))
        node.is_interruptible = True
        if self.kind == ABSOLUTE_ERROR:
            node.distinct_values = <double*>self.arena.allocate_zeros(self.max_output_count + 1, sizeof(double))
            node.sort_buffer = <double*>self.arena.allocate(self.row_count, 3 * sizeof(double))
        return 0

    cdef bint has_distinct_targets(self, const uint32_t* matrix_rows, int row_count) noexcept nogil:
        """Return whether the targets of matrix_rows[:row_count] vary. This usually returns at the second row."""
        cdef const double* y = self.numeric_targets
        cdef Py_ssize_t i, k, target_count = self.value_count
        for i in range(1, row_count):
            if y:
                for k in range(target_count):
                    if y[matrix_rows[i] * target_count + k] != y[matrix_rows[0] * target_count + k]:
                        return True
            elif self.classes[matrix_rows[i]] != self.classes[matrix_rows[0]]:
                return True
        return False

    cdef bint compute_node_stats(
        self, const uint32_t* matrix_rows, const double* fractions, double* records, int start, int row_count,
        NodeStats* node,
    ) noexcept nogil:
        """Fill `node` and the records of rows [start, start + row_count), and return whether their targets vary."""
        node.kind = self.kind
        node.start, node.row_count = start, row_count
        node.records, node.fractions = records, fractions
        node.entropy_table = <double*>NULL if fractions else self.entropy_table
        node.impurity = 0
        records += <Py_ssize_t>start * self.record_size
        cdef const uint32_t[::1] node_rows = view_uint32s(matrix_rows + start, row_count)
        cdef double[:, ::1] node_records = view_matrix(records, row_count, self.record_size)
        cdef int max_weight_row = load_weights(
            self.weights, node_rows, fractions + start if fractions else NULL, node_records, node
        )
        if self.numeric_targets:
            return compute_regression_stats(
                view_matrix(self.numeric_targets, self.row_count, self.value_count), self.scales, node_rows,
                node_records, max_weight_row, node,
            )
        # The constant record size lets the compiler specialize the loops.
        return compute_classification_stats(
            view_int32s(self.classes, self.row_count), self.value_count, node_rows,
            view_matrix(records, row_count, 2), node,
        )
