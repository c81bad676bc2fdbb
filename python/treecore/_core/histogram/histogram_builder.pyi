from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.binned_matrix import BinnedMatrix

class HistogramBuilder:
    def __init__(
        self,
        matrix: BinnedMatrix,
        weights: NDArray[np.float64] | None,
        max_leaves: int,
        thread_count: int,
        l2_per_row: float = 0,
    ) -> None: ...
    def build_split_histograms(
        self,
        gradients: NDArray[np.float64],
        hessians: NDArray[np.float64] | None,
        feature: int,
        goes_left: NDArray[np.uint8],
    ) -> tuple[dict[str, Any], NDArray[np.int64]]: ...
