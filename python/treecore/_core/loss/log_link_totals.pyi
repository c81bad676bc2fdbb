from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

class PendingUpdates:
    values: NDArray[np.float64]
    def __init__(self, weight_fractions: NDArray[np.float64], thread_count: int) -> None: ...
    def compute_mean(self, raw: NDArray[np.float64], shift: float) -> Fraction: ...
    def flush(self, raw: NDArray[np.float64], shift: float) -> None: ...
