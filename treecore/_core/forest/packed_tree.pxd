# The compact form in which a forest stores a binary tree: only its splits and its leaves, in under half the bytes of a
# Tree. The statistics of the internal nodes are derived from the leaves.
#
# The children of split i are the nodes 2i + 1 and 2i + 2. Categories are stored in the order of the splits, and values
# in the order of the leaves. `node` is the index in Tree.nodes, and the other fields mean the same as those of Node
# (see tree/nodes.pxd).

from libc.stdint cimport int8_t, int32_t, uint8_t


cdef packed struct PackedSplit:
    double threshold
    int32_t node
    int32_t feature
    int32_t n_levels  # negative for a threshold split
    int8_t gap_branch
    uint8_t precision


cdef packed struct PackedLeaf:
    double weight
    double impurity
    int32_t node
    int32_t row_count
    int32_t n_values
