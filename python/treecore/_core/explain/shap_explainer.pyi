import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.explain.shap_layout import ShapLayout

class ShapExplainer:
    def __init__(self, layout: ShapLayout) -> None: ...
    def compute_shap_values(self, matrix: FeatureMatrix, scale: float, thread_count: int) -> NDArray[np.float64]: ...
