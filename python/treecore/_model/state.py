"""The private fitted state of each estimator family.

A fitted estimator holds its parameters, its public fitted attributes, and one immutable state object. The classes
are in a lower layer than the estimators, so that the serializer can use them without importing any estimator.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treecore._model.fitted_model import FittedTreeModel
from treecore._model.row_sampler import Sampling
from treecore._utils.arrays import FloatArray
from treecore._utils.lazy_sequence import LazySequence
from treecore.tree import PackedTree, Tree

STATE_ATTRIBUTE = "_state"


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedState:
    """The base class of all fitted states.

    Attributes
    ----------
    calibration_scores : ndarray of shape (row_count, target_count, band_count), callable or None
        A regressor's nonconformity scores, sorted along the rows, or a function that computes them on first use.
        _estimators/intervals.py defines the scores and the bands.
    """

    calibration_scores: FloatArray | Callable[[], FloatArray] | None = None

    def get_calibration_scores(self) -> FloatArray | None:
        return self.calibration_scores() if callable(self.calibration_scores) else self.calibration_scores


@dataclass(frozen=True, kw_only=True, eq=False)
class TreeModelState(FittedState):
    """The state of any model of trees. AdaBoost, the boosting tree and bagged trees use it directly."""

    model: FittedTreeModel


@dataclass(frozen=True, kw_only=True, eq=False)
class DecisionTreeState(TreeModelState):
    """The state of a single tree. The additional fields define the validation loss of reduced-error pruning."""

    criterion: str
    class_weights: FloatArray | None
    target_scales: FloatArray | None


class LeafSamples(NamedTuple):
    """Training targets sampled by weight from a tree's leaves. A leaf without samples is represented by its value."""

    nodes: NDArray[np.int32]  # (sample_count,)
    targets: FloatArray  # (sample_count, target_count)


class ForestTree(NamedTuple):
    """One tree of a forest, with the metadata for warm starts, out-of-bag estimates and quantiles."""

    tree: PackedTree | Tree
    sampling: Sampling
    checksum: int  # the checksum of the training targets and the first feature
    leaf_samples: LeafSamples | None  # None in a classifier
    rate_checksum: int | None = None  # the checksum of the sampling rates; None if uniform or from file format 1


@dataclass(frozen=True, kw_only=True, eq=False)
class ForestState(TreeModelState):
    """The state of a random forest.

    Attributes
    ----------
    trees : sequence of ForestTree
    template : CARTClassifier, CARTRegressor or None
        A fitted estimator without a tree, from which the elements of `estimators_` are copied. It is None after
        loading a pickle of version 0.1.0 in which `estimators_` had been replaced.
    """

    trees: Sequence[ForestTree]
    template: Any

    def create_estimators(self) -> LazySequence[Any]:
        """Return `estimators_`, which unpacks each tree when it is accessed."""
        return LazySequence(partial(copy_with_tree, self.template), self.model.ensemble.trees)


@dataclass(frozen=True, kw_only=True, eq=False)
class BaggingState(FittedState):
    """The state of bagging with a sub-estimator that is not one of treecore's single trees."""

    uses_votes: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class VotingState(FittedState):
    """The parameters of a voting ensemble as they were validated in `fit`."""

    weights: Sequence[float]
    voting: str
    reject_label: Any = None


class NamedEstimators(dict[str, Any]):
    """A dict whose items are also attributes, like scikit-learn's `named_estimators_`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def get_fitted_state(estimator: object) -> FittedState | None:
    """Return the state of `estimator`, or None if it is not fitted."""
    return vars(estimator).get(STATE_ATTRIBUTE)


def unpack_tree(tree: PackedTree | Tree) -> Tree:
    return tree.unpack() if isinstance(tree, PackedTree) else tree


def copy_with_tree[Estimator](estimator: Estimator, tree: Tree) -> Estimator:
    """Return a shallow copy of a fitted single tree estimator, with another tree for the same features and outputs."""
    result = copy.copy(estimator)
    state: DecisionTreeState = vars(result)[STATE_ATTRIBUTE]
    model = replace(state.model, ensemble=replace(state.model.ensemble, trees=[tree]))
    vars(result).update({"tree_": tree, STATE_ATTRIBUTE: replace(state, model=model)})
    return result


def apply_pickled_state(estimator: Any, state: Any) -> None:
    """Apply the result of `__getstate__` as pickle does, for subclasses with slots or a `__setstate__` too."""
    if hasattr(estimator, "__setstate__"):
        estimator.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(estimator).update(attributes)
    for name, value in slots.items():
        setattr(estimator, name, value)
