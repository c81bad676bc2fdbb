from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore.tree import Tree

class Predictor:
    def __init__(
        self,
        trees: Iterable[Tree],
        feature_count: int,
        output_count: int,
        thread_count: int = 1,
        votes: NDArray[np.float64] | None = None,
        tie_order: NDArray[np.intp] | None = None,
    ) -> None: ...
    @property
    def feature_count(self) -> int: ...
    @property
    def output_count(self) -> int: ...
    @property
    def min_bitmask_rows(self) -> int | None: ...
    def add_values(self, matrix: FeatureMatrix, sums: NDArray[np.float64], thread_count: int) -> None: ...
    def apply(self, matrix: FeatureMatrix, thread_count: int) -> NDArray[np.int32]: ...
