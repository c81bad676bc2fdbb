import numpy as np
from numpy.typing import NDArray

class Targets:
    def __init__(
        self,
        y: NDArray[np.int32 | np.float64],
        weights: NDArray[np.float64] | None,
        criterion: str,
        scales: NDArray[np.float64] | None = None,
    ) -> None: ...
