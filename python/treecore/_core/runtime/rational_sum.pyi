from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

def compute_rational_sum(values: NDArray[np.float64]) -> Fraction | float: ...
