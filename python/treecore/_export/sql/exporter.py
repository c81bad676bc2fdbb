"""Assembly of the SQL expression: each column read once, the raw prediction of the trees, and the link function."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecore._core.loss.links import TIE_TOLERANCE
from treecore._data import scalars
from treecore._export.features import ExportType, convert_labels, is_valid_unicode
from treecore._export.model import ExportModel, build_export_model
from treecore._export.sql.columns import read_column
from treecore._export.sql.dialect import Dialect, join_operands
from treecore._export.sql.duckdb import DuckDB
from treecore._export.sql.postgresql import PostgreSQL
from treecore._export.sql.sqlite import SQLite
from treecore._export.sql.trees import LeafResults, TreeWriter
from treecore._model.fitted_model import FittedTreeModel
from treecore._utils.validation import check_integer, check_option

DIALECTS: dict[str, Dialect] = {"sqlite": SQLite(), "duckdb": DuckDB(), "postgresql": PostgreSQL()}
MAX_SQL_BYTES = 10**9  # the limit for a statement in SQLite; those of the other engines are similar


def export_sql(
    fitted_model: FittedTreeModel,
    *,
    dialect: str,
    probability_of: Any,
    output: int | None,
    raw: bool,
    columns: Sequence[str] | None,
    table: str | None,
) -> str:
    """Return the SQL expression. `BaseTreeModel.to_sql` documents the parameters."""
    model = build_export_model(fitted_model, raw)
    engine = DIALECTS[check_option("dialect", dialect, DIALECTS)]
    output_index = _resolve_output_index(model, probability_of, output)
    columns = _quote_columns(model, engine, columns, table)
    values = [read_column(engine, *pair) for pair in zip(model.used_features, columns, strict=True)]

    def write_body(*names: str) -> str:
        feature_names = {feature.index: name for feature, name in zip(model.used_features, names, strict=True)}
        return _ModelWriter(model, engine, TreeWriter(model.trees, engine, feature_names), output_index).write_model()

    sql = engine.check_settings(engine.bind_values("x", values, write_body), columns) if values else f"({write_body()})"
    if (size := len(sql.encode())) > MAX_SQL_BYTES:
        raise ValueError(f"The SQL has {size:,} bytes, over the limit for {engine.NAME}. Use fewer or smaller trees.")
    return sql


def _resolve_output_index(model: ExportModel, probability_of: Any, output: int | None) -> int | None:
    """Return the index of the requested column of the prediction, or None for the class label."""
    if model.classes is not None:
        if output is not None:
            raise ValueError(f"output is {output!r}, which for a classifier requires raw=True; use probability_of.")
        if probability_of is None:
            return None
        class_indices = scalars.build_code_map([*model.classes])
        if not isinstance(probability_of, Hashable) or scalars.get_category_key(probability_of) not in class_indices:
            raise ValueError(f"probability_of is {probability_of!r}; pass one of {model.classes.tolist()[:20]}.")
        return class_indices[scalars.get_category_key(probability_of)]
    if probability_of is not None:
        raise ValueError(f"probability_of={probability_of!r} is valid only for a classifier without raw=True.")
    count = model.link.prediction_width
    if output is None and count > 1:
        raise ValueError(f"The model has {count} outputs, but an expression returns one. Pass an output below {count}.")
    if (index := 0 if output is None else check_integer("output", output, 0)) >= count:
        raise ValueError(f"output is {output!r}; pass an index from 0 to {count - 1}.")
    return index


def _quote_columns(model: ExportModel, dialect: Dialect, columns: Sequence[str] | None, table: str | None) -> list[str]:
    """Validate `columns` and `table`, and return the quoted column name of each of `model.used_features`."""
    names = [feature.name for feature in model.features]
    if columns is not None:
        names = [*columns] if np.iterable(columns) and not isinstance(columns, str | dict | set) else []
        if len(names) != len(model.features) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"columns is {columns!r}; pass a list of {len(model.features)} names, one per feature.")

    def normalize_name(name: Any) -> bytes:
        """Return the normalized identifier, which is empty if `name` is invalid."""
        is_valid = isinstance(name, str) and is_valid_unicode(name) and "\0" not in name
        return dialect.normalize_identifier(name) if is_valid else b""

    if table is not None and not normalize_name(table):
        raise ValueError(f"table is {table!r}; pass the name or the alias of a table.")
    names_by_key = defaultdict(list)
    for name in names:
        names_by_key[normalize_name(name)].append(name)
    used_names = [names[feature.index] for feature in model.used_features]
    for name in used_names:
        if not normalize_name(name):
            raise ValueError(f"{name!r} is not a valid column name in {dialect.NAME}. Pass other names in columns.")
        if len(duplicates := names_by_key[normalize_name(name)]) > 1:
            raise ValueError(f"{dialect.NAME} treats {duplicates} as the same column. Pass other names in columns.")
    prefix = "" if table is None else dialect.quote_identifier(table) + "."
    return [prefix + dialect.quote_identifier(name) for name in used_names]


@dataclass
class _ModelWriter:
    """Combines the SQL of the trees into one column of the prediction, or into the class label."""

    model: ExportModel
    dialect: Dialect
    tree_writer: TreeWriter
    output_index: int | None  # None for the class label

    def write_model(self) -> str:
        model, write_tree = self.model, self.tree_writer.write_tree
        has_one_path = len(model.trees.roots) == 1 and model.vote_weights is None and not model.trees.is_fractional
        if self.output_index is None and has_one_path:  # A row reaches a single leaf, which determines its label.
            return write_tree(self._compute_leaf_labels())
        leaves = self.tree_writer.group_leaf_values()
        if model.vote_weights is None:
            return self._write_prediction(lambda k: [write_tree(tree) for _, tree in sorted(leaves[k].items())])

        outputs = range(len(model.base_scores))
        weights = [*map(self.dialect.write_result_float, model.vote_weights.tolist())]
        votes = []
        for tree in range(len(weights)):
            scores = [write_tree(leaves[k][tree]) if tree in leaves[k] else self.tree_writer.zero for k in outputs]
            votes.append(self._write_argmax(scores, [*map(str, outputs)]))

        def count_votes(*names: str) -> str:
            pairs = [*zip(names, weights, strict=True)]
            return self._write_prediction(lambda k: [f"CASE {vote} WHEN {k} THEN {w} ELSE 0 END" for vote, w in pairs])

        return self.dialect.bind_values("w", votes, count_votes)

    def _write_prediction(self, list_terms: Callable[[int], list[str]]) -> str:
        """Return SQL for the result. `list_terms(output)` returns the SQL of what each tree adds to that output."""
        model, dialect, index, link = self.model, self.dialect, self.output_index, self.model.link
        if index is not None and link.name in ("raw", "exp"):  # The result depends on only one output.
            score = self._write_score(index, list_terms(index))
            return score if link.name == "raw" else dialect.write_exp(score)
        scores = [self._write_score(output, list_terms(output)) for output in range(len(model.base_scores))]
        if index is None:
            labels = self._write_labels()
            if model.class_link and model.class_link.name == "positive":
                return f"CASE WHEN {scores[0]} > 0 THEN {labels[1]} ELSE {labels[0]} END"
            return self._write_argmax(scores, labels)
        if link.name == "sorted":
            rank = np.asarray(link.order)[index]
            return dialect.bind_values("s", scores, lambda *names: dialect.write_nth_smallest(names, rank))
        if link.name == "logistic":
            log_odds = scores[0] if len(scores) == 1 else f"{scores[1]} - ({scores[0]})"
            exponent = f"({log_odds}) * {dialect.write_result_float(-link.scale if index else link.scale)}"
            return f"1 / (1 + {dialect.write_exp(exponent)})"

        def write_softmax(names: Sequence[str], max_score: str) -> str:
            exponentials = [dialect.write_exp(f"{name} - {max_score}") for name in names]
            return f"{exponentials[index]} / ({join_operands(' + ', exponentials)})"

        return self._bind_scores(scores, write_softmax)

    def _write_score(self, output: int, terms: list[str]) -> str:
        """Return SQL for the raw prediction of one output."""
        base_score, write_value = float(self.model.base_scores[output]), self.dialect.write_result_float
        total = join_operands(" + ", [write_value(base_score), *terms] if base_score or not terms else terms)
        return total if self.model.divisor == 1 else f"({total}) / {write_value(self.model.divisor)}"

    def _write_argmax(self, scores: list[str], results: list[str]) -> str:
        """Return SQL for the result of the first output in `tie_order` that is within TIE_TOLERANCE of the maximum."""
        *earlier, last = self.model.tie_order

        def write_case(names: Sequence[str], max_score: str) -> str:
            min_tied_score = f"{max_score} - {self.dialect.write_result_float(TIE_TOLERANCE)} * abs({max_score})"
            clauses = " ".join(f"WHEN {names[k]} >= {min_tied_score} THEN {results[k]}" for k in earlier)
            return f"CASE {clauses} ELSE {results[last]} END"

        return self._bind_scores(scores, write_case) if earlier else results[last]

    def _bind_scores(self, scores: list[str], write_body: Callable[[Sequence[str], str], str]) -> str:
        """Return SQL for `write_body(names, max_score)`, which receives names for `scores` and for their maximum."""

        def bind_max(*names: str) -> str:
            return self.dialect.bind_values("m", [self.dialect.write_max(names)], lambda name: write_body(names, name))

        return self.dialect.bind_values("s", scores, bind_max)

    def _write_labels(self) -> list[str]:
        assert self.model.classes is not None
        _, labels = convert_labels([*self.model.classes], self.dialect.NAME, {*ExportType})
        return [*map(self.dialect.write_literal, labels)]

    def _compute_leaf_labels(self) -> LeafResults:
        """Return the SQL of the class label that each leaf of a single tree predicts."""
        model, trees = self.model, self.model.trees
        assert model.class_link is not None
        labels, leaf_labels = self._write_labels(), {}
        for leaf in np.flatnonzero(trees.feature < 0).tolist():
            indices = slice(trees.value_start[leaf], trees.value_start[leaf] + trees.value_count[leaf])
            scores = model.base_scores.copy()
            scores[trees.outputs[indices]] += trees.values[indices]
            leaf_labels[leaf] = labels[model.class_link(scores[:, None] / model.divisor)[0]]
        return leaf_labels
