import numpy as np
from numpy.typing import NDArray

from treecore._core.tree.builder import TreeArrays

SPLIT_DTYPE: np.dtype[np.void]
LEAF_DTYPE: np.dtype[np.void]

def unpack_tree(
    splits: NDArray[np.void],
    leaves: NDArray[np.void],
    categories: NDArray[np.int32],
    outputs: NDArray[np.int32],
    values: NDArray[np.float64],
    criterion: int,
    target_scales: NDArray[np.float64] | None,
) -> TreeArrays: ...
