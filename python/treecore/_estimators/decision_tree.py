"""The base class of CART, ID3 and C4.5: growth, cost-complexity and reduced-error pruning, and tree inspection."""

from __future__ import annotations  # keeps inspect.signature from needing the lazily imported types

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

import numpy as np
from numpy.typing import NDArray

from treecore._core.exact.exact_grower import grow_exact_tree
from treecore._core.split.targets import Targets
from treecore._data.dataset import Dataset, read_validation_dataset
from treecore._data.targets import compute_class_weights
from treecore._display.mixin import TreeDisplayMixin
from treecore._estimators.base import ClassifierMixin, check_target_count
from treecore._estimators.growth_limits import GrowthLimitsMixin
from treecore._estimators.growth_params import EXACT_MAX_UNDISCOUNTED_CATEGORIES, GrowthParams, find_discounted_features
from treecore._estimators.split_policy import SplitPolicy
from treecore._estimators.tree_model import BaseTreeModel
from treecore._model.decision_path import iterate_decision_paths
from treecore._model.ensemble import Ensemble
from treecore._model.state import DecisionTreeState, copy_with_tree
from treecore._model.target_scales import compute_target_scales, scale_targets
from treecore._pruning.cost_complexity import PruningPath, compute_pruning_path, cross_validate_alpha, prune_at_alpha
from treecore._pruning.validation_loss import prune_by_reduced_error
from treecore._utils.arrays import FloatArray
from treecore._utils.parallel import resolve_thread_count
from treecore._utils.snapshots import use_snapshot
from treecore._utils.validation import check_integer, check_non_negative_or_keyword, resolve_seed
from treecore.tree import Tree

if TYPE_CHECKING:
    from treecore._display.tree_view import TreeView

_SORTED_BYTES_PER_CELL = 8  # the exact grower keeps a (row, rank) pair for each cell of X


