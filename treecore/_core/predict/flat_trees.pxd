# The intermediate form of a model, from which the compact and bitmask prediction layouts are built.
# feature_ranks.pxd defines inputs (the features that the splits use) and ranks (the integer codes of their values).

from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t
from libcpp.vector cimport vector

from treecore._core.predict.feature_ranks cimport ModelInput
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.tree.nodes cimport Node
from treecore._core.tree.validated_tree cimport TreeBuffers


cdef struct FlatNode:
    int32_t input  # An index into FlatTrees.inputs.
    int32_t child_offset  # The index of the first child minus the index of this node.
    # For a leaf, the index of its first OutputValue. For a threshold, the highest rank that goes left. For a
    # categorical split, its index in FlatTrees.categorical_nodes.
    uint32_t key
    uint8_t kind
    int8_t missing_branch


cdef struct OutputValue:  # The value that a node adds to one output.
    double value
    int32_t output
    bint has_next  # Whether the next OutputValue belongs to the same node.


# Extra data for the nodes of a tree in which a row with an unknown category can stop at a split, or a row with a
# missing value can be distributed fractionally over the children.
cdef struct FractionalNode:
    double fraction  # The node's weight divided by its parent's weight.
    uint32_t first_value  # The OutputValue for an unknown category that stops here.
    int32_t input
    int32_t child_offset
    int32_t fractional_child_count  # The number of children if a missing value goes to all of them, otherwise 0.
    int32_t largest_child  # The child with the most descendants.


cdef cppclass SplitValues:  # The thresholds or the categories of one input.
    vector[double] values  # The values in node order. After _rank_split_values, the sorted distinct values.
    TaskVector[uint32_t] ranks  # The ranks of the values, in node order.


cdef class FlatTrees:
    cdef vector[FlatNode] nodes
    cdef vector[Py_ssize_t] roots  # (tree_count + 1,): the last element is the node count
    cdef vector[Node] categorical_nodes  # The subset and multiway nodes. Their categories are in category_ranks.
    cdef vector[int32_t] category_ranks
    cdef vector[ModelInput] inputs
    cdef vector[OutputValue] values
    cdef vector[FractionalNode] fractional_nodes  # Parallel to `nodes`, or empty if no tree needs them.
    cdef Arena arena  # Owns the lookup tables of `inputs`.
    cdef double mean_path_length  # The mean number of splits that a training row passes, summed over the trees.
    # Used only during construction:
    cdef vector[SplitValues] split_values  # One element per input.
    cdef vector[int32_t] feature_to_input  # The input index at 2 * feature + is_categorical.
    # For each output, the index in `values` that was last added for a node with n_values == 1, or 0.
    cdef vector[uint32_t] last_single_value

    cdef int _add_tree(self, const TreeBuffers* tree) except -1
    cdef int _add_split(self, const TreeBuffers* tree, const Node* node, FlatNode* flat_node) except -1
    cdef uint32_t _add_values(self, const TreeBuffers* tree, const Node* node) except? 0
    cdef int _add_fractional_nodes(self, const TreeBuffers* tree, Py_ssize_t root) except -1
    cdef int _rank_split_values(self, int thread_count) except -1
    cdef int _build_lookup_tables(self) except -1
