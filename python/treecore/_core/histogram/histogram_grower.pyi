from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.loss.line_search import LineSearch
from treecore._core.tree.builder import TreeArrays

class HistogramGrower:
    def __init__(
        self,
        matrix: BinnedMatrix,
        weights: NDArray[np.float64] | None,
        params: dict[str, Any],
        seed: int,
        thread_count: int,
        monotonic_constraints: NDArray[np.int8] | None = None,
        interaction_groups: Sequence[Sequence[int]] = (),
    ) -> None: ...
    def grow(
        self,
        gradients: NDArray[np.float64],
        hessians: NDArray[np.float64] | None,
        raw: NDArray[np.float64],
        output: int,
        tree_index: int,
        line_search: LineSearch | None = None,
    ) -> TreeArrays: ...
