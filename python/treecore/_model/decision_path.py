"""The decision paths of rows through a tree, computed in batches of bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.predict.decision_path import DecisionPathTracer
from treecore.tree import Tree

_VISITS_PER_BATCH = 1 << 21


def iterate_decision_paths(tree: Tree, matrix: FeatureMatrix) -> Iterator[NDArray[Any]]:
    """Yield batches of records, one for each node that a row visits. predict/decision_path.pxd defines the fields."""
    tracer = DecisionPathTracer(tree, matrix.feature_count)
    start = 0
    batch_size = 64
    while start < matrix.row_count:
        visits = tracer.trace_rows(matrix.take(np.arange(start, min(start + batch_size, matrix.row_count))))
        visits["row"] += start
        yield visits
        start += batch_size
        batch_size = max(1, min(4 * batch_size, batch_size * _VISITS_PER_BATCH // len(visits)))
