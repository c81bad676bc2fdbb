"""Fast decision trees, random forests and gradient boosting, with native support for categories and missing values."""

import importlib
from typing import Any

from treecore._utils.cpu_dispatch import instruction_set  # isort: skip (it must run before any kernel is imported)

from treecore import kernels, measures
from treecore._estimators.adaboost import AdaBoostClassifier
from treecore._estimators.bagging import BaggingClassifier, BaggingRegressor
from treecore._estimators.boosting_tree import BoostingTreeRegressor
from treecore._estimators.c45 import C45Classifier
from treecore._estimators.cart import CARTClassifier, CARTRegressor
from treecore._estimators.forest import RandomForestClassifier, RandomForestRegressor
from treecore._estimators.gradient_boosting.classifier import GradientBoostingClassifier
from treecore._estimators.gradient_boosting.ranker import GradientBoostingRanker
from treecore._estimators.gradient_boosting.regressor import GradientBoostingRegressor
from treecore._estimators.id3 import ID3Classifier
from treecore._estimators.saving import load
from treecore._estimators.voting import VotingClassifier, VotingRegressor
from treecore._utils.include_path import get_include
from treecore.tree import Tree

__all__ = [
    "AdaBoostClassifier",
    "BaggingClassifier",
    "BaggingRegressor",
    "BoostingTreeRegressor",
    "C45Classifier",
    "CARTClassifier",
    "CARTRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "ID3Classifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Tree",
    "VotingClassifier",
    "VotingRegressor",
    "get_include",
    "instruction_set",
    "kernels",
    "load",
    "measures",
]


def __getattr__(name: str) -> Any:
    if name == "plots":  # It imports matplotlib, which is optional.
        return importlib.import_module("treecore.plots")
    if name != "__version__":
        raise AttributeError(f"module 'treecore' has no attribute {name!r}")
    from importlib.metadata import version  # This import is slow.

    return version("treecore")
