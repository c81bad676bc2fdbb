# Finds the best split of one node among a random subset of the features.
#
# rank      the index of a value among its feature's sorted distinct values (see data/rank_matrix.pxd)
# record    the ranks of one row for all dense features, stored contiguously
# batch     up to MAX_BATCH_SIZE features whose histograms are built in one pass over the samples
# plane     the histogram of one numeric target or of two classes (see histograms.pxd)
# score     the gain of a split in quantized units, stored as the bits of a float (see split_scores.pxd)
# discount  a factor for the gains of a feature with many categories (see split/category_discount.pxd)

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy

from treecore._core.data.counting cimport round_up_to_lanes
from treecore._core.data.feature_matrix cimport NOT_CATEGORICAL
from treecore._core.data.rank_matrix cimport RankedFeature
from treecore._core.forest.category_order cimport CategoryWorkspace, needs_ordering, order_categories
from treecore._core.forest.histograms cimport (
    BatchHistograms, PrefixPlanes, build_histograms, choose_layout, compute_prefix_sums, move_missing_left,
    view_prefix_sums,
)
from treecore._core.forest.node_bins cimport (
    MAX_BATCH_SIZE, MAX_BINS, MAX_PAIRWISE_COUNT, NodeBins, assign_bins, assign_two_bins, find_rank_range, gather_ranks,
    narrow_rank_range,
)
from treecore._core.forest.quantized_targets cimport QuantizedTargets, Sample, StatPair, get_pair_weight
from treecore._core.forest.split_scores cimport INVALID_SCORE, CriterionParams, find_first_score, score_splits
from treecore._core.runtime.random cimport random_below, random_uint64, shuffle_next
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.runtime.views cimport view_int32s
from treecore._core.split.criteria cimport CriterionKind


cdef enum:
    # A node reads column-major ranks only if the matrix's records do not fit in the L2 cache, and if
    # sample_count >= row_count // MAX_ROWS_PER_SAMPLE, so that each cache line of a column is used several times.
    MAX_CACHED_RECORD_BYTES = 1 << 19
    MAX_ROWS_PER_SAMPLE = 16
    SAMPLES_PER_BIN = 2


cdef struct ForestSplitParams:
    const RankedFeature* features
    const uint8_t* records  # The row-major ranks: (row_count, record_size)
    Py_ssize_t record_size
    int row_count
    int feature_count
    int max_features
    int min_samples_leaf
    bint has_random_thresholds  # True for extra-trees.
    CriterionKind criterion
    const uint8_t* is_discounted  # (feature_count,): whether split/category_discount.pxd applies


cdef cppclass ForestSplitter:  # One thread's workspace for the split search.
    ForestSplitParams params
    Sample* samples  # The samples of the current node: (quantized.sample_count,)
    uint64_t rng_key  # The random key of the current node.
    QuantizedTargets quantized
    int max_bin_count
    BatchHistograms layout
    CategoryWorkspace categories
    TaskVector[int] feature_order  # The features known to be constant in the node come first.
    NodeBins[MAX_BATCH_SIZE + 1] node_bins  # `batch` and `best` point to these in some order.
    (NodeBins*)[MAX_BATCH_SIZE] batch
    TaskVector[int32_t] bin_buffer  # The storage of the ranks and bins of `node_bins`.
    TaskVector[uint64_t] histograms  # All elements are 0 between batches.
    TaskVector[StatPair] prefix_sums
    int32_t[2 * MAX_BINS] score_buffer  # One half holds best_scores, and the other the scores of the current feature.
    # The best split so far:
    int32_t best_score  # INVALID_SCORE if no valid split has been found.
    int32_t node_weight
    NodeBins* best  # The best feature's bins, swapped out of `batch` so that later features do not overwrite them.
    float gain_factor  # The best feature's factor, which best_score already includes.
    int32_t* best_scores  # The score for each bin of the best feature.
    bint missing_goes_left


cdef inline void set_rank_source(
    NodeBins* node_bins, int feature, const ForestSplitParams* params, int sample_count
) noexcept nogil:
    """Point `node_bins` at the row-major or the column-major ranks of `feature`, whichever has fewer cache misses."""
    cdef const RankedFeature* ranked = &params.features[feature]
    cdef bint is_row_major = (
        params.row_count * params.record_size <= MAX_CACHED_RECORD_BYTES
        or sample_count < params.row_count // MAX_ROWS_PER_SAMPLE
    )
    node_bins.feature = feature
    node_bins.missing_rank = ranked.missing_rank
    node_bins.source = params.records + ranked.record_offset if is_row_major else ranked.column
    node_bins.stride = params.record_size if is_row_major else ranked.rank_size


