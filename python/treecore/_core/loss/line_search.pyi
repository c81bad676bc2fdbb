import numpy as np
from numpy.typing import NDArray

class LineSearch:
    def __init__(self, targets: NDArray[np.float64], quantile: float, huber_delta: float = 0) -> None: ...
