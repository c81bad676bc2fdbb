"""ONNX nodes for trees that send a fraction of a row with a missing value to each child, as ID3 and C4.5 do.

TreeEnsemble cannot express that. It is used to find, for each row and tree, the leaf or the first split whose feature
is missing. A Loop then continues from those nodes, one depth per iteration. Its state is a list of *paths*, stored as
three vectors: the pair index (`row * tree_count + tree`), the current node, and the fraction of the row.
"""

from dataclasses import replace

import numpy as np

from treecore._export.binary_trees import BinaryTrees
from treecore._export.onnx.graph import GraphBuilder
from treecore._export.onnx.tree_ensemble import add_tree_ensemble

_PATH_DTYPES = (np.int64, np.int64, np.float64)  # pair index, node, fraction


def add_fractional_trees(graph: GraphBuilder, X: str, trees: BinaryTrees, output_count: int, per_tree: bool) -> str:
    """Return the sums of the leaf values, each multiplied by the fraction of the row that reaches the leaf.

    The shape is (row_count * tree_count, output_count) with `per_tree`, and otherwise (row_count, output_count).
    """
    tree_count = len(trees.roots)
    start_nodes = graph.flatten(add_tree_ensemble(graph, X, _build_start_node_trees(trees), tree_count))
    active_paths = [
        graph("Range", 0, graph("Size", start_nodes), 1),
        graph.cast(start_nodes, np.int64),
        graph("ConstantOfShape", graph("Shape", start_nodes), value=np.ones(1)),
    ]
    finished_paths = [np.zeros(0, dtype) for dtype in _PATH_DTYPES]
    body = _build_loop_body(graph, X, trees).proto
    pair, leaf, fraction = graph.add_node(6, "Loop", "", True, *active_paths, *finished_paths, body=body)[3:]

    leaves, outputs, values = trees.get_leaf_values()  # The file stores the sparse values, and the graph expands them.
    dense = graph("ScatterND", graph.add_zeros([len(trees.feature), output_count]), np.c_[leaves, outputs], values)
    terms = graph("Mul", graph("Gather", dense, leaf), graph.to_column(fraction))
    sum_indices = graph.to_column(pair if per_tree else graph("Div", pair, tree_count))
    shape = graph("Concat", graph("Shape", start_nodes if per_tree else X, end=1), [output_count], axis=0)
    zeros = graph.add_zeros(shape)
    return graph("ScatterElements", zeros, graph("Expand", sum_indices, [1, output_count]), terms, reduction="add")


def _build_start_node_trees(trees: BinaryTrees) -> BinaryTrees:
    """Return trees of which tree `i` predicts, as output `i`, the index of the node at which the Loop starts."""
    node_count = len(trees.feature)
    splits = np.flatnonzero(trees.feature >= 0)
    result = replace(
        trees,
        missing_fractions=np.zeros((node_count, 2)),
        value_start=np.arange(node_count),
        value_count=np.ones(node_count, np.intp),
        outputs=trees.compute_tree_indices(),
        values=np.arange(node_count, dtype=np.float64),
    ).append_node_copies(splits.repeat(2))
    # Each split becomes the condition x <= inf, which is false only for a missing value. Its left child is a copy of
    # the original split, and its right child is a leaf.
    result.threshold[splits] = np.inf
    result.children[splits] = np.arange(node_count, len(result.feature)).reshape(-1, 2)
    result.feature[node_count + 1 :: 2] = -1
    return result


def _build_loop_body(outer: GraphBuilder, X: str, trees: BinaryTrees) -> GraphBuilder:
    """Return a graph that moves the paths at leaves to the finished list, and the others to one or both children."""
    arrays = trees.feature.astype(np.int64), trees.threshold, trees.children, trees.missing_fractions
    features, thresholds, children, missing_fractions = map(outer.add_constant, arrays)
    flat_X, column_count = outer.flatten(X), outer("Shape", X, start=1)

    graph = outer.create_subgraph()
    graph.add_input(graph.create_name(), np.int64, [])  # The iteration number and the condition are unused.
    graph.add_input(graph.create_name(), bool, [])
    active = [graph.add_input(graph.create_name(), dtype, [None]) for dtype in _PATH_DTYPES]
    finished = [graph.add_input(graph.create_name(), dtype, [None]) for dtype in _PATH_DTYPES]

    is_leaf = graph("Less", graph("Gather", features, active[1]), 0)
    finished = [
        graph("Concat", old, graph("Compress", new, is_leaf, axis=0), axis=0)
        for old, new in zip(finished, active, strict=True)
    ]
    is_split = graph("Not", is_leaf)
    pair, node, fraction = (graph("Compress", vector, is_split, axis=0) for vector in active)

    row_start = graph("Mul", graph("Div", pair, len(trees.roots)), column_count)
    x = graph.to_column(graph("Gather", flat_X, graph("Add", row_start, graph("Gather", features, node))))
    goes_right = graph("Greater", x, graph.to_column(graph("Gather", thresholds, node)))
    one_hot = graph.cast(graph("Concat", graph("Not", goes_right), goes_right, axis=1), np.float64)
    child_fractions = graph("Where", graph("IsNaN", x), graph("Gather", missing_fractions, node), one_hot)
    child_paths = [  # Each has the shape (path_count, 2).
        graph("Expand", graph.to_column(pair), [1, 2]),
        graph("Gather", children, node),
        graph("Mul", graph.to_column(fraction), child_fractions),
    ]
    is_reached = graph.flatten(graph("Greater", child_fractions, 0.0))
    active = [graph("Compress", graph.flatten(matrix), is_reached, axis=0) for matrix in child_paths]

    graph.add_output(graph.create_name(), graph("Greater", graph("Size", active[0]), 0), bool, [])
    for vector, dtype in zip(active + finished, 2 * _PATH_DTYPES, strict=True):
        graph.add_output(graph.create_name(), vector, dtype, [None])
    return graph
