import numpy as np
from numpy.typing import NDArray

class QueryGroups:
    def __init__(
        self,
        queries: NDArray[np.int32],
        relevance: NDArray[np.float64],
        weights: NDArray[np.float64] | None,
        ndcg_at: int,
        linear_gain: bool = False,
    ) -> None: ...
    def compute_ndcg_and_gradients(
        self,
        raw: NDArray[np.float64],
        name: str | None,
        gradients: NDArray[np.float64] | None,
        hessians: NDArray[np.float64] | None,
        seed: int,
        thread_count: int,
    ) -> float: ...
