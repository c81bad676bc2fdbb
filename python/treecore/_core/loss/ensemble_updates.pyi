import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.float64]

def update_residuals(residuals: _Floats, predictions: _Floats, weights: _Floats | None) -> float: ...
def reweight_rows(
    weight_fractions: _Floats, is_misclassified: NDArray[np.bool_], log_odds: float, total_weight: float
) -> _Floats: ...
