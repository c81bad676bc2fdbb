# The kernels of path-dependent TreeSHAP, for a block of rows.
#
# Let each feature be in the Shapley coalition with probability t. A feature's Shapley value is the integral, over t in
# [0, 1], of the change in the expected prediction when the feature joins the coalition. On a path with d distinct
# features the integrand is a polynomial of degree below d, so Gauss-Legendre quadrature with ceil(d / 2) points (values
# of t) is exact. A pass evaluates POINTS_PER_PASS of these points.
#
# If a split's feature is in the coalition, the row takes the branch that its value selects. Otherwise it goes to each
# child with probability `fraction` = child weight / parent weight. Let z be the product of the fractions along the path
# at the ancestors that split on the same feature. If the row's value selects the path at each such ancestor, then:
#
#     agreement = t + (1 - t) * z                       the probability of this path, for this feature alone
#     posterior = t / agreement                         P(the feature is in the coalition | the path)
#     delta     = (1 if selected else 0) - fraction     for each child
#     the row goes to a child with probability          fraction + posterior * delta
#     the feature's attribution increases by            probability * z / agreement**2 * sum(delta * value)
#
# `probability` is that of reaching the split, and `value` is the child's expected prediction. A row whose value
# selected another branch at such an ancestor reaches the split only if the feature is not in the coalition. Its branch
# is ALL_BRANCHES and its delta is 0, as for a missing value that is distributed over the children.

from libc.stdint cimport int32_t

from treecore._core.explain.shap_layout cimport ALL_BRANCHES, POINTS_PER_PASS, ShapLeaf, ShapSplit
from treecore._core.tree.nodes cimport SUBSET, THRESHOLD


cdef enum:
    MAX_BLOCK_SIZE = 64  # With this many rows per block, the frames near the end of a path stay in the L1 cache.


cdef struct ShapFrame:  # The state of one split on the current path. Branches are doubles so that loops vectorize.
    double[POINTS_PER_PASS][MAX_BLOCK_SIZE] probability  # probability * quadrature weight / agreement**2
    double[POINTS_PER_PASS][MAX_BLOCK_SIZE] value
    double[MAX_BLOCK_SIZE] branches
    double[MAX_BLOCK_SIZE] delta  # The delta of this split as a child of its parent.
    double[POINTS_PER_PASS] posterior
    double[POINTS_PER_PASS] agreement
    const ShapSplit* split
    char[56] padding  # Pads the struct to a multiple of the cache line size.


cdef struct ShapWorkspace:  # The buffers of one thread.
    ShapFrame* frames  # One frame per depth.
    double* values  # (inputs, MAX_BLOCK_SIZE): the feature values
    double* attributions  # (inputs, MAX_BLOCK_SIZE)
    int32_t* code_branches  # (code_count + 1,): 1 + the branch of each category that the current split lists, or 0


cdef inline void initialize_pass(ShapFrame* sentinel, const double* weights, int row_count) noexcept nogil:
    """Set up the frame above the roots for the quadrature weights of one pass."""
    for q in range(POINTS_PER_PASS):
        sentinel.posterior[q], sentinel.agreement[q] = 0, 1
        for row in range(row_count):
            sentinel.probability[q][row], sentinel.branches[row] = weights[q], ALL_BRANCHES


cdef inline void select_branches(
    const ShapSplit* split, const int32_t* categories, Py_ssize_t code_count, ShapWorkspace workspace, int row_count
) noexcept nogil:
    """Fill the `branches` of the split's frame."""
    cdef const double* x = workspace.values + <Py_ssize_t>split.input * MAX_BLOCK_SIZE
    cdef double* branches = workspace.frames[split.depth].branches
    cdef const ShapFrame* ancestor = workspace.frames + split.same_feature_depth
    cdef double threshold = split.threshold, missing_branch = split.missing_branch, path_branch
    if split.kind == THRESHOLD:
        for row in range(row_count):
            branches[row] = missing_branch if x[row] != x[row] else 1.0 if x[row] > threshold else 0.0
    else:
        _select_category_branches(
            split, categories + split.first_category, code_count, workspace.code_branches, x, row_count, branches
        )
    if split.same_feature_depth:
        path_branch = ancestor[1].split.branch
        for row in range(row_count):
            branches[row] = _select(ancestor.branches[row] == path_branch, branches[row], ALL_BRANCHES)


