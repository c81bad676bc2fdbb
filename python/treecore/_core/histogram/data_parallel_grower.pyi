from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.histogram.histogram_grower import HistogramGrower
from treecore._utils.communicator import Communicator

class DataParallelGrower(HistogramGrower):
    def __init__(
        self,
        matrix: BinnedMatrix,
        weights: NDArray[np.float64] | None,
        params: dict[str, Any],
        seed: int,
        thread_count: int,
        monotonic_constraints: NDArray[np.int8] | None,
        interaction_groups: Sequence[Sequence[int]],
        *,
        communicator: Communicator,
    ) -> None: ...
