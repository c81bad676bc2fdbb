# The impurity criteria of exact trees. Each is defined once and specialized at compile time by a tag type.
#
# A row adds one or more *statistics*, each to one *output* of the node:
#
#     Gini, Entropy           its weight, to its class
#     (Summed)SquaredError    its weighted deviation from the node mean, to each target
#     Poisson                 its weighted value, to each target
#     AbsoluteError           its weight, to its distinct value of each target
#
# A row's *record* is an array of doubles: its weight, followed by its statistics. For Gini, Entropy and AbsoluteError,
# whose statistics equal the weight, the weight is followed by the output indices instead, bit-cast to doubles.
#
# A scan starts with all rows in the right child and moves them to the left child. The *score* of a split is its gain
# plus the node's base_score, in units that differ between nodes (see NodeStats.gain_scale).

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from treecore._core.runtime.portable_math cimport portable_log2
from treecore._core.runtime.primitives cimport double_to_bits
from treecore._core.split.fenwick_median cimport add_fenwick_value, compute_absolute_error


cdef enum CriterionKind:  # Model files store these values.
    SQUARED_ERROR  # One target. Also used for two-class Gini, which is twice the squared error of a 0/1 target.
    SUMMED_SQUARED_ERROR
    ABSOLUTE_ERROR
    POISSON
    GINI
    ENTROPY

cdef struct SquaredError
cdef struct SummedSquaredError
cdef struct AbsoluteError
cdef struct Poisson
cdef struct Gini
cdef struct Entropy

ctypedef fused CriterionTag:  # Opaque types. A null pointer to one selects a specialization.
    SquaredError
    SummedSquaredError
    AbsoluteError
    Poisson
    Gini
    Entropy


cdef struct NodeStats:  # Weights and statistics are quantized, so that their sums are exact in any order.
    CriterionKind kind
    int start  # the index of the node's first row in `records` and `fractions`
    int row_count
    int output_count
    const double* records  # one record for each row
    const double* fractions  # the fraction of each row that reaches the node; NULL if all are 1
    double weight
    double* totals  # the total statistic of each output; for AbsoluteError, a Fenwick tree for each target
    double* distinct_values  # AbsoluteError: the target value of each output
    double* sort_buffer  # AbsoluteError: three doubles for each row
    const double* entropy_table  # n * log2(n) for each integer n; NULL unless all weights are 1
    double base_score  # the score of a split with zero gain
    double max_score  # the score of a split into pure children
    double tolerance  # scores that differ by no more than this are tied
    double gain_scale  # converts a difference of scores to a gain in the user's units
    bint is_interruptible  # whether scans run inside a task, where they may poll for cancellation
    # The values that the tree stores, in the user's units:
    double unscaled_weight
    double impurity
    int value_count
    int32_t* outputs
    double* values


cdef struct CriterionState:  # The running sums of one scan. Fields copied from NodeStats can stay in registers.
    const double* totals
    const double* entropy_table
    const double* distinct_values
    int output_count
    int target_count
    int fenwick_size  # AbsoluteError: the number of outputs of one target
    double left_weight
    double right_weight
    double* left_totals  # the left total of each output; Entropy appends the terms of each output
    double left_sum  # the sum of statistics (SquaredError), squared totals (Gini) or both children's terms (Entropy)
    double right_sum
    double refresh_weight  # Gini: the sums are recomputed when right_weight falls below this


cdef inline double compute_entropy_term(double x, const double* entropy_table) noexcept nogil:
    """Return x * log2(x), from entropy_table unless that is NULL."""
    if entropy_table:
        return entropy_table[<int>x]
    return x * portable_log2(x) if x > 0 else 0


cdef inline void fill_entropy_table(CriterionKind kind, Py_ssize_t row_count, double* entropy_table) noexcept nogil:
    """Fill row_count + 1 entries if `kind` is ENTROPY. For GINI, a non-NULL table only indicates integer weights."""
    if kind == ENTROPY:
        for i in range(row_count + 1):
            entropy_table[i] = compute_entropy_term(i, NULL)


cdef inline double get_target_scale(const double* scales, Py_ssize_t target) noexcept nogil:
    """Return the factor that multiplies a target in impurities and gains. `scales` is NULL if all factors are 1."""
    return scales[target] if scales else 1