cdef inline void reset_search(ForestSplitter* splitter) noexcept nogil:
    """Clear the best split, and choose max_bin_count and the histogram layout for splitter.quantized."""
    cdef size_t plane_count = splitter.quantized.plane_count
    cdef int bin_count = splitter.quantized.sample_count // SAMPLES_PER_BIN
    splitter.best_score = INVALID_SCORE
    splitter.max_bin_count = MAX_PAIRWISE_COUNT
    if bin_count > MAX_PAIRWISE_COUNT:  # Most nodes are smaller, and skip the division.
        bin_count = round_up_to_lanes(bin_count // <int>plane_count)
        splitter.max_bin_count = max(MAX_PAIRWISE_COUNT, min(MAX_BINS, bin_count))
    splitter.layout = choose_layout(&splitter.quantized, splitter.max_bin_count, splitter.params.min_samples_leaf > 1)
    cdef size_t feature_size = (plane_count + 2) * splitter.layout.histogram_size
    if splitter.prefix_sums.size() < feature_size:
        splitter.prefix_sums.resize(feature_size)
        splitter.histograms.resize(MAX_BATCH_SIZE * feature_size)
    splitter.layout.data = splitter.histograms.data()


cdef inline int find_dense_split(ForestSplitter* splitter, int constant_count) noexcept nogil:
    """Search max_features random features, and return the new number of features known to be constant.

    Constant features, and those whose gain_factor is 0, do not count toward max_features.
    """
    cdef const ForestSplitParams* params = &splitter.params
    cdef int* order = splitter.feature_order.data()
    cdef int i, feature, batch_size, new_count, drawn_count = constant_count, remaining_count = params.max_features
    cdef int sample_count = splitter.quantized.sample_count
    while remaining_count and drawn_count < params.feature_count:
        new_count = min(remaining_count, params.feature_count - drawn_count)
        if new_count > MAX_BATCH_SIZE:  # Balance the last two batches.
            new_count = min(MAX_BATCH_SIZE, (new_count + 1) // 2)
        for i in range(new_count):
            feature = shuffle_next(order, params.feature_count, drawn_count + i, splitter.rng_key)
            set_rank_source(splitter.batch[i], feature, params, sample_count)
        gather_ranks(splitter.samples, sample_count, splitter.batch, new_count)
        batch_size = 0
        for i in range(new_count):
            node_bins = splitter.batch[i]
            if bin_feature(splitter, node_bins, sample_count):
                remaining_count -= node_bins.gain_factor > 0
                splitter.batch[i], splitter.batch[batch_size] = splitter.batch[batch_size], node_bins
                batch_size += 1
            else:
                constant_count = mark_constant(order, drawn_count, constant_count)
            drawn_count += 1
        if batch_size:
            evaluate_batch(splitter, batch_size)
    return constant_count


cdef inline int mark_constant(int* feature_order, int index, int constant_count) noexcept nogil:
    """Swap feature_order[index] into the prefix of constant features, and return the new length of that prefix."""
    feature_order[index], feature_order[constant_count] = feature_order[constant_count], feature_order[index]
    return constant_count + 1


cdef inline int find_last_left_bin(const ForestSplitter* splitter) noexcept nogil:
    """Return the last bin that the best split sends left. Ties go to the lowest bin."""
    return find_first_score(view_int32s(splitter.best_scores, MAX_BINS), splitter.best.bin_count, splitter.best_score)


cdef inline void refine_split(ForestSplitter* splitter) noexcept nogil:
    """Rebin the two bins adjacent to the best threshold, until bins are single ranks or the score stops improving."""
    cdef int32_t previous_score = INVALID_SCORE
    cdef int last_left_bin, sample_count = splitter.quantized.sample_count
    while splitter.best.bins_per_rank < 1 and splitter.best_score > previous_score:
        previous_score = splitter.best_score
        last_left_bin = find_last_left_bin(splitter)
        refined = splitter.batch[0]
        ranks, bins = refined.ranks, refined.bins
        refined[0] = splitter.best[0]
        refined.ranks, refined.bins = ranks, bins
        memcpy(refined.ranks, splitter.best.ranks, round_up_to_lanes(sample_count) * sizeof(int32_t))
        narrow_rank_range(refined, last_left_bin, min(last_left_bin + 2, refined.bin_count))
        assign_bins(refined, sample_count, splitter.max_bin_count)
        evaluate_batch(splitter, 1)


cdef inline bint bin_feature(ForestSplitter* splitter, NodeBins* node_bins, int sample_count) noexcept nogil:
    """Convert the gathered ranks to bins. Return False if the feature cannot split this node or any descendant."""
    cdef int category_count = splitter.params.features[node_bins.feature].category_count
    node_bins.gain_factor = 1
    if not find_rank_range(node_bins, sample_count):
        return False
    if category_count != NOT_CATEGORICAL and needs_ordering(node_bins, category_count) and not order_categories(
        node_bins, category_count, splitter.params.is_discounted[node_bins.feature], splitter.samples,
        &splitter.quantized, splitter.params.has_random_thresholds, derive_feature_key(splitter, node_bins),
        &splitter.categories,
    ):
        return False
    if splitter.params.has_random_thresholds:
        assign_two_bins(node_bins, sample_count, draw_threshold_rank(splitter, node_bins))
    else:
        assign_bins(node_bins, sample_count, splitter.max_bin_count)
    return True


cdef inline uint64_t derive_feature_key(const ForestSplitter* splitter, const NodeBins* node_bins) noexcept nogil:
    return random_uint64(~splitter.rng_key, node_bins.feature)


cdef inline int32_t draw_threshold_rank(const ForestSplitter* splitter, const NodeBins* bins) noexcept nogil:
    """Return the highest rank that an extra-tree sends left, which is uniform over [min_rank, max_rank)."""
    return bins.min_rank + random_below(derive_feature_key(splitter, bins), 1, bins.max_rank - bins.min_rank)


cdef inline void evaluate_batch(ForestSplitter* splitter, int batch_size) noexcept nogil:
    build_histograms(&splitter.quantized, splitter.batch, batch_size, splitter.layout)
    score_batch(splitter, batch_size)


cdef inline void score_batch(ForestSplitter* splitter, int batch_size) noexcept nogil:
    """Update the best split from the histograms of the batch, and reset them to 0."""
    cdef int32_t class_mask = splitter.quantized.class_mask
    cdef int i
    cdef bint is_best
    cdef StatPair[:, ::1] sums
    for i in range(batch_size):
        node_bins = splitter.batch[i]
        sums = view_prefix_sums(splitter.prefix_sums.data(), splitter.layout.plane_count + 2, node_bins.bin_count)
        planes = compute_prefix_sums(splitter.layout, i, class_mask, sums)
        splitter.node_weight = get_pair_weight(sums[planes.weight_plane, planes.bin_count - 1], class_mask)
        is_best = _update_best_split(splitter, node_bins, &planes, False, False)
        if node_bins.has_missing:
            move_missing_left(sums, planes)
            is_best |= _update_best_split(splitter, node_bins, &planes, True, is_best)
        if is_best:
            splitter.batch[i], splitter.best = splitter.best, node_bins


cdef inline bint _update_best_split(
    ForestSplitter* splitter, const NodeBins* node_bins, const PrefixPlanes* planes, bint missing_goes_left,
    bint is_best_feature,
) noexcept nogil:
    """Scan splitter.prefix_sums, and return whether its best split replaced the best split so far."""
    cdef int32_t* unused_scores = splitter.score_buffer + MAX_BINS * (splitter.best_scores == splitter.score_buffer)
    cdef int32_t[::1] scores = view_int32s(unused_scores, MAX_BINS)
    # The lower bound lets a feature with gain_factor == 0 split a node that no other feature can split.
    cdef float gain_factor = max(node_bins.gain_factor, <float>1e-3)
    cdef int32_t score = score_splits(
        view_prefix_sums(splitter.prefix_sums.data(), planes.plane_count + 2, planes.bin_count), planes[0],
        CriterionParams(
            splitter.params.criterion, splitter.quantized.class_mask, splitter.params.min_samples_leaf, gain_factor
        ),
        scores,
    )
    if score < splitter.best_score or score == INVALID_SCORE:
        return False
    # Between features, a tie goes to the one drawn first. The draw order is random, so no column is favored.
    # Within a feature, a tie goes to the lower bin.
    if score == splitter.best_score and not (
        is_best_feature and find_first_score(scores, planes.bin_count, score)
        < find_first_score(view_int32s(splitter.best_scores, MAX_BINS), planes.bin_count, score)
    ):
        return False
    splitter.best_score, splitter.best_scores = score, unused_scores
    splitter.missing_goes_left = missing_goes_left
    splitter.gain_factor = gain_factor
    return True
