# The state that HistogramGrower keeps for each node.

from libc.stdint cimport uint64_t

from treecore._core.data.quantized_gradients cimport HistogramBin
from treecore._core.split.histogram_search cimport HistogramSplitInfo
from treecore._core.split.histogram_view cimport HistogramView
from treecore._core.split.newton cimport ValueBounds


cdef struct GrowerNode:
    HistogramBin total
    int depth
    int parent  # NO_NODE for the root
    uint64_t rng_key  # the key of the node's random numbers
    ValueBounds bounds
    HistogramView histogram  # null if it is not cached
    HistogramSplitInfo split
    int constraint  # the monotonic constraint on `split`, which is set when the children are added
    size_t category_start  # the offset of the split's bins in HistogramGrower.category_bins
    bint is_being_split  # whether a thread is still evaluating the children


cdef inline int get_sibling(int node) noexcept nogil:
    """Return the sibling of `node`. Siblings have the indices (1, 2), (3, 4) and so on."""
    return ((node - 1) ^ 1) + 1
