"""Grows the same tree as HistogramGrower on rows that are distributed over several workers.

Each worker has its own grower. All growers see the same sums, and therefore make the same decisions.

Strict best-first growth would need one allreduce per split. Instead, each round speculatively splits all leaves that
would be split if no better candidate appeared, and sums their children's histograms in one allreduce. A split is
*selected* if best-first growth over the nodes evaluated so far reaches it (see histogram_grower.pyx).
"""

from libcpp.algorithm cimport copy_n
from libcpp.vector cimport vector

from treecore._core.data.quantized_gradients cimport HistogramBin
from treecore._core.histogram.data_parallel_builder cimport DataParallelBuilder
from treecore._core.histogram.grower_node cimport get_sibling
from treecore._core.histogram.histogram_builder cimport ALL_THREADS, NO_NODE, HistogramBuilder, RowPartition
from treecore._core.histogram.histogram_grower cimport HistogramGrower
from treecore._core.split.histogram_view cimport HistogramView, slice_histogram, subtract_child, sum_bins


cdef class DataParallelGrower(HistogramGrower):
    """A HistogramGrower that sums over all workers through `communicator`. It does not support a line search."""

    cdef object communicator
    cdef DataParallelBuilder parallel_builder
    cdef vector[int] reduced_nodes  # the nodes whose histograms the current round reduces
    cdef vector[HistogramBin] message  # (len(reduced_nodes), bin_count)

    def __init__(self, *grower_arguments, communicator):
        self.communicator = communicator
        HistogramGrower.__init__(self, *grower_arguments)

    cdef HistogramBuilder create_builder(self, weights, double l2_per_row, int thread_count):
        max_leaves = self.limit_leaf_count(self.communicator.allreduce_sum(self.matrix.row_count))
        self.parallel_builder = DataParallelBuilder(
            self.matrix, weights, max_leaves, thread_count, l2_per_row, self.communicator
        )
        return self.parallel_builder

    cdef HistogramView acquire_histogram(self, Py_ssize_t row_count) noexcept nogil:
        """Return an unpacked histogram, because the local `row_count` does not bound the sums over all workers."""
        return HistogramView(HistogramGrower.acquire_histogram(self, row_count).data, self.matrix.bin_count, False)

    cdef int compute_root_total(self, HistogramView histogram, HistogramBin* total) except -1 nogil:
        self.parallel_builder.fill_most_frequent_bins(0, histogram)
        self.builder.allreduce_sum(histogram.data, self.matrix.bin_count * sizeof(HistogramBin))
        total[0] = sum_bins(slice_histogram(histogram, 0, self.matrix.features[0].bin_count), self.builder.scales)
        return 0

    cdef int split_leaves(self) except -1 nogil:
        while self._select_splits():
            self._apply_selected_splits()
            self._evaluate_children()
        return 0

    cdef int _select_splits(self) except -1 nogil:
        """Replay best-first growth on the evaluated nodes, and return how many selected nodes are still leaves."""
        cdef int leaf_count = 0
        self.reset_selection()
        while self.queue.size() and self.count_remaining_splits():
            leaf_count += self.tree.nodes[self.get_queued_node(0)].first_child < 0
            self.select_best_split()
        return leaf_count

    cdef int _apply_selected_splits(self) except -1 nogil:
        """Split the selected leaves, and write the local histograms of their smaller children to `message`."""
        cdef RowPartition* partition = &self.splitter.partition
        cdef Py_ssize_t rank, old_node_count = self.nodes.size()
        self.reduced_nodes.clear()
        self.message.clear()
        self.parallel_builder.reserve_nodes(old_node_count + 2 * self.selected_splits.size())
        for rank in range(<Py_ssize_t>self.selected_splits.size()):
            node = self.final_nodes[self.selected_splits[rank]]
            if self.tree.nodes[node].first_child >= 0:
                continue
            smaller = self.add_children(node, self.splitter)
            # The tree has rank + 2 leaves after this split, and later rounds can only increase `rank`. So if
            # rank + 2 == max_leaf_nodes, the children are never split and need no histograms.
            if rank + 2 < self.params.max_leaf_nodes and self.can_split(get_sibling(smaller)):
                partition.accumulated_node = smaller
                partition.accumulated_row_count = self.get_row_count(smaller)
            self.builder.partition_node(partition[0], ALL_THREADS)
            if partition.accumulated_node == NO_NODE:
                self.release_histogram(get_sibling(smaller))
            else:
                self._append_histogram(smaller)
        for node in range(old_node_count):  # A leaf that this round did not select is never selected later.
            self.release_histogram(node)
        return 0

    cdef int _append_histogram(self, int node) except -1 nogil:
        """Move the local histogram of `node` from the accumulators to the end of `message`."""
        cdef Py_ssize_t start = self.message.size()
        self.reduced_nodes.push_back(node)
        self.message.resize(start + self.matrix.bin_count)
        cdef HistogramView histogram = HistogramView(&self.message[start], self.matrix.bin_count, False)
        self.builder.flush_all_features(histogram)
        self.parallel_builder.fill_most_frequent_bins(node, histogram)
        return 0

    cdef int _evaluate_children(self) except -1 nogil:
        """Reduce `message`, and find the splits of the reduced nodes and their siblings."""
        cdef Py_ssize_t i, bin_count = self.matrix.bin_count
        if self.reduced_nodes.empty():
            return 0
        self.builder.allreduce_sum(self.message.data(), self.message.size() * sizeof(HistogramBin))
        if self.free_histograms.size() <= self.reduced_nodes.size():
            with gil:
                self.allocate_histograms(self.reduced_nodes.size() + 1 - self.free_histograms.size())
        for i in range(<Py_ssize_t>self.reduced_nodes.size()):
            node = self.reduced_nodes[i]
            self.nodes[node].histogram = self.acquire_histogram(0)
            histogram, sibling_histogram = self.nodes[node].histogram, self.nodes[get_sibling(node)].histogram
            copy_n(&self.message[i * bin_count], bin_count, <HistogramBin*>histogram.data)
            copy_n(  # the parent's per-feature counts (see histogram_splitter.pyx), which follow the bins
                <HistogramBin*>sibling_histogram.data + bin_count, self.matrix.histogram_size - bin_count,
                <HistogramBin*>histogram.data + bin_count,
            )
            subtract_child(sibling_histogram, histogram, self.builder.scales)
            self.search_histograms(node, get_sibling(node))
        return 0
