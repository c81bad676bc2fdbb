from treecore.tree import Tree

class ValidatedTree:
    def __init__(self, tree: Tree, feature_count: int = ..., output_count: int = ...) -> None: ...
