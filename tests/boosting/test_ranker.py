"""GradientBoostingRanker learns to order the rows of each query, and accepts query IDs in several formats."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import treecore as tc
from helpers.samples import discretize

RANKING_LOSSES = ["lambdamart", "ranknet"]


def make_ranking_dataset(rng, row_count, query_count):
    """Return X, relevance labels from 0 to 3, and query IDs in random order."""
    X = rng.normal(size=(row_count, 3))
    y = discretize(X[:, 0] * X[:, 1] + 0.2 * rng.normal(size=row_count), 4)
    return X, y, rng.integers(0, query_count, row_count)


def make_frame_with_qid(X, qid):
    """Return a data frame with the columns "0", "qid", "1" and "2"."""
    frame = pd.DataFrame(X).rename(columns=str)
    frame.insert(1, "qid", qid)
    return frame


@pytest.fixture
def grid_search():
    ranker = tc.GradientBoostingRanker(auto_tune=False)
    return GridSearchCV(ranker, {"n_estimators": [1, 30]}, cv=GroupKFold(3), error_score="raise")


@pytest.mark.parametrize("loss", RANKING_LOSSES)
def test_ranker_generalizes_and_reports_one_minus_ndcg_as_loss(rng, loss):
    X, y, qid = make_ranking_dataset(rng, 6000, 200)
    train = qid < 150
    model = tc.GradientBoostingRanker(auto_tune=False, loss=loss).fit(X[train], y[train], qid=qid[train])
    assert model.score(X[~train], y[~train], qid=qid[~train]) > 0.93
    assert_allclose(model.train_loss_[-1], 1 - model.score(X[train], y[train], qid=qid[train]), atol=1e-12)


@pytest.mark.parametrize("loss", RANKING_LOSSES)
@pytest.mark.parametrize(
    "convert_qid",
    [
        pytest.param(lambda qid: [f"q{query}" for query in qid], id="string"),
        pytest.param(lambda qid: qid * -0.5, id="float"),
        pytest.param(lambda qid: list(zip(qid // 4, qid % 4, strict=True)), id="tuple"),
        pytest.param(lambda qid: pd.MultiIndex.from_arrays([qid // 4, qid % 4]), id="multi_index"),
        pytest.param(lambda qid: pl.Series(qid.astype("datetime64[D]")), id="polars_date"),
    ],
)
def test_model_is_invariant_to_qid_type_and_row_order(rng, loss, convert_qid):
    X, y, qid = make_ranking_dataset(rng, 900, 12)
    model = tc.GradientBoostingRanker(auto_tune=False, loss=loss, n_estimators=5)
    order = np.lexsort([-y, qid])
    expected = model.fit(X[order], y[order], qid=qid[order]).predict(X)
    assert_allclose(model.fit(X, y, qid=convert_qid(qid)).predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(("loss", "depends_on_seed"), [("lambdamart", False), ("ranknet", True)])
def test_large_query_is_fitted_reproducibly_without_enumerating_all_pairs(rng, loss, depends_on_seed):
    # The query has about 10**10 pairs, so a fit that enumerated them in each iteration would not finish.
    X, y, qid = make_ranking_dataset(rng, 150_000, 1)

    def fit_ranker(seed):
        model = tc.GradientBoostingRanker(auto_tune=False, loss=loss, n_estimators=10, random_state=seed)
        return model.fit(X, y, qid=qid)

    model = fit_ranker(seed=0)
    predictions = model.predict(X)
    assert model.score(X, y, qid=qid) > 0.9
    assert_array_equal(fit_ranker(seed=0).predict(X), predictions)
    differs_with_other_seed = not np.array_equal(fit_ranker(seed=1).predict(X), predictions)
    assert differs_with_other_seed == depends_on_seed


def test_early_stopping_holdout_splits_no_query(rng):
    X, y, _ = make_ranking_dataset(rng, 1000, 1)
    model = tc.GradientBoostingRanker(auto_tune=False, early_stopping=True, validation_fraction=0.27, random_state=0)
    model.fit(X, y, qid=np.arange(1000) % 10)
    # The fraction is rounded to three of the ten queries, which have 100 rows each.
    assert model.estimators_[0].tree_.nodes["n_rows"][0] == 700


def test_early_stopping_rejects_single_query(rng):
    X, y, qid = make_ranking_dataset(rng, 1000, 1)
    with pytest.raises(ValueError, match="needs two queries"):
        tc.GradientBoostingRanker(auto_tune=False, early_stopping=True).fit(X, y, qid=qid)


def test_grid_search_with_qid_column_matches_metadata_routing(rng, grid_search):
    X, y, qid = make_ranking_dataset(rng, 1200, 40)
    with sklearn.config_context(enable_metadata_routing=True):
        expected_scores = grid_search.fit(X, y, groups=qid, qid=qid).cv_results_["mean_test_score"]
    grid_search.fit(pd.DataFrame(X).assign(qid=qid), y, groups=qid)
    assert_array_equal(grid_search.cv_results_["mean_test_score"], expected_scores)
    assert grid_search.best_params_ == {"n_estimators": 30}
    assert grid_search.best_estimator_.n_features_in_ == 3


def test_grid_search_with_qid_argument_requires_metadata_routing(rng, grid_search):
    X, y, qid = make_ranking_dataset(rng, 1200, 40)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        grid_search.fit(X, y, groups=qid, qid=qid)


def test_clone_preserves_metadata_requests():
    with sklearn.config_context(enable_metadata_routing=True):
        model = tc.GradientBoostingRanker(auto_tune=False).set_fit_request(qid="query", sample_weight=True)
        routing = sklearn.clone(model).get_metadata_routing()
        assert routing.consumes("fit", ["query", "sample_weight", "qid"]) == {"query", "sample_weight"}


def test_custom_loss_receives_integer_query_codes(rng):
    class QueryCenteredLoss:
        def gradients(self, y, raw, qid):
            query_means = np.bincount(qid, raw - y) / np.bincount(qid)
            return (raw - y) - query_means[qid], 1

        def link(self, raw):
            return raw + 100

    X, y, qid = make_ranking_dataset(rng, 2000, 50)
    model = tc.GradientBoostingRanker(auto_tune=False, loss=QueryCenteredLoss(), early_stopping=False)
    model.fit(X, y, qid=qid.astype(str))
    assert model.train_loss_[-1] < 0.05
    assert model.predict(X).min() > 90


@pytest.mark.parametrize(
    ("y", "qid", "message"),
    [
        ([0, -1], [0, 0], "y has the value -1"),
        ([0, 1], ["a", None], "qid is missing"),
        ([0, 1], [0], "qid has length 1,"),
        ([0, 1], [0, 1], "no pairs to rank"),
    ],
)
def test_invalid_relevance_or_qid_raises(y, qid, message):
    with pytest.raises(ValueError, match=message):
        tc.GradientBoostingRanker(auto_tune=False).fit([[0], [1]], y, qid=qid)


@pytest.mark.parametrize("method", ["predict", "apply"])
def test_prediction_ignores_qid_column(rng, method):
    X, y, qid = make_ranking_dataset(rng, 400, 10)
    model = tc.GradientBoostingRanker(auto_tune=False, n_estimators=3).fit(X, y, qid=qid)
    assert_array_equal(getattr(model, method)(make_frame_with_qid(X, qid)), getattr(model, method)(X))


@pytest.mark.parametrize(
    ("name", "value"), [("categorical_features", [1]), ("monotonic_cst", {1: 1}), ("interaction_cst", [[0, 1]])]
)
def test_column_index_made_ambiguous_by_qid_column_raises(rng, name, value):
    X, y, qid = make_ranking_dataset(rng, 400, 10)
    with pytest.raises(ValueError, match=f"{name} contains the column index 1, .* Use column names"):
        tc.GradientBoostingRanker(**{name: value}).fit(make_frame_with_qid(X, qid), y)


def test_column_name_and_index_before_qid_column_are_accepted(rng):
    X, y, qid = make_ranking_dataset(rng, 400, 10)
    frame = make_frame_with_qid(X, qid)
    model = tc.GradientBoostingRanker(auto_tune=False, n_estimators=3)
    expected = model.set_params(monotonic_cst=[1, 1, 0]).fit(X, y, qid=qid).predict(X)
    actual = model.set_params(monotonic_cst={0: 1, "1": 1}).fit(frame, y).predict(frame)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(("max_relevance", "expected_gain"), [(4, "exponential"), (10, "exponential"), (100, "linear")])
def test_auto_ndcg_gain_depends_on_max_relevance(rng, max_relevance, expected_gain):
    X = rng.normal(size=(400, 2))
    qid = np.arange(400) // 20
    ranks = np.argsort(np.argsort(X[:, 0] + rng.normal(size=400)))
    y = np.round(ranks / 399 * max_relevance)
    model = tc.GradientBoostingRanker(auto_tune=False, n_estimators=3, ndcg_gain="auto").fit(X, y, qid=qid)
    expected = tc.GradientBoostingRanker(auto_tune=False, n_estimators=3, ndcg_gain=expected_gain).fit(X, y, qid=qid)
    assert_array_equal(model.predict(X), expected.predict(X))
    gains = y if expected_gain == "linear" else 2**y - 1
    expected_score = ndcg_score(gains.reshape(-1, 20), model.predict(X).reshape(-1, 20), k=10)
    assert pickle.loads(pickle.dumps(model)).score(X, y, qid=qid) == pytest.approx(expected_score)


def test_warm_start_keeps_ndcg_gain_of_previous_fit(rng):
    X, y, qid = make_ranking_dataset(rng, 400, 20)
    model = tc.GradientBoostingRanker(auto_tune=False, n_estimators=2, ndcg_gain="linear", warm_start=True)
    model.fit(X, y, qid=qid).set_params(n_estimators=3, ndcg_gain="auto").fit(X, y, qid=qid)
    expected = tc.GradientBoostingRanker(auto_tune=False, n_estimators=3, ndcg_gain="linear").fit(X, y, qid=qid)
    assert_array_equal(model.predict(X), expected.predict(X))
    with pytest.raises(ValueError, match="With warm_start, ndcg_gain"):
        model.set_params(n_estimators=4, ndcg_gain="exponential").fit(X, y, qid=qid)
