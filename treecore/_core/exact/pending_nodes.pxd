# The nodes that threads create in a nondeterministic order, and their conversion to a tree in depth-first order.

from libc.stdint cimport int32_t
from libcpp.algorithm cimport reverse
from libcpp.vector cimport vector

from treecore._core.runtime.thread_pool cimport TaskDeque, TaskVector
from treecore._core.split.criteria cimport NodeStats
from treecore._core.tree.builder cimport TreeBuilder
from treecore._core.tree.nodes cimport Node, make_empty_leaf


cdef struct PendingNode:
    Node node
    PendingNode* first_child
    PendingNode* next_sibling
    size_t first_value
    size_t first_category
    int value_thread  # the thread whose NodeStore holds the node's values
    int category_thread  # the thread whose NodeStore holds the node's categories


cdef enum:
    NODES_PER_BLOCK = 128  # A deque of single nodes would allocate memory for every fourth node.

cdef struct NodeBlock:
    PendingNode[NODES_PER_BLOCK] nodes


cdef cppclass NodeStore:  # The nodes, categories and values that one thread has created.
    int thread
    size_t node_count
    TaskDeque[NodeBlock] blocks
    TaskVector[int32_t] categories
    TaskVector[int32_t] outputs
    TaskVector[double] values


cdef struct IndexedNode:
    PendingNode* pending
    int index  # the node's index in the TreeBuilder


cdef inline PendingNode* create_pending_node(NodeStore* store, PendingNode* next_sibling) noexcept nogil:
    if store.node_count % NODES_PER_BLOCK == 0:
        store.blocks.resize(store.blocks.size() + 1)
    cdef PendingNode* pending = &store.blocks.back().nodes[store.node_count % NODES_PER_BLOCK]
    pending[0] = PendingNode(make_empty_leaf(), NULL, next_sibling, 0, 0, 0, 0)
    store.node_count += 1
    return pending


cdef inline void store_node_stats(PendingNode* pending, const NodeStats* stats, NodeStore* store) noexcept nogil:
    pending.node.row_count = stats.row_count
    pending.node.weight = stats.unscaled_weight
    pending.node.impurity = stats.impurity
    pending.node.n_values = stats.value_count
    pending.value_thread, pending.first_value = store.thread, store.values.size()
    for i in range(stats.value_count):
        store.outputs.push_back(stats.outputs[i])
        store.values.push_back(stats.values[i])


cdef inline void append_category(PendingNode* pending, int category, NodeStore* store) noexcept nogil:
    if not pending.node.n_levels:
        pending.category_thread, pending.first_category = store.thread, store.categories.size()
    store.categories.push_back(category)
    pending.node.n_levels += 1


cdef inline int build_tree(PendingNode* root, vector[NodeStore*]& stores, TreeBuilder tree) except -1 nogil:
    """Add the nodes to `tree` in depth-first order, with siblings adjacent."""
    cdef vector[IndexedNode] stack
    cdef NodeStore* store
    cdef size_t stack_size, node_count = 0, value_count = 0
    for store in stores:
        node_count += store.node_count
        value_count += store.values.size()
    tree.reserve(node_count, value_count)
    stack.push_back(IndexedNode(root, tree.add_leaf()))
    while not stack.empty():
        pending, index = stack.back().pending, stack.back().index
        stack.pop_back()
        tree.nodes[index] = pending.node
        store, offset = stores[pending.value_thread], pending.first_value
        tree.set_values(index, &store.outputs[offset], &store.values[offset], pending.node.n_values)
        child = pending.first_child
        if child:
            store = stores[pending.category_thread]
            tree.set_categories(index, store.categories.data() + pending.first_category, pending.node.n_levels)
            tree.add_children(index)
        stack_size = stack.size()
        while child:
            stack.push_back(IndexedNode(child, tree.nodes[index].first_child + stack.size() - stack_size))
            child = child.next_sibling
        reverse(stack.begin() + stack_size, stack.end())
    return 0
