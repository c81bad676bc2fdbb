"""This reference implementation traverses a tree one row and one node at a time."""

import numpy as np

from treecore.tree import NodeKind


def choose_branch(tree, node, value):
    """Return the index of the child of `node` for this feature value, or -1 if there is no single child.

    A missing value is NaN, and an unknown category is a negative code.
    """
    if np.isnan(value):
        return node["gap_branch"]
    if node["kind"] == NodeKind.THRESHOLD:
        return 0 if value <= node["threshold"] else 1
    if value < 0:
        return node["unseen_branch"]
    categories = tree.levels[node["first_level"] :][: node["n_levels"]].tolist()
    if node["kind"] == NodeKind.SUBSET:
        return 0 if value in categories else 1
    return categories.index(value) if value in categories else node["unseen_branch"]


def get_rows_by_node(tree, X):
    """Return a dict from each node index to the rows that reach it, in a binary tree with no fractional rows."""
    rows_by_node = {0: np.arange(len(X))}
    for index, node in enumerate(tree.nodes):
        if node["kind"] != NodeKind.LEAF:
            rows = rows_by_node[index]
            branches = np.array([choose_branch(tree, node, value) for value in X[rows, node["feature"]]])
            for branch in range(2):
                rows_by_node[node["first_child"] + branch] = rows[branches == branch]
    return rows_by_node


def predict_rows(tree, X, output_count):
    """Return the predictions of `tree` for encoded rows, with shape (row_count, output_count).

    At a node without a matching branch, an unknown category gets the value of that node, and a missing value gets
    the weighted mean of the children's predictions.
    """
    node_values = tree.dense_values(output_count)

    def predict_subtree(index, row):
        node = tree.nodes[index]
        if node["kind"] == NodeKind.LEAF:
            return node_values[index]
        value = row[node["feature"]]
        branch = choose_branch(tree, node, value)
        if branch >= 0:
            return predict_subtree(node["first_child"] + branch, row)
        if not np.isnan(value):
            return node_values[index]
        children = node["first_child"] + np.arange(tree.n_children[index])
        fractions = tree.nodes["weight"][children] / node["weight"]
        return fractions @ [predict_subtree(child, row) for child in children]

    return np.array([predict_subtree(0, row) for row in X])
