"""These helpers generate synthetic datasets, construct small estimators, and hash fitted models for comparison."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np

import treecore as tc


@dataclass(kw_only=True, eq=False, repr=False)
class _FullSampleForest:
    """This mixin runs the forest grower on all rows and features, so that a test can derive the expected tree."""

    n_estimators: int = 2
    bootstrap: bool = False
    max_features: object = None
    random_state: object = 0

    assert hasattr(tc.RandomForestRegressor, "_can_use_exact_grower")  # mypy does not check @override in tests.

    @override
    def _can_use_exact_grower(self, *_):
        """Return False, because a forest that samples nothing would otherwise use the exact grower."""
        return False


@dataclass(kw_only=True, eq=False, repr=False)
class FullSampleForestClassifier(_FullSampleForest, tc.RandomForestClassifier):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class FullSampleForestRegressor(_FullSampleForest, tc.RandomForestRegressor):
    pass


REGRESSORS = [tc.CARTRegressor, tc.GradientBoostingRegressor, FullSampleForestRegressor, tc.BoostingTreeRegressor]
CLASSIFIERS = [
    tc.CARTClassifier,
    tc.GradientBoostingClassifier,
    tc.ID3Classifier,
    tc.C45Classifier,
    FullSampleForestClassifier,
]
ENSEMBLES = {
    "forest classifier": partial(tc.RandomForestClassifier, n_estimators=8, random_state=0),
    "forest regressor": partial(tc.RandomForestRegressor, n_estimators=8, random_state=0),
    "extra-trees": partial(tc.RandomForestRegressor, n_estimators=8, random_state=0, splitter="random"),
    "bagging classifier": partial(tc.BaggingClassifier, random_state=0),
    "bagging regressor": partial(tc.BaggingRegressor, random_state=0),
    "adaboost": partial(tc.AdaBoostClassifier, n_estimators=8),
    "voting classifier": lambda **params: tc.VotingClassifier(
        **{"estimators": [("a", tc.CARTClassifier()), ("b", tc.ID3Classifier(max_depth=2))]} | params
    ),
    "voting regressor": lambda **params: tc.VotingRegressor(
        **{"estimators": [("a", tc.CARTRegressor()), ("b", tc.BoostingTreeRegressor(n_estimators=3))]} | params
    ),
}
ESTIMATOR_FACTORIES = {factory.__name__: factory for factory in REGRESSORS + CLASSIFIERS} | ENSEMBLES
ESTIMATOR_NAMES = [name for name in tc.__all__ if name.endswith(("Classifier", "Regressor", "Ranker"))]


def make_small_estimator(name, **params):
    """Return a small, seeded instance of the named estimator. Parameters that it does not have are ignored."""
    estimator_class = getattr(tc, name)
    if name.startswith("Voting"):
        tree_name = name.replace("Voting", "CART")
        return estimator_class(
            estimators=[
                ("a", make_small_estimator(tree_name, **params)),
                ("b", make_small_estimator(tree_name, max_depth=2)),
            ]
        )
    params = {"n_estimators": 8, "auto_tune": False, "learning_rate": 0.5, "random_state": 0} | params
    return estimator_class(**{key: value for key, value in params.items() if key in estimator_class().get_params()})


def make_query_params(model, row_count):
    """Return the `qid` argument that a ranker's fit and score need, or no arguments for other estimators."""
    return {"qid": np.arange(row_count) // 20} if isinstance(model, tc.GradientBoostingRanker) else {}


def make_mixed_dataset(rng, row_count, category_counts=(5, 9), missing_fraction=0.1):
    """Return X, a continuous target, and the indices of the categorical columns.

    The columns are continuous, low-cardinality integer and mostly zero, followed by the category codes.
    """
    codes = [rng.integers(0, count, row_count) for count in category_counts]
    mostly_zero = rng.normal(size=row_count) * (rng.random(row_count) < 0.2)
    X = np.column_stack([rng.normal(size=row_count), rng.integers(0, 6, row_count), abs(mostly_zero), *codes])
    signal = X[:, 0] * (2 - abs(X[:, 0])) + 0.3 * X[:, 1] + X[:, 2] + 0.5 * rng.normal(size=row_count)
    for category_count, column in zip(category_counts, codes, strict=True):
        signal += rng.normal(size=category_count)[column]
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, signal, list(range(3, X.shape[1]))


def discretize(signal, class_count):
    """Return class codes that divide `signal` at its quantiles."""
    return np.searchsorted(np.quantile(signal, np.arange(1, class_count) / class_count), signal)


def make_target(estimator, signal, class_count=3):
    """Return class codes for a classifier, and `signal` itself for any other estimator."""
    return discretize(signal, class_count) if hasattr(estimator, "predict_proba") else signal


# The name "custom" selects the custom loss PseudoHuber. make_boosting_task also accepts "three classes".
LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", "custom"]
LOSSES += ["log_loss", "exponential", "lambdamart", "ranknet"]


class PseudoHuber:
    """This custom loss is the pseudo-Huber loss with delta=1 and a constant hessian."""

    def gradients(self, y, raw):
        return (raw - y) / np.hypot(1, raw - y), 1

    def loss(self, y, raw):
        return np.hypot(1, raw - y)


def make_boosting_task(loss, signal):
    """Return an estimator with this loss, a valid target for it, and the additional arguments of its fit."""
    if loss in ("lambdamart", "ranknet"):
        query_ids = np.arange(len(signal)) % 50
        return tc.GradientBoostingRanker(auto_tune=False, loss=loss), discretize(signal, 4), {"qid": query_ids}
    if loss == "three classes":
        return tc.GradientBoostingClassifier(auto_tune=False), discretize(signal, 3), {}
    if loss in ("log_loss", "exponential"):
        return tc.GradientBoostingClassifier(auto_tune=False, loss=loss), discretize(signal, 2), {}
    if loss == "gamma":
        y = np.exp(signal / 2)
    elif loss in ("poisson", "tweedie"):
        y = np.floor(np.exp(signal / 2))
    else:
        y = signal
    loss = PseudoHuber() if loss == "custom" else loss
    return tc.GradientBoostingRegressor(auto_tune=False, loss=loss, quantile=[0.3, 0.8]), y, {}


def disable_tuning(model):
    """Disable auto_tune, whose validation folds and threshold subsampling would break tests of exact invariance."""
    return model.set_params(auto_tune=False) if hasattr(model, "auto_tune") else model


def predict_response(model, X, **arguments):
    """Return the class probabilities of a classifier, and the predictions of any other estimator."""
    return getattr(model, "predict_proba", model.predict)(X, **arguments)


def get_trees(model):
    """Return all trees of a fitted model, including those of nested ensembles."""
    if hasattr(model, "tree_"):
        return [model.tree_]
    return [tree for sub_estimator in model.estimators_ for tree in get_trees(sub_estimator)]


def hash_model(model, X, **arguments):
    """Return a hash of the model's tree arrays and of its predictions for X."""
    digest = hashlib.sha256(predict_response(model, X, **arguments).tobytes())
    for tree in get_trees(model):
        for array in (tree.nodes, tree.levels, tree.outputs, tree.values):
            digest.update(array.tobytes())
    return digest.hexdigest()


def hash_kernel_fits(n_jobs):
    """Return the hashes of a set of fits that together run every specialization of every kernel."""
    rng = np.random.default_rng(0)
    X, signal, categorical_indices = make_mixed_dataset(rng, 20_000, category_counts=(4, 11, 40, 600))
    common_params = {"categorical_features": categorical_indices, "n_jobs": n_jobs, "random_state": 3}
    sampling_params = {"subsample": 0.6, "max_features": 0.6}
    cases = [
        (tc.CARTRegressor(**common_params), signal),
        (tc.CARTRegressor(max_leaf_nodes=200, **common_params), np.column_stack([signal, signal**2])),
        (tc.CARTClassifier(max_features=3, **common_params), discretize(signal, 5)),
        (tc.CARTClassifier(criterion="entropy", **common_params), discretize(signal, 3)),
        (tc.CARTRegressor(criterion="absolute_error", max_depth=4, **common_params), signal),
        (tc.CARTRegressor(criterion="poisson", max_depth=8, **common_params), signal**2),
        (tc.ID3Classifier(max_depth=3, **(common_params | {"categorical_features": [3, 4]})), discretize(signal, 3)),
        (
            tc.C45Classifier(min_samples_leaf=0.001, **(common_params | {"categorical_features": [3, 4, 5]})),
            discretize(signal, 3),
        ),
        (tc.GradientBoostingRegressor(auto_tune=False, n_estimators=5, max_bins=400, **common_params), signal),
        (tc.GradientBoostingClassifier(auto_tune=False, n_estimators=5, **common_params), discretize(signal, 2)),
        (
            tc.GradientBoostingClassifier(auto_tune=False, n_estimators=3, **sampling_params, **common_params),
            discretize(signal, 4),
        ),
        (tc.GradientBoostingClassifier(n_estimators=4, **common_params), discretize(signal, 2)),
        (tc.RandomForestClassifier(n_estimators=3, **common_params), discretize(signal, 2)),
        (tc.RandomForestClassifier(n_estimators=3, min_samples_leaf=9, **common_params), discretize(signal, 7)),
        (
            tc.RandomForestClassifier(n_estimators=3, criterion="entropy", max_depth=6, **common_params),
            discretize(signal, 3),
        ),
        (tc.RandomForestRegressor(n_estimators=3, splitter="random", max_leaf_nodes=99, **common_params), signal),
        (tc.RandomForestRegressor(n_estimators=3, max_depth=7, **common_params), np.column_stack([signal, signal**2])),
        (tc.BaggingRegressor(estimator=tc.CARTRegressor(max_depth=3), n_estimators=2, **common_params), signal),
        (tc.AdaBoostClassifier(n_estimators=4, **common_params), discretize(signal, 3)),
    ]
    # The variants are no weights, weights of similar magnitude, and weights that span 40 powers of two.
    weight_variants = (None, rng.uniform(0.5, 2, len(X)), 2.0 ** rng.integers(-20, 20, len(X)))
    hashes = [hash_model(model.fit(X, y, weights), X) for model, y in cases for weights in weight_variants]
    for loss in LOSSES:
        model, y, fit_params = make_boosting_task(loss, signal)
        model.set_params(n_estimators=3, monotonic_cst={1: 1}, **common_params)
        hashes += [
            hash_model(model.fit(X, y, weights, **fit_params), X) + model.train_loss_.tobytes().hex()
            for weights in weight_variants[:2]
        ]
    return hashes
