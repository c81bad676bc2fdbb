"""The fitted state of gradient boosting, and the link function that its loss implies."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._model.fitted_model import LinkSpec
from treecore._model.state import TreeModelState
from treecore._utils.arrays import FloatArray, to_row_major

LOG_LINK_LOSSES = ("poisson", "gamma", "tweedie")
CUSTOM_LOSS_NAME = "own"  # the value of objective["loss"] for a custom loss, which model files store


@dataclass(frozen=True, kw_only=True, eq=False)
class BoostingState(TreeModelState):
    """The state of a gradient boosting estimator, for prediction and warm starts."""

    objective: dict[str, Any]  # the loss parameters and the constraints, which a warm start must not change
    custom_loss: Any  # None for a built-in loss
    has_offset: bool
    validation_fraction: float | None  # None unless early stopping held out some of the training rows
    seed: int  # 0 if the fit needed no random numbers
    train_losses: list[float]  # one for each iteration in the model
    validation_losses: list[float | None]  # one for each iteration; None for those without a validation set


def create_boosting_link(objective: dict[str, Any], classes: NDArray[Any] | None, custom_loss: Any) -> LinkSpec:
    """Return the link that maps the raw predictions of a gradient boosting model to its responses."""
    if classes is not None and len(classes) == 2:
        link = LinkSpec("logistic", scale=2 if objective["loss"] == "exponential" else 1)
    elif classes is not None:
        link = LinkSpec("softmax")
    elif isinstance(objective.get("quantile"), tuple):
        link = LinkSpec("sorted", quantiles=objective["quantile"])
    else:
        link = LinkSpec("exp" if objective["loss"] in LOG_LINK_LOSSES else "raw")
    return replace(link, custom=partial(_apply_custom_link, custom_loss)) if hasattr(custom_loss, "link") else link


def _apply_custom_link(custom_loss: Any, raw: FloatArray) -> FloatArray:
    """Call `custom_loss.link` on raw predictions. `raw` and the result have the shape (output_count, row_count)."""
    raw = to_row_major(raw)
    response = np.asarray(custom_loss.link(raw), np.float64)
    if response.shape != raw.shape:
        raise ValueError(f"loss.link returned shape {response.shape}. Return the shape of its argument, {raw.shape}.")
    return response.reshape(len(response), -1).T
