"""Collects the nodes that a grower produces into the arrays of a Tree."""

import numpy as np

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport INT32_MAX
from libc.string cimport memcpy
from libcpp.algorithm cimport sort

from treecore._core.tree.nodes cimport LEAF, NO_BRANCH, count_children, make_empty_leaf

# The layout of the Node struct. Model files store these field names.
NODE_DTYPE = np.dtype(
    [(name, np.float64) for name in ("threshold", "weight", "impurity", "gain")]
    + [(name, np.int32) for name in ("feature", "first_child", "n_rows")]
    + [(name, np.int32) for name in ("first_level", "n_levels", "first_value", "n_values")]
    + [("kind", np.uint8), ("gap_branch", np.int8), ("unseen_branch", np.int8), ("precision", np.uint8)]
)


cdef class TreeBuilder:
    """Holds the four arrays of a Tree as vectors, which can grow without the GIL."""

    cdef int reserve(self, size_t node_count, size_t value_count) except -1 nogil:
        self.nodes.reserve(node_count)
        self.outputs.reserve(value_count)
        self.values.reserve(value_count)
        return 0

    cdef int add_leaf(self) except -1 nogil:
        """Append an empty leaf, and return its index."""
        self.nodes.push_back(make_empty_leaf())
        return self.nodes.size() - 1

    cdef int add_children(self, int node) except -1 nogil:
        """Append an empty leaf for each branch of the node's split."""
        cdef int child_count = count_children(&self.nodes[node])
        self.nodes[node].first_child = _check_offset(self.nodes.size(), child_count)
        for _ in range(child_count):
            self.add_leaf()
        return 0

    cdef int set_categories(self, int node, const int32_t* categories, int count) except -1 nogil:
        """Store categories[:count], in increasing order, as the categories of the node's split."""
        self.nodes[node].first_level = _check_offset(self.categories.size(), count)
        self.nodes[node].n_levels = count
        for i in range(count):
            self.categories.push_back(categories[i])
        sort(self.categories.end() - count, self.categories.end())
        return 0

    cdef int set_values(self, int node, const int32_t* outputs, const double* values, int count) except -1 nogil:
        """Store the node's sparse prediction: values[i] for the output outputs[i], for each i < count."""
        self.nodes[node].first_value = _check_offset(self.values.size(), count)
        self.nodes[node].n_values = count
        for i in range(count):
            self.outputs.push_back(outputs[i])
            self.values.push_back(values[i])
        return 0

    cdef void set_default_branches(self) noexcept nogil:
        """Send unknown categories to the child with the larger weight. Requires a binary tree.

        At a node that had no missing values in training, missing values go to the same child.
        """
        for index in range(self.nodes.size()):
            node = &self.nodes[index]
            if node.kind != LEAF:
                node.unseen_branch = self.nodes[node.first_child + 1].weight >= self.nodes[node.first_child].weight
                if node.gap_branch == NO_BRANCH:
                    node.gap_branch = node.unseen_branch

    cdef tuple release_arrays(self):
        """Return the arguments of the Tree constructor, and clear the builder."""
        arrays = (
            _copy_to_array(self.nodes.data(), self.nodes.size(), NODE_DTYPE),
            _copy_to_array(self.categories.data(), self.categories.size(), np.int32),
            _copy_to_array(self.outputs.data(), self.outputs.size(), np.int32),
            _copy_to_array(self.values.data(), self.values.size(), np.float64),
        )
        self.nodes.clear()
        self.categories.clear()
        self.outputs.clear()
        self.values.clear()
        return arrays


cdef int _check_offset(size_t offset, int count) except -1 nogil:
    """Return `offset`, after checking that offset + count <= INT32_MAX."""
    if offset + count > <size_t>INT32_MAX:
        raise ValueError("The tree exceeds 2**31 - 1 nodes, values or categories. Set max_leaf_nodes to limit it.")
    return offset


cdef _copy_to_array(const void* items, size_t count, dtype):
    array = np.empty(count, dtype)
    cdef Py_buffer buffer
    if count:
        PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE)
        memcpy(buffer.buf, items, buffer.len)
        PyBuffer_Release(&buffer)
    return array
