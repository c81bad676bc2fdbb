"""ID3 and C4.5 match reference implementations and a textbook example, and divide rows with missing values."""

import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc
from helpers import watermelon
from helpers.oracles.c45 import C45Oracle, ID3Oracle
from helpers.samples import discretize, hash_model, make_mixed_dataset

CATEGORICAL_FEATURES = [3, 4, 5, 6]
MISSING_FRACTIONS = [0, 0.05, 0.4]


def make_random_task(rng, missing_fraction):
    """Return X, y, the category count of each feature or None for a numeric one, and test rows."""
    row_count = rng.integers(40, 160)
    X, signal, _ = make_mixed_dataset(rng, row_count, category_counts=(2, 3, 6, 14), missing_fraction=missing_fraction)
    X[:, [0, 2]] = X[:, [0, 2]].round(1)
    category_counts = [None] * X.shape[1]
    for feature in CATEGORICAL_FEATURES:
        # The oracle makes a branch for every code, so the codes are renumbered to leave none unused.
        is_non_missing = ~np.isnan(X[:, feature])
        categories, codes = np.unique(X[is_non_missing, feature], return_inverse=True)
        X[is_non_missing, feature] = codes
        category_counts[feature] = len(categories)
    X_test = np.column_stack([rng.permutation(column) for column in X.T])
    y = discretize(signal, class_count=rng.integers(2, 5))
    return X, y, category_counts, X_test


def assert_matches_oracle(model, oracle, X_test):
    assert model.get_n_leaves() == len(oracle.root.collect_leaves())
    assert_allclose(model.predict_proba(X_test), oracle.predict_proba(X_test), atol=1e-9)


@pytest.mark.parametrize(
    ("confidence", "subtree_raising", "min_samples_leaf", "expects_raised_subtree"),
    [(0.25, True, 2, True), (None, True, 2, False), (0.1, False, 3, False), (0.4, True, 1, True)],
)
def test_c45_matches_oracle(confidence, subtree_raising, min_samples_leaf, expects_raised_subtree):
    params = {"confidence": confidence, "subtree_raising": subtree_raising, "min_samples_leaf": min_samples_leaf}
    raised_subtree_count = 0
    for seed in range(18):
        rng = np.random.default_rng(seed)
        X, y, category_counts, X_test = make_random_task(rng, MISSING_FRACTIONS[seed % 3])
        weights = rng.uniform(0.3, 4, len(y)) if seed % 2 else np.ones(len(y))
        model = tc.C45Classifier(categorical_features=CATEGORICAL_FEATURES, **params).fit(X, y, weights)
        oracle = C45Oracle(X, y, weights, category_counts, **params)
        assert_matches_oracle(model, oracle, X_test)
        raised_subtree_count += oracle.raised_subtree_count
    has_raised_subtree = raised_subtree_count > 0
    assert has_raised_subtree == expects_raised_subtree


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_c45_pruning_of_large_nodes_matches_oracle(rng, missing_fraction):
    X = rng.integers(0, 4, (3000, 5)).astype(float)
    y = (X[:, 0] + X[:, 1] * X[:, 2] / 3 > rng.normal(2, 3, len(X))).astype(int)
    weights = rng.uniform(0.5, 2, len(X))
    X[rng.random(len(X)) < missing_fraction, 2] = np.nan
    model = tc.C45Classifier(categorical_features=[4]).fit(X, y, weights)
    oracle = C45Oracle(X, y, weights, category_counts=[None, None, None, None, 4])
    assert_matches_oracle(model, oracle, X[:500])
    assert oracle.raised_subtree_count > 0


@pytest.mark.parametrize("seed", range(9))
def test_id3_matches_oracle(seed):
    X, y, category_counts, X_test = make_random_task(np.random.default_rng(seed), MISSING_FRACTIONS[seed % 3])
    model = tc.ID3Classifier(categorical_features=CATEGORICAL_FEATURES).fit(X, y)
    assert_matches_oracle(model, ID3Oracle(X, y, category_counts), X_test)


