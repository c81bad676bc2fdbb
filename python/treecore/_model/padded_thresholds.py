"""C4.5's thresholds, which lie just above a training value so that a cast to or from float32 cannot cross them.

The padding is half a float32 ulp of the value. A node marks it with `precision == PADDED_PRECISION`, and displays
show the training value.
"""

import numpy as np
from numpy.typing import NDArray

from treecore._utils.arrays import FloatArray

PADDED_PRECISION = 255
_FLOAT64_BITS = 53
_FLOAT32_BITS = 24
_MAX_UNROUNDED_BITS = 20  # values that need no more significant bits, such as counts, have not been rounded to float32


def remove_padding(thresholds: FloatArray) -> FloatArray:
    """Return the training values below padded thresholds."""
    return thresholds - _compute_padding(thresholds)


def pad_thresholds(
    sorted_values: FloatArray, indices: NDArray[np.intp], midpoints: FloatArray
) -> tuple[FloatArray, NDArray[np.int64]]:
    """Return the thresholds for the training values at `indices`, and the `precision` of each node.

    `midpoints` are the grower's thresholds. Each lies below the next training value, and is cast-safe: the grower has
    adjusted it so that a float32 cast does not move a training value to the other side (see `make_cast_safe`).
    """
    values = sorted_values[indices] + 0.0  # the addition turns -0.0 into 0.0
    next_values = sorted_values[np.minimum(indices + 1, len(sorted_values) - 1)]
    with np.errstate(over="ignore", invalid="ignore"):
        rounded_values = _round_to_float32(values)
        padded = values + _compute_padding(values)
        is_safe = (padded <= midpoints) | (padded < np.minimum(next_values, _round_to_float32(next_values)))
        is_safe &= (rounded_values <= padded) & (remove_padding(padded) == values)
        rounds_up = rounded_values > values
        is_padded = is_safe & (padded > values) & (rounds_up | _is_rounded_to_float32(sorted_values))
    unpadded = np.where(rounds_up & (rounded_values <= midpoints), midpoints, values)
    return np.where(is_padded, padded, unpadded), np.where(is_padded, PADDED_PRECISION, 0)


def _compute_padding(values: FloatArray) -> FloatArray:
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.where(mantissas != 0, 0.5, 0.0), exponents - _FLOAT32_BITS))


def _round_to_float32(values: FloatArray) -> FloatArray:
    return values.astype(np.float32).astype(np.float64)


def _is_rounded_to_float32(sorted_values: FloatArray) -> bool:
    """Return whether the longest mantissa of `sorted_values` has _MAX_UNROUNDED_BITS < bit count <= _FLOAT32_BITS."""
    used_bits = int(np.bitwise_or.reduce(sorted_values[: np.searchsorted(sorted_values, np.inf)].view(np.uint64)))
    fits_float32 = used_bits % (1 << (_FLOAT64_BITS - _FLOAT32_BITS)) == 0
    return fits_float32 and used_bits % (1 << (_FLOAT64_BITS - _MAX_UNROUNDED_BITS)) != 0
