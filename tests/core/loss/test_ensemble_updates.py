"""The boosting tree's residual update and AdaBoost's reweighting are bitwise identical to their NumPy formulas."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treecore._core.loss import links
from treecore._core.loss.ensemble_updates import reweight_rows, update_residuals

ROW_COUNTS = [1, 7, 8, 128, 129, 1000, 20_011]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("output_count", [1, 3, 9, 130])
@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_update_residuals_matches_numpy(rng, row_count, output_count, is_weighted):
    residuals = rng.normal(size=(row_count, output_count))
    predictions = rng.normal(size=(output_count, row_count))
    weights = rng.uniform(0.1, 3, row_count) if is_weighted else None
    expected_residuals = residuals - predictions.T
    expected_loss = ((expected_residuals**2).cumsum(axis=1)[:, -1] * (weights if is_weighted else 1)).sum()

    loss = update_residuals(residuals, predictions, weights)

    assert_array_equal(residuals, expected_residuals)
    assert loss == expected_loss


@pytest.mark.parametrize(("log_odds", "total_weight"), [(0.7, 100.0), (1e4, 100.0), (1e4, 1e-200)])
@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_reweight_rows_matches_numpy(rng, row_count, log_odds, total_weight):
    fractions = rng.uniform(0.1, 3, row_count)
    is_misclassified = rng.random(row_count) < 0.3
    scaled_fractions = fractions * np.where(is_misclassified, 1, links.exp(-log_odds))
    expected_fractions = np.maximum(scaled_fractions / scaled_fractions.sum(), 1e-200)

    weights = reweight_rows(fractions, is_misclassified, log_odds, total_weight)

    assert_array_equal(fractions, expected_fractions)
    assert_array_equal(weights, np.maximum(expected_fractions * total_weight, np.finfo(float).tiny))


@pytest.mark.parametrize(
    ("predictions", "weights", "message"),
    [(np.zeros((3, 2)), None, "predictions must have shape"), (np.zeros((2, 3)), np.ones(2), "weights has 2 rows")],
)
def test_update_residuals_rejects_mismatched_shapes(predictions, weights, message):
    with pytest.raises(ValueError, match=message):
        update_residuals(np.zeros((3, 2)), predictions, weights)


def test_reweight_rows_rejects_mismatched_lengths():
    with pytest.raises(ValueError, match="is_misclassified has 2 rows"):
        reweight_rows(np.ones(3), np.zeros(2, bool), 1.0, 3.0)
