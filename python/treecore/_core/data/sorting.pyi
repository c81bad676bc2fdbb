import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix

def presort_features(table: FeatureMatrix, thread_count: int) -> FeatureMatrix: ...
def sort_features(table: FeatureMatrix, thread_count: int = 1) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]: ...
