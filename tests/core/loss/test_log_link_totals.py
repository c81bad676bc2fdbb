"""PendingUpdates computes the mean prediction under a log link before it adds its values to the raw predictions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecore._core.loss.log_link_totals import PendingUpdates


def make_updates(weight_fractions, values, thread_count=2):
    updates = PendingUpdates(weight_fractions, thread_count)
    updates.values[0] = values
    return updates


@pytest.mark.parametrize("row_count", [2, 2049, 20_000])
def test_mean_matches_numpy_and_is_independent_of_partitioning(rng, row_count):
    fractions = rng.dirichlet(np.ones(row_count))
    raw, values = rng.normal(size=(2, row_count))
    actual = make_updates(fractions, values).compute_mean(raw, -1)
    assert float(actual) == pytest.approx(fractions @ np.exp(raw + values - 1), rel=1e-13)
    partial_means = [
        make_updates(fractions[rows], values[rows], thread_count=1).compute_mean(raw[rows], -1)
        for rows in (slice(row_count // 2), slice(row_count // 2, None))
    ]
    assert actual == sum(partial_means)


def test_flush_adds_shifted_values_and_clears_them(rng):
    raw, values = rng.normal(size=(2, 20_000))
    expected = raw + (values + 0.1)
    updates = make_updates(np.ones(20_000), values)
    updates.flush(raw, 0.1)
    assert_array_equal(raw, expected)
    assert not updates.values.any()


def test_flush_rejects_raw_predictions_of_wrong_length():
    with pytest.raises(ValueError, match="raw has 2 rows"):
        PendingUpdates(np.ones(3), 1).flush(np.zeros(2), 0)
