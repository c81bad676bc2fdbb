import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix

def hash_rows(matrix: FeatureMatrix, thread_count: int) -> NDArray[np.uint64]: ...
def sum_log_frequencies(matrix: FeatureMatrix) -> NDArray[np.float64]: ...
