from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore.tree import Tree

def draw_permutations(
    row_count: int, feature_count: int, rng_key: int
) -> tuple[NDArray[np.intc], NDArray[np.intc]]: ...
def compute_error_increase(
    tree: Tree, matrix: FeatureMatrix, y: NDArray[Any], output_count: int, weights: NDArray[np.float64], rng_key: int
) -> NDArray[np.float64]: ...
