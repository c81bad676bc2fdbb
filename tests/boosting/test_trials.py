"""A tuning trial evaluates checkpoints, and stops when more iterations cannot change the selection."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import treecore as tc
from treecore._boosting.cross_validation import CrossValidator
from treecore._boosting.trials import TrialResult, run_trial
from treecore._utils.progress import ProgressBar


def run_trial_on_curve(compute_loss, loss_to_beat=math.inf, use_last_iteration=False):
    """Return the result of a trial of up to 100 iterations with the losses `compute_loss(count)`, and its length."""
    counts = []

    def iter_losses(params):
        for count in range(1, params.n_estimators + 1):
            counts.append(count)
            yield count, compute_loss(count)

    validator, params = SimpleNamespace(iter_losses=iter_losses), SimpleNamespace(n_estimators=100)
    result = run_trial(validator, params, use_last_iteration, loss_to_beat, ProgressBar(False, None, "iteration"))
    return result, len(counts)


@pytest.mark.parametrize(("best_count", "expected_length"), [(5, 15), (50, 65)])
def test_trial_stops_after_loss_increases(best_count, expected_length):
    result, length = run_trial_on_curve(lambda count: abs(count - best_count))
    assert (result.loss, result.iteration_count, result.underfits, length) == (0, best_count, False, expected_length)


def test_trial_with_fixed_schedule_returns_last_loss():
    result, length = run_trial_on_curve(lambda count: abs(count - 5), use_last_iteration=True)
    assert (result.loss, result.iteration_count, result.underfits, length) == (95, 100, False, 100)


def test_trial_with_decreasing_loss_underfits():
    result, length = run_trial_on_curve(lambda count: 1 / count)
    assert (result.loss, result.iteration_count, result.underfits, length) == (0.01, 100, True, 100)


def test_trial_whose_loss_decreases_slowly_on_a_plateau_does_not_underfit():
    result, _ = run_trial_on_curve(lambda count: 1 + 0.5**count - 6e-4 * (count // 10))
    assert (result.iteration_count, result.underfits) == (100, False)


@pytest.mark.parametrize("underfits", [False, True])
def test_extrapolated_losses_decide_only_if_both_trials_underfit(underfits):
    slow = TrialResult(loss=1.01, iteration_count=100, underfits=True, extrapolated_loss=0.8)
    fast = TrialResult(loss=1.0, iteration_count=100, underfits=underfits, extrapolated_loss=0.9)
    assert slow.is_better_than(fast) == underfits


def test_trial_continues_while_loss_converges_to_zero():
    assert run_trial_on_curve(lambda count: 0.5**count)[0].iteration_count == 100


def test_trial_ignores_negligible_improvements():
    result, length = run_trial_on_curve(lambda count: max(11 - count, 1) - 1e-9 * count)
    assert (result.iteration_count, length) == (10, 20)


@pytest.mark.parametrize("invalid_loss", [math.inf, math.nan])
def test_trial_skips_losses_that_are_not_finite(invalid_loss):
    result, _ = run_trial_on_curve(lambda count: invalid_loss if count < 3 else abs(count - 30))
    assert (result.loss, result.iteration_count, result.underfits) == (0, 30, False)
    assert run_trial_on_curve(lambda count: invalid_loss) == (None, 10)
    assert run_trial_on_curve(lambda count: invalid_loss if count > 50 else count, use_last_iteration=True)[0] is None


@pytest.mark.parametrize(("loss_to_beat", "expected_length"), [(-math.log(99), 100), (-math.log(101), 20)])
def test_trial_stops_early_only_if_it_cannot_reach_loss_to_beat(loss_to_beat, expected_length):
    assert run_trial_on_curve(lambda count: -math.log(count), loss_to_beat)[1] == expected_length


@pytest.mark.parametrize("class_count", [2, 3])
def test_checkpoint_losses_equal_validation_losses_of_same_fit(rng, monkeypatch, class_count):
    X = rng.normal(size=(600, 3))
    y = np.digitize(X[:, 0] + rng.normal(size=600), [0, 1][: class_count - 1])
    fit_arguments = {"X": X[:400], "y": y[:400], "X_val": X[400:], "y_val": y[400:]}
    original_iter_losses = CrossValidator.iter_losses
    losses = {}

    def record_losses(validator, params):
        losses.update(original_iter_losses(validator, params))
        return losses.items()

    monkeypatch.setattr(CrossValidator, "iter_losses", record_losses)
    params = {"max_leaf_nodes": 5, "min_samples_leaf": 3, "l2_regularization": 1, "max_thresholds": None}
    model = tc.GradientBoostingClassifier(n_estimators=30, trusted_levels=4, **params).fit(**fit_arguments)
    expected = model.set_params(auto_tune=False, learning_rate=0.2).fit(**fit_arguments).validation_loss_
    assert [*losses] == [1, 2, 3, 4, 5, 7, 9, 11, 14, 17, 21, 26, 30]
    assert losses == {count: expected[count - 1] for count in losses}
