# Finds the samples of a node that are nonzero in a sparse feature, without visiting the other samples.
#
# For a large node, each of its samples gets an ID, and the feature's column is scanned for rows with such an ID. For a
# small node, the nonzeros of all its rows are first inserted into one linked list per feature, whose elements are
# *links*. Nothing is cleared between nodes: sample and link IDs increase monotonically, so an ID below first_sample_id
# or first_link_id belongs to an earlier node and is stale.

from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libcpp.algorithm cimport fill_n

from treecore._core.data.counting cimport round_up_to_lanes
from treecore._core.data.rank_matrix cimport NonzeroRank, RankedFeature, SparseRankRows
from treecore._core.forest.quantized_targets cimport Sample
from treecore._core.runtime.thread_pool cimport TaskVector


cdef struct NonzeroLink:
    int64_t previous_id  # The previous link of the same feature.
    int32_t sample_index  # The sample's index within the node.
    int32_t rank


cdef cppclass NodeNonzeros:
    bint uses_linked_lists  # Whether the node uses `links` instead of `sample_ids`.
    int sample_count
    int64_t link_count
    int64_t first_sample_id, first_link_id
    TaskVector[int64_t] sample_ids  # The sample ID of each row.
    TaskVector[int64_t] last_link_ids  # The ID of each feature's last link, or INT64_MAX for a dense feature.
    TaskVector[NonzeroLink] links
    TaskVector[NonzeroLink] selected  # The result of select_nonzeros.


cdef inline void reset_nonzeros(
    NodeNonzeros* node, const RankedFeature* features, int feature_count, int row_count
) noexcept nogil:
    """Prepare `node` for a new tree."""
    cdef int max_nonzero_count = 0
    node.first_sample_id += 1  # The initial ID 0 must be stale.
    node.first_link_id += 1
    node.sample_ids.resize(row_count)
    node.last_link_ids.resize(feature_count)
    for feature in range(feature_count):
        node.last_link_ids[feature] = 0 if features[feature].nonzeros else INT64_MAX
        max_nonzero_count = max(max_nonzero_count, features[feature].nonzero_count)
    node.selected.resize(max_nonzero_count + 1)


cdef inline void index_node_nonzeros(
    NodeNonzeros* node, SparseRankRows rows, const Sample* samples, int sample_count, bint uses_linked_lists
) noexcept nogil:
    """Make `samples` the current node, by linking their nonzeros or by assigning their IDs."""
    cdef int i, row
    node.first_sample_id += node.sample_count
    node.first_link_id += node.link_count
    node.uses_linked_lists = uses_linked_lists
    node.sample_count, node.link_count = sample_count, 0
    for i in range(sample_count):
        row = samples[i].row
        if uses_linked_lists:
            _link_row(node, i, rows.nonzeros + rows.row_starts[row], rows.row_starts[row + 1] - rows.row_starts[row])
        else:
            node.sample_ids[row] = node.first_sample_id + i


cdef inline void _link_row(
    NodeNonzeros* node, int sample_index, const NonzeroRank* nonzeros, Py_ssize_t count
) noexcept nogil:
    """Prepend each of nonzeros[:count], the nonzeros of one sample, to the linked list of its feature."""
    cdef int64_t i, first_id = node.first_link_id + node.link_count
    node.link_count += count
    if <int64_t>node.links.size() < node.link_count:
        node.links.resize(node.link_count)
    cdef NonzeroLink* links = node.links.data() + (first_id - node.first_link_id)
    cdef int64_t* last_link_ids = node.last_link_ids.data()
    for i in range(count):
        links[i] = NonzeroLink(last_link_ids[nonzeros[i].feature], sample_index, nonzeros[i].rank)
        last_link_ids[nonzeros[i].feature] = first_id + i


cdef inline bint is_known_all_zero(NodeNonzeros* node, int feature) noexcept nogil:
    """Return whether the links show, in constant time, that a sparse feature has no nonzero in the node."""
    return node.uses_linked_lists and node.last_link_ids[feature] < node.first_link_id


cdef inline int select_nonzeros(NodeNonzeros* node, const RankedFeature* ranked, int feature) noexcept nogil:
    """Write the node's nonzeros of `feature` to node.selected, and return their count."""
    cdef NonzeroLink* selected = node.selected.data()
    cdef const int64_t* sample_ids = node.sample_ids.data()
    cdef int64_t sample_index, link_id = node.last_link_ids[feature], first_sample_id = node.first_sample_id
    cdef int i, count = 0
    if node.uses_linked_lists:
        while link_id >= node.first_link_id:
            selected[count] = node.links[link_id - node.first_link_id]
            link_id = selected[count].previous_id
            count += 1
        return count
    for i in range(ranked.nonzero_count):  # Branchless: a row of another node is written and then overwritten.
        sample_index = sample_ids[ranked.nonzeros[i].row] - first_sample_id
        selected[count].sample_index, selected[count].rank = <int32_t>sample_index, ranked.nonzeros[i].rank
        count += sample_index >= 0
    return count


cdef inline void densify_ranks(NodeNonzeros* node, int nonzero_count, int32_t zero_rank, int32_t* ranks) noexcept nogil:
    """Write the rank of every sample from node.selected, with the same padding as gather_ranks."""
    fill_n(ranks, node.sample_count, zero_rank)
    for i in range(nonzero_count):
        ranks[node.selected[i].sample_index] = node.selected[i].rank
    fill_n(ranks + node.sample_count, round_up_to_lanes(node.sample_count) - node.sample_count, ranks[0])
