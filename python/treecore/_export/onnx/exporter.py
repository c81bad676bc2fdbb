"""Assembly of the ONNX graph: the feature matrix, the raw prediction of the trees, and the link function."""

from dataclasses import replace

import numpy as np
import onnx

from treecore._core.loss.links import TIE_TOLERANCE, Link
from treecore._data.schema import Schema
from treecore._export.binary_trees import UNKNOWN_CATEGORY, BinaryTrees
from treecore._export.features import ExportType, convert_labels
from treecore._export.model import ExportModel, build_export_model
from treecore._export.onnx.categories import add_category_codes
from treecore._export.onnx.fractional_trees import add_fractional_trees
from treecore._export.onnx.graph import ML_DOMAIN, GraphBuilder, Shape
from treecore._export.onnx.inputs import MATRIX_NAME, ColumnInput, has_matrix_input, list_column_inputs, reserve_name
from treecore._export.onnx.tree_ensemble import add_tree_ensemble
from treecore._model.fitted_model import FittedTreeModel

_IR_VERSION = 12
# Opset 21 has all the operators. But onnxruntime before 1.24 mispredicts some trees with category sets, and 24 is the
# first opset that those versions reject.
_OPSETS = {"": 24, ML_DOMAIN: 5}
# onnxruntime unrolls a set whose codes are all below 31 into a chain of comparisons. This offset prevents that.
_CODE_OFFSET = 32 - UNKNOWN_CATEGORY
_LABEL_DTYPES = {ExportType.TEXT: object, ExportType.INTEGER: int, ExportType.NUMBER: float, ExportType.BOOLEAN: bool}


def export_onnx(fitted_model: FittedTreeModel, raw: bool) -> onnx.ModelProto:
    """Return the ONNX model. `BaseTreeModel.to_onnx` documents its inputs and outputs."""
    model = build_export_model(fitted_model, raw)
    inputs = list_column_inputs(model.features)
    used_names = {name for column_input in inputs for name in (column_input.name, column_input.mask_name) if name}
    prefix = "_"  # the prefix of the generated tensor names, which must differ from the input names
    while any(name.startswith(prefix) for name in used_names):
        prefix += "_"
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
    proto = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets, producer_name="treecore")
    proto.graph.name = "treecore"
    graph = GraphBuilder(prefix, proto.graph)

    X, trees = _add_feature_matrix(graph, model, fitted_model.schema, inputs)
    scores = _add_raw_prediction(graph, X, trees, model)
    prediction = _add_link(graph, scores, model.link)
    name = "raw" if raw else "prediction"
    shape: Shape = ["rows", model.link.prediction_width]
    if model.classes is not None and model.class_link is not None:
        label_type, labels = convert_labels([*model.classes], "ONNX", _LABEL_DTYPES)
        if model.class_link.name == "positive":
            class_indices = graph.flatten(graph.cast(graph("Greater", scores, 0.0), np.int64))
        else:
            class_indices = _add_argmax(graph, scores, model.tie_order)
        dtype = _LABEL_DTYPES[label_type]
        label = graph("Gather", np.array(labels, dtype), class_indices)
        graph.add_output(reserve_name("label", used_names), label, dtype, ["rows"])
        name = "probabilities"
    elif model.link(np.zeros((len(model.base_scores), 1))).ndim == 1:  # The output has the shape that predict returns.
        prediction, shape = graph.flatten(prediction), ["rows"]
    graph.add_output(reserve_name(name, used_names), prediction, np.float64, shape)
    return proto


def _add_feature_matrix(
    graph: GraphBuilder, model: ExportModel, schema: Schema, inputs: list[ColumnInput]
) -> tuple[str, BinaryTrees]:
    """Declare the graph's inputs. Return the matrix that the trees read, and the trees renumbered for that matrix."""
    inputs_by_index = {item.feature.index: item for item in inputs}
    for feature in model.used_features:
        if feature.index not in inputs_by_index:
            raise feature.create_type_error("ONNX")
    used_inputs = [inputs_by_index[feature.index] for feature in model.used_features]

    feature_count = len(model.features)
    if has_matrix_input(schema):  # The codes of the categorical features are appended to the input matrix.
        blocks = [graph.add_input(MATRIX_NAME, np.float64, ["rows", feature_count])]
        used_inputs = [item for item in used_inputs if item.feature.categories]
        columns = [graph("Gather", MATRIX_NAME, item.feature.index, axis=1) for item in used_inputs]
    else:
        if not inputs:
            raise ValueError("ONNX has no type for any column of X. Add a numeric or text column, and fit again.")
        for item in inputs:
            graph.add_input(item.name, item.dtype, ["rows"])
            if item.mask_name:
                graph.add_input(item.mask_name, bool, ["rows"])
        blocks = [] if used_inputs else [graph.to_column(graph.add_zeros(graph("Shape", inputs[0].name)))]
        columns = [item.name for item in used_inputs]
    column_indices = np.append(np.arange(feature_count), -1)  # The last item maps the feature -1 of a leaf to itself.
    first_index = feature_count if blocks else 0
    column_indices[[item.feature.index for item in used_inputs]] = first_index + np.arange(len(used_inputs))
    blocks += [graph.to_column(_encode_column(graph, *pair)) for pair in zip(columns, used_inputs, strict=True)]

    trees = model.trees
    is_categorical = np.append(schema.category_counts > 0, False)[trees.feature]
    threshold = np.where(is_categorical, trees.threshold + _CODE_OFFSET, trees.threshold)
    trees = replace(trees, feature=column_indices[trees.feature], threshold=threshold, codes=trees.codes + _CODE_OFFSET)
    return graph("Concat", *blocks, axis=1) if len(blocks) > 1 else blocks[0], trees


