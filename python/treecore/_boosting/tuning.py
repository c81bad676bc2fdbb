"""The search of `auto_tune`, which selects the parameters left at "auto" by cross-validation.

Each trial fits one regularization preset with a high learning rate, and finds its best total shrinkage, which is
`n_estimators * learning_rate`. The final fit uses the best preset with a lower learning rate.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treecore._boosting.cross_validation import CrossValidator
from treecore._boosting.losses import Loss
from treecore._boosting.params import DEFAULT_PARAMS, BoostingParams
from treecore._boosting.trials import run_trial
from treecore._model_selection.splitter import Fold
from treecore._utils.progress import ProgressBar

type _Overrides = dict[str, Any]  # values for some of the parameters in DEFAULT_PARAMS

_MIN_SAMPLES_LEAF = 3
_TRIAL_LEARNING_RATE = 0.2
_TRIAL_ITERATION_RANGE = (100, 400)  # the bounds on a trial's iteration limit

# The final fit's total shrinkage, relative to the trial's. It has more rows and a lower rate, so it overfits later.
_SHRINKAGE_FACTOR = 1.3
_UNDERFIT_SHRINKAGE_FACTOR = 2.4  # the factor if the trial with low regularization underfits
# The final learning_rate is total_shrinkage / _TARGET_ITERATIONS, clipped to this range. It is raised further only if
# n_estimators would exceed the iteration limit.
_LEARNING_RATE_RANGE = (0.05, 0.1)
_TARGET_ITERATIONS = 250
_MAX_ITERATIONS = 320
_MAX_ITERATIONS_WITH_USER_RATE = 1000  # This is divided by the cube root of the output count.


def tune_params(
    params: BoostingParams,
    user_params: _Overrides,
    loss: Loss,
    folds: Sequence[Fold],
    early_stopping: bool,
    progress: ProgressBar,
) -> BoostingParams:
    """Return `params` with tuned values for the parameters in `DEFAULT_PARAMS` that `user_params` does not fix.

    If there are no folds, or no trial returns a result, only `min_samples_leaf` is lowered from its default.
    """
    presets = _create_presets(loss)
    low, high = (preset | user_params for preset in presets)
    has_fixed_schedule = {"n_estimators", "learning_rate"} <= user_params.keys()
    if low == high and has_fixed_schedule:
        return replace(params, **low)
    fallback = replace(params, min_samples_leaf=user_params.get("min_samples_leaf", _MIN_SAMPLES_LEAF))
    if not folds:
        return fallback
    # The limit is lower for many outputs, because each of them adds a tree per iteration.
    max_iterations = max(100, round(_MAX_ITERATIONS_WITH_USER_RATE / loss.output_count ** (1 / 3)))
    if "learning_rate" not in user_params:
        max_iterations = min(max_iterations, _MAX_ITERATIONS)
    trial_schedule = _compute_trial_schedule(user_params, max_iterations)
    validator = CrossValidator(folds)
    use_last_iteration = has_fixed_schedule and not early_stopping

    progress.start_stage("Tuning with low regularization", trial_schedule["n_estimators"])
    best = run_trial(validator, replace(params, **low | trial_schedule), use_last_iteration, math.inf, progress)
    preset = low
    underfits = best is not None and best.underfits
    # Much smaller trees cannot help a model that underfits, but a larger L2 penalty can.
    has_smaller_trees = 2 * presets[1]["max_leaf_nodes"] <= presets[0]["max_leaf_nodes"]
    if low != high and not (underfits and has_smaller_trees):
        progress.start_stage("Tuning with high regularization", trial_schedule["n_estimators"])
        loss_to_beat = best.loss if best and not underfits else math.inf
        high_params = replace(params, **high | trial_schedule)
        result = run_trial(validator, high_params, use_last_iteration, loss_to_beat, progress)
        if result and (not best or result.is_better_than(best)):
            preset, best = high, result
    if not best:
        return fallback
    factor = _UNDERFIT_SHRINKAGE_FACTOR if underfits else _SHRINKAGE_FACTOR
    total_shrinkage = factor * best.iteration_count * trial_schedule["learning_rate"]
    return replace(params, **_compute_schedule(total_shrinkage, user_params, max_iterations, early_stopping) | preset)


def _create_presets(loss: Loss) -> tuple[_Overrides, _Overrides]:
    """Return the presets of low and of high regularization.

    The second is for noisy data. It has smaller trees on a small dataset, and a larger L2 penalty on a large one.
    """
    # A low quantile of the weights counts as one sample. Integer weights then act as repeated rows, and the scale of
    # the weights has no effect.
    unit_weight = 1.0 if loss.weights is None else float(np.quantile(loss.weights, 0.1, method="lower"))
    unit_hessian = unit_weight * loss.compute_hessian_scale()
    sample_count = min(loss.targets.total_weight / unit_weight, 1e9)
    leaf_count = _clip_and_round(math.sqrt(sample_count) / 8, 16, 63)
    low_regularization = {
        "max_leaf_nodes": 63,
        "max_thresholds": 4,
        "trusted_levels": DEFAULT_PARAMS["trusted_levels"],
        "min_samples_leaf": _MIN_SAMPLES_LEAF,
        "l2_regularization": 2 * unit_hessian,
    }
    high_regularization = {
        "max_leaf_nodes": leaf_count,
        "max_thresholds": leaf_count // 8,
        "trusted_levels": 4,
        "min_samples_leaf": _clip_and_round(sample_count / 100, _MIN_SAMPLES_LEAF, 10),
        "l2_regularization": _clip_and_round(sample_count / 2000, min(20, sample_count / 20), 100) * unit_hessian,
    }
    return low_regularization, high_regularization


def _compute_trial_schedule(user_params: _Overrides, max_iterations: int) -> _Overrides:
    """Return the `learning_rate` and the iteration limit of the trials. A longer final fit gets longer trials."""
    final_count = user_params.get("n_estimators", max_iterations)
    if "learning_rate" in user_params:
        return {"learning_rate": user_params["learning_rate"], "n_estimators": final_count}
    count = _clip_and_round(final_count / 4, *_TRIAL_ITERATION_RANGE)
    return {"learning_rate": _TRIAL_LEARNING_RATE, "n_estimators": min(count, final_count)}


def _compute_schedule(
    total_shrinkage: float, user_params: _Overrides, max_iterations: int, early_stopping: bool
) -> _Overrides:
    """Return the `learning_rate` and `n_estimators` whose product is about `total_shrinkage`."""
    max_iterations = max(max_iterations, user_params.get("n_estimators", 0))
    rate = user_params.get("learning_rate") or _round_rate(
        max(np.clip(total_shrinkage / _TARGET_ITERATIONS, *_LEARNING_RATE_RANGE), total_shrinkage / max_iterations)
    )
    if "n_estimators" not in user_params:
        return {"learning_rate": rate, "n_estimators": min(math.ceil(total_shrinkage / rate), max_iterations)}
    # With early stopping, n_estimators is only an upper bound, so a large value does not lower the learning rate.
    min_rate = rate if early_stopping else 0
    return {"learning_rate": max(_round_rate(total_shrinkage / user_params["n_estimators"]), min_rate)}


def _clip_and_round(value: float, lower: float, upper: float) -> int:
    return round(min(max(value, lower), upper))


def _round_rate(learning_rate: float) -> float:
    """Limit `learning_rate` to _SHRINKAGE_FACTOR * _TRIAL_LEARNING_RATE, and round it to two significant digits."""
    return float(f"{min(learning_rate, _SHRINKAGE_FACTOR * _TRIAL_LEARNING_RATE):.2g}")
