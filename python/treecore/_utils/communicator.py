"""Collective operations over the workers that hold the rows of one fit."""

import operator
import sys
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from treecore._core.runtime.rational_sum import compute_rational_sum
from treecore._utils.arrays import FloatArray


class Communicator:
    """The communicator of a single process. A distributed subclass overrides `allreduce`.

    Every worker must make the same calls in the same order. All workers then get the same results, which do not depend
    on how the rows are partitioned.
    """

    is_distributed = False
    # For each local partition: the global index of its first row, and its row count.
    partition_extents: Sequence[tuple[int, int]] = ()

    def allreduce[T](self, value: T, merge: Callable[[T, T], T]) -> T:
        """Merge the values of all workers in rank order. The caller must not mutate `value` or the result."""
        return value

    def allreduce_sum[T](self, value: T) -> T:
        return self.allreduce(value, operator.add)

    def get_first_value(self, values: FloatArray) -> float:
        """Return the value of the row whose global index is 0, given the `values` of the local rows."""
        return float(self.allreduce((self.partition_extents[:1], values[0]), min)[1])

    def sum_rows(self, values: FloatArray) -> float:
        """Return the exact sum over the rows of all workers, rounded once and clipped to the float64 range."""
        total = self.allreduce_sum(compute_rational_sum(values))
        return float(max(min(total, sys.float_info.max), -sys.float_info.max))

    def average_rows(self, values: FloatArray, weights: FloatArray | None) -> float:
        """Return the weighted mean over the rows of all workers."""
        if weights is None:
            return self.sum_rows(values) / self.allreduce_sum(len(values))
        return self.sum_rows(values * weights) / self.sum_rows(weights)

    def sum_by_class(self, class_codes: NDArray[np.int32], weights: FloatArray | None, class_count: int) -> FloatArray:
        """Return the total weight of each class over the rows of all workers."""
        row_counts = np.bincount(class_codes, minlength=class_count)
        if weights is None:
            return self.allreduce_sum(row_counts).astype(np.float64)
        # NumPy's stable sort is a radix sort for integers of up to 16 bits.
        order = np.argsort(class_codes.astype(np.min_scalar_type(class_count)), kind="stable")
        weights_by_class = np.split(weights[order], row_counts.cumsum()[:-1])
        return self.allreduce_sum(np.array([*map(compute_rational_sum, weights_by_class)], object)).astype(np.float64)


LOCAL_COMMUNICATOR = Communicator()
