# The declarations of ExactSplitter, which evaluates and splits the leaves of a CART, ID3 or C4.5 tree.
#
# A *subtree task* grows a whole subtree on one thread (exact_grower.pyx). With policy.fractional_missing, each child
# receives a fraction of every row whose split feature is missing (sorted_rows.pxd).

from libc.stdint cimport uint8_t, uint64_t
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.data.sorting cimport RankedRow
from treecore._core.exact.branch_assignment cimport BranchAssignment
from treecore._core.exact.pending_nodes cimport NodeStore, PendingNode
from treecore._core.exact.sorted_rows cimport RowSlice, SortedRows
from treecore._core.runtime.memory cimport Arena
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.split.criteria cimport NodeStats
from treecore._core.split.search_types cimport SplitInfo, SplitPolicy, SplitWorkspace
from treecore._core.split.targets cimport Targets
from treecore._core.tree.limits cimport GrowthLimits


cdef struct SubEstimatorParams:  # How a tree in an ensemble selects splits. See _estimators/growth_params.py.
    bint has_random_ties
    uint64_t tie_seed
    bint is_boosted


cdef cppclass ExpandEntry:  # A leaf that may still be split.
    PendingNode* pending
    int depth
    uint64_t tie_key  # a function of tie_seed and the path from the root
    SortedRows* sorted_rows
    shared_ptr[SortedRows] owner  # empty for the root's SortedRows, whose reference count all threads would contend for
    RowSlice rows
    RowSlice missing_rows  # the parent's rows with a missing value, until they are merged into `rows`
    double missing_fraction  # the fraction of each of those rows that this leaf receives
    # The result of evaluate_leaf:
    SplitInfo split
    double priority  # the gain after the categorical discount
    double gain
    Py_ssize_t evaluation_order


cdef cppclass ExactWorkspace:  # The state of one thread.
    void* splitter
    int thread_count  # the number of threads that process a node's features; 0 inside a subtree task
    NodeStore store
    SplitWorkspace search
    RankedRow* partition_buffer
    TaskVector[ExpandEntry] stack  # the leaves that await evaluation
    ExpandEntry leaf  # the current leaf
    ExpandEntry unmerged_leaf  # the current leaf before missing_rows were merged
    NodeStats stats
    BranchAssignment assignment
    bint should_continue  # whether the next phase of evaluate_leaf or split_leaf is needed
    int feature_count
    int task_count
    int* features
    SplitInfo* splits
    char[128] padding  # prevents false sharing


cdef class ExactSplitter:
    cdef FeatureMatrix matrix
    cdef Targets targets
    cdef SplitPolicy policy
    cdef GrowthLimits limits
    cdef uint64_t seed
    cdef SubEstimatorParams sub_estimator
    cdef int min_split_rows
    cdef int leaf_budget  # how many more leaves max_leaf_nodes allows
    cdef vector[uint8_t] feature_kinds
    cdef vector[char] is_high_cardinality  # one flag per feature, used with use_gain_ratio
    cdef Arena arena
    cdef SortedRows root_rows
    cdef vector[ExactWorkspace] workspaces

    # Pop workspace.stack into workspace.leaf, store its statistics, and return whether it has an acceptable split.
    cdef int evaluate_leaf(self, ExactWorkspace* workspace) except -1 nogil
    # Split workspace.leaf, and push its children onto workspace.stack.
    cdef int split_leaf(self, ExactWorkspace* workspace) except -1 nogil

    cdef inline int count_new_leaves(self, int feature) noexcept nogil:
        """Return how many leaves a split on `feature` adds, including empty ones."""
        return max(1, self.matrix.columns[feature].category_count - 1) if self.policy.multiway_categories else 1
