from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.loss.links import Link
from treecore._core.predict.predictor import Predictor

class OutputPredictor:
    def __init__(self, predictor: Predictor, base_score: NDArray[np.float64], divisor: float, link: Link) -> None: ...
    @property
    def link(self) -> Link: ...
    def predict(self, matrix: FeatureMatrix, thread_count: int) -> NDArray[Any]: ...
    def predict_small_array(self, X: object) -> NDArray[Any] | None: ...
