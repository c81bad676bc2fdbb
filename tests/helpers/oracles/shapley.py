"""This reference implementation computes Shapley values by brute force, with one traversal per subset of features."""

from itertools import combinations
from math import comb

import numpy as np

from helpers.oracles.traversal import choose_branch
from treecore.tree import NodeKind


def compute_conditional_expectation(tree, node_values, row, coalition, node_index=0):
    """Return the expected output of a subtree, given the values of `row` for the features in `coalition`.

    At a split on any other feature, the result is the mean over the children, weighted by their training weight.
    """
    node = tree.nodes[node_index]
    if node["kind"] == NodeKind.LEAF:
        return node_values[node_index]
    feature_value = row[node["feature"]]
    if node["feature"] in coalition:
        if (child_offset := choose_branch(tree, node, feature_value)) >= 0:
            child_index = node["first_child"] + child_offset
            return compute_conditional_expectation(tree, node_values, row, coalition, child_index)
        # Without a branch, an unknown category stops at this node, and a missing value goes to all children.
        if not np.isnan(feature_value):
            return node_values[node_index]
    child_count = node["n_levels"] if node["kind"] == NodeKind.MULTIWAY else 2
    weighted_sum = sum(
        tree.nodes["weight"][child_index]
        * compute_conditional_expectation(tree, node_values, row, coalition, child_index)
        for child_index in range(node["first_child"], node["first_child"] + child_count)
    )
    return weighted_sum / node["weight"]


def compute_shapley_values(trees, row, output_count):
    """Return the Shapley values of the sum of `trees` for one row, with shape (feature_count, output_count)."""
    feature_count = len(row)
    values_by_tree = [tree.dense_values(output_count) for tree in trees]
    payoffs = {
        frozenset(coalition): sum(
            compute_conditional_expectation(tree, node_values, row, coalition)
            for tree, node_values in zip(trees, values_by_tree, strict=True)
        )
        for size in range(feature_count + 1)
        for coalition in combinations(range(feature_count), size)
    }
    shapley_values = np.zeros((feature_count, output_count))
    for coalition, payoff in payoffs.items():
        for feature in set(range(feature_count)) - coalition:
            marginal_contribution = payoffs[coalition | {feature}] - payoff
            shapley_values[feature] += marginal_contribution / (feature_count * comb(feature_count - 1, len(coalition)))
    return shapley_values
