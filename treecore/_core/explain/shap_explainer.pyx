"""Computes SHAP values by running blocks of rows through the traversals of a ShapLayout.

tree_shap.pxd derives the algorithm, which integrates by Gauss-Legendre quadrature. shap_layout.pxd defines traversals
and passes.
"""

import numpy as np

from cython.operator cimport dereference, preincrement
from libc.stdint cimport int32_t, int64_t
from libcpp.map cimport map
from libcpp.vector cimport vector

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.explain.quadrature cimport compute_gauss_legendre
from treecore._core.explain.shap_layout cimport POINTS_PER_PASS, ShapLayout, ShapLeaf, ShapTraversal
from treecore._core.explain.tree_shap cimport (
    MAX_BLOCK_SIZE, ShapFrame, ShapWorkspace, enter_split, exit_split, initialize_pass, select_branches,
)
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.primitives cimport ceil_divide
from treecore._core.runtime.thread_pool cimport choose_thread_count, is_cancelled, parallel_for


cdef enum:
    MIN_WORK_PER_THREAD = 1 << 15  # Work is measured in rows * splits.
    SPLITS_PER_CANCELLATION_CHECK = 1 << 12
    ROWS_PER_VECTOR = 4


cdef struct ShapPass:  # One traversal with POINTS_PER_PASS of its quadrature points.
    const ShapTraversal* traversal
    const double* points
    const double* weights


cdef struct ShapTask:
    void* explainer
    void* matrix
    ShapWorkspace* workspaces
    Py_ssize_t block_size
    double scale
    double* result  # (row_count, feature_count, output_count)


