import numpy as np
from numpy.typing import NDArray

def compute_leaf_quantiles(
    leaves: NDArray[np.int64],
    leaf_starts: NDArray[np.int64],
    targets: NDArray[np.float64],
    quantiles: NDArray[np.float64],
    thread_count: int,
) -> NDArray[np.float64]: ...
