# Finds the same split as find_dense_split, in time proportional to the number of nonzeros of a sparse matrix.
#
# Only a feature's nonzeros are binned and accumulated. The bin that contains the value 0 then receives the node's total
# minus the sum over the nonzeros. A *plane* is the histogram of one target or of two classes (see histograms.pxd).

from libc.stdint cimport uint64_t
from libcpp.algorithm cimport fill_n

from treecore._core.data.counting cimport round_up_to_lanes
from treecore._core.data.rank_matrix cimport RankedFeature, SparseRankRows
from treecore._core.forest.histograms cimport build_histograms, view_histograms
from treecore._core.forest.node_bins cimport MAX_PAIRWISE_COUNT, NodeBins, gather_ranks
from treecore._core.forest.node_nonzeros cimport (
    NodeNonzeros, densify_ranks, index_node_nonzeros, is_known_all_zero, select_nonzeros,
)
from treecore._core.forest.quantized_targets cimport QuantizedTargets
from treecore._core.forest.split_scores cimport INVALID_SCORE
from treecore._core.forest.split_search cimport (
    ForestSplitParams, ForestSplitter, bin_feature, evaluate_batch, mark_constant, score_batch, set_rank_source,
)
from treecore._core.runtime.random cimport shuffle_next
from treecore._core.runtime.thread_pool cimport TaskVector
from treecore._core.runtime.views cimport view_uint64s


cdef cppclass SparseSplitWorkspace:  # Per-thread buffers that supplement a ForestSplitter.
    SparseRankRows rows
    NodeNonzeros nonzeros
    QuantizedTargets nonzero_targets  # The targets of the samples that are nonzero in the current feature.
    TaskVector[uint64_t] node_totals  # The node's total in each histogram plane.


cdef inline int find_sparse_split(
    ForestSplitter* splitter, SparseSplitWorkspace* sparse, int constant_count
) noexcept nogil:
    """Search max_features random features, and return the new number of features known to be constant."""
    cdef int* order = splitter.feature_order.data()
    cdef int feature, drawn_count = constant_count, remaining_count = splitter.params.max_features
    cdef int sample_count = splitter.quantized.sample_count
    cdef bint uses_linked_lists = _are_linked_lists_cheaper(&splitter.params, sparse.rows, sample_count)
    index_node_nonzeros(&sparse.nonzeros, sparse.rows, splitter.samples, sample_count, uses_linked_lists)
    _compute_node_totals(splitter, sparse)
    while remaining_count and drawn_count < splitter.params.feature_count:
        feature = shuffle_next(order, splitter.params.feature_count, drawn_count, splitter.rng_key)
        node_bins = splitter.batch[0]
        if is_known_all_zero(&sparse.nonzeros, feature) or not _search_feature(splitter, sparse, feature):
            constant_count = mark_constant(order, drawn_count, constant_count)
        else:
            remaining_count -= node_bins.gain_factor > 0
        drawn_count += 1
    if splitter.best_score == INVALID_SCORE:
        return constant_count
    node_bins = splitter.best
    cdef const RankedFeature* ranked = &splitter.params.features[node_bins.feature]
    if ranked.nonzeros:  # The partition needs the bin of every sample.
        nonzero_count = select_nonzeros(&sparse.nonzeros, ranked, node_bins.feature)
        densify_ranks(&sparse.nonzeros, nonzero_count, ranked.zero_rank, node_bins.ranks)
        bin_feature(splitter, node_bins, sample_count)
    return constant_count


cdef inline bint _are_linked_lists_cheaper(
    const ForestSplitParams* params, SparseRankRows rows, double sample_count
) noexcept nogil:
    """Return whether linking the node's nonzeros visits fewer elements than scanning columns (see node_nonzeros.pxd).

    With N nonzeros in the matrix, linking visits about N * sample_count / row_count of them. Scanning columns until
    max_features non-constant features are found visits about N * max_features / nonconstant_count.
    """
    cdef double nonzero_count = sample_count * rows.row_starts[params.row_count] / params.row_count
    cdef double nonconstant_count = min(<double>params.feature_count, nonzero_count)
    return sample_count * nonconstant_count <= <double>params.row_count * params.max_features


cdef inline void _compute_node_totals(ForestSplitter* splitter, SparseSplitWorkspace* sparse) noexcept nogil:
    """Fill sparse.node_totals by building a histogram with a single bin."""
    cdef uint64_t[:, :, ::1] histograms = view_histograms(splitter.layout)
    fill_n(splitter.batch[0].bins, splitter.quantized.sample_count, 0)
    build_histograms(&splitter.quantized, splitter.batch, 1, splitter.layout)
    sparse.node_totals.resize(histograms.shape[0])
    for plane in range(histograms.shape[0]):
        sparse.node_totals[plane], histograms[plane, 0, 0] = histograms[plane, 0, 0], 0


