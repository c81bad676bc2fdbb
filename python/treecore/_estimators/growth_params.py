"""The settings of a tree's growth that are not constructor parameters: its seeds, and its role in an ensemble."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from treecore._data.categories import SMALL_CATEGORY_COUNT
from treecore._data.dataset import Dataset
from treecore._utils.arrays import FloatArray

# In an ensemble, the gain of a split on a feature with many categories is discounted: reduced by the gain that noise
# would explain (see _core/split/category_discount.pxd). An exact tree (CART, ID3 or C4.5) does not discount a feature
# with at most this many categories. Months, hours and days of the month often matter only in interactions, which a
# tree that evaluates every feature would not reach if their gain were discounted.
EXACT_MAX_UNDISCOUNTED_CATEGORIES = 32


@dataclass(frozen=True, kw_only=True)
class GrowthParams:
    """The settings of one exact tree.

    Attributes
    ----------
    role : {"single", "averaged", "boosted"}
        A tree in an ensemble discounts the gain of features with many categories, and a boosted one more strictly.
    tie_seed : int or None
        Breaks ties between features. With None, the earlier feature wins.
    feature_seed : int
        Selects the features for `max_features`.
    target_scales : ndarray of shape (target_count,) or None
        The factors that give several targets the same impurity at the root; see `compute_target_scales`.
    """

    role: Literal["single", "averaged", "boosted"] = "single"
    tie_seed: int | None = None
    feature_seed: int = 0
    target_scales: FloatArray | None = None

    def build_sub_estimator_params(self) -> dict[str, int]:
        """Return the SubEstimatorParams struct of _core/exact/exact_splitter.pxd."""
        return {
            "has_random_ties": self.tie_seed is not None,
            "tie_seed": self.tie_seed or 0,
            "is_boosted": self.role == "boosted",
        }


def derive_seed(seed: int, estimator_index: int) -> int:
    """Return a 31-bit seed for one sub-estimator."""
    return int(np.random.SeedSequence([seed, estimator_index]).generate_state(1)[0] >> 1)


def find_discounted_features(dataset: Dataset, max_undiscounted_categories: int) -> NDArray[np.uint8]:
    """Return, for each feature, whether a tree in an ensemble discounts its gain for its number of categories.

    An identifier is a feature in which most rows have a unique category. With the discount, no node would split on it.
    So an identifier is exempt if all features are identifiers, or if it has more than SMALL_CATEGORY_COUNT categories,
    which means that categorical_features lists it.
    """
    category_counts = dataset.schema.category_counts
    exempt_features = [*dataset.identifier_features]
    if len(exempt_features) < dataset.matrix.feature_count:
        exempt_features = [feature for feature in exempt_features if category_counts[feature] > SMALL_CATEGORY_COUNT]
    is_discounted = (category_counts > max_undiscounted_categories).astype(np.uint8)
    is_discounted[exempt_features] = False
    return is_discounted
