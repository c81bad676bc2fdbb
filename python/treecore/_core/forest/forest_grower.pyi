from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.rank_matrix import RankMatrix
from treecore._core.split.targets import Targets

type _Int32Array = NDArray[np.int32]
type _PackedTreeFields = tuple[NDArray[np.void], NDArray[np.void], _Int32Array, _Int32Array, NDArray[np.float64], int]
type _SampledTargets = tuple[_Int32Array, NDArray[np.float64]]

MAX_UNDISCOUNTED_CATEGORIES: int

class ForestGrower:
    def __init__(
        self,
        ranks: RankMatrix,
        targets: Targets,
        limits: Mapping[str, float],
        sampling: Mapping[str, int],
        rates: NDArray[np.uint32] | None,
        is_discounted: NDArray[np.uint8],
        has_random_thresholds: bool,
        balances_classes: bool,
    ) -> None: ...
    def grow_trees(
        self, first_tree: int, tree_count: int, thread_count: int
    ) -> list[tuple[_PackedTreeFields, _SampledTargets]]: ...
