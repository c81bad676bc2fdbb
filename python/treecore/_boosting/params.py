"""The parameters of one gradient boosting fit."""

from dataclasses import dataclass
from typing import Any

# The parameters that accept "auto", with the values that "auto" stands for if auto_tune is False.
DEFAULT_PARAMS: dict[str, Any] = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 20,
    "l2_regularization": 0.0,
    "max_thresholds": None,
    "trusted_levels": 32,
}


@dataclass(frozen=True, kw_only=True)
class BoostingParams:
    """The configuration of one fit. `dataclasses.replace` derives that of a tuning trial or of the final fit.

    The tree parameters have the names and the meanings of the estimators' parameters, except that those in
    `DEFAULT_PARAMS` are never "auto". They are validated where they are used, because a fraction of the rows has a
    different value in each fold.
    """

    n_estimators: int
    learning_rate: float
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int | float
    max_bins: int
    l1_regularization: float
    l2_regularization: float
    min_split_gain: float
    max_leaf_step: float | str | None
    subsample: float
    max_features: int | float | str | None
    max_thresholds: int | None
    trusted_levels: int
    monotonic_cst: Any
    interaction_cst: Any

    # The estimator has validated the remaining fields. A field that does not apply to the loss keeps its default.
    loss: str
    custom_loss: Any = None
    quantile: float | tuple[float, ...] = 0.5
    huber_quantile: float = 0.9
    tweedie_power: float | None = None  # None unless the loss has a log link
    ndcg_at: int = 10
    ndcg_gain: str = "exponential"

    thread_count: int
    seed: int = 0
