"""Saving and loading a model preserves all of its parameters and fitted state."""

import copy
import pickle
import zipfile
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import treecore as tc
from helpers.samples import LOSSES, discretize, make_boosting_task, make_mixed_dataset
from helpers.saved_models import (
    MODEL_NAMES,
    assert_same_state,
    build_archive,
    collect_outputs,
    fit_model,
    get_last_tree,
    make_dataset,
    make_fitted_model,
    make_models,
    parse_archive,
    pickle_and_load,
    save_and_load,
)
from treecore._estimators.tree_model import get_fitted_model

BUILT_IN_LOSSES = [loss for loss in LOSSES if loss != "custom"]


def dump_and_load_with_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path)


COPY_FUNCTIONS = {
    "save": save_and_load,
    "pickle": lambda model, path: pickle_and_load(model),
    "joblib": dump_and_load_with_joblib,
    "deepcopy": lambda model, path: copy.deepcopy(model),
}


def assert_round_trips(model, path):
    assert_same_state(save_and_load(model, path), model)


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("copy_model", COPY_FUNCTIONS.values(), ids=COPY_FUNCTIONS)
def test_unfitted_and_fitted_model_keep_state_and_outputs(name, copy_model, model_path):
    model = make_models()[name]
    assert_same_state(copy_model(model, model_path), model)
    expected = collect_outputs(fit_model(model))
    loaded = copy_model(model, model_path)
    assert_same_state(loaded, model)
    assert collect_outputs(loaded) == expected


@pytest.fixture(scope="module")
def dataset():
    """Return data with infinities, missing values, high-cardinality categories and a wide range of weights.

    The trees that are fitted on it test that the validation in `load` rejects nothing that `fit` can produce.
    """
    rng = np.random.default_rng(0)
    X, signal, categorical_features = make_mixed_dataset(rng, 600, category_counts=(3, 40, 300))
    X[signal > 3, 0] = np.inf
    X[signal < -3, 0] = -np.inf
    X[signal > 2, 3] = np.nan
    weights = 2.0 ** rng.integers(-3, 30, len(X))
    return SimpleNamespace(X=X, signal=signal, weights=weights, params={"categorical_features": categorical_features})


@pytest.fixture(params=[False, True], ids=["unweighted", "weighted"])
def weights(request, dataset):
    return dataset.weights if request.param else None


@pytest.fixture(params=[1, 2, 9], ids="class_count={}".format)
def labels(request, dataset):
    if request.param == 1:
        return np.zeros(len(dataset.signal))
    return discretize(dataset.signal, request.param)


@pytest.fixture(params=["single output", "two outputs"])
def targets(request, dataset):
    """Return nonnegative regression targets, which the Poisson criterion requires."""
    signal = dataset.signal
    if request.param == "single output":
        return signal**2
    return np.column_stack([signal, signal * (signal > 0)]) ** 2


def test_unpruned_classification_tree_round_trips(dataset, tree_classifier_class, labels, weights, model_path):
    assert_round_trips(tree_classifier_class(**dataset.params).fit(dataset.X, labels, weights), model_path)


def test_pruned_classification_tree_round_trips(dataset, tree_classifier_class, labels, weights, model_path):
    model = tree_classifier_class(ccp_alpha=0.002, **dataset.params).fit(dataset.X, labels, weights)
    assert_round_trips(model.prune(dataset.X[::2], labels[::2]), model_path)


@pytest.mark.parametrize(
    "estimator_class",
    [tc.RandomForestClassifier, tc.BaggingClassifier, tc.AdaBoostClassifier, tc.GradientBoostingClassifier],
)
def test_ensemble_classifier_round_trips(dataset, estimator_class, labels, weights, model_path):
    model = estimator_class(n_estimators=3, class_weight="balanced", **dataset.params)
    assert_round_trips(model.fit(dataset.X, labels, weights), model_path)


