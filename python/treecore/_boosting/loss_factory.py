"""Construction of the loss function that a `BoostingParams` names."""

from collections.abc import Callable

from treecore._boosting import losses
from treecore._boosting.custom_loss import CustomLoss, DampedCustomLoss
from treecore._boosting.params import BoostingParams
from treecore._data.dataset import Dataset
from treecore._model.boosting_state import LOG_LINK_LOSSES

_LOSS_CLASSES: dict[str, Callable[[Dataset, BoostingParams], losses.Loss]] = {
    "squared_error": losses.SquaredErrorLoss,
    "absolute_error": losses.AbsoluteErrorLoss,
    "huber": losses.HuberLoss,
    "quantile": losses.QuantileLoss,
    "log_loss": losses.BinaryLogLoss,
    "exponential": losses.ExponentialLoss,
    **dict.fromkeys(LOG_LINK_LOSSES, losses.TweedieLoss),
    **dict.fromkeys(("lambdamart", "ranknet"), losses.RankingLoss),
}


def create_loss(params: BoostingParams, dataset: Dataset) -> losses.Loss:
    """Return the loss function of `params`, bound to the targets of `dataset`."""
    if params.custom_loss is not None:  # damping is enabled only for max_leaf_step="auto"
        return (DampedCustomLoss if isinstance(params.max_leaf_step, str) else CustomLoss)(dataset, params)
    if dataset.output_count > 2:
        return losses.MultinomialLogLoss(dataset, params)
    return _LOSS_CLASSES[params.loss](dataset, params)
