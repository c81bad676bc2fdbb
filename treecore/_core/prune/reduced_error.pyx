"""Reduced-error pruning: from the bottom up, a subtree becomes a leaf if that does not increase the validation loss.

Most rows end in a single node, so their losses are additive over subtrees. A *fractional row* has a missing value that
sends it down several branches. Its prediction is a weighted mean over several nodes, so its predicted class is
recomputed for each candidate node.
"""

import numpy as np

from libc.stdint cimport int32_t, uint8_t

from treecore._core.predict.decision_path cimport NodeVisit
from treecore._core.tree.nodes cimport LEAF, Node, count_children
from treecore._core.tree.validated_tree cimport ValidatedTree

cdef double TIE_TOLERANCE = 1e-12  # a relative tolerance, so that sums of the same terms in different orders tie


def find_nodes_to_prune(
    tree, const double[::1] leaf_losses not None, const double[::1] terminal_losses not None,
    FractionalRows fractional_rows,
):
    """Return a boolean mask of the nodes that become leaves.

    `leaf_losses` holds the loss of each node as a leaf. `terminal_losses` holds the loss of the rows that stop at the
    node even if it is not pruned, because it has no branch for their category. Both exclude `fractional_rows`, which
    may be None.
    """
    cdef ValidatedTree validated = ValidatedTree(tree) if fractional_rows is None else fractional_rows.tree
    cdef int index, child, node_count = validated.buffers.node_count
    cdef double[::1] pruned_losses = np.array(leaf_losses)  # the loss of each subtree after pruning
    cdef uint8_t[::1] is_pruned = np.zeros(node_count, np.uint8)
    cdef double subtree_loss, subtree_errors = 0, leaf_errors = 0  # the errors are those of the fractional rows
    for index in range(node_count - 1, -1, -1):
        node = &validated.buffers.nodes[index]
        if node.kind != LEAF:
            subtree_loss = terminal_losses[index]
            for child in range(node.first_child, node.first_child + count_children(node)):
                subtree_loss += pruned_losses[child]
            if fractional_rows is not None:
                subtree_errors, leaf_errors = fractional_rows.count_errors(index)
            is_pruned[index] = leaf_losses[index] + leaf_errors <= (subtree_loss + subtree_errors) * (1 + TIE_TOLERANCE)
            pruned_losses[index] = leaf_losses[index] if is_pruned[index] else subtree_loss
        if fractional_rows is not None:
            fractional_rows.finish_node(index, is_pruned[index])
    return is_pruned.base.view(bool)


cdef class FractionalRows:
    """The predicted class probabilities of the fractional rows, which are updated as nodes are pruned.

    Parameters
    ----------
    tree : Tree
        The tree to prune.
    visits : ndarray
        The node visits of the rows in `tree`, as DecisionPathTracer.trace_rows returns them.
    labels, weights : ndarray
        The class code and the weight of each row.
    tie_order : ndarray
        The class codes, in the order in which they win ties.
    """

    cdef ValidatedTree tree
    cdef const NodeVisit[::1] visits
    cdef const Py_ssize_t[::1] visits_by_node, node_starts, tie_order
    cdef const int32_t[::1] labels
    cdef const double[::1] weights
    cdef double[:, ::1] probabilities  # (row_count, class_count)
    cdef double[:, ::1] contributions  # (visit_count, class_count): what the node's subtree adds to `probabilities`
    cdef double[::1] pruned_probabilities  # (class_count,): a workspace

    def __init__(self, tree, visits, labels, weights, tie_order):
        cdef Py_ssize_t i, class_count = len(tie_order)
        self.tree = ValidatedTree(tree, output_count=class_count)
        self.visits = visits
        self.labels = labels
        self.weights = weights
        self.tie_order = np.array(tie_order, np.intp)
        self.visits_by_node = np.argsort(visits["node"], kind="stable")
        self.node_starts = np.r_[0, np.cumsum(np.bincount(visits["node"], minlength=len(tree.nodes)))]
        self.probabilities = np.zeros((len(labels), class_count))
        self.contributions = np.zeros((len(visits), class_count))
        self.pruned_probabilities = np.empty(class_count)
        for i in range(self.visits.shape[0]):
            if self.visits[i].is_terminal:
                self.add_node_values(i, &self.contributions[i, 0])
                self.add_node_values(i, &self.probabilities[self.visits[i].row, 0])

    cdef (double, double) count_errors(self, int node) noexcept:
        """Return the weight of the node's misclassified rows with its current subtree, and with the node as a leaf."""
        cdef Py_ssize_t i, row
        cdef double subtree_errors = 0, leaf_errors = 0
        for i in range(self.node_starts[node], self.node_starts[node + 1]):
            row = self.visits[self.visits_by_node[i]].row
            self.predict_as_leaf(self.visits_by_node[i], &self.pruned_probabilities[0])
            subtree_errors += self.weights[row] * (self.predict_class(&self.probabilities[row, 0]) != self.labels[row])
            leaf_errors += self.weights[row] * (self.predict_class(&self.pruned_probabilities[0]) != self.labels[row])
        return subtree_errors, leaf_errors

    cdef void finish_node(self, int node, bint is_pruned) noexcept:
        """Apply the pruning decision to the node's rows, and add its contributions to those of its parent."""
        cdef Py_ssize_t i, k, visit
        for i in range(self.node_starts[node], self.node_starts[node + 1]):
            visit = self.visits_by_node[i]
            if is_pruned:
                self.predict_as_leaf(visit, &self.probabilities[self.visits[visit].row, 0])
                for k in range(self.contributions.shape[1]):
                    self.contributions[visit, k] = 0
                self.add_node_values(visit, &self.contributions[visit, 0])
            if self.visits[visit].parent >= 0:
                for k in range(self.contributions.shape[1]):
                    self.contributions[self.visits[visit].parent, k] += self.contributions[visit, k]

    cdef void predict_as_leaf(self, Py_ssize_t visit, double* out) noexcept:
        """Write the probabilities that the visit's row would get if the visit's node were a leaf."""
        for k in range(self.contributions.shape[1]):
            out[k] = self.probabilities[self.visits[visit].row, k] - self.contributions[visit, k]
        self.add_node_values(visit, out)

    cdef inline void add_node_values(self, Py_ssize_t visit, double* out) noexcept:
        cdef const Node* node = &self.tree.buffers.nodes[self.visits[visit].node]
        for i in range(node.first_value, node.first_value + node.n_values):
            out[self.tree.buffers.outputs[i]] += self.visits[visit].fraction * self.tree.buffers.values[i]

    cdef int predict_class(self, const double* probabilities) noexcept:
        cdef Py_ssize_t i, best_class = self.tie_order[0]
        for i in range(1, self.tie_order.shape[0]):
            if probabilities[self.tie_order[i]] * (1 - TIE_TOLERANCE) > probabilities[best_class]:
                best_class = self.tie_order[i]
        return best_class
