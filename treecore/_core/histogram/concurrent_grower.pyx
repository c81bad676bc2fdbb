"""Grows the same tree as HistogramGrower, but gives each small leaf to a single thread.

Dividing a small leaf among threads costs more in synchronization than it saves. While one thread splits the best leaf,
the others therefore split the next best ones speculatively.
"""

from libcpp.vector cimport vector

from treecore._core.data.quantized_gradients cimport get_row_count
from treecore._core.histogram.histogram_builder cimport NO_NODE
from treecore._core.histogram.histogram_grower cimport HistogramGrower
from treecore._core.histogram.histogram_splitter cimport HistogramSplitter
from treecore._core.runtime.primitives cimport spin_pause
from treecore._core.runtime.thread_pool cimport Mutex, is_cancelled, parallel_for


cdef enum:
    # Work is measured in histogram updates. Threads divide a split if each gets at least this much.
    MIN_SPLIT_WORK_PER_THREAD = 1 << 17
    WORK_PER_BIN = 4  # A split builds one histogram, subtracts it and scans two.
    SPECULATIVE_SPLITS_PER_THREAD = 16  # the limit on a tree's splits that are finished but not selected
    HISTOGRAMS_PER_THREAD = 8  # These are for the children of such splits.
    RESERVED_HISTOGRAMS = 2  # split_best_leaf needs these, and cannot evict the histograms of those children.
    LOCK_SPINS = 1000  # A thread holds the lock for under a microsecond, unless the operating system preempts it.


cdef class ConcurrentGrower(HistogramGrower):
    """A HistogramGrower for several threads. It takes the same arguments."""

    cdef list splitters
    cdef vector[void*] thread_splitters  # The same splitters, for use without the GIL.
    cdef int max_node_count
    cdef Mutex mutex  # guards all state of the grower during _split_small_leaves
    cdef bint is_stopping  # whether a thread has left _split_small_leaves

    def __init__(self, *arguments, **keywords):
        HistogramGrower.__init__(self, *arguments, **keywords)
        cdef int thread_count = self.builder.thread_count
        cdef HistogramSplitter splitter
        if thread_count == 1 or self.matrix.sums_sparse_separately or not self._is_small(0, 0):
            return
        self.max_node_count = 2 * (self.params.max_leaf_nodes + SPECULATIVE_SPLITS_PER_THREAD * thread_count)
        self.builder.allocate_row_ranges(self.max_node_count)
        self.allocate_cache(HISTOGRAMS_PER_THREAD * thread_count)
        self.interactions.path.reserve(self.matrix.feature_count)
        self.splitters = []
        for thread in range(thread_count):
            splitter = HistogramSplitter(self.builder, self.params.max_features, self.splitter.monotonic_constraints, 1)
            splitter.thread = thread
            self.splitters.append(splitter)
            self.thread_splitters.push_back(<void*>splitter)

    cdef int split_leaves(self) except -1 nogil:
        cdef int thread_count = self.thread_splitters.size()
        if not thread_count:
            return HistogramGrower.split_leaves(self)
        for splitter in self.thread_splitters:
            (<HistogramSplitter>splitter).params = self.splitter.params
            (<HistogramSplitter>splitter).min_gain = self.splitter.min_gain
        # The vectors grow in advance, because a task cannot report a failed allocation.
        self.nodes.reserve(self.max_node_count)
        self.tree.nodes.reserve(self.max_node_count)
        self.final_nodes.reserve(self.max_node_count)
        self.selected_splits.reserve(self.max_node_count)
        self.queue.reserve(self.max_node_count)
        while self.select_finished_splits():
            if self._count_required_category_bins() > self.category_bins.capacity():
                self.category_bins.reserve(2 * self._count_required_category_bins())
            if self._can_start_split(0) and self._find_leaf(1) != NO_NODE:
                self.is_stopping = False
                parallel_for(_run_task, <void*>self, thread_count, thread_count)
            else:
                self.split_best_leaf()
        return 0

    cdef size_t _count_required_category_bins(self) noexcept nogil:
        """Return the capacity of `category_bins` that lets every thread store the splits of two more nodes."""
        return self.category_bins.size() + 2 * self.thread_splitters.size() * self.matrix.max_category_count

    cdef void _split_small_leaves(self, HistogramSplitter splitter) noexcept nogil:
        """Split one leaf after another on the calling thread. When a thread finds no leaf, all threads stop."""
        cdef int node
        cdef bint was_cancelled = False
        self._lock()
        while self.select_finished_splits() and not (self.is_stopping or was_cancelled):
            node = self._find_leaf(0)
            if node == NO_NODE:
                break
            self.start_split(node, splitter)
            self.nodes[node].is_being_split = True
            self.mutex.unlock()
            splitter.partition_and_search()
            was_cancelled = is_cancelled()
            self._lock()
            self.store_splits(splitter)
            self.nodes[node].is_being_split = False
        self.is_stopping = True
        self.mutex.unlock()

    cdef int _find_leaf(self, int start_rank) noexcept nogil:
        """Return the best small leaf from `start_rank` on. Return NO_NODE if the best leaf of all needs all threads."""
        cdef int rank, max_rank = SPECULATIVE_SPLITS_PER_THREAD * self.builder.thread_count
        if self.nodes[self.get_queued_node(0)].is_being_split or self._can_start_split(0):
            for rank in range(start_rank, min(max_rank, <int>self.queue.size())):
                if self._can_start_split(rank):
                    return self.get_queued_node(rank)
        return NO_NODE

    cdef bint _can_start_split(self, int rank) noexcept nogil:
        """Return whether the queued node of `rank` is a small leaf, and there is memory for its children."""
        cdef int node = self.get_queued_node(rank), row_count = self.get_row_count(node)
        cdef int left_count = get_row_count(self.nodes[node].split.left_sums, self.builder.scales.count_bits)
        return (
            self.nodes[node].histogram.data != NULL  # Only a leaf has one.
            and self._is_small(row_count, min(left_count, row_count - left_count))
            and self.free_histograms.size() > RESERVED_HISTOGRAMS
            and <int>self.nodes.size() + 2 * (self.count_remaining_splits() + 1) <= self.max_node_count
            and self._count_required_category_bins() <= self.category_bins.capacity()
        )

    cdef bint _is_small(self, Py_ssize_t row_count, Py_ssize_t smaller_child_row_count) noexcept nogil:
        cdef Py_ssize_t work = self.builder.estimate_work(row_count, smaller_child_row_count)
        return work + self.matrix.bin_count * WORK_PER_BIN < MIN_SPLIT_WORK_PER_THREAD * self.builder.thread_count

    cdef void _lock(self) noexcept nogil:
        for _ in range(LOCK_SPINS):
            if self.mutex.try_lock():
                return
            spin_pause()
        self.mutex.lock()


cdef void _run_task(void* grower, Py_ssize_t index, int thread) noexcept nogil:
    cdef void* splitter = (<ConcurrentGrower>grower).thread_splitters[thread]
    (<ConcurrentGrower>grower)._split_small_leaves(<HistogramSplitter>splitter)
