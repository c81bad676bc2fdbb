"""The form of a fitted model that the ONNX and SQL exporters read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treecore._core.loss.links import Link, check_order
from treecore._export.binary_trees import BinaryTrees, build_binary_trees
from treecore._export.features import ExportFeature, describe_features
from treecore._model.fitted_model import FittedTreeModel, OutputKind
from treecore._utils.arrays import FloatArray
from treecore._utils.validation import check_bool


@dataclass(frozen=True)
class ExportModel:
    """A model whose raw prediction is `(base_scores + sum of the leaf values of trees) / divisor`."""

    features: list[ExportFeature]
    used_features: list[ExportFeature]  # the features that occur in a split
    trees: BinaryTrees
    base_scores: FloatArray
    divisor: float
    # Set only if a row with a missing value can reach several leaves, and the tree votes for the argmax of their
    # weighted mean. Otherwise the leaf values are already the votes.
    vote_weights: FloatArray | None
    tie_order: list[int]  # the outputs, in the order in which they win a tie
    link: Link  # converts the raw prediction to the exported one; the identity with raw=True
    class_link: Link | None  # converts the raw prediction to an index into `classes`
    classes: NDArray[Any] | None  # None for a regressor, or with raw=True


def build_export_model(model: FittedTreeModel, raw: bool) -> ExportModel:
    """Convert `model` for export. With `raw`, the result has neither a link function nor classes."""
    if not check_bool("raw", raw) and model.link.custom is not None:
        raise ValueError(
            "The link function of a custom loss is Python code, which cannot be exported. Pass raw=True, and apply the "
            "link function to the result."
        )
    ensemble = replace(model.ensemble, trees=[*model.ensemble.trees])  # This unpacks the trees of a forest only once.
    vote_weights = ensemble.vote_weights if ensemble.averages_before_voting else None
    trees = build_binary_trees([*ensemble.iter_voting_trees()] if vote_weights is None else ensemble.trees)
    features = describe_features(model.schema)
    classes = None if raw else model.classes
    return ExportModel(
        features=features,
        used_features=[features[i] for i in np.unique(trees.feature[trees.feature >= 0])],
        trees=trees,
        base_scores=ensemble.base_scores,
        divisor=float(ensemble.divisor),
        vote_weights=vote_weights,
        tie_order=check_order(ensemble.tie_order, ensemble.output_count).tolist(),
        link=model.create_link(OutputKind.RAW if raw else OutputKind.RESPONSE),
        class_link=None if classes is None else model.create_link(OutputKind.CLASS_INDEX),
        classes=classes,
    )
