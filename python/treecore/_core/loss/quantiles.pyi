import numpy as np
from numpy.typing import NDArray

class QuantileFinder:
    def __init__(self, row_count: int, weights: NDArray[np.float64] | None, thread_count: int = 1) -> None: ...
    def compute_residual_quantile(
        self, targets: NDArray[np.float64], raw: NDArray[np.float64], quantile: float, absolute: bool
    ) -> float: ...