def test_forest_with_random_splitter_round_trips(dataset, labels, model_path):
    model = tc.RandomForestClassifier(n_estimators=2, criterion="entropy", splitter="random", **dataset.params)
    assert_round_trips(model.fit(dataset.X, labels), model_path)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_regression_tree_round_trips(dataset, criterion, targets, weights, model_path):
    model = tc.CARTRegressor(criterion=criterion, **dataset.params)
    assert_round_trips(model.fit(dataset.X, targets, weights), model_path)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_regression_forest_round_trips(dataset, criterion, targets, weights, model_path):
    model = tc.RandomForestRegressor(n_estimators=2, criterion=criterion, **dataset.params)
    assert_round_trips(model.fit(dataset.X, targets, weights), model_path)


@pytest.mark.parametrize("loss", BUILT_IN_LOSSES)
def test_gradient_boosting_with_offset_round_trips(dataset, loss, model_path):
    model, y, fit_params = make_boosting_task(loss, dataset.signal)
    model.set_params(n_estimators=5, **dataset.params).fit(dataset.X, y, offset=0.5, **fit_params)
    assert_round_trips(model, model_path)


def test_forest_whose_warm_start_changed_bootstrap_round_trips(dataset, model_path):
    model = tc.RandomForestRegressor(n_estimators=2, bootstrap=False).fit(dataset.X, dataset.signal)
    model.set_params(n_estimators=4, bootstrap=True, warm_start=True).fit(dataset.X, dataset.signal)
    assert_round_trips(model, model_path)


def test_model_fitted_on_sparse_matrix_round_trips(dataset, model_path):
    X = sparse.random(200, 500, 0.2, random_state=0)
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=2).fit(X, dataset.signal[:200])
    assert_round_trips(model, model_path)


def test_model_with_all_missing_column_round_trips(model_path):
    X = pd.DataFrame({"empty": [None] * 3, "x": [1, 2, 3]})
    assert_round_trips(tc.CARTRegressor().fit(X, [1, 2, 3]), model_path)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_equal_models_serialize_to_identical_bytes(name, model_path):
    make_fitted_model(name).save(model_path)
    expected = model_path.read_bytes()
    loaded = tc.load(model_path)
    collect_outputs(loaded)  # This fills the caches, which must not be saved.
    loaded.save(model_path)
    assert model_path.read_bytes() == expected
    assert expected in pickle.dumps(make_fitted_model(name))


def test_trees_and_schema_shared_with_sub_estimators_are_stored_once(model_path):
    model = tc.BoostingTreeRegressor(n_estimators=300).fit(*make_dataset())
    loaded = save_and_load(model, model_path)
    document, buffers = parse_archive(model_path.read_bytes())
    assert len(buffers) < 8
    assert len(buffers["nodes.bin"]) == sum(estimator.tree_.nodes.nbytes for estimator in model.estimators_)
    assert str(document).count("green") == 1
    assert len(loaded.estimators_) == 300
    for estimator, tree in zip(loaded.estimators_, get_fitted_model(loaded).ensemble.trees, strict=True):
        assert estimator.tree_ is tree
    with zipfile.ZipFile(model_path) as archive:
        assert archive.testzip() is None


@pytest.mark.parametrize("name", ["C45Classifier", "RandomForestClassifier", "BaggingClassifier"])
def test_loaded_tree_is_pruned_like_original(name, model_path):
    X, _ = make_dataset()
    model = make_fitted_model(name)
    original = get_last_tree(model)
    loaded = get_last_tree(save_and_load(model, model_path))
    # These labels disagree with the tree, so that pruning removes nodes.
    y = np.roll(original.predict(X), 1)
    assert_same_state(loaded.prune(X, y), original.prune(X, y))
    assert_round_trips(original, model_path)


def test_parameter_absent_from_file_gets_default_value(model_path):
    tc.CARTClassifier(max_depth=3, ccp_folds=4).save(model_path)
    document, buffers = parse_archive(model_path.read_bytes())
    del document["parameters"]["ccp_folds"]
    model_path.write_bytes(build_archive(document, buffers))
    assert repr(tc.load(model_path)) == "CARTClassifier(max_depth=3)"


def test_metadata_routing_requests_round_trip(model_path):
    model = tc.GradientBoostingRanker(auto_tune=False)
    model.set_fit_request(sample_weight="w", offset=False).set_predict_request(offset=True)
    loaded = save_and_load(model, model_path)
    assert str(clone(loaded).get_metadata_routing()) == str(model.get_metadata_routing())
