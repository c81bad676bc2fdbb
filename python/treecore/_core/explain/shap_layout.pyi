from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from treecore.tree import Tree

class ShapLayout:
    def __init__(self, trees: Iterable[Tree], feature_count: int, output_count: int, first_output: int = 0) -> None: ...
    @property
    def expected_values(self) -> NDArray[np.float64]: ...
