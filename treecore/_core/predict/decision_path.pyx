"""Lists every node that each row visits in one tree, for pruning and decision paths."""

import numpy as np

from libc.string cimport memcpy

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport TaskVector, parallel_for
from treecore._core.tree.nodes cimport LEAF, NO_BRANCH, choose_branch, count_children
from treecore._core.tree.validated_tree cimport TreeBuffers, ValidatedTree

VISIT_DTYPE = np.dtype([("fraction", "f8"), ("row", "i8"), ("parent", "i8"), ("node", "i4"), ("is_terminal", "i4")])


cdef enum:
    ROWS_PER_TASK = 256  # The tasks run on one thread, which checks for signals between them.


cdef struct TraceTask:
    const TreeBuffers* tree
    void* matrix
    TaskVector[NodeVisit]* visits


cdef class DecisionPathTracer:
    """Traces the rows of matrices with `feature_count` features through a validated copy of `tree`."""

    cdef ValidatedTree tree

    def __init__(self, tree, int feature_count):
        self.tree = ValidatedTree(tree, feature_count)

    def trace_rows(self, FeatureMatrix matrix not None):
        """Return every visit of a row to a node, in row order, as an array of VISIT_DTYPE."""
        cdef TaskVector[NodeVisit] visits
        cdef TraceTask task = TraceTask(&self.tree.buffers, <void*>matrix, &visits)
        with nogil:
            parallel_for(_run_block_task, &task, ceil_divide(matrix.row_count, ROWS_PER_TASK), 1)
        cdef NodeVisit[::1] result = np.empty(visits.size(), VISIT_DTYPE)
        memcpy(&result[0], visits.data(), visits.size() * sizeof(NodeVisit))
        return result.base


cdef void _run_block_task(void* context, Py_ssize_t block, int thread) noexcept nogil:
    cdef TraceTask* task = <TraceTask*>context
    cdef Py_ssize_t row, start = block * ROWS_PER_TASK
    for row in range(start, min(start + ROWS_PER_TASK, (<FeatureMatrix>task.matrix).row_count)):
        _trace_row(task.tree, <FeatureMatrix>task.matrix, row, task.visits)


cdef void _trace_row(
    const TreeBuffers* tree, FeatureMatrix matrix, int64_t row, TaskVector[NodeVisit]* visits
) noexcept nogil:
    """Append a row's visits breadth-first.

    If a split has no branch for the value, a row with a missing value goes to all children in proportion to their
    weights, and a row with an unknown category stops at the split.
    """
    cdef size_t index = visits.size()
    cdef double value, fraction
    cdef int branch, child
    visits.push_back(NodeVisit(1, row, -1, 0, False))
    while index < visits.size():
        node = &tree.nodes[visits[0][index].node]
        fraction = visits[0][index].fraction
        value = 0 if node.kind == LEAF else matrix.read_value(node.feature, row)
        branch = NO_BRANCH if node.kind == LEAF else choose_branch(node, tree.categories, value)
        if branch != NO_BRANCH:
            visits.push_back(NodeVisit(fraction, row, index, node.first_child + branch, False))
        elif value == value:
            visits[0][index].is_terminal = True
        else:
            for child in range(node.first_child, node.first_child + count_children(node)):
                visits.push_back(NodeVisit(fraction * tree.nodes[child].weight / node.weight, row, index, child, False))
        index += 1