cdef inline bint _search_feature(ForestSplitter* splitter, SparseSplitWorkspace* sparse, int feature) noexcept nogil:
    """Update the best split from one dense or sparse feature. Return False if it is constant in the node."""
    cdef const RankedFeature* ranked = &splitter.params.features[feature]
    cdef NodeBins* node_bins = splitter.batch[0]
    cdef int nonzero_count, sample_count = splitter.quantized.sample_count
    node_bins.feature = feature
    node_bins.missing_rank = ranked.missing_rank
    if not ranked.nonzeros:
        set_rank_source(node_bins, feature, &splitter.params, sample_count)
        gather_ranks(splitter.samples, sample_count, splitter.batch, 1)
    else:
        nonzero_count = select_nonzeros(&sparse.nonzeros, ranked, feature)
        if not nonzero_count:
            return False
        if sample_count > max(nonzero_count, <int>MAX_PAIRWISE_COUNT):
            _search_nonzeros(splitter, sparse, nonzero_count)
            return True
        densify_ranks(&sparse.nonzeros, nonzero_count, ranked.zero_rank, node_bins.ranks)
    if not bin_feature(splitter, node_bins, sample_count):
        return False
    evaluate_batch(splitter, 1)
    return True


cdef inline void _search_nonzeros(
    ForestSplitter* splitter, SparseSplitWorkspace* sparse, int nonzero_count
) noexcept nogil:
    """Update the best split from the feature of splitter.batch[0], using sparse.nonzeros.selected[:nonzero_count]."""
    cdef NodeBins* node_bins = splitter.batch[0]
    # Pad with zero_rank at least once, so that zero gets a bin. padded_count > MAX_PAIRWISE_COUNT keeps assign_bins
    # from using its all-pairs comparison for small nodes.
    cdef int i, padded_count = round_up_to_lanes(max(nonzero_count, <int>MAX_PAIRWISE_COUNT) + 1)
    cdef int zero_rank = splitter.params.features[node_bins.feature].zero_rank
    fill_n(node_bins.ranks + nonzero_count, padded_count - nonzero_count, zero_rank)
    for i in range(nonzero_count):
        node_bins.ranks[i] = sparse.nonzeros.selected[i].rank
    bin_feature(splitter, node_bins, padded_count)
    _gather_nonzero_targets(&splitter.quantized, sparse, nonzero_count)
    build_histograms(&sparse.nonzero_targets, splitter.batch, 1, splitter.layout)
    _fill_zero_bin(
        view_histograms(splitter.layout), node_bins.bin_count,
        view_uint64s(sparse.node_totals.data(), sparse.node_totals.size()), node_bins.bins[nonzero_count],
    )
    score_batch(splitter, 1)


cdef inline void _gather_nonzero_targets(
    const QuantizedTargets* source, SparseSplitWorkspace* sparse, Py_ssize_t count
) noexcept nogil:
    """Copy the targets of the samples in sparse.nonzeros.selected[:count] to sparse.nonzero_targets.

    The result has shape (plane_count, count), or (1, count) if source.is_label_the_plane is set.
    """
    cdef QuantizedTargets* subset = &sparse.nonzero_targets
    cdef Py_ssize_t i, plane, stored_count = 1 if source.is_label_the_plane else source.plane_count
    if <Py_ssize_t>subset.sample_buffer.size() < stored_count * count:
        subset.sample_buffer.resize(stored_count * count)
    subset.samples, subset.sample_count = subset.sample_buffer.data(), count
    subset.is_label_the_plane = source.is_label_the_plane
    for plane in range(stored_count):
        plane_samples = source.samples + plane * source.sample_count
        for i in range(count):
            subset.sample_buffer[plane * count + i] = plane_samples[sparse.nonzeros.selected[i].sample_index]


cdef inline void _fill_zero_bin(
    uint64_t[:, :, ::1] histograms, Py_ssize_t bin_count, const uint64_t[::1] totals, int zero_bin
) noexcept nogil:
    """In each plane of the first feature, add to `zero_bin` the node's total minus the sum of all bins."""
    cdef Py_ssize_t i, plane
    cdef uint64_t remainder
    for plane in range(histograms.shape[0]):
        remainder = totals[plane]
        for i in range(bin_count):
            remainder -= histograms[plane, 0, i]
        histograms[plane, 0, zero_bin] += remainder
