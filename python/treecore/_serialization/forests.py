"""The "fit" record of a random forest: the model, one template estimator, and how each tree's rows were sampled."""

from dataclasses import replace
from typing import Any

import numpy as np

from treecore._model.fitted_model import FittedTreeModel
from treecore._model.state import ForestState, ForestTree, LeafSamples, unpack_tree
from treecore._serialization import tree_models
from treecore._serialization.errors import require
from treecore._serialization.records import Attributes, FitHeader
from treecore._serialization.trees import AnyTree, TreeReader
from treecore._serialization.values import Record, ValueWriter, is_uint
from treecore._utils.lazy_sequence import LazySequence
from treecore.tree import PackedTree, Tree


def write_forest(writer: ValueWriter, state: ForestState, attributes: Attributes) -> Record:
    estimators = attributes.pop("estimators_")
    if isinstance(estimators, LazySequence) and estimators.sources is state.model.ensemble.trees:
        template = tree_models.write_sub_estimator(writer, state.template)
    else:
        template = tree_models.write_modified_estimators(writer, estimators)
    samples = [_write_forest_tree(writer, tree) for tree in state.trees]
    return {"member": template, "samples": samples} | tree_models.write_model(writer, state.model)


def read_forest(reader: TreeReader, fit: Record, header: FitHeader) -> tuple[ForestState, Attributes]:
    model = tree_models.read_model(reader, fit, header, header.output_count)
    pairs = zip(fit["samples"], model.ensemble.trees, strict=True)
    trees = [_read_forest_tree(reader, record, tree, model) for record, tree in pairs]
    ensemble = replace(model.ensemble, trees=LazySequence(unpack_tree, [item.tree for item in trees]))
    state = ForestState(model=replace(model, ensemble=ensemble), trees=trees, template=None)
    if "pickled" in fit["member"]:
        return state, {"estimators_": reader.read_pickled(fit["member"])}
    state = replace(state, template=tree_models.read_sub_estimator(reader, fit["member"], header, model, None))
    return state, {"estimators_": state.create_estimators()}


def _write_forest_tree(writer: ValueWriter, item: ForestTree) -> Record:
    record = {key: writer.write_value(value) for key, value in item.sampling.items()} | {"checksum": item.checksum}
    if item.rate_checksum is not None:
        record["rate_checksum"] = item.rate_checksum
    if item.leaf_samples is not None:
        record["draws"] = writer.write_value([*item.leaf_samples])
    return record | tree_models.write_target_scales(writer, getattr(item.tree, "target_scales", None))


def _read_forest_tree(reader: TreeReader, record: Record, tree: AnyTree, model: FittedTreeModel) -> ForestTree:
    sampling: Any = {key: reader.read_value(record[key]) for key in ("seed", "n_draws", "replace")}
    is_valid = is_uint(sampling["seed"], 2**64 - 1) and is_uint(sampling["n_draws"], 2**30)
    require(is_valid and type(sampling["replace"]) is bool, "a tree's sampling parameters are out of range")
    leaf_samples = _read_leaf_samples(reader, record, tree, model) if "draws" in record else None
    rate_checksum = reader.read_field(record, "rate_checksum", int) if "rate_checksum" in record else None
    if isinstance(tree, PackedTree):
        tree = replace(tree, target_scales=tree_models.read_target_scales(reader, record, model))
    return ForestTree(tree, sampling, reader.read_field(record, "checksum", int), leaf_samples, rate_checksum)


def _read_leaf_samples(reader: TreeReader, record: Record, tree: AnyTree, model: FittedTreeModel) -> LeafSamples:
    nodes, targets = reader.read_field(record, "draws", list)
    require(model.classes is None and type(nodes) is type(targets) is np.ndarray, "draws has the wrong type")
    node_count = len(tree.nodes) if isinstance(tree, Tree) else 2 * len(tree.splits) + 1
    are_nodes_valid = nodes.dtype == np.int32 and nodes.ndim == 1 and ((nodes >= 0) & (nodes < node_count)).all()
    are_targets_valid = targets.dtype == np.float64 and targets.shape == (nodes.size, model.ensemble.output_count)
    require(are_nodes_valid and are_targets_valid and np.isfinite(targets).all(), "draws does not match its tree")
    return LeafSamples(nodes, targets)