def test_id3_grows_textbook_tree_on_watermelon_dataset():
    model = tc.ID3Classifier().fit(*watermelon.load_dataset())
    assert model.get_n_leaves() == 9
    assert [line.partition(" (")[0] for line in model.to_text().splitlines()[:-1]] == [
        "纹理 = 清晰",
        "|   根蒂 = 蜷缩: 是",
        "|   根蒂 = 稍蜷",
        "|   |   色泽 = 青绿: 是",
        "|   |   色泽 = 乌黑",
        "|   |   |   触感 = 硬滑: 是",
        "|   |   |   触感 = 软粘: 否",
        "|   |   色泽 = 浅白: 是",
        "|   根蒂 = 硬挺: 否",
        "纹理 = 稍糊",
        "|   触感 = 硬滑: 否",
        "|   触感 = 软粘: 是",
        "纹理 = 模糊: 否",
    ]


@pytest.mark.parametrize(
    ("estimator_class", "expected_root_feature"),
    [pytest.param(tc.ID3Classifier, "编号", id="id3"), pytest.param(tc.C45Classifier, "纹理", id="c45")],
)
def test_information_gain_selects_row_id_and_gain_ratio_does_not(estimator_class, expected_root_feature):
    X, y = watermelon.load_dataset()
    X["编号"] = X.index.astype(str)  # 编号 means "ID", and 纹理 means "texture".
    assert estimator_class().fit(X, y).to_rules()[0].conditions[0].feature == expected_root_feature


@pytest.mark.parametrize("estimator_class", [tc.ID3Classifier, tc.C45Classifier])
def test_missing_value_is_divided_between_branches_and_unknown_category_stops_at_node(estimator_class):
    X = pd.DataFrame({"town": ["a"] * 6 + ["b"] * 2 + [None] * 2})
    model = estimator_class().fit(X, [0] * 6 + [1] * 2 + [0, 1])
    assert_allclose(model.tree_.nodes["weight"], [10, 7.5, 2.5])
    X_test = pd.DataFrame({"town": ["a", None, "unknown"]})
    assert_allclose(model.predict_proba(X_test)[:, 1], [0.75 / 7.5, 0.3, 0.3])
    assert_allclose(model.decision_path(X_test).toarray(), [[1, 1, 0], [1, 0.75, 0.25], [1, 0, 0]])
    assert_array_equal(model.apply(X_test), [1, 0, 0])


def test_c45_rejects_sample_weights_normalized_to_one():
    with pytest.raises(ValueError, match=r"sample_weight sums to 1, .* counts of cases"):
        tc.C45Classifier().fit(*watermelon.load_dataset(), sample_weight=np.full(17, 1 / 17))


@pytest.mark.skipif(sys.platform != "linux", reason="The test reads /proc.")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_c45_memory_is_bounded_when_half_of_values_are_missing(tmp_path, n_jobs):
    # Each of the root's 300 branches gets a fraction of 10,000 rows. All their sorted indices would need 400 MB.
    # The fit runs in a new process, because the peak memory usage of a process never decreases.
    script = textwrap.dedent(f"""
        from pathlib import Path

        import numpy as np
        import treecore as tc

        def read_peak_megabytes():
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

        rng = np.random.default_rng(0)
        X = np.column_stack([rng.integers(0, 300, 20_000), rng.normal(size=(20_000, 15))])
        y = X[:, 0] % 2
        X[rng.random(X.shape) < 0.5] = np.nan
        initial_megabytes = read_peak_megabytes()
        model = tc.C45Classifier(categorical_features=[0], n_jobs={n_jobs}).fit(X, y)
        print(model.tree_.n_children[0], read_peak_megabytes() - initial_megabytes)
    """)
    branch_count, added_megabytes = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()
    assert int(branch_count) == 300
    assert float(added_megabytes) < 40


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_c45_pruning_is_bitwise_identical_with_multiple_threads(rng, many_cpus, missing_fraction):
    # C4.5 prunes in parallel only above 10,000 rows.
    X, signal, categorical_indices = make_mixed_dataset(rng, 20_000, missing_fraction=missing_fraction)
    y = discretize(signal + rng.normal(size=len(X)), 3)
    weights = rng.uniform(0.5, 2, len(X))
    serial_model = tc.C45Classifier(categorical_features=categorical_indices, n_jobs=1).fit(X, y, weights)
    parallel_model = tc.C45Classifier(categorical_features=categorical_indices, n_jobs=3).fit(X, y, weights)
    assert hash_model(parallel_model, X) == hash_model(serial_model, X)