cdef inline void _select_category_branches(
    const ShapSplit* split, const int32_t* categories, Py_ssize_t code_count, int32_t* code_branches, const double* x,
    int row_count, double* branches,
) noexcept nogil:
    cdef double missing_branch = split.missing_branch, unknown_branch = split.unknown_branch, code_limit = code_count
    cdef double unlisted_branch = 1 if split.kind == SUBSET else unknown_branch, valid_code_branch
    cdef int32_t[MAX_BLOCK_SIZE] indices
    cdef int i, row
    for i in range(split.category_count):
        code_branches[categories[i]] = 1 if split.kind == SUBSET else i + 1
    # The table lookup has its own loop, so that the loops before and after it vectorize.
    for row in range(row_count):
        indices[row] = <int32_t>_select((x[row] >= 0) & (x[row] < code_limit), x[row], code_limit)
    for row in range(row_count):
        indices[row] = code_branches[indices[row]]
    for row in range(row_count):
        valid_code_branch = _select(indices[row], indices[row] - 1, unlisted_branch)
        branches[row] = _select(x[row] >= 0, valid_code_branch, _select(x[row] < 0, unknown_branch, missing_branch))
    for i in range(split.category_count):
        code_branches[categories[i]] = 0


cdef inline void enter_split(
    ShapFrame* frame, const ShapLeaf* leaves, const double* points, double* attributions, int row_count
) noexcept nogil:
    """Compute `frame` from its parent's, and add the attributions from the split's leaf children."""
    cdef const ShapFrame* parent = frame - 1
    cdef double fraction = frame.split.fraction, branch = frame.split.branch, z = frame.split.feature_fraction
    cdef double leaf_mean = frame.split.leaf_mean, delta, probability, total, inverse, rescale
    cdef double[POINTS_PER_PASS] posterior, intercept, slope
    cdef double[MAX_BLOCK_SIZE] leaf_terms
    for q in range(POINTS_PER_PASS):
        frame.agreement[q] = points[q] + (1 - points[q]) * z
        inverse = 1 / frame.agreement[q]
        rescale = (parent.agreement[q] * inverse) * (parent.agreement[q] * inverse)
        frame.posterior[q] = posterior[q] = points[q] * inverse
        intercept[q], slope[q] = rescale * fraction, rescale * parent.posterior[q]
    _compute_leaf_terms(frame, leaves, row_count, leaf_terms)
    for row in range(row_count):  # Vectorized over rows, with the loop over points unrolled.
        frame.delta[row] = delta = _select(
            parent.branches[row] == branch, 1 - fraction, _select(parent.branches[row] == ALL_BRANCHES, 0, -fraction)
        )
        total = -0.0  # The identity of addition, which the compiler can omit.
        for q in range(POINTS_PER_PASS):
            frame.probability[q][row] = probability = parent.probability[q][row] * (intercept[q] + slope[q] * delta)
            frame.value[q][row] = leaf_mean + posterior[q] * leaf_terms[row]
            total += probability
        attributions[row] += z * leaf_terms[row] * total


cdef inline void _compute_leaf_terms(
    const ShapFrame* frame, const ShapLeaf* leaves, int row_count, double* leaf_terms
) noexcept nogil:
    """Write, for each row, sum(delta * value) over the split's leaf children."""
    cdef double leaf_mean = frame.split.leaf_mean, branch, difference
    for row in range(row_count):
        leaf_terms[row] = _select(frame.branches[row] == ALL_BRANCHES, 0, -leaf_mean)
    for i in range(frame.split.leaf_count):
        branch, difference = leaves[i].branch, leaves[i].value - leaf_mean
        for row in range(row_count):
            leaf_terms[row] = _select(frame.branches[row] == branch, difference, leaf_terms[row])


cdef inline void exit_split(ShapFrame* frame, double* parent_attributions, int row_count) noexcept nogil:
    """Add the expected value of a finished subtree to its parent's frame and to the parent feature's attributions."""
    cdef ShapFrame* parent = frame - 1
    cdef double fraction = frame.split.fraction, z = parent.split.feature_fraction, delta, total, value
    cdef double[POINTS_PER_PASS] posterior
    for q in range(POINTS_PER_PASS):
        posterior[q] = parent.posterior[q]
    for row in range(row_count):
        delta = frame.delta[row]
        total = -0.0
        for q in range(POINTS_PER_PASS):
            value = frame.value[q][row]
            parent.value[q][row] += value * (fraction + posterior[q] * delta)
            total += value * parent.probability[q][row]
        parent_attributions[row] += z * delta * total


cdef inline double _select(bint condition, double if_true, double if_false) noexcept nogil:
    """Select without a branch: as arguments, both values are evaluated first."""
    return if_true if condition else if_false
