# Routes weighted training rows through the splits of a C4.5 tree, where a row with a missing value takes every branch.

from libc.stdint cimport int32_t
from libc.string cimport memcpy
from libcpp.algorithm cimport sort

from treecore._core.data.feature_matrix cimport FeatureMatrix
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.tree.nodes cimport THRESHOLD, Node


cdef struct WeightedRow:  # a "case" in C4.5
    int32_t row
    int32_t label
    double weight


cdef struct RowSpan:  # a range of RowRouter.rows
    size_t start
    size_t count


cdef struct BranchRows:  # the rows that take one branch
    int branch  # the category, or 0 or 1 at a threshold split
    RowSpan span
    double weight


cdef cppclass RowRouter:
    # A stack. A branch that also receives the rows in `missing` pushes its own rows and those, with scaled weights.
    TaskVector[WeightedRow] rows
    # The results of route_rows:
    TaskVector[BranchRows] branches  # the non-empty branches, in increasing order
    RowSpan missing  # the rows with a missing value
    double non_missing_weight
    # The workspace of route_rows:
    TaskVector[BranchRows] by_branch  # indexed by branch + 1. The owner sizes it, and it is all zero between calls.
    TaskVector[int32_t] indices
    TaskVector[double] values
    TaskVector[WeightedRow] sorted_rows


cdef inline void route_rows(RowRouter* router, const Node* node, RowSpan span, FeatureMatrix matrix) noexcept nogil:
    """Sort the rows in `span` stably by the branch that they take at `node`, with missing values last."""
    cdef WeightedRow* rows = router.rows.data() + span.start
    cdef BranchRows* missing = router.by_branch.data()
    cdef BranchRows* by_branch = missing + 1  # the branch of a missing value is -1
    cdef size_t i, start = span.start
    cdef int branch
    if router.indices.size() < span.count:
        router.indices.resize(span.count)
        router.values.resize(span.count)
        router.sorted_rows.resize(span.count)
    cdef int32_t* indices = router.indices.data()  # first each row's index in the matrix, and then its branch
    cdef const double* values = router.values.data()
    for i in range(span.count):
        indices[i] = rows[i].row
    matrix.gather_rows(node.feature, indices, span.count, router.values.data())

    router.branches.clear()
    for i in range(span.count):
        if node.kind == THRESHOLD:
            indices[i] = branch = (values[i] > node.threshold) - (values[i] != values[i])
        else:
            indices[i] = branch = <int>values[i] if values[i] >= 0 else -1
        if not by_branch[branch].span.count and branch >= 0:
            router.branches.push_back(BranchRows(branch, span, 0))
        by_branch[branch].span.count += 1
        by_branch[branch].weight += rows[i].weight
    sort(router.branches.data(), router.branches.data() + router.branches.size(), &_is_earlier_branch)
    router.non_missing_weight = 0
    for i in range(router.branches.size()):
        branch = router.branches[i].branch
        by_branch[branch].span.start = start
        router.branches[i] = BranchRows(branch, by_branch[branch].span, by_branch[branch].weight)
        router.non_missing_weight += by_branch[branch].weight
        start += by_branch[branch].span.count
    missing.span.start = start
    router.missing = missing.span

    for i in range(span.count):  # the scatter pass of a counting sort
        router.sorted_rows[by_branch[indices[i]].span.start - span.start] = rows[i]
        by_branch[indices[i]].span.start += 1
    memcpy(rows, router.sorted_rows.data(), span.count * sizeof(WeightedRow))
    missing[0] = BranchRows(0, RowSpan(0, 0), 0)
    for i in range(router.branches.size()):
        by_branch[router.branches[i].branch] = missing[0]


cdef inline bint _is_earlier_branch(const BranchRows& a, const BranchRows& b) noexcept nogil:
    return a.branch < b.branch


cdef inline RowSpan push_rows(RowRouter* router, RowSpan first, RowSpan second, double fraction) noexcept nogil:
    """Push copies of both spans, with the weights of `second` multiplied by `fraction`, and return the new span."""
    cdef RowSpan pushed = RowSpan(router.rows.size(), first.count + second.count)
    router.rows.resize(pushed.start + pushed.count)
    cdef WeightedRow* rows = router.rows.data()
    memcpy(rows + pushed.start, rows + first.start, first.count * sizeof(WeightedRow))
    memcpy(rows + pushed.start + first.count, rows + second.start, second.count * sizeof(WeightedRow))
    for i in range(pushed.start + first.count, pushed.start + pushed.count):
        rows[i].weight *= fraction
    return pushed