cdef class ShapExplainer:
    """Computes path-dependent TreeSHAP values for the trees of a ShapLayout."""

    cdef ShapLayout layout
    cdef vector[ShapPass] passes  # Sorted by output.
    cdef map[int, vector[double]] quadrature_rules  # Keyed by pass count: all points, then all weights.
    cdef Py_ssize_t splits_per_row  # Summed over the passes.

    def __init__(self, ShapLayout layout not None):
        cdef map[int64_t, ShapTraversal].iterator iterator = layout.traversals.begin()
        cdef Py_ssize_t i, point_count
        self.layout = layout
        while iterator != layout.traversals.end():
            traversal = &dereference(iterator).second
            rule = &self.quadrature_rules[traversal.pass_count]
            point_count = traversal.pass_count * POINTS_PER_PASS
            if rule.empty():
                rule.resize(2 * point_count)
                compute_gauss_legendre(point_count, rule.data(), rule.data() + point_count)
            for i in range(traversal.pass_count):
                points = rule.data() + i * POINTS_PER_PASS
                self.passes.push_back(ShapPass(traversal, points, points + point_count))
            self.splits_per_row += traversal.pass_count * traversal.splits.size()
            preincrement(iterator)

    def compute_shap_values(self, FeatureMatrix matrix not None, double scale, int thread_count):
        """Return the SHAP values times `scale`, with shape (row_count, feature_count, output_count)."""
        if matrix.feature_count != self.layout.feature_count:
            raise ValueError(f"Expected {self.layout.feature_count} features, got {matrix.feature_count}.")
        cdef Py_ssize_t row_count = matrix.row_count, buffer_size = MAX_BLOCK_SIZE * (self.layout.features.size() + 1)
        cdef double[:, :, ::1] result = np.zeros((row_count, matrix.feature_count, self.layout.output_count))
        cdef int thread, max_thread_count = min(thread_count, ceil_divide(row_count, ROWS_PER_VECTOR))
        thread_count = choose_thread_count(row_count * self.splits_per_row, MIN_WORK_PER_THREAD, max_thread_count)
        cdef Py_ssize_t block_size = min(MAX_BLOCK_SIZE, _round_up_to_vectors(ceil_divide(row_count, thread_count)))
        cdef Arena arena = Arena()
        cdef ShapWorkspace* workspaces = <ShapWorkspace*>arena.allocate(thread_count, sizeof(ShapWorkspace))
        cdef ShapTask task = ShapTask(<void*>self, <void*>matrix, workspaces, block_size, scale, &result[0, 0, 0])
        for thread in range(thread_count):
            workspaces[thread] = ShapWorkspace(
                <ShapFrame*>arena.allocate(self.layout.max_depth + 1, sizeof(ShapFrame)),
                <double*>arena.allocate_zeros(buffer_size, sizeof(double)),
                <double*>arena.allocate_zeros(buffer_size, sizeof(double)),
                <int32_t*>arena.allocate_zeros(self.layout.code_count + 1, sizeof(int32_t)),
            )
        with nogil:
            parallel_for(_run_block_task, &task, ceil_divide(row_count, block_size), thread_count)
        return result.base

    cdef void _explain_block(self, const ShapTask* task, Py_ssize_t start, ShapWorkspace workspace) noexcept nogil:
        """Write the SHAP values of the block that begins at row `start` to task.result.

        workspace.values and workspace.attributions have shape (features of the layout, MAX_BLOCK_SIZE).
        """
        cdef size_t i
        cdef int output, row_count = min(task.block_size, (<FeatureMatrix>task.matrix).row_count - start)
        for i in range(self.layout.features.size()):
            (<FeatureMatrix>task.matrix).read_range(
                self.layout.features[i], start, row_count, workspace.values + i * MAX_BLOCK_SIZE
            )
        for i in range(self.passes.size()):
            self._run_pass(self.passes[i], workspace, _round_up_to_vectors(row_count))
            output = self.passes[i].traversal.output
            if i + 1 == self.passes.size() or self.passes[i + 1].traversal.output != output:
                self._flush_attributions(task, start, row_count, output, workspace.attributions)

    cdef void _run_pass(self, ShapPass shap_pass, ShapWorkspace workspace, int row_count) noexcept nogil:
        """Add one pass to workspace.attributions. Splits are in preorder, and frames[d] holds the split at depth d."""
        cdef const ShapLeaf* leaves = shap_pass.traversal.leaves.const_data()
        cdef ShapFrame* frames = workspace.frames
        cdef double* attributions = workspace.attributions
        cdef size_t i, offset, split_count = shap_pass.traversal.splits.size()
        cdef int depth
        initialize_pass(frames, shap_pass.weights, row_count)
        for i in range(split_count):
            if i % SPLITS_PER_CANCELLATION_CHECK == 0 and is_cancelled():
                return
            split = shap_pass.traversal.splits.const_data() + i
            frames[split.depth].split = split
            select_branches(split, self.layout.categories.data(), self.layout.code_count, workspace, row_count)
            offset = <size_t>split.input * MAX_BLOCK_SIZE
            enter_split(frames + split.depth, leaves, shap_pass.points, attributions + offset, row_count)
            leaves += split.leaf_count
            # Exit the splits on the path that are deeper than the parent of the next split. A root (depth 1) is never
            # exited, because exit_split adds to the parent's frame.
            for depth in range(split.depth, max(1, split[1].depth - 1 if i + 1 < split_count else 1), -1):
                offset = <size_t>frames[depth - 1].split.input * MAX_BLOCK_SIZE
                exit_split(frames + depth, attributions + offset, row_count)

    cdef void _flush_attributions(
        self, const ShapTask* task, Py_ssize_t start, int row_count, int output, double* attributions
    ) noexcept nogil:
        """Write the scaled attributions of one output to task.result, and reset them to 0."""
        cdef Py_ssize_t row, output_count = self.layout.output_count, stride = self.layout.feature_count * output_count
        cdef size_t i
        for i in range(self.layout.features.size()):
            result = task.result + start * stride + self.layout.features[i] * output_count + output
            for row in range(row_count):
                result[row * stride] = task.scale * attributions[i * MAX_BLOCK_SIZE + row]
            for row in range(MAX_BLOCK_SIZE):
                attributions[i * MAX_BLOCK_SIZE + row] = 0


cdef inline Py_ssize_t _round_up_to_vectors(Py_ssize_t row_count) noexcept nogil:
    return ROWS_PER_VECTOR * ceil_divide(row_count, ROWS_PER_VECTOR)


cdef void _run_block_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const ShapTask* task = <ShapTask*>context
    (<ShapExplainer>task.explainer)._explain_block(task, index * task.block_size, task.workspaces[thread])
