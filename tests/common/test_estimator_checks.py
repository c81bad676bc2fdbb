"""The estimators pass scikit-learn's check_estimator, except for the checks in EXPECTED_FAILURES, which must fail."""

import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import treecore as tc
from helpers.samples import CLASSIFIERS, ENSEMBLES, REGRESSORS, disable_tuning
from treecore._data.sources import open_table

# Each dict maps the name of a check to a substring that its traceback must contain.
# The class weight check needs min_weight_fraction_leaf, because class weights do not affect a pure leaf.
CLASS_WEIGHT_FAILURE = {"check_class_weight_classifiers": "np.mean(y_pred == 0) >"}
WEIGHT_EQUIVALENCE_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "assert_allclose_dense_sparse(",
    "check_sample_weight_equivalence_on_sparse_data": "assert_allclose_dense_sparse(",
}
EXPECTED_FAILURES = {
    "CARTClassifier": CLASS_WEIGHT_FAILURE,
    "GradientBoostingClassifier": CLASS_WEIGHT_FAILURE,
    "ID3Classifier": CLASS_WEIGHT_FAILURE,
    "FullSampleForestClassifier": CLASS_WEIGHT_FAILURE,
    "adaboost": CLASS_WEIGHT_FAILURE,
    "voting classifier": CLASS_WEIGHT_FAILURE,
    # The bootstrap samples each copy of a repeated row independently.
    "forest classifier": WEIGHT_EQUIVALENCE_FAILURES | CLASS_WEIGHT_FAILURE,
    "forest regressor": WEIGHT_EQUIVALENCE_FAILURES,
    "extra-trees": WEIGHT_EQUIVALENCE_FAILURES,
    "bagging classifier": WEIGHT_EQUIVALENCE_FAILURES | CLASS_WEIGHT_FAILURE,
    "bagging regressor": WEIGHT_EQUIVALENCE_FAILURES,
    # A repeated row occupies multiple ranks in its query, whereas a weighted row occupies one.
    "ranker": WEIGHT_EQUIVALENCE_FAILURES,
}


@dataclass(kw_only=True, eq=False, repr=False)
class SingleQueryRanker(tc.GradientBoostingRanker):
    """This ranker assigns all rows to one query, because the checks do not pass qid."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sample_weight, qid=np.zeros(open_table(X).shape[0]))

    def score(self, X, y, sample_weight=None):
        return super().score(X, y, sample_weight, qid=np.zeros(open_table(X).shape[0]))


# With min_samples_leaf=1, the limit on rows per leaf cannot distinguish weights from repeated rows.
MODELS = {
    **{factory.__name__: disable_tuning(factory(min_samples_leaf=1)) for factory in REGRESSORS + CLASSIFIERS},
    **{name: make_ensemble() for name, make_ensemble in ENSEMBLES.items()},
    "tuned boosting classifier": tc.GradientBoostingClassifier(n_estimators=30),
    "tuned boosting regressor": tc.GradientBoostingRegressor(n_estimators=30),
    "ranker": SingleQueryRanker(auto_tune=False, n_estimators=5),
}


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", MODELS)
def test_check_estimator_passes_except_for_expected_failures(name):
    results = check_estimator(MODELS[name], on_fail=None)
    assert sum(result["status"] == "passed" for result in results) > 40

    expected_failures = EXPECTED_FAILURES.get(name, {})
    errors = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert errors.keys() == expected_failures.keys(), errors
    for check_name, error in errors.items():
        assert isinstance(error, AssertionError)
        assert expected_failures[check_name] in "".join(traceback.format_exception(error))
