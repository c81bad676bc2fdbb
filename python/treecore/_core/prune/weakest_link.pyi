import numpy as np
from numpy.typing import NDArray

from treecore.tree import Tree

def find_weakest_links(
    tree: Tree, costs: NDArray[np.float64], branch_counts: NDArray[np.int32]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]: ...
