import numpy as np
from numpy.typing import NDArray

from treecore._core.tree.builder import TreeArrays
from treecore.tree import Tree

def prune_nodes(tree: Tree, is_pruned: NDArray[np.bool_]) -> TreeArrays: ...
def sum_over_leaves(tree: Tree, values: NDArray[np.float64]) -> NDArray[np.float64]: ...
