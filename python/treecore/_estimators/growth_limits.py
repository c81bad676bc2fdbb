"""The stopping criteria that single trees, forests and the boosting tree share."""

from dataclasses import dataclass, fields
from typing import Any

from treecore._estimators.base import MixinBase
from treecore._utils.validation import check_limit, check_non_negative, resolve_row_count


@dataclass(kw_only=True, eq=False, repr=False)
class GrowthLimitsMixin(MixinBase):
    """The parameters that limit the size of a tree."""

    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_impurity_decrease: float = 0.0
    min_impurity: float = 0.0

    def _resolve_limits(self, root_size: float, total_weight: float, max_features: int) -> dict[str, Any]:
        """Validate the parameters, and return the GrowthLimits struct. Fractions are relative to `root_size`."""
        return {
            "max_depth": check_limit("max_depth", self.max_depth, 1),
            "max_leaf_nodes": check_limit("max_leaf_nodes", self.max_leaf_nodes, 2),
            "min_samples_split": resolve_row_count("min_samples_split", self.min_samples_split, 2, root_size),
            "min_samples_leaf": resolve_row_count("min_samples_leaf", self.min_samples_leaf, 1, root_size),
            "max_features": max_features,
            "min_gain": check_non_negative("min_impurity_decrease", self.min_impurity_decrease) * total_weight,
            "min_impurity": check_non_negative("min_impurity", self.min_impurity),
        }

    def _get_tree_params(self) -> dict[str, Any]:
        """Return the parameters that an ensemble passes to its trees."""
        names = ["categorical_features", "n_jobs", *(field.name for field in fields(GrowthLimitsMixin))]
        return {name: getattr(self, name) for name in names}
