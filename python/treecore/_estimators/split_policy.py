"""The choices by which CART, ID3 and C4.5 configure the exact grower."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SplitPolicy:
    """How an exact tree searches for splits. The fields are those of the struct in _core/split/search_types.pxd.

    `multiway_categories` and `fractional_missing` must be equal. `use_gain_ratio` and `size_is_weight` require both.

    Attributes
    ----------
    multiway_categories : bool
        Whether a categorical split has a branch for each category, instead of two subsets. Requires entropy.
    fractional_missing : bool
        Whether a row with a missing value goes to all branches in proportion to their weights, instead of to one
        learned branch.
    use_gain_ratio : bool
        Whether splits are ranked by C4.5's gain ratio, with an MDL penalty for thresholds, instead of by gain.
    size_is_weight : bool
        Whether `min_samples_split` and `min_samples_leaf` limit weights, as in C4.5, instead of row counts.
    snap_thresholds : bool
        Whether the caller lowers each threshold to a training value after growth, as C4.5 does. The grower then adds
        a margin to each midpoint threshold, so that rounding does not change which training value is selected.
    """

    multiway_categories: bool
    fractional_missing: bool
    use_gain_ratio: bool = False
    size_is_weight: bool = False
    snap_thresholds: bool = False
