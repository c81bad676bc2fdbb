import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.tree.builder import TreeArrays
from treecore.tree import Tree

def prune_error_based(
    tree: Tree,
    matrix: FeatureMatrix,
    labels: NDArray[np.int32],
    weights: NDArray[np.float64] | None,
    confidence: float,
    z: float,
    subtree_raising: bool,
    thread_count: int,
) -> TreeArrays: ...