@dataclass(kw_only=True, eq=False, repr=False)
class BaseDecisionTree(TreeDisplayMixin, GrowthLimitsMixin, BaseTreeModel):
    """The base class of the single trees. A subclass sets `_split_policy`, and may extend `_build_tree`."""

    _split_policy: ClassVar[SplitPolicy]

    ccp_alpha: float | str = 0.0
    ccp_folds: int = 10

    if TYPE_CHECKING:  # at run time, a field would be a parameter
        _state: DecisionTreeState = field(init=False)
        tree_: Tree = field(init=False)

    def _check_dataset(self, dataset: Dataset) -> None:
        """Raise ValueError if the algorithm cannot learn from `dataset`."""

    def _get_criterion(self) -> str:
        return "entropy"

    def _resolve_max_features(self, feature_count: int) -> int:
        return feature_count

    def _samples_features(self, dataset: Dataset) -> bool:
        """Return whether nodes evaluate a random subset of the features, which is the only use of `random_state`."""
        return self._resolve_max_features(dataset.matrix.feature_count) < dataset.matrix.feature_count

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree on the table X, the labels or targets y, and optional row weights. Return the estimator."""
        return self._fit_dataset(self._encode_dataset(X, y, sample_weight), GrowthParams())

    def _fit_sub_estimator(self, dataset: Dataset, params: GrowthParams) -> Self:
        """Fit on a dataset that an ensemble has read, after applying this tree's own `class_weight`."""
        if isinstance(self, ClassifierMixin) and dataset.classes is not None:
            class_weights = compute_class_weights(self.class_weight, dataset.classes, dataset.y, dataset.weights)
            if class_weights is not None:
                dataset = dataset.multiply_weights(class_weights[dataset.y], "class_weight")
        return self._fit_dataset(dataset, params)

    def _fit_dataset(self, dataset: Dataset, params: GrowthParams) -> Self:
        alpha = check_non_negative_or_keyword("ccp_alpha", self.ccp_alpha, "cv")
        fold_count = check_integer("ccp_folds", self.ccp_folds, 2)
        criterion = self._get_criterion()
        params = self._resolve_params(dataset, params)

        tree = self._build_tree(dataset, params)
        if alpha is None:
            scaled = scale_targets(dataset, params.target_scales)
            scaled.check_loss_underflow("ccp_alpha='cv'")
            grow_fold = partial(self._build_tree, params=replace(params, target_scales=None))
            thread_count = resolve_thread_count(self.n_jobs)
            alpha = cross_validate_alpha(tree, scaled, grow_fold, criterion, fold_count, thread_count)
        return self._store_tree(dataset, prune_at_alpha(tree, dataset.schema, alpha), alpha, params.target_scales)

    def _resolve_params(self, dataset: Dataset, params: GrowthParams) -> GrowthParams:
        """Validate `dataset`, and return `params` with the feature seed and any target scales that it lacks."""
        self._check_dataset(dataset)
        seed = resolve_seed(self.random_state, required=self._samples_features(dataset))
        if params.target_scales is None:
            params = replace(params, target_scales=compute_target_scales(dataset, self._get_criterion()))
        return replace(params, feature_seed=seed)

    def _build_tree(self, dataset: Dataset, params: GrowthParams) -> Tree:
        """Return the tree before cost-complexity pruning."""
        matrix = dataset.matrix
        policy = self._split_policy
        root_size = dataset.total_weight if policy.size_is_weight else matrix.row_count
        limits = self._resolve_limits(root_size, dataset.total_weight, self._resolve_max_features(matrix.feature_count))
        dataset.check_dense_size(_SORTED_BYTES_PER_CELL)
        targets = Targets(dataset.y, dataset.weights, self._get_criterion(), params.target_scales)
        is_discounted = find_discounted_features(dataset, EXACT_MAX_UNDISCOUNTED_CATEGORIES)
        if params.role == "single":
            is_discounted[:] = False
        settings = limits, params.feature_seed, params.build_sub_estimator_params(), is_discounted
        return Tree(*grow_exact_tree(matrix, targets, vars(policy), *settings, resolve_thread_count(self.n_jobs)))

    def _store_tree(self, dataset: Dataset, tree: Tree | None, alpha: float, target_scales: FloatArray | None) -> Self:
        """Set the fitted attributes. With `tree=None`, the estimator is only a template for `copy_with_tree`."""
        base_scores = np.zeros(dataset.output_count)
        ensemble = Ensemble([tree] if tree else [], base_scores, dataset.matrix.feature_count, dataset.tie_order)
        state = DecisionTreeState(
            model=self._create_model(dataset, ensemble),
            criterion=self._get_criterion(),
            class_weights=dataset.class_weights,
            target_scales=target_scales,
        )
        return self._store_fit(dataset, state, tree_=tree, ccp_alpha_=alpha)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> PruningPath:
        """Grow a tree as `fit` would, and return its weakest-link pruning sequence. The estimator is not modified.

        Returns
        -------
        ccp_alphas : ndarray
            Zero for the full tree, then for each pruned node the smallest `ccp_alpha` that prunes it. Nodes that are
            pruned together repeat their value.
        impurities : ndarray
            The weighted impurity of the leaves of each of those subtrees.
        """
        dataset = self._encode_dataset(X, y, sample_weight)
        tree = self._build_tree(dataset, self._resolve_params(dataset, GrowthParams()))
        return compute_pruning_path(tree, dataset.schema)[0]

    @use_snapshot
    def prune(self, X_val: Any, y_val: Any, sample_weight: Any = None) -> Self:
        """Return a copy of the estimator after reduced-error pruning on a validation set.

        Bottom up, a subtree is replaced by a leaf if that does not increase the validation loss. The loss is the
        weighted error count for a classifier, and the criterion for a regressor. Leaf values still come from the
        training rows.
        """
        state = self._state
        model = state.model
        validation_set = read_validation_dataset(
            X_val, y_val, sample_weight, model.schema, model.classes, state.class_weights, model.estimator_name
        )
        check_target_count("y_val", validation_set.output_count, model.ensemble.output_count)
        if state.criterion == "poisson" and (minimum := validation_set.y.min()) < 0:
            raise ValueError(f"y_val contains {minimum:g}, but criterion='poisson' requires y >= 0. Remove such rows.")
        validation_set = replace(validation_set, tie_order=model.ensemble.tie_order)
        tree = prune_by_reduced_error(model.ensemble.trees[0], validation_set, state.criterion, state.target_scales)
        return copy_with_tree(self, tree)

    @override
    def apply(self, X: Any) -> NDArray[np.int32]:
        """Return the index in `tree_` of each row's leaf, of shape (n_samples,).

        The result is an internal node if the row's category has no branch there, or if a missing value distributes the
        row over several branches of that node.
        """
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """Return a SciPy CSR matrix (n_samples, n_nodes) with the fraction of each row that reaches each node."""
        from scipy.sparse import csr_matrix

        model, matrix, _ = self._encode_input(X)
        tree = model.ensemble.trees[0]
        visits = np.concatenate([*iterate_decision_paths(tree, matrix)])
        return csr_matrix((visits["fraction"], (visits["row"], visits["node"])), (matrix.row_count, len(tree.nodes)))

    def get_depth(self) -> int:
        """Return the maximum number of splits between the root and a leaf."""
        return self._state.model.ensemble.trees[0].depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves, including the empty branches of categories that did not reach their node."""
        model = self._state.model
        return 1 + int(np.maximum(model.ensemble.trees[0].count_branches(model.schema.category_counts) - 1, 0).sum())

    @override
    def _get_tree_view(self) -> TreeView:
        from treecore._display.tree_view import TreeView

        model = self._state.model
        return TreeView(model.ensemble.trees[0], model.schema, model.classes, model.ensemble.tie_order)
