"""The base class of random forests, and the phases of its fit: configure, grow the trees, and assemble the model.

The phases are functions so that `treecore.dask` can run them on different workers.
"""

import zlib
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from treecore._core.forest.forest_grower import MAX_UNDISCOUNTED_CATEGORIES
from treecore._data.dataset import Dataset
from treecore._data.limits import MAX_CART_CLASS_COUNT
from treecore._data.targets import compute_class_weights
from treecore._estimators import resampling
from treecore._estimators.aggregation import create_averaging_ensemble
from treecore._estimators.decision_tree import BaseDecisionTree
from treecore._estimators.forest_growth import ForestFitConfig, grow_trees, restore_samplers
from treecore._estimators.forest_quantiles import prepare_calibration_scores
from treecore._estimators.growth_limits import GrowthLimitsMixin
from treecore._estimators.tree_model import BaseTreeModel
from treecore._estimators.warm_start import check_warm_start, reorder_for_warm_start
from treecore._inspection.permutation_importance import compute_oob_importances
from treecore._model.row_sampler import Sampling, uses_all_rows
from treecore._model.state import ForestState, ForestTree, unpack_tree
from treecore._model.target_scales import compute_target_scales
from treecore._utils.arrays import FloatArray
from treecore._utils.lazy_sequence import LazySequence
from treecore._utils.parallel import resolve_thread_count
from treecore._utils.validation import check_bool, check_integer, check_option, resolve_max_features


@dataclass(kw_only=True, eq=False, repr=False)
class BaseForest(GrowthLimitsMixin, BaseTreeModel):
    """The base class of random forests and extra-trees. A subclass implements `_create_fit_config`."""

    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: resampling.OobScore = False
    verbose: bool | int = False
    n_estimators: int = 100
    max_features: int | float | str | None = None
    splitter: str = "best"
    oob_importance: bool = False
    warm_start: bool = False

    if TYPE_CHECKING:  # at run time, a field would be a parameter
        _state: ForestState = field(init=False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees on the table X, the labels or targets y, and optional row weights. Return the estimator."""
        config = create_fit_config(self, X, y, sample_weight)
        trees = get_warm_start_trees(self, config)
        return assemble_forest(self, config, trees + grow_trees(config, range(len(trees), config.tree_count)))

    def _create_fit_config(self, X: Any, y: Any, sample_weight: Any) -> ForestFitConfig:
        """Read the arguments of `fit`, and return the result of `_resolve_config`."""
        raise NotImplementedError

    def _resolve_config(
        self, dataset: Dataset, template: BaseDecisionTree, uses_votes: bool = False, balances_samples: bool = False
    ) -> ForestFitConfig:
        tree_count = check_integer("n_estimators", self.n_estimators, 1)
        splitter = check_option("splitter", self.splitter, ("best", "random"))
        max_features = resolve_max_features(self.max_features, dataset.matrix.feature_count)
        limits = self._resolve_limits(len(dataset.y), 1, max_features)
        oob_parameter = resampling.find_oob_parameter(self.oob_score, self.oob_importance)
        sampling = resampling.resolve_sampling(self, len(dataset.y), oob_parameter)
        return ForestFitConfig(
            dataset=dataset,
            template=template,
            tree_count=tree_count,
            limits=limits,
            sampling=sampling,
            sampling_weights=_compute_balanced_weights(dataset) if balances_samples else dataset.weights,
            target_scales=compute_target_scales(dataset, template._get_criterion()),
            checksum=zlib.crc32(dataset.y.tobytes() + dataset.matrix.read_column(0).tobytes()),
            uses_exact_grower=self._can_use_exact_grower(dataset, sampling, limits),
            uses_random_splits=splitter == "random",
            uses_votes=uses_votes,
            balances_samples=balances_samples,
            thread_count=resolve_thread_count(self.n_jobs),
            verbose=self.verbose,
        )

    def _can_use_exact_grower(self, dataset: Dataset, sampling: Sampling, limits: dict[str, Any]) -> bool:
        """Return whether no rows, features or splits are sampled, and the category and class counts allow CART trees.

        The forest then uses CART's exact grower, in which a sample weight of k is equivalent to k copies of the row.
        """
        return (
            uses_all_rows(sampling, len(dataset.y))
            and limits["max_features"] == dataset.matrix.feature_count
            and self.splitter == "best"
            and int(dataset.schema.category_counts.max()) <= MAX_UNDISCOUNTED_CATEGORIES
            and dataset.output_count <= MAX_CART_CLASS_COUNT
        )


def create_fit_config(forest: BaseForest, X: Any, y: Any, sample_weight: Any) -> ForestFitConfig:
    """Validate the parameters of `forest`, and read the arguments of its `fit`."""
    return forest._create_fit_config(reorder_for_warm_start(forest, X), y, sample_weight)


def get_warm_start_trees(forest: BaseForest, config: ForestFitConfig) -> list[ForestTree]:
    """Return the trees of the previous fit in a warm start, and otherwise an empty list."""
    if not (check_bool("warm_start", forest.warm_start) and forest.__sklearn_is_fitted__()):
        return []
    trees = [*forest._state.trees]
    check_warm_start(forest, config.dataset, len(trees), config.tree_count)
    oob_parameter = resampling.find_oob_parameter(forest.oob_score, forest.oob_importance)
    if oob_parameter and restore_samplers(config, trees) is None:
        raise ValueError(
            f"With warm_start, {oob_parameter} needs the rows of the earlier fits, with the same sample_weight and "
            f"class_weight. Pass those, or set {oob_parameter}=False."
        )
    return trees


def assemble_forest[Forest: BaseForest](forest: Forest, config: ForestFitConfig, trees: list[ForestTree]) -> Forest:
    """Compute the out-of-bag estimates, set the fitted attributes of `forest`, and return it."""
    dataset = config.dataset
    unpacked_trees = LazySequence(unpack_tree, [item.tree for item in trees])
    model = forest._create_model(dataset, create_averaging_ensemble(unpacked_trees, dataset, config.uses_votes))
    template = config.template._store_tree(replace(dataset, tie_order=None), None, 0.0, config.target_scales)
    state = ForestState(model=model, trees=trees, template=template)
    attributes: dict[str, Any] = {}
    if samplers := restore_samplers(config, trees):  # otherwise get_warm_start_trees has rejected out-of-bag options
        predict_rows = partial(resampling.predict_tree_rows, model.ensemble, dataset.matrix, config.thread_count)
        attributes = resampling.compute_oob_attributes(forest.oob_score, dataset, samplers, predict_rows)
        state = replace(state, calibration_scores=prepare_calibration_scores(state, samplers, dataset, forest.n_jobs))
        if forest.oob_importance:
            importances = compute_oob_importances(unpacked_trees, samplers, dataset, config.thread_count)
            attributes["oob_importances_"] = importances
    return forest._store_fit(dataset, state, estimators_=state.create_estimators(), **attributes)


def _compute_balanced_weights(dataset: Dataset) -> FloatArray:
    """Return the row weights that give all classes the same total."""
    assert dataset.classes is not None
    class_weights = compute_class_weights("balanced", dataset.classes, dataset.y, dataset.weights)
    assert class_weights is not None
    weights: FloatArray = class_weights[dataset.y] * (1 if dataset.weights is None else dataset.weights)
    return weights.clip(min=np.finfo(float).tiny)