cdef inline double compute_divergence(CriterionKind kind, double value, double mean, double scale) noexcept nogil:
    """Return the loss of predicting scale * mean for scale * value. An impurity is a weighted mean of these losses."""
    cdef double residual = (value - mean) * scale
    if kind != ENTROPY and kind != POISSON:
        return residual * residual
    if not (value > 0 and mean > 0):
        return 0
    return value * scale * portable_log2(value / mean) * (1 if kind == ENTROPY else 0.6931471805599453)  # ln 2


cdef inline bint is_expensive(CriterionTag* tag) noexcept nogil:
    """Return whether computing a score costs more than a mispredicted branch."""
    return CriterionTag is Entropy or CriterionTag is Poisson or CriterionTag is AbsoluteError


cdef inline int _count_totals(CriterionTag* tag, const CriterionState* state) noexcept nogil:
    return 2 * state.output_count if CriterionTag is AbsoluteError else state.output_count


cdef inline CriterionState create_criterion_state(
    CriterionTag* tag, const NodeStats* node, double* workspace
) noexcept nogil:
    """Return the state with all rows in the right child. `workspace` holds two doubles for each output."""
    cdef int k, output_count = node.output_count
    cdef CriterionState state = CriterionState(
        totals=node.totals, entropy_table=node.entropy_table, distinct_values=node.distinct_values,
        output_count=output_count, target_count=node.value_count, fenwick_size=node.row_count + 1,
        left_weight=0, right_weight=node.weight, left_totals=workspace, left_sum=0, right_sum=0, refresh_weight=0,
    )
    if CriterionTag is not SquaredError:
        for k in range(_count_totals(tag, &state)):
            workspace[k] = 0
    refresh_sums(tag, &state)
    return state


cdef inline void swap_children(CriterionTag* tag, CriterionState* state) noexcept nogil:
    """Exchange the sums of the two children. For each output, the right total is totals[k] - left_totals[k]."""
    cdef int k
    state.left_weight, state.right_weight = state.right_weight, state.left_weight
    if CriterionTag is SquaredError:
        state.left_sum = -state.left_sum
    else:
        for k in range(_count_totals(tag, state)):
            state.left_totals[k] = state.totals[k] - state.left_totals[k]
    refresh_sums(tag, state)


cdef inline void refresh_sums(CriterionTag* tag, CriterionState* state) noexcept nogil:
    """Recompute the running sums of Gini and Entropy from left_totals.

    Gini also needs this before a shrinking right child magnifies the rounding error of its sums.
    """
    cdef int k
    if CriterionTag is Gini:
        state.left_sum = state.right_sum = 0
        for k in range(state.output_count):
            right_total = state.totals[k] - state.left_totals[k]
            state.left_sum += state.left_totals[k] * state.left_totals[k]
            state.right_sum += right_total * right_total
        state.refresh_weight = 0 if state.entropy_table else state.right_weight / 8  # integer sums have no error
    elif CriterionTag is Entropy:
        state.left_sum = 0
        for k in range(state.output_count):
            state.left_sum += _update_entropy_terms(state, k)


cdef inline double _update_entropy_terms(CriterionState* state, int output) noexcept nogil:
    """Store and return the sum of x * log2(x) over the left and the right total of `output`."""
    cdef double left_total = state.left_totals[output]
    state.left_totals[state.output_count + output] = terms = (
        compute_entropy_term(left_total, state.entropy_table)
        + compute_entropy_term(state.totals[output] - left_total, state.entropy_table)
    )
    return terms


cdef inline void move_statistic_left(
    CriterionTag* tag, CriterionState* state, int output, double statistic
) noexcept nogil:
    """Move `statistic` of `output` from the right child to the left, and update the running sums in `state`."""
    cdef int index
    if CriterionTag is SquaredError:
        state.left_sum += statistic
    elif CriterionTag is AbsoluteError:
        index = output % state.fenwick_size
        tree = state.left_totals + 2 * (output - index)
        add_fenwick_value(tree, state.fenwick_size, index, statistic, state.distinct_values[output])
    else:
        old_total = state.left_totals[output]
        state.left_totals[output] = new_total = old_total + statistic
    if CriterionTag is Gini:
        state.left_sum += statistic * (old_total + new_total)
        state.right_sum -= statistic * (2 * state.totals[output] - (old_total + new_total))
    elif CriterionTag is Entropy:
        old_terms = state.left_totals[state.output_count + output]
        state.left_sum += _update_entropy_terms(state, output) - old_terms


