"""Cross-validation of boosting parameters, with all folds advancing together from one checkpoint to the next."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from treecore._boosting.binning import bin_dataset
from treecore._boosting.early_stopping import ValidationMonitor
from treecore._boosting.loss_factory import create_loss
from treecore._boosting.params import BoostingParams
from treecore._boosting.trainer import iter_boosting
from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._model.ensemble import Ensemble
from treecore._model_selection.splitter import Fold

# Validating one tree costs nearly as much as validating ten, and the loss changes slowly after many iterations. The
# iteration count therefore grows by this factor between checkpoints.
_CHECKPOINT_RATIO = 1.2


class CrossValidator:
    """Runs tuning trials on fixed folds. Each fold is binned once, with the parameters of the first trial."""

    def __init__(self, folds: Sequence[Fold]) -> None:
        self._folds = folds
        total_weight = sum(fold.validation.total_weight for fold in folds)
        self._fold_weights = [fold.validation.total_weight / total_weight for fold in folds]
        self._binned: list[BinnedMatrix] = []

    def iter_losses(self, params: BoostingParams) -> Iterator[tuple[int, float]]:
        """Yield the iteration count and the weighted mean validation loss at each checkpoint, up to n_estimators."""
        self._binned = self._binned or [bin_dataset(params, fold.train) for fold in self._folds]
        fits = [_start_fit(params, *pair) for pair in zip(self._folds, self._binned, strict=True)]
        count = 0
        while count < params.n_estimators:
            checkpoint = min(math.floor(count * _CHECKPOINT_RATIO) + 1, params.n_estimators)
            losses = [run_iterations(checkpoint - count) for run_iterations in fits]
            count = checkpoint
            yield count, sum(map(operator.mul, losses, self._fold_weights, strict=True))


def _start_fit(params: BoostingParams, fold: Fold, binned: BinnedMatrix) -> Callable[[int], float]:
    """Return a function that runs more iterations on `fold`, and returns its loss."""
    loss = create_loss(params, fold.train)
    ensemble = Ensemble([], loss.compute_base_scores(), fold.train.matrix.feature_count)
    monitor = ValidationMonitor(params, fold.validation, ensemble)
    iterations = iter_boosting(params, fold.train, binned, loss, ensemble)
    return lambda iteration_count: monitor.evaluate([*islice(iterations, iteration_count)])
