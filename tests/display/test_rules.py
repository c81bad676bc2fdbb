"""The results of to_rules and to_text describe the tree exactly, in the original values of the features."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import treecore as tc

UNKNOWN_CATEGORY = "unknown"
AGES = pd.DataFrame({"age": [10, 20, 30, 40, 50, None], "constant": [True] * 6})


def evaluate_condition(condition, value):
    """Return the fraction of a row with this feature value that satisfies `condition`."""
    if pd.isna(value):
        return condition.gaps
    if value == UNKNOWN_CATEGORY:
        return condition.unseen
    if condition.levels is not None:
        return value in condition.levels
    is_too_low = condition.above is not None and value <= condition.above
    is_too_high = condition.at_most is not None and value > condition.at_most
    return not (is_too_low or is_too_high or value in condition.excluded)


def evaluate_rule(rule, row):
    return np.prod([evaluate_condition(condition, row[condition.feature]) for condition in rule.conditions])


def sample_test_rows(rng, X, has_unknown_categories):
    """Sample each column of X independently, so that the rows have combinations of values that X does not."""
    X_test = X.apply(lambda column: column.sample(80, random_state=rng).to_numpy())
    if has_unknown_categories:
        X_test.loc[::7, "town"] = UNKNOWN_CATEGORY
    return X_test


def assert_rules_match_routing(rules, X, node_fractions):
    """Check `rules` against `node_fractions[i, j]`, which is the fraction of row i of X that reaches node j."""
    assert_allclose(sum(rule.support for rule in rules), 1)
    for rule in rules:
        assert len({condition.feature for condition in rule.conditions}) == len(rule.conditions)
    actual = np.array([[evaluate_rule(rule, row) for rule in rules] for row in X.to_dict("records")])
    expected = node_fractions[:, [rule.node for rule in rules]]
    assert_allclose(actual.sum(axis=1), 1)
    has_training_rows = [rule.weight > 0 for rule in rules]
    assert sum(has_training_rows) > 1
    assert_allclose(actual[:, has_training_rows], expected[:, has_training_rows])


@pytest.mark.parametrize(
    ("estimator_class", "has_unknown_categories"),
    [(tc.CARTClassifier, True), (tc.CARTRegressor, True), (tc.ID3Classifier, False), (tc.C45Classifier, False)],
)
def test_rules_of_decision_tree_match_decision_path(rng, dataset, estimator_class, has_unknown_categories):
    X, y = dataset
    model = estimator_class(max_depth=6).fit(X, y)
    X_test = sample_test_rows(rng, X, has_unknown_categories)
    rules = model.to_rules()
    assert len(rules) == model.get_n_leaves()
    assert_rules_match_routing(rules, X_test, model.decision_path(X_test).toarray())


def test_rules_of_gradient_boosting_tree_match_apply(rng, dataset):
    X, y = dataset
    model = tc.GradientBoostingRegressor(auto_tune=False, n_estimators=1, max_depth=6).fit(X, y)
    X_test = sample_test_rows(rng, X, has_unknown_categories=True)
    (estimator,) = model.estimators_
    rules = estimator.to_rules()
    assert len(rules) == estimator.tree_.n_leaves
    leaf_indicators = np.eye(len(estimator.tree_.nodes))[model.apply(X_test)[:, 0]]
    assert_rules_match_routing(rules, X_test, leaf_indicators)


@pytest.fixture
def age_classifier():
    return tc.CARTClassifier().fit(AGES, [*"abbccb"])


def test_to_text_shows_one_indented_line_per_branch(age_classifier):
    assert age_classifier.to_text().splitlines() == [
        "age <= 35 or missing",
        "|   age <= 15: a (weight 1, 100%)",
        "|   age > 15 or missing: b (weight 3, 100%)",
        "age > 35: c (weight 2, 100%)",
    ]


def test_to_text_summarizes_subtrees_below_max_depth(age_classifier):
    assert age_classifier.to_text(max_depth=1).splitlines()[0] == "age <= 35 or missing: b (weight 4, 75%) ..."


def test_rule_merges_conditions_on_same_feature(age_classifier):
    assert str(age_classifier.to_rules()[1]) == "if 15 < age <= 35 or missing then b (support 50%, confidence 100%)"


def test_rule_of_single_leaf_tree_has_no_condition():
    assert str(tc.CARTRegressor().fit(AGES, [[1, 2]] * 6).to_rules()) == "always [1, 2] (support 100%)"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([False, True], "x = False"),
        ([dt.date(2024, 3, 1), dt.date(2024, 3, 2)], "x <= 2024-03-01"),
        ([dt.datetime(2024, 3, 1, 8), dt.datetime(2024, 3, 1, 9)], "x <= 2024-03-01 08:30:00"),
        (pd.to_datetime(["2024-03-01 09:00+01:00", "2024-03-01 11:00+01:00"]), "x <= 2024-03-01 10:00:00+01:00"),
        (pd.date_range("2020-01-01", periods=2, tz="Asia/Shanghai"), "x <= 2020-01-01 12:00:00+08:00"),
        (np.array(["12000-01-01", "12000-01-03"], "datetime64[s]"), "x <= 12000-01-02T00:00:00.000000"),
        ([1.0000001, 1.0000002], "x <= 1.00000015"),
        (pd.Categorical(np.float32([0.1, 0.2])), "x = 0.1"),
        ([dt.time(8), dt.time(10)], "x <= 09:00:00"),
        ([dt.timedelta(hours=-3), dt.timedelta(hours=-1)], "x <= -2:00:00"),
        ([1_750_000_000, 1_750_000_001], "x <= 1750000000.5"),
        (np.float32([1.9, 3.0]), "x <= 2.45"),
        ([1.0, None], "x is not missing"),
        (["晴", "雨"], "x = 晴"),
    ],
)
def test_split_condition_is_formatted_in_type_of_feature(values, expected):
    model = tc.CARTRegressor().fit(pd.DataFrame({"x": values}), [0, 1], [1, 2])
    condition, _, _ = model.to_text().partition(": 0 (")
    assert condition == expected


@pytest.mark.parametrize("offset", [0, 40.7127, 1e9])
def test_printed_thresholds_partition_training_rows_like_exact_thresholds(rng, tree_classifier_class, offset):
    # The values differ by tiny amounts, so a larger offset needs more significant digits.
    x = offset + rng.lognormal(-8, 3, 400)
    ranks = np.argsort(np.argsort(x))
    rules = tree_classifier_class().fit(x[:, None], ranks // 40 % 2).to_rules()
    assert len(rules) > 1
    for rule in rules:
        (condition,) = rule.conditions
        tokens = str(condition).removesuffix(" or missing").split()
        printed_thresholds = [float(token) for token in tokens if token[0].isdigit()]
        exact_thresholds = [bound for bound in (condition.above, condition.at_most) if bound is not None]
        actual = [(x <= threshold).sum() for threshold in printed_thresholds]
        expected = [(x <= threshold).sum() for threshold in exact_thresholds]
        assert actual == expected


def test_duration_threshold_may_exceed_timedelta64_range():
    model = tc.CARTRegressor().fit([[dt.timedelta(0)], [dt.timedelta(days=800_000_000)]], [0, 1])
    assert model.to_rules()[0].conditions[0].at_most == dt.timedelta(days=400_000_000)
