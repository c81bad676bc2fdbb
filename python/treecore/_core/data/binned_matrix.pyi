from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix

class BinnedMatrix:
    def __init__(
        self,
        source: FeatureMatrix,
        edges: Sequence[NDArray[np.float64]],
        min_category_rows: int,
        thread_count: int,
        frequent_categories: Mapping[int, NDArray[np.bool_]] | None = None,
    ) -> None: ...
    @property
    def row_count(self) -> int: ...
    @property
    def feature_count(self) -> int: ...
    @property
    def bin_count(self) -> int: ...
    def read_column(self, index: int) -> NDArray[np.uint8 | np.uint32]: ...
