"""SHAP values of the raw prediction of an ensemble, computed with the path-dependent TreeSHAP kernel."""

from dataclasses import replace

import numpy as np

from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.explain.shap_explainer import ShapExplainer
from treecore._core.explain.shap_layout import ShapLayout
from treecore._model.decision_path import iterate_decision_paths
from treecore._model.ensemble import Ensemble
from treecore._utils.arrays import FloatArray
from treecore.tree import Tree


class EnsembleExplainer:
    """Computes the SHAP values of `ensemble`.

    `is_binary` specifies that the two outputs are two classes whose sum is constant. The kernel then explains only the
    second output, and the SHAP values of the first output are the negated SHAP values of the second.
    """

    def __init__(self, ensemble: Ensemble, is_binary: bool) -> None:
        self._ensemble, self._is_binary = ensemble, is_binary
        trees = ensemble.iter_voting_trees()
        layout = ShapLayout(trees, ensemble.feature_count, ensemble.output_count, first_output=is_binary)
        self._kernel = ShapExplainer(layout)
        means = layout.expected_values
        if is_binary:
            total = len(ensemble.trees) if ensemble.vote_weights is None else sum(ensemble.vote_weights.tolist())
            means = np.array([total - means[0], means[0]])
        self.expected_values: FloatArray = (ensemble.base_scores + means) / ensemble.divisor
        self._needs_vote_correction = ensemble.averages_before_voting

    def compute_shap_values(self, matrix: FeatureMatrix, thread_count: int) -> FloatArray:
        """Return an array with shape (row_count, feature_count, output_count)."""
        values = self._kernel.compute_shap_values(matrix, 1 / self._ensemble.divisor, thread_count)
        if self._is_binary:
            values = np.concatenate([0 - values, values], axis=2)  # Unlike -values, this creates no negative zeros.
        if self._needs_vote_correction:
            for index, tree in enumerate(self._ensemble.iter_voting_trees()):
                self._correct_votes(index, tree, matrix, values, thread_count)
        return values

    def _correct_votes(self, index: int, tree: Tree, X: FeatureMatrix, values: FloatArray, thread_count: int) -> None:
        """Correct `values` in place for the rows that reach several leaves of `tree`, whose values are its votes.

        `index` is the index of `tree` in the ensemble. The ensemble averages those leaves and then votes, whereas the
        kernel averages the votes of the leaves. The difference is divided equally among the features whose missing
        values sent the row to several children.
        """
        votes, mean_leaf_votes = np.zeros((2, values.shape[2], X.row_count))
        self._ensemble.add_tree_values(index, X, votes, thread_count)
        replace(self._ensemble, trees=[tree], vote_weights=None).add_tree_values(0, X, mean_leaf_votes, thread_count)
        residuals = (votes - mean_leaf_votes).T / self._ensemble.divisor
        if not len(rows := np.flatnonzero(residuals.any(axis=1))):
            return
        for visits in iterate_decision_paths(tree, X.take(rows)):
            child_counts = np.bincount(visits["parent"] + 1, minlength=len(visits) + 1)[1:]
            splits = visits[child_counts > 1]  # those that send a fraction of the row to several children
            pairs = np.unique(splits["row"] * X.feature_count + tree.nodes["feature"][splits["node"]])
            indices, features = np.divmod(pairs, X.feature_count)  # `indices` refers to `rows`.
            values[rows[indices], features] += residuals[rows[indices]] / np.bincount(indices)[indices, None]
