"""The numpydoc entries that several estimators share, and the function that inserts them into class docstrings."""

import functools
import re
from dataclasses import MISSING, fields
from typing import Any

_SHARED_ENTRIES = """
max_depth : int or None
    The maximum number of splits between the root and a leaf. None means no limit.
max_leaf_nodes : int or None
    The maximum number of leaves in a tree. The leaf with the highest gain is split first. None means no limit.
min_samples_split : int or float
    The minimum number of rows in a node that is split. A float is a fraction of the training rows.
min_samples_leaf : int or float
    The minimum number of rows in a leaf. A float is a fraction of the training rows.
min_impurity_decrease : float
    The minimum amount by which a split must decrease the weighted mean impurity of the whole tree.
min_impurity : float
    A node whose impurity is at most this value becomes a leaf.
ccp_alpha : float or "cv"
    The penalty for each leaf in cost-complexity pruning, which keeps the subtree with the lowest mean impurity plus
    penalties. "cv" selects the largest value whose cross-validated loss is within one standard error of the minimum.
ccp_folds : int
    The number of cross-validation folds for ``ccp_alpha="cv"``.
max_features : int, float, "sqrt", "log2" or None
    The number of features that each node evaluates, sampled from those that are not constant in the node. A float is
    a fraction of the features, and None means all of them.
bootstrap : bool
    Whether the rows of each sub-estimator are sampled with replacement. Rows are sampled in proportion to their
    weights, which are clipped for this purpose; a row's count in the sample is multiplied by weight / clipped weight.
max_samples : int, float or None
    The number of rows that are sampled for each sub-estimator. A float is a fraction of the training rows, and None
    means the number of training rows.
oob_score : bool or callable
    Whether to compute out-of-bag estimates, which predict each row with the sub-estimators that did not sample it.
    The score is the accuracy for a classifier and R squared for a regressor. A callable ``metric(y_true, y_pred)``
    replaces it.
class_weight : dict, "balanced" or None
    The weight of each class, which multiplies the sample weights. "balanced" gives all classes the same total weight.
categorical_features : "from_dtype", "all", or list of str, int or bool
    The columns to treat as categorical, in addition to those with text or a categorical dtype. A list holds names,
    indices, or a boolean for each column.
n_jobs : int or None
    The maximum number of threads. None means one for each CPU that the process may use.
random_state : int, numpy.random.Generator, numpy.random.RandomState or None
    It has no effect, because the algorithm is deterministic.
verbose : bool
    Whether to show a progress bar during `fit`.
tree_ : Tree
    The fitted tree.
ccp_alpha_ : float
    The value of `ccp_alpha` that was used.
oob_score_ : float
    The out-of-bag score. It exists only if `oob_score` is set.
oob_decision_function_ : ndarray of shape (n_samples, n_classes)
    The out-of-bag class probabilities, with NaN for a row that is in every sample or has zero weight. It exists only
    if `oob_score` is set.
oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
    The out-of-bag predictions, with NaN for a row that is in every sample or has zero weight. It exists only if
    `oob_score` is set.
feature_importances_ : ndarray of shape (n_features_in_,)
    Each feature's fraction of the total split gain.
expected_value_ : float or ndarray
    The base value of `shap_values`.
classes_ : ndarray of shape (n_classes,)
    The sorted class labels.
n_outputs_ : int
    The number of targets.
n_features_in_ : int
    The number of features in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The column names in `fit`. It exists only if X had column names.
"""


def fill_docstring(cls: type[Any], entries: str) -> None:
    """Replace each line like `$n_jobs $verbose` in the docstring of the dataclass `cls` by those entries.

    `entries` holds further numpydoc entries, which take precedence over the shared ones. The default of a parameter is
    taken from its dataclass field.
    """
    entries_by_name = _parse_entries(_SHARED_ENTRIES) | _parse_entries(entries)
    optional_fields = (field for field in fields(cls) if field.default is not MISSING)
    defaults = {field.name: f", default={field.default!r}".replace("'", '"') for field in optional_fields}

    def format_entry(name: str) -> str:
        heading, _, description = entries_by_name[name].partition("\n")
        return f"{heading}{defaults.get(name, '')}\n{description}"

    def expand_line(line: str) -> str:
        return "\n".join(map(format_entry, line.replace("$", "").split())) if line.startswith("$") else line

    if cls.__doc__:  # python -OO removes docstrings
        cls.__doc__ = "\n".join(map(expand_line, cls.__doc__.split("\n")))


@functools.cache
def _parse_entries(text: str) -> dict[str, str]:
    return {entry.partition(" ")[0]: entry for entry in re.split(r"\n(?=\S)", text.strip())}
