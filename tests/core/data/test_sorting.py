"""Presorting gives the order of a stable argsort, and the dense rank of each value."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.data.sorting import presort_features

MISSING_RANK = 2**31 - 1
SPECIAL_VALUES = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, -5e-324, np.finfo(float).max, np.finfo(float).min]
COLUMN_GENERATORS = {
    "float64": lambda rng, size: rng.normal(size=size),
    "float32": lambda rng, size: rng.normal(size=size).astype(np.float32),
    "integers": lambda rng, size: rng.integers(-3, 3, size),
    "special values": lambda rng, size: rng.choice(SPECIAL_VALUES, size),
    # The radix sort needs a second round for values that are equal in their 32 most significant bits.
    "equal high bits": lambda rng, size: (
        rng.choice([-1e300, 1.0, 3.0], size) * (1 + 2.0**-36 * rng.integers(0, 999, size))
    ),
    "adjacent floats": lambda rng, size: (
        rng.choice([-1e300, 2.0**52, 2.0**54], size) * (1 + 2.0**-52 * rng.integers(0, 999, size))
    ),
    "constant": lambda rng, size: np.full(size, 7.0),
    "all missing": lambda rng, size: np.full(size, np.nan),
}


# Insertion sort handles up to 32 rows, and the radix sort uses shorter digits below 1,024 rows.
@pytest.fixture(scope="module", params=[1, 2, 32, 33, 1023, 30_000])
def presorted_columns(request):
    """Presort all columns in one multithreaded call, and return the values, sorted rows and ranks of each by name."""
    rng = np.random.default_rng(0)
    columns = [generate_column(rng, request.param) for generate_column in COLUMN_GENERATORS.values()]
    results = presort_features(FeatureMatrix(columns), 3).presorted.mT
    return {
        name: (values, rows, ranks)
        for name, values, (rows, ranks) in zip(COLUMN_GENERATORS, columns, results, strict=True)
    }


@pytest.mark.parametrize("column_name", COLUMN_GENERATORS)
def test_presort_matches_stable_argsort_and_dense_ranks(presorted_columns, column_name):
    values, rows, ranks = presorted_columns[column_name]
    assert_array_equal(rows, np.argsort(values, kind="stable"))
    sorted_values = values[rows]
    _, dense_ranks = np.unique(sorted_values, return_inverse=True)
    assert_array_equal(ranks, np.where(np.isnan(sorted_values), MISSING_RANK, dense_ranks))