cdef inline void move_weight_left(CriterionTag* tag, CriterionState* state, double weight) noexcept nogil:
    """Complete the move of a row or a group of rows. Call it after move_statistic_left."""
    state.left_weight += weight
    state.right_weight -= weight
    if CriterionTag is Gini:
        if state.right_weight < state.refresh_weight:
            refresh_sums(tag, state)


cdef inline int count_row_statistics(CriterionTag* tag, int target_count) noexcept nogil:
    return 1 if CriterionTag is SquaredError or CriterionTag is Gini or CriterionTag is Entropy else target_count


cdef inline int get_output(CriterionTag* tag, const double* record, int i) noexcept nogil:
    """Return the output to which a row adds its statistic at index i."""
    if CriterionTag is Gini or CriterionTag is Entropy or CriterionTag is AbsoluteError:
        return double_to_bits(record[1 + i])
    else:
        return i


cdef inline double get_statistic(CriterionTag* tag, const double* record, int i) noexcept nogil:
    return record[0 if CriterionTag is Gini or CriterionTag is Entropy or CriterionTag is AbsoluteError else 1 + i]


cdef inline void move_row_left(CriterionTag* tag, CriterionState* state, const double* record) noexcept nogil:
    cdef double weight = record[0]
    for i in range(count_row_statistics(tag, state.target_count)):
        move_statistic_left(tag, state, get_output(tag, record, i), get_statistic(tag, record, i))
    move_weight_left(tag, state, weight)


cdef inline void move_row_totals_left(CriterionTag* tag, CriterionState* state, const double* record) noexcept nogil:
    """Like move_row_left, but faster. Call refresh_sums before computing the next score."""
    cdef double weight = record[0]
    if CriterionTag is Gini or CriterionTag is Entropy:
        state.left_totals[get_output(tag, record, 0)] += weight
        state.left_weight += weight
        state.right_weight -= weight
    else:
        move_row_left(tag, state, record)


cdef inline double compute_score_numerator(CriterionTag* tag, const CriterionState* state) noexcept nogil:
    """Return the numerator of the score. Scans compare scores by cross-multiplication, so they rarely divide."""
    cdef double total = 0
    if CriterionTag is SquaredError:
        # Let L and R be the children's sums of statistics, and W_L and W_R their weights. L + R = 0, so
        # L**2 / W_L + R**2 / W_R = (W_L + W_R) * L**2 / (W_L * W_R). The score omits the constant factor W_L + W_R.
        return state.left_sum * state.left_sum
    elif CriterionTag is SummedSquaredError:
        for k in range(state.output_count):
            total += state.left_totals[k] * state.left_totals[k]
        return total
    elif CriterionTag is AbsoluteError:
        return _compute_absolute_error_score(state)
    elif CriterionTag is Poisson:
        return _compute_poisson_score(state)
    elif CriterionTag is Gini:
        return state.left_sum * state.right_weight + state.right_sum * state.left_weight
    else:
        return state.left_sum - (
            compute_entropy_term(state.left_weight, state.entropy_table)
            + compute_entropy_term(state.right_weight, state.entropy_table)
        )


cdef inline double compute_score_denominator(CriterionTag* tag, const CriterionState* state) noexcept nogil:
    return 1 if is_expensive(tag) else state.left_weight * state.right_weight


cdef inline double _compute_absolute_error_score(const CriterionState* state) noexcept nogil:
    """Return the negated absolute error of both children about their medians, summed over the targets.

    `left_totals` and `totals` hold one Fenwick tree of 2 * fenwick_size doubles for each target. The right child's
    tree is totals - left_totals.
    """
    cdef double score = 0
    cdef int k, size = state.fenwick_size
    for k in range(state.target_count):
        left_tree = state.left_totals + 2 * k * size
        values = state.distinct_values + k * size
        score -= compute_absolute_error(left_tree, left_tree, 0, size, values)
        score -= compute_absolute_error(state.totals + 2 * k * size, left_tree, -1, size, values)
    return score


cdef inline double _compute_poisson_score(const CriterionState* state) noexcept nogil:
    """Return the decrease in half the Poisson deviance, in bits.

    It is -inf if a child's targets sum to zero, because that child would give every positive count zero probability.
    """
    cdef double score = 0
    for k in range(state.output_count):
        left, right = state.left_totals[k], state.totals[k] - state.left_totals[k]
        if not (left and right):
            return -INFINITY
        mean = state.totals[k] / (state.left_weight + state.right_weight)
        score += left * portable_log2(left / (mean * state.left_weight))
        score += right * portable_log2(right / (mean * state.right_weight))
    return score
