# The types that the exact split searches share.
#
# A search reads two arrays. `entries` has the (row, rank) pairs of one node and one feature, sorted by rank with
# missing values last. A *rank* is the index of a value among the feature's sorted distinct values. `records` has the
# weight and statistics of each row, indexed by entry.row. criteria.pxd defines statistics, outputs and scores.

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from treecore._core.data.sorting cimport RankedRow
from treecore._core.runtime.thread_pool cimport TaskVector


cdef extern from "views.h" nogil:
    RankedRow[::1] view_entries "treecore_borrow_view"(const RankedRow*, Py_ssize_t) noexcept


cdef struct SplitPolicy:  # _estimators/split_policy.py describes the fields.
    bint multiway_categories
    bint fractional_missing
    bint use_gain_ratio
    bint size_is_weight
    bint snap_thresholds


cdef enum FeatureKind:
    NUMERIC_FEATURE
    CATEGORICAL_FEATURE
    DISCOUNTED_FEATURE  # categorical, with the gain discount of category_discount.pxd


# The features to search in one node. A call into another module would copy 208 bytes for each memoryview, which is
# significant in small nodes, so the searches take this struct and create the views.
cdef struct NodeFeatures:
    const int* indices
    int count
    const uint8_t* kinds  # the FeatureKind of each feature of the matrix
    const RankedRow* entries  # the node's entries of a feature start at entries[feature * stride]
    Py_ssize_t stride


cdef struct SplitInfo:
    double score
    int feature  # negative if there is no split
    # For a threshold split, the number of entries below the threshold. For a subset split, the number of sorted
    # CategoryGroups that go left or, after an exhaustive search, a bit mask of the groups that go left.
    int position
    bint missing_go_left
    # The MDL penalty or the gain discount, per unit of weight. Already deducted from `score` unless use_gain_ratio.
    double penalty
    double split_information  # the denominator of the gain ratio, in the scale of the score


cdef struct CategoryGroup:  # The entries of one category, or those with a missing value.
    int start
    int row_count
    Py_ssize_t first_sum  # an index into SplitWorkspace.output_sums
    int sum_count
    bint goes_left
    double weight
    double sort_key


cdef struct OutputSum:  # A group's nonzero total for one output.
    int output
    double total


cdef struct SplitSearchParams:
    SplitPolicy policy
    double min_leaf_size
    int class_count
    bint is_multidimensional  # whether the training set has several targets or more than two classes
    bint is_boosted


cdef cppclass SplitWorkspace:  # The buffers of one thread.
    SplitSearchParams params
    double* buffer  # four doubles for each output
    TaskVector[CategoryGroup] groups
    TaskVector[OutputSum] output_sums


cdef inline SplitInfo make_empty_split() noexcept nogil:
    return SplitInfo(-INFINITY, -1, 0, False, 0, 0)
