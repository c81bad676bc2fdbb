from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore.tree import Tree

class FractionalRows:
    def __init__(
        self,
        tree: Tree,
        visits: NDArray[Any],
        labels: NDArray[np.int32],
        weights: NDArray[np.float64],
        tie_order: NDArray[np.intp],
    ) -> None: ...

def find_nodes_to_prune(
    tree: Tree,
    leaf_losses: NDArray[np.float64],
    terminal_losses: NDArray[np.float64],
    fractional_rows: FractionalRows | None,
) -> NDArray[np.bool_]: ...
