import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix

type _Floats = NDArray[np.float64]
type _Bins = NDArray[np.uint8]
type _Indices = NDArray[np.intp]

N_BINS: int
GAP_BIN: int
MAX_ROWS: int
MAX_CLASSES: int
MAX_MAGNITUDE: float
CRITERIA: dict[str, int]
LOSSES: dict[str, int]

class BadArgumentError(ValueError): ...

def scan_thresholds(
    values: _Floats, y: _Floats, weights: _Floats | None, criterion: int, min_leaf_rows: int
) -> tuple[float, bool, float] | None: ...
def find_edges(matrix: FeatureMatrix, weights: _Floats | None, max_bins: int, out: _Floats) -> None: ...
def bin_values(matrix: FeatureMatrix, edges: _Floats, out: _Bins) -> None: ...
def gradient_histogram(
    bins: _Bins, rows: _Indices | None, gradients: _Floats, hessians: _Floats | None, out: _Floats
) -> None: ...
def class_histogram(
    bins: _Bins, rows: _Indices | None, classes: _Indices, weights: _Floats | None, out: _Floats
) -> None: ...
def subtract_histogram(parent: _Floats, child: _Floats, out: _Floats) -> None: ...
def best_split(sums: _Floats, criterion: int, min_leaf_rows: int, l2: float) -> tuple[int, int, bool, float] | None: ...
def compute_gradients(
    loss: int,
    parameter: float,
    y: _Floats,
    weights: _Floats | None,
    raw: _Floats,
    gradients: _Floats,
    hessians: _Floats,
) -> None: ...
def add_step(raw: _Floats, rows: _Indices, step: float) -> None: ...
