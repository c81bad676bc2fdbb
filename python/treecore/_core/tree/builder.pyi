import numpy as np
from numpy.typing import NDArray

NODE_DTYPE: np.dtype[np.void]

type TreeArrays = tuple[NDArray[np.void], NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]

class TreeBuilder: ...
