from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

MAX_RATE: int

def draw_sample_counts(
    sampling: Mapping[str, int], estimator_index: int, row_count: int, rates: NDArray[np.uint32] | None = None
) -> NDArray[np.uint32]: ...
