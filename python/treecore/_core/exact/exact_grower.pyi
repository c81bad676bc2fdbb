from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.split.targets import Targets
from treecore._core.tree.builder import TreeArrays

def grow_exact_tree(
    matrix: FeatureMatrix,
    targets: Targets,
    policy: Mapping[str, bool],
    limits: Mapping[str, float],
    seed: int,
    sub_estimator: Mapping[str, int],
    is_discounted: NDArray[np.uint8],
    thread_count: int,
) -> TreeArrays: ...