def _encode_column(graph: GraphBuilder, column: str, column_input: ColumnInput) -> str:
    """Return `column` as the trees read it: float64 values or category codes, with NaN for a missing value."""
    feature = column_input.feature
    if not feature.categories:
        return column
    codes = graph.cast(add_category_codes(graph, column, column_input), np.float64)
    if feature.unknown_code == UNKNOWN_CATEGORY:
        codes = graph("Add", codes, float(_CODE_OFFSET))
    else:  # An ordinal feature has only threshold splits, so its codes need no offset.
        codes = graph("Where", graph("Equal", codes, float(UNKNOWN_CATEGORY)), float(feature.unknown_code), codes)
    return graph("Where", column_input.mask_name or graph("IsNaN", column), np.nan, codes)


def _add_raw_prediction(graph: GraphBuilder, X: str, trees: BinaryTrees, model: ExportModel) -> str:
    """Return the scores before the link function, with shape (row_count, output_count)."""
    output_count = len(model.base_scores)
    if model.vote_weights is not None:
        tree_scores = add_fractional_trees(graph, X, trees, output_count, per_tree=True)
        votes = graph("Reshape", _add_argmax(graph, tree_scores, model.tie_order), [-1, len(model.vote_weights)])
        zeros = graph.add_zeros(graph("Concat", graph("Shape", X, end=1), [output_count], axis=0))
        weights = graph("Expand", model.vote_weights, graph("Shape", votes))
        scores = graph("ScatterElements", zeros, votes, weights, axis=1, reduction="add")
    elif trees.is_fractional:
        scores = add_fractional_trees(graph, X, trees, output_count, per_tree=False)
    else:
        scores = add_tree_ensemble(graph, X, trees, output_count)
    scores = graph("Add", scores, model.base_scores) if model.base_scores.any() else scores
    return scores if model.divisor == 1 else graph("Div", scores, model.divisor)


def _add_link(graph: GraphBuilder, scores: str, link: Link) -> str:
    """Apply `link` with elementary operators, because onnxruntime computes TreeEnsemble's post_transform in float32."""

    def add_exp(x: str) -> str:
        return graph("Exp", graph("Max", graph("Min", x, 700.0), -700.0))  # The kernels clip to the same bounds.

    if link.name == "exp":
        return add_exp(scores)
    if link.name == "logistic":
        if link.output_count == 2:
            scores = graph("Sub", graph("Gather", scores, [1], axis=1), graph("Gather", scores, [0], axis=1))
        return graph("Reciprocal", graph("Add", add_exp(graph("Mul", scores, [link.scale, -link.scale])), 1.0))
    if link.name == "softmax":
        exponentials = add_exp(graph("Sub", scores, graph("ReduceMax", scores, [1])))
        return graph("Div", exponentials, graph("ReduceSum", exponentials, [1]))
    if link.name == "sorted":
        ascending = graph.add_node(2, "TopK", scores, [link.output_count], axis=1, largest=0)[0]
        return graph("Gather", ascending, np.array(link.order, np.int64), axis=1)
    return scores


def _add_argmax(graph: GraphBuilder, scores: str, tie_order: list[int]) -> str:
    """Return, for each row, the first output in `tie_order` whose score is within TIE_TOLERANCE of the maximum."""
    max_score = graph("ReduceMax", scores, [1])
    min_tied_score = graph("Sub", max_score, graph("Mul", graph("Abs", max_score), TIE_TOLERANCE))
    is_tied = graph("GreaterOrEqual", graph("Gather", scores, tie_order, axis=1), min_tied_score)
    return graph("Gather", tie_order, graph("ArgMax", graph.cast(is_tied, np.int32), axis=1, keepdims=0))
