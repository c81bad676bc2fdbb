"""Permutation importance for one tree: the increase in its error when one feature is permuted across rows."""

import numpy as np

from libc.stdint cimport int32_t, uint64_t

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.random cimport random_below, random_uint64, shuffle_next
from treecore._core.runtime.thread_pool cimport TaskVector, parallel_for
from treecore._core.tree.nodes cimport LEAF, NO_BRANCH, Node, choose_branch
from treecore._core.tree.validated_tree cimport ValidatedTree


cdef enum:
    ROWS_PER_TASK = 256  # The tasks run on one thread, which checks for signals between them.


def draw_permutations(Py_ssize_t row_count, int feature_count, uint64_t rng_key):
    """Return (order, shifts), such that row i takes feature j from row `order[(i + shifts[j]) % row_count]`."""
    if not 0 < row_count <= 2**30:
        raise ValueError(f"row_count must be from 1 to 2**30, got {row_count}.")
    cdef int[::1] order = np.arange(row_count, dtype=np.intc), shifts = np.empty(feature_count, np.intc)
    for i in range(row_count):
        shuffle_next(&order[0], row_count, i, random_uint64(rng_key, 0))
    for feature in range(feature_count):
        shifts[feature] = random_below(random_uint64(rng_key, 1), feature, row_count)
    return order.base, shifts.base


def compute_error_increase(tree, FeatureMatrix matrix not None, y, int output_count, weights, uint64_t rng_key):
    """Return, for each feature, the increase in the weighted sum of squared errors when it is permuted.

    `y` holds targets of shape (row_count, output_count), or class indices of shape (row_count,). A row is traversed
    again only for the features on its path, and only from the node where the permuted value diverges from that path.
    """
    cdef _PermutationTask task = _PermutationTask(tree, matrix, y, output_count, weights, rng_key)
    with nogil:
        parallel_for(_run_block_task, <void*>task, ceil_divide(matrix.row_count, ROWS_PER_TASK), 1)
    return task.error_increases.base


cdef class _PermutationTask:
    cdef ValidatedTree tree
    cdef FeatureMatrix matrix
    cdef const double[:, ::1] y
    cdef const double[::1] weights
    cdef const int[::1] order, shifts
    cdef bint is_classification
    cdef TaskVector[const Node*] path
    # For each feature:
    cdef double[::1] error_increases
    cdef int32_t[::1] last_diverged_rows  # The last row whose path changed when the feature was permuted.
    cdef double[::1] permuted_values  # A cache of the permuted value of the row in cached_rows.
    cdef int32_t[::1] cached_rows

    def __init__(self, tree, FeatureMatrix matrix, y, int output_count, weights, uint64_t rng_key):
        self.tree = ValidatedTree(tree, matrix.feature_count, output_count)
        self.matrix = matrix
        self.is_classification = np.ndim(y) == 1
        self.y = np.ascontiguousarray(y, np.float64).reshape(matrix.row_count, 1 if np.ndim(y) == 1 else output_count)
        self.weights = np.ascontiguousarray(weights, np.float64).reshape(matrix.row_count)
        self.order, self.shifts = draw_permutations(matrix.row_count, matrix.feature_count, rng_key)
        self.error_increases = np.zeros(matrix.feature_count)
        self.permuted_values = np.empty(matrix.feature_count)
        self.last_diverged_rows, self.cached_rows = np.full((2, matrix.feature_count), -1, np.int32)

    cdef void add_row(self, int row) noexcept nogil:
        cdef const Node* node = self.tree.buffers.nodes
        cdef size_t i
        self.path.clear()
        while not self.path.size() or self.path.back() != node:
            self.path.push_back(node)
            node = self._find_child(node, self.matrix.read_value(node.feature, row)) if node.kind != LEAF else node
        cdef double error = self._compute_error(node, row)
        for i in range(self.path.size() - 1):
            node = self.path[i]
            if self.last_diverged_rows[node.feature] == row:
                continue
            child = self._find_child(node, self._get_permuted_value(node.feature, row))
            if child != self.path[i + 1]:
                self.last_diverged_rows[node.feature] = row
                child = self._find_leaf(child, row, node.feature)
                self.error_increases[node.feature] += self.weights[row] * (self._compute_error(child, row) - error)

    cdef inline double _get_permuted_value(self, int feature, int row) noexcept nogil:
        if self.cached_rows[feature] != row:
            self.cached_rows[feature] = row
            source_row = self.order[(row + self.shifts[feature]) % self.matrix.row_count]
            self.permuted_values[feature] = self.matrix.read_value(feature, source_row)
        return self.permuted_values[feature]

    cdef inline const Node* _find_leaf(self, const Node* node, int row, int permuted_feature) noexcept nogil:
        """Return the node below `node` at which the row stops, using the cached value of `permuted_feature`."""
        cdef const Node* previous = NULL
        cdef double x, permuted_value = self.permuted_values[permuted_feature]
        while node != previous and node.kind != LEAF:
            x = permuted_value if node.feature == permuted_feature else self.matrix.read_value(node.feature, row)
            previous, node = node, self._find_child(node, x)
        return node

    cdef inline const Node* _find_child(self, const Node* node, double x) noexcept nogil:
        """Return the child for the value `x`, or `node` if the value selects none."""
        cdef int branch = choose_branch(node, self.tree.buffers.categories, x)
        return node if branch == NO_BRANCH else self.tree.buffers.nodes + node.first_child + branch

    cdef inline double _compute_error(self, const Node* leaf, int row) noexcept nogil:
        """Return the squared error, or for classification the Brier score minus 1. The 1 cancels in differences."""
        cdef double value, error = 0
        cdef int i, output
        for i in range(leaf.first_value, leaf.first_value + leaf.n_values):
            value, output = self.tree.buffers.values[i], self.tree.buffers.outputs[i]
            if self.is_classification:
                error += value * (value - 2 * (output == self.y[row, 0]))
            else:
                error += (value - self.y[row, output]) * (value - self.y[row, output])
        return error


cdef void _run_block_task(void* task, Py_ssize_t block, int thread) noexcept nogil:
    cdef int row, start = block * ROWS_PER_TASK
    for row in range(start, min(start + ROWS_PER_TASK, (<_PermutationTask>task).matrix.row_count)):
        (<_PermutationTask>task).add_row(row)
