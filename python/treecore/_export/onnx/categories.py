"""ONNX nodes that find a value's category code, with the inexact rules of `treecore._data.category_matching`."""

import math
import re
from collections import defaultdict
from typing import Any

import numpy as np

from treecore._export import category_matching
from treecore._export.binary_trees import UNKNOWN_CATEGORY
from treecore._export.features import ExportType
from treecore._export.onnx.graph import ML_DOMAIN, GraphBuilder
from treecore._export.onnx.inputs import ColumnInput

_WHITESPACE_PATTERN = r"[\t-\r\x1c-\x1f\x85\pZ]*"  # the characters that str.strip removes, in RE2 syntax
# RE2's automaton runs out of memory at about 12,000 instructions, after which it logs an error for every string.
_MAX_PATTERN_BYTES = 8000


def add_category_codes(graph: GraphBuilder, column: str, column_input: ColumnInput) -> str:
    """Return the int64 code of each value in `column`, which is UNKNOWN_CATEGORY for an unknown category."""
    feature, categorical = column_input.feature, column_input.feature.categorical
    assert categorical is not None
    exact_codes = {category: code for code, category in enumerate(feature.categories)}
    if feature.type is ExportType.NUMBER:
        exact_codes |= category_matching.match_rounded_numbers(categorical, is_float32=False)[0]
    codes = _add_lookup(graph, column, exact_codes, column_input.dtype)
    if feature.type is ExportType.NUMBER and (float32_codes := category_matching.get_float32_codes(categorical)):
        rounded = graph.cast(graph.cast(column, np.float32), np.float64)
        return graph("Max", codes, _add_lookup(graph, rounded, float32_codes, np.float64))
    if feature.type is ExportType.TEXT and (folded_codes := category_matching.get_folded_codes(categorical)):
        # The regular expressions run only on the rows that have no exact match.
        is_unknown = graph("And", graph("Equal", codes, UNKNOWN_CATEGORY), graph("Not", column_input.mask_name))
        rows = graph.flatten(graph("NonZero", is_unknown))
        then_graph, else_graph = graph.create_subgraph(), graph.create_subgraph()
        match = _match_folded_text(then_graph, then_graph("Gather", column, rows), folded_codes)
        then_graph.add_output(graph.create_name(), then_graph("ScatterElements", codes, rows, match), np.int64, [None])
        else_graph.add_output(graph.create_name(), codes, np.int64, [None])
        graph.byte_count += then_graph.byte_count
        has_unknown = graph("Greater", graph("Size", rows), 0)
        return graph("If", has_unknown, then_branch=then_graph.proto, else_branch=else_graph.proto)
    return codes


def _add_lookup(graph: GraphBuilder, column: str, codes: dict[Any, int], dtype: Any) -> str:
    """Return `codes.get(value, UNKNOWN_CATEGORY)` for each value in `column`."""
    tensors = {"keys_tensor": np.array([*codes], dtype), "values_tensor": np.array([*codes.values()], np.int64)}
    return graph("LabelEncoder", column, domain=ML_DOMAIN, **tensors, default_tensor=np.array([UNKNOWN_CATEGORY]))


def _match_folded_text(graph: GraphBuilder, strings: str, folded_codes: dict[str, int]) -> str:
    """Return the code of the key that each string equals after trimming and case folding, or UNKNOWN_CATEGORY.

    The only portable ONNX operator for this is a regular expression match, which returns a boolean. So the 1-based
    index of the key is computed as the sum of two terms, `index % base` and `index - index % base`, where `base` is
    about sqrt(len(folded_codes)). Each nonzero term has one pattern, which matches all keys that have that term.
    """
    ligatures = defaultdict[str, str](str)
    for character, folded in category_matching.find_case_foldings(folded_codes).items():
        if len(folded) > 1:
            ligatures[folded] += character
    base = math.isqrt(len(folded_codes)) + 1
    patterns_by_term = defaultdict[int, list[str]](list)
    for index, key in enumerate(folded_codes, 1):
        pattern = _write_pattern(key, {folded: characters for folded, characters in ligatures.items() if folded in key})
        for term in filter(None, (index % base, index - index % base)):
            patterns_by_term[term].append(pattern)
    zero = graph.add_constant(0.0)
    terms = [graph.add_zeros(graph("Shape", strings))]
    for term, patterns in patterns_by_term.items():
        for alternation in _join_alternatives(patterns):
            pattern = f"{_WHITESPACE_PATTERN}(?i:{alternation}){_WHITESPACE_PATTERN}"
            graph.byte_count += len(pattern.encode())
            terms.append(graph("Where", graph("RegexFullMatch", strings, pattern=pattern), float(term), zero))
    return graph("Gather", [UNKNOWN_CATEGORY, *folded_codes.values()], graph.cast(graph("Sum", *terms), np.int64))


def _join_alternatives(patterns: list[str]) -> list[str]:
    """Join `patterns` into alternations of less than _MAX_PATTERN_BYTES each. A longer pattern is skipped."""
    alternations: list[bytes] = []
    for pattern in map(str.encode, patterns):
        if alternations and len(alternations[-1]) + 1 + len(pattern) < _MAX_PATTERN_BYTES:
            alternations[-1] += b"|" + pattern
        elif len(pattern) < _MAX_PATTERN_BYTES:
            alternations.append(pattern)
    return [*map(bytes.decode, alternations)]


def _write_pattern(key: str, ligatures: dict[str, str]) -> str:
    """Return a pattern for the strings that fold to `key`. RE2 itself handles characters that fold to one character.

    `ligatures` maps a text of several characters, such as "ss", to the single characters that fold to it. The key is
    bisected, because listing every way to divide a text such as "ssss" would take exponential space.
    """
    if not any(folded in key for folded in ligatures):
        return re.sub(r"[^\w\x80-\U0010ffff]", lambda match: f"\\x{ord(match[0]):02x}", key)
    middle = len(key) // 2
    for index in (middle, middle + 1, middle - 1):  # A split point outside all ligatures needs no alternatives.
        if 0 < index < len(key) and not any(key[index - 1 : index + 1] in folded for folded in ligatures):
            middle = index
            break
    alternatives = [_write_pattern(key[:middle], ligatures) + _write_pattern(key[middle:], ligatures)]
    for folded, characters in ligatures.items():
        for start in range(max(0, middle - len(folded) + 1), middle):
            if key.startswith(folded, start):
                before, after = (_write_pattern(part, ligatures) for part in (key[:start], key[start + len(folded) :]))
                alternatives.append(f"{before}[{characters}]{after}")
    return f"(?:{'|'.join(alternatives)})" if len(alternatives) > 1 else alternatives[0]
