from typing import Any

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.float64]

LOSS_KINDS: dict[str, int]

def compute_loss_and_gradients(
    name: str,
    parameter: float,
    y: NDArray[Any],
    raw: _Floats,
    weights: _Floats | None,
    gradients: _Floats,
    hessians: _Floats | None,
    thread_count: int,
) -> float: ...
