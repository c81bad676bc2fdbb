"""Every public estimator works in scikit-learn's pipelines, searches, calibration and inspection functions."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import treecore as tc
from helpers.samples import ESTIMATOR_NAMES, make_query_params, make_small_estimator, predict_response

_rng = np.random.default_rng(0)
X = pd.DataFrame({"age": _rng.uniform(18, 80, 200), "town": _rng.choice(["a", "b", None], 200)})
Y = (X.age > 50).astype(int)
WEIGHTS = _rng.uniform(1, 3, 200)


@pytest.fixture
def model_and_frame(make_estimator):
    """Return a fitted model and its training frame. For a ranker, the frame includes a qid column."""
    frame = X.assign(**make_query_params(make_estimator(), len(Y)))
    return make_estimator().fit(frame, Y), frame


def test_parallel_grid_search_routes_sample_weight_through_pipeline(make_estimator):
    metadata = {"sample_weight": WEIGHTS, **make_query_params(make_estimator(), len(Y))}
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_estimator().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = Pipeline([("identity", FunctionTransformer()), ("model", model)])
        search = GridSearchCV(pipeline, {"model__n_jobs": [1]}, cv=KFold(2), n_jobs=2, error_score="raise")
        search.fit(X, Y, **metadata)

    # The first split tests on the first 100 rows and trains on the rest.
    test_metadata = {name: values[:100] for name, values in metadata.items()}
    train_metadata = {name: values[100:] for name, values in metadata.items()}
    expected_score = make_estimator().fit(X[100:], Y[100:], **train_metadata).score(X[:100], Y[:100], **test_metadata)
    assert search.cv_results_["split0_test_score"].tolist() == [expected_score]
    assert_allclose(predict_response(search, X), predict_response(make_estimator().fit(X, Y, **metadata), X))


def test_permutation_importance_ranks_informative_feature_first(model_and_frame):
    model, frame = model_and_frame
    importances = permutation_importance(model, frame, Y, n_repeats=1, random_state=0).importances_mean
    assert importances[0] > importances[1:].max()


def test_partial_dependence_increases_with_informative_feature(model_and_frame):
    model, frame = model_and_frame
    low_age_prediction, high_age_prediction = partial_dependence(model, frame, ["age"], grid_resolution=2)["average"][0]
    assert low_age_prediction < high_age_prediction


@pytest.mark.parametrize("name", [name for name in ESTIMATOR_NAMES if name.endswith("Classifier")])
def test_classifier_is_accurate_in_calibrated_classifier_cv(name):
    assert CalibratedClassifierCV(make_small_estimator(name), cv=2).fit(X, Y).score(X, Y) > 0.95


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (tc.GradientBoostingRegressor(), False),
        (tc.GradientBoostingRegressor(loss="poisson"), True),
        (tc.GradientBoostingRegressor(loss="gamma"), True),
        (tc.GradientBoostingRegressor(loss="tweedie"), True),
        (tc.CARTRegressor(), False),
        (tc.CARTRegressor(criterion="poisson"), True),
        (tc.RandomForestRegressor(criterion="poisson"), True),
    ],
    ids=repr,
)
def test_positive_only_tag_depends_on_loss(model, expected):
    assert model.__sklearn_tags__().target_tags.positive_only is expected
