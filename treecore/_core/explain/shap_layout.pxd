# The layout of trees for TreeSHAP. tree_shap.pxd derives the algorithm.
#
#     coalition          the features whose values the prediction is conditioned on, in the Shapley value
#     quadrature point   a value of t, the probability that a feature is in the coalition, at which the integrand of
#                        the Shapley value is evaluated. A path with d distinct features needs ceil(d / 2) points.
#     pass               one evaluation of a ShapTraversal, at POINTS_PER_PASS quadrature points

from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.map cimport map
from libcpp.vector cimport vector

from treecore._core.tree.nodes cimport Node
from treecore._core.tree.validated_tree cimport TreeBuffers


cdef enum:
    POINTS_PER_PASS = 4  # A path needs one pass for every 2 * POINTS_PER_PASS distinct features.
    # The branch of a row that goes to all children in proportion to their weights, whether or not the split's feature
    # is in the coalition.
    ALL_BRANCHES = -1


cdef struct ShapSplit:
    double threshold
    double fraction  # The node's weight divided by its parent's weight.
    # The product, over the ancestors that split on the same feature, of the `fraction` of their child on this path.
    double feature_fraction
    double leaf_mean  # The sum of fraction * value over the children that are leaves.
    int32_t input  # An index into ShapLayout.features.
    int32_t depth  # A root has depth 1.
    int32_t branch  # The node's index among its parent's children.
    int32_t same_feature_depth  # The depth of the nearest ancestor that splits on the same feature, or 0.
    int32_t leaf_count
    int32_t first_category
    int32_t category_count
    uint8_t kind
    signed char missing_branch
    int32_t unknown_branch


# A row with an unknown category that stops at a split reaches a virtual leaf with weight 0 and branch == child count.
cdef struct ShapLeaf:
    double branch
    double value


cdef cppclass ShapTraversal:  # The paths to all leaves that add to one output and need the same number of passes.
    vector[ShapSplit] splits  # The splits in depth-first preorder.
    vector[ShapLeaf] leaves  # The leaves, grouped by parent in the order of `splits`.
    int output, pass_count
    int64_t last_split_id


cdef struct PathEntry:
    ShapSplit split
    const Node* node
    int64_t split_id  # The split's 1-based preorder index among the splits of all trees.
    double root_fraction  # The node's weight divided by the root's weight.
    int distinct_feature_count  # The number of distinct features on the path from the root, including this split.
    int next_branch


cdef class ShapLayout:
    cdef map[int64_t, ShapTraversal] traversals  # Keyed by output << 32 | pass_count.
    cdef vector[int32_t] features  # The features that some split uses, called inputs.
    cdef vector[int32_t] categories
    cdef int feature_count, output_count, first_output, max_depth
    cdef Py_ssize_t code_count  # 1 + the highest code in `categories`.
    # For each output, the sum over the trees of their mean prediction on their training rows.
    cdef readonly object expected_values
    cdef double[::1] means  # A view of expected_values.
    # Used only during construction:
    cdef vector[PathEntry] path  # Element 0 is a sentinel above the root.
    cdef vector[int32_t] feature_to_input
    cdef vector[int32_t] feature_depths  # The depth of the last split on each feature in `path`, or 0.
    cdef int64_t split_count

    cdef int _add_tree(self, const TreeBuffers* tree) except -1
    cdef int _push_split(self, const TreeBuffers* tree, const Node* node, int branch, double fraction) except -1
    cdef int _copy_condition(self, const TreeBuffers* tree, const Node* node, ShapSplit* split) except -1
    cdef int _add_leaf(self, const TreeBuffers* tree, const Node* leaf, int branch, double fraction) except -1
