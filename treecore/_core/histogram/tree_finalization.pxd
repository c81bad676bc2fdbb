# Converts a tree grown on bins and quantized sums to one with real thresholds, categories and leaf values.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from treecore._core.data.binned_matrix cimport BinnedFeature
from treecore._core.histogram.grower_node cimport GrowerNode
from treecore._core.histogram.histogram_builder cimport GRADIENT, HESSIAN, QUANTITY_COUNT, WEIGHT, HistogramBuilder
from treecore._core.histogram.leaf_line_search cimport search_leaf_values
from treecore._core.loss.line_search cimport LineSearch, ResidualBuffer
from treecore._core.runtime.exact_sums cimport ExactSum, exact_sum_to_double
from treecore._core.runtime.portable_math cimport count_significant_bits
from treecore._core.runtime.views cimport view_doubles, view_matrix
from treecore._core.split.histogram_search cimport HistogramSplitInfo
from treecore._core.split.newton cimport (
    Regularization, ValueBounds, clip_value, compute_child_bounds, compute_newton_value, compute_shrinkage,
)
from treecore._core.tree.builder cimport TreeBuilder
from treecore._core.tree.nodes cimport NO_BRANCH, SUBSET, THRESHOLD, Node


cdef inline int finalize_leaf_values(
    TreeBuilder tree, HistogramBuilder builder, Regularization penalties, double learning_rate,
    GrowerNode* nodes, LineSearch line_search, vector[ResidualBuffer]& buffers, int32_t output,
) except -1 nogil:
    """Set each node's weight and value from the unquantized gradients, and add the leaf values to `builder.raw`.

    `nodes` is parallel to tree.nodes, and its bounds are overwritten. If `line_search` is None, the values come from
    Newton's method.
    """
    cdef Py_ssize_t node, node_count = tree.nodes.size()
    cdef vector[double] storage
    storage.resize(node_count * (1 + QUANTITY_COUNT))
    cdef double[::1] values = view_doubles(storage.data(), node_count)
    cdef double[:, ::1] sums = view_matrix(storage.data() + node_count, node_count, QUANTITY_COUNT)
    _sum_nodes(tree, builder, sums)
    if line_search is None:
        for node in range(node_count):
            values[node] = compute_newton_value(sums[node, <int>GRADIENT], sums[node, <int>HESSIAN], penalties)
    else:
        search_leaf_values(builder, line_search, buffers, values)
        for node in builder.leaves:
            values[node] *= compute_shrinkage(sums[node, <int>GRADIENT], sums[node, <int>HESSIAN], penalties)
            values[node] = clip_value(values[node], ValueBounds(-penalties.max_step, penalties.max_step))
        _average_children(tree, values)
    _enforce_monotonicity(tree, nodes, values)
    for node in range(node_count):
        values[node] *= learning_rate
        tree.set_values(node, &output, &values[node], 1)
    return builder.add_leaf_values(values)


cdef inline int _sum_nodes(TreeBuilder tree, HistogramBuilder builder, double[:, ::1] sums) except -1 nogil:
    """Set `builder.leaves` and the node weights, and fill `sums`, of shape (node_count, QUANTITY_COUNT)."""
    cdef Py_ssize_t node, quantity, child
    cdef bint[3] is_constant = [False, builder.hessians is None, builder.weights is None]
    builder.leaves.clear()
    for node in range(sums.shape[0] - 1, -1, -1):
        if tree.nodes[node].first_child < 0:
            builder.leaves.push_back(node)
    cdef const ExactSum* leaf_sums = builder.sum_leaves()
    for node in range(sums.shape[0] - 1, -1, -1):  # Children come after their parent.
        child = tree.nodes[node].first_child
        for quantity in range(QUANTITY_COUNT):
            if child >= 0:
                sums[node, quantity] = sums[child, quantity] + sums[child + 1, quantity]
            elif is_constant[quantity]:
                sums[node, quantity] = tree.nodes[node].row_count
            else:
                sums[node, quantity] = exact_sum_to_double(leaf_sums[quantity], builder.sum_scales[quantity])
        tree.nodes[node].weight = sums[node, <int>WEIGHT]
        if child < 0:
            leaf_sums += QUANTITY_COUNT
    return 0


cdef inline void _average_children(TreeBuilder tree, double[::1] values) noexcept nogil:
    """Set the value of each internal node to the weighted mean of its children's values."""
    cdef Py_ssize_t node, child
    for node in range(values.shape[0] - 1, -1, -1):
        child = tree.nodes[node].first_child
        if child >= 0:
            left_fraction = tree.nodes[child].weight / tree.nodes[node].weight if tree.nodes[node].weight else 0.5
            values[node] = left_fraction * values[child] + (1 - left_fraction) * values[child + 1]


cdef inline void _enforce_monotonicity(TreeBuilder tree, GrowerNode* nodes, double[::1] values) noexcept nogil:
    """Clip the final `values`, which differ from those that the split search checked against the constraints."""
    cdef Py_ssize_t node, child, side
    for node in range(values.shape[0]):
        values[node] = clip_value(values[node], nodes[node].bounds)
        child = tree.nodes[node].first_child
        if child >= 0:
            for side in range(2):
                nodes[child + side].bounds = compute_child_bounds(
                    nodes[node].bounds, nodes[node].constraint, side, values[child], values[child + 1]
                )


cdef inline int write_split_condition(
    TreeBuilder tree, int index, HistogramSplitInfo split, const BinnedFeature* feature, int32_t* category_bins,
    bint is_subsampled,
) except -1 nogil:
    """Write `split` to node `index`, and overwrite `category_bins`.

    This function may swap the node's two children, so call it for the children before their parent.
    """
    cdef Node* node = &tree.nodes[index]
    cdef Node* children = &tree.nodes[node.first_child]
    cdef bint is_left_larger = children[0].weight > children[1].weight
    if is_subsampled:
        # Rows outside the subsample were routed by row count, before the weights were known. Prediction must agree.
        is_left_larger = children[0].row_count > children[1].row_count
        if split.missing_branch == NO_BRANCH:
            split.missing_branch = 0 if is_left_larger else 1
    node.feature = split.feature
    node.gap_branch = split.missing_branch
    if not feature.is_categorical:
        node.kind = THRESHOLD
        node.threshold = feature.lookup.edges[split.position]
        node.precision = count_significant_bits(node.threshold, _get_bin_width(feature, split.position) / 1024)
        return 0
    cdef int i, category_count = 0, start = 0, stop = split.position
    if split.category_count > split.position and is_left_larger:
        # Store the categories of the smaller child, so that categories absent from this node go to the larger child.
        children[0], children[1] = children[1], children[0]
        start, stop = split.position, split.category_count
        if split.missing_branch != NO_BRANCH:
            node.gap_branch = 1 - split.missing_branch
    for i in range(start, stop):
        if category_bins[i] != feature.bin_count - 1:
            category_bins[category_count] = feature.bin_to_category[category_bins[i]]
            category_count += 1
    node.kind = SUBSET
    return tree.set_categories(index, category_bins, category_count)


cdef inline double _get_bin_width(const BinnedFeature* feature, int edge) noexcept nogil:
    """Return the width of the narrower of the two bins next to `edge`, or 0 if both are unbounded."""
    cdef const double* edges = feature.lookup.edges
    cdef double width = edges[edge] - edges[edge - 1] if edge else INFINITY
    if edge < feature.bin_count - 2:
        width = min(width, edges[edge + 1] - edges[edge])
    return width if width < INFINITY else 0
