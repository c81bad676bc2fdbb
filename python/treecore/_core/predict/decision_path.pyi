import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore.tree import Tree

class DecisionPathTracer:
    def __init__(self, tree: Tree, feature_count: int) -> None: ...
    def trace_rows(self, matrix: FeatureMatrix) -> NDArray[np.void]: ...
