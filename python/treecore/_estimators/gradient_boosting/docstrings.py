"""The numpydoc entries that the gradient boosting estimators share. `fill_docstring` inserts them by name."""

BOOSTING_ENTRIES = """
quantile : float or list of float
    The quantiles that ``loss="quantile"`` estimates. For a list, each iteration grows one tree per quantile, and
    `predict` returns one column per quantile. The predicted quantiles never cross.
huber_quantile : float
    The fraction of the residuals that ``loss="huber"`` penalizes quadratically in each iteration.
tweedie_power : float
    The variance power of ``loss="tweedie"``, from 1 (Poisson) to 2 (gamma).
auto_tune : bool
    Whether to select the parameters left at "auto" by cross-validation. If False, "auto" stands for the fixed value
    that each parameter's description gives. `params_` reports the values that were used.
cv : int, cross-validation splitter, list of (train, validation) index pairs, or None
    The folds of `auto_tune`, after which the model is refitted on all rows. An integer is a number of folds made of
    contiguous blocks of rows. None uses `X_val` if it is passed, and otherwise up to five such folds.
n_estimators : int or "auto"
    The number of boosting iterations. Each grows one tree, or one per class if there are more than two classes, or one
    per quantile. Without `auto_tune`, "auto" is 100.
learning_rate : float or "auto"
    The shrinkage factor that multiplies each leaf value. Without `auto_tune`, "auto" is 0.1.
max_leaf_nodes : int, None or "auto"
    The maximum number of leaves in a tree, or None for no limit. The leaf with the highest gain is split first. Without
    `auto_tune`, "auto" is 31.
min_samples_leaf : int, float or "auto"
    The minimum number of rows in a leaf. A float is a fraction of all rows. Without `auto_tune`, "auto" is 20.
max_bins : int
    The maximum number of bins for a numeric feature, besides the bin for missing values. Up to 255 is fastest.
l1_regularization : float
    The L1 penalty. A leaf with value w adds ``l1_regularization * abs(w)`` to the summed loss.
l2_regularization : float or "auto"
    The L2 penalty. A leaf with value w adds ``l2_regularization * w**2 / 2`` to the summed loss. Without `auto_tune`,
    "auto" is 0.
min_split_gain : float
    A split must decrease the second-order approximation of the summed loss by more than this value.
max_leaf_step : float, "auto" or None
    The maximum absolute leaf value before `learning_rate` is applied, or None for no limit. It keeps rare classes and
    rare large counts from diverging. "auto" is 5 for the classification and ranking losses, 2 for the Poisson and gamma
    losses, 0.7 for the Tweedie loss, and no limit for the other built-in losses. For a custom loss, "auto" clips the
    leaf values of an iteration that overshoots.
subsample : float
    The probability that a row is used to grow a tree.
max_features : int, float, "sqrt", "log2" or None
    The number of features that each node evaluates. A float is a fraction of the features, and None means all.
max_thresholds : int, None or "auto"
    The number of thresholds that each node evaluates for a numeric feature, evenly spaced from a random start. None
    means all. Without `auto_tune`, "auto" is None.
trusted_levels : int or "auto"
    If a node has more than `trusted_levels` categories of a feature, the gain of a split on that feature is reduced by
    the gain that noise would explain. For a feature with more than ``2 * trusted_levels`` categories in the dataset,
    the reduction starts at 4 categories. Without `auto_tune`, "auto" is 32.
monotonic_cst : dict keyed by column, list or None
    The monotonic constraint of each feature: 1 for a non-decreasing prediction, -1 for a non-increasing one, and 0 for
    no constraint. It is not supported for more than two classes.
interaction_cst : "pairwise", "no_interactions", list of lists of columns, or None
    The interaction constraints. All features on a root-to-leaf path must be in one list, and the unlisted features form
    one more list. "pairwise" allows any two features on a path, and "no_interactions" allows one.
early_stopping : bool
    Whether to stop when the validation loss has not decreased for `n_iter_no_change` iterations, and to keep the
    iterations up to the best one.
validation_fraction : float
    The fraction of the rows that `early_stopping` holds out if `X_val` is not passed. It holds out contiguous blocks of
    rows, and a ranker holds out whole queries.
n_iter_no_change : int
    The number of iterations without improvement after which `early_stopping` ends the fit.
warm_start : bool
    Whether `fit` keeps the iterations of the previous fit, and adds more up to `n_estimators`.
random_state : int, numpy.random.Generator, numpy.random.RandomState or None
    The seed for `auto_tune`, `subsample`, `max_features` and `max_thresholds`, and for the pairs that RankNet samples
    in large queries. If it is None and only `auto_tune` needs it, every fit gives the same model.
estimators_ : list of BoostedTree
    The trees, ordered by iteration and then by output. Each has `to_text`, `to_rules`, `to_dot` and `plot`.
n_estimators_ : int
    The number of iterations in the model.
params_ : dict
    The values that were used for the parameters that accept "auto".
train_loss_ : ndarray
    The weighted mean training loss after each iteration that was run. For a ranker it is 1 - NDCG.
validation_loss_ : ndarray
    The same loss on the validation set. It exists only after a fit with `X_val` or `early_stopping`.
"""
