from libc.stdint cimport int32_t, int64_t


cdef struct NodeVisit:  # A row at a node. The struct has the layout of VISIT_DTYPE in decision_path.pyx.
    double fraction  # The fraction of the row. A missing value can distribute a row over all children of a split.
    int64_t row
    int64_t parent  # The index of the visit to the parent node, or -1 at the root.
    int32_t node
    int32_t is_terminal  # Whether the row stops at this node.
