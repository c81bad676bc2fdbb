"""The float64 array type, and the layout in which predictions are returned."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]


def to_row_major(raw: FloatArray) -> FloatArray:
    """Transpose an array of shape (outputs, rows) to (rows, outputs), or to (rows,) if there is one output."""
    return np.ascontiguousarray(raw.T if len(raw) > 1 else raw[0])
