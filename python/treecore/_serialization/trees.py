"""Stores all trees of a file in a few concatenated arrays. trees.bin has each tree's layout and array lengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treecore._core.forest.packed_tree import LEAF_DTYPE, SPLIT_DTYPE
from treecore._core.tree.builder import NODE_DTYPE
from treecore._serialization.archive import ByteArray
from treecore._serialization.errors import create_version_error, require
from treecore._serialization.values import ValueReader, ValueWriter, is_uint
from treecore.tree import PackedTree, Tree

type AnyTree = Tree | PackedTree


def _create_record_dtype(*groups: str) -> np.dtype[Any]:
    """Return a little-endian structured dtype. Each group is a type code followed by the names of its fields."""
    return np.dtype([(name, "<" + code) for code, *names in map(str.split, groups) for name in names])


# The dtypes of the file format, which must not follow changes to the kernels' structs. Each key is both the name of a
# ZIP member and an attribute of Tree or PackedTree.
_FILE_DTYPES: dict[str, np.dtype[Any]] = {
    "nodes": _create_record_dtype(
        "f8 threshold weight impurity gain",
        "i4 feature first_child n_rows first_level n_levels first_value n_values",
        "u1 kind",
        "i1 gap_branch unseen_branch",
        "u1 precision",
    ),
    "splits": _create_record_dtype("f8 threshold", "i4 node feature n_levels", "i1 gap_branch", "u1 precision"),
    "leaves": _create_record_dtype("f8 weight impurity", "i4 node n_rows n_values"),
    "levels": np.dtype("<i4"),
    "outputs": np.dtype("<i4"),
    "values": np.dtype("<f8"),
}
_MEMORY_DTYPES = (NODE_DTYPE, SPLIT_DTYPE, LEAF_DTYPE, np.int32, np.int32, np.float64)
_UNPACKED_LAYOUT = -1
_PACKED_LAYOUTS = (0, 1, 3, 4, 5)  # a packed tree's layout is its CriterionKind; see split/criteria.pxd


def write_trees(writer: ValueWriter, trees: Sequence[AnyTree]) -> list[int]:
    """Append the trees to the file's arrays, and return [index of the first tree, tree count]."""
    headers = []
    for tree in trees:
        fields = vars(tree)
        headers.append([fields.get("criterion", _UNPACKED_LAYOUT), *(len(fields.get(x, ())) for x in _FILE_DTYPES)])
        for name, dtype in _FILE_DTYPES.items():
            if name in fields:
                writer.append_array(f"{name}.bin", np.asarray(fields[name], dtype))
    return [writer.append_array("trees.bin", np.array(headers, "<i4")), len(trees)]


class TreeReader(ValueReader):
    """Reads values and trees. Each tree can be read only once, so that a small file cannot describe a large model."""

    def __init__(self, members: dict[str, ByteArray], pickled_objects: list[Any]) -> None:
        super().__init__(members, pickled_objects)

        def pop_array(name: str, dtype: Any) -> Any:
            return members.pop(f"{name}.bin", np.empty(0, np.uint8)).view(dtype)

        headers = pop_array("trees", "<i4").reshape(-1, 1 + len(_FILE_DTYPES))
        pairs = zip(_FILE_DTYPES.items(), _MEMORY_DTYPES, strict=True)
        self._arrays = [pop_array(*item).astype(dtype, copy=False) for item, dtype in pairs]
        if members:
            raise create_version_error(f"the ZIP member {min(members)!r:.60}")
        self._layouts, lengths = headers[:, 0], headers[:, 1:]
        self._offsets = np.vstack([np.zeros(len(_FILE_DTYPES), np.int64), lengths.cumsum(axis=0, dtype=np.int64)])
        is_valid = (lengths >= 0).all() and self._offsets[-1].tolist() == [*map(len, self._arrays)]
        require(is_valid, "the tree sizes do not sum to the array sizes")
        self._is_read = np.zeros(len(headers), bool)

    def read_trees(self, start: int, count: int) -> list[AnyTree]:
        """Return `count` trees as views of the file's arrays. They still need `validate_trees`."""
        is_valid = is_uint(start) and is_uint(count, len(self._layouts) - start) and count > 0
        require(is_valid, "a tree index is out of range")
        stop = start + count
        require(not self._is_read[start:stop].any(), "two models refer to the same tree")
        self._is_read[start:stop] = True
        offsets = self._offsets[start : stop + 1].tolist()
        return [*map(self._create_tree, self._layouts[start:stop].tolist(), offsets, offsets[1:], strict=False)]

    def _create_tree(self, layout: int, starts: list[int], stops: list[int]) -> AnyTree:
        nodes, splits, leaves, categories, outputs, values = (
            array[start:stop] for array, start, stop in zip(self._arrays, starts, stops, strict=True)
        )
        if layout == _UNPACKED_LAYOUT:
            return Tree(nodes, categories, outputs, values)
        require(layout in _PACKED_LAYOUTS, "a tree has an unknown criterion")
        return PackedTree(splits, leaves, categories, outputs, values, layout)
