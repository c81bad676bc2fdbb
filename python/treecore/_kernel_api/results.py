"""The result types of the split searches in treecore.kernels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treecore._core.api.bindings import GAP_BIN
from treecore._kernel_api.arguments import check_values, read_array, read_rows


class Threshold(NamedTuple):
    """A split that sends values up to `threshold` to the left child.

    `gaps_left` is true if missing values go left. If the input had none, it is true if the left child has more weight.
    """

    threshold: float
    gaps_left: bool
    gain: float


class Split(NamedTuple):
    """A split that sends the bins of `feature` up to `bin` to the left child.

    Its threshold is ``edges[feature, bin]``, and `gaps_left` is true if missing values go left.
    """

    feature: int
    bin: int
    gaps_left: bool
    gain: float

    def goes_left(self, bins: ArrayLike, rows: ArrayLike | None = None) -> NDArray[np.bool_]:
        """Return whether each row of `bins`, or each row in `rows`, goes to the left child."""
        bins = read_array("bins", bins, ("rows", "features"))
        if self.feature >= bins.shape[1]:
            raise ValueError(f"bins has {bins.shape[1]} features, but the split is on feature {self.feature}.")
        column = bins[:, self.feature]
        if rows is not None:
            rows = read_rows(rows, len(bins))
            check_values(rows, len(bins))
            column = column[rows]
        return np.asarray((column <= self.bin) | ((column == GAP_BIN) & self.gaps_left))
