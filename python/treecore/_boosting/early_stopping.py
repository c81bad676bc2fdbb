"""Evaluation of a validation set after each boosting iteration."""

from collections.abc import Iterator, Sequence

from treecore._boosting.loss_factory import create_loss
from treecore._boosting.params import BoostingParams
from treecore._boosting.trainer import IterationResult
from treecore._core.predict.predictor import Predictor
from treecore._data.dataset import Dataset
from treecore._model.ensemble import Ensemble


class ValidationMonitor:
    """Tracks the raw predictions and the loss of one validation set, and the iteration with the lowest loss.

    `ensemble` is the model before the first new iteration. If it has trees, it is the best model so far.
    """

    def __init__(self, params: BoostingParams, dataset: Dataset, ensemble: Ensemble) -> None:
        self._matrix = dataset.matrix
        self._thread_count = params.thread_count
        self._loss = create_loss(params, dataset)
        self._raw = ensemble.predict(dataset.matrix, params.thread_count, dataset.offset)
        self._best_loss = self._loss.compute_loss(self._raw) if ensemble.trees else None
        self.best_iteration_count = len(ensemble.trees) // ensemble.output_count

    def evaluate(self, results: Sequence[IterationResult]) -> float:
        """Add the trees of the next iterations to the raw predictions, and return the validation loss."""
        trees = [tree for result in results for tree in result.trees]
        predictor = Predictor(trees, self._matrix.feature_count, len(self._raw))
        predictor.add_values(self._matrix, self._raw, self._thread_count)
        loss = self._loss.compute_loss(self._raw)
        if self._best_loss is None or loss < self._best_loss:
            self._best_loss = loss
            self.best_iteration_count = results[-1].n_rounds
        return loss

    def iter_results(self, results: Iterator[IterationResult], n_iter_no_change: float) -> Iterator[IterationResult]:
        """Yield `results` with their validation losses, until `n_iter_no_change` in a row are no improvement."""
        for result in results:
            yield result._replace(validation_loss=self.evaluate([result]))
            if result.n_rounds - self.best_iteration_count >= n_iter_no_change:
                return
