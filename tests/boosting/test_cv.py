"""The `cv` parameter and the `groups` argument of `fit` determine the validation sets of gradient boosting."""

import numpy as np
import pytest
import sklearn
from sklearn import model_selection

import treecore as tc
from helpers.samples import hash_model
from treecore._data.dataset import read_classification_dataset, read_regression_dataset
from treecore._model_selection.splitter import ValidationSplitter


@pytest.fixture
def grouped_dataset(rng):
    """Return X, y and groups for 200 rows."""
    X = rng.normal(size=(200, 2))
    y = X[:, 0] + 0.3 * rng.normal(size=200)
    return X, y, rng.integers(0, 20, 200)


def read_row_indices(dataset):
    """Return the original index of each row, which these tests store in feature 0."""
    return dataset.matrix.read_column(0).astype(int).tolist()


def make_fold_indices(dataset, splitter, cv):
    """Return the training row indices and the validation row indices of each fold."""
    folds = splitter.make_folds(dataset, cv, thread_count=1)
    return [(read_row_indices(train), read_row_indices(validation)) for train, validation in folds]


@pytest.mark.parametrize("convert", [np.asarray, lambda X: {"a": X[:, 0], "b": X[:, 1]}], ids=["array", "dict"])
def test_splitter_and_its_index_pairs_give_same_model_refitted_on_all_rows(grouped_dataset, convert):
    X, y, groups = grouped_dataset
    splitter = model_selection.GroupKFold(3)
    from_splitter = tc.GradientBoostingRegressor(cv=splitter).fit(convert(X), y, groups=groups)
    from_index_pairs = tc.GradientBoostingRegressor(cv=splitter.split(X, y, groups)).fit(X, y)
    assert hash_model(from_splitter, X) == hash_model(from_index_pairs, X)
    assert from_splitter.estimators_[0].tree_.nodes["n_rows"][0] == len(y)


def test_cv_takes_precedence_over_validation_set_in_tuning(grouped_dataset):
    X, y, _ = grouped_dataset
    model = tc.GradientBoostingRegressor(cv=3)
    expected = model.fit(X, y).params_
    assert model.fit(X, y, X_val=X, y_val=-y).params_ == expected


def test_cv_indices_refer_to_rows_before_zero_weight_rows_are_dropped():
    X, y = np.arange(6)[:, None], np.arange(1, 7)
    dataset = read_regression_dataset(X, y, sample_weight=[1, 0, 1, 1, 0, 1], categorical_features=None)
    # The second fold is dropped, because its only validation row has zero weight.
    cv = [([0, 1, 2], [4, 5]), ([0], [1])]
    assert make_fold_indices(dataset, ValidationSplitter(X, y, None), cv) == [([0, 2], [5])]


def test_class_absent_from_training_set_of_fold_is_moved_to_training_set():
    X, y = np.arange(6)[:, None], [0, 1, 0, 1, 2, 2]
    dataset = read_classification_dataset(X, y, sample_weight=None, categorical_features=None, class_weight=None)
    cv = [([0, 1], [2, 3, 4, 5])]
    assert make_fold_indices(dataset, ValidationSplitter(X, y, None), cv) == [([0, 1, 4, 5], [2, 3])]


@pytest.mark.parametrize("fold_count", [2, 3, 10])
def test_integer_cv_validates_each_row_once_and_splits_no_group(grouped_dataset, fold_count):
    _, y, groups = grouped_dataset
    X = np.arange(200)[:, None]
    dataset = read_regression_dataset(X, y, sample_weight=None, categorical_features=None)
    folds = make_fold_indices(dataset, ValidationSplitter(X, y, groups.astype(str)), fold_count)
    assert len(folds) == fold_count
    assert sorted(row for _, validation in folds for row in validation) == list(range(200))
    for train, validation in folds:
        assert set(groups[train]) == set(groups) - set(groups[validation])


@pytest.mark.parametrize("group_count", [2, 3, 20])
@pytest.mark.parametrize("validation_fraction", [0.01, 0.1, 0.9])
def test_early_stopping_holdout_splits_no_group(grouped_dataset, group_count, validation_fraction):
    _, y, _ = grouped_dataset
    X = np.arange(200)[:, None]
    groups = np.arange(200) % group_count
    dataset = read_regression_dataset(X, y, sample_weight=None, categorical_features=None)
    train, validation = ValidationSplitter(X, y, groups).split_holdout(dataset, validation_fraction, thread_count=1)
    validation_groups = set(groups[read_row_indices(validation)])
    assert 0 < len(validation_groups) < group_count
    assert set(groups[read_row_indices(train)]) == set(groups) - validation_groups


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "cv is 1"),
        (True, "cv is True"),
        (0.2, "cv is 0.2"),
        ("kfold", "cv is 'kfold'"),
        (model_selection.KFold, "cv is <class"),
        ([], "no fold"),
        ([([0, 1], [200])], "indices below 200"),
        ([([0.5], [1])], "indices below 200"),
        ([0, 1], "pairs"),
    ],
)
def test_invalid_cv_raises(grouped_dataset, cv, message):
    X, y, _ = grouped_dataset
    with pytest.raises(ValueError, match=message):
        tc.GradientBoostingRegressor(cv=cv).fit(X, y)


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "groups has length 2,"), ([None] + [1] * 199, "groups is .* in row 0")],
    ids=["wrong_length", "missing_value"],
)
@pytest.mark.parametrize(
    "params", [{}, {"auto_tune": False, "early_stopping": True}], ids=["auto_tune", "early_stopping"]
)
def test_invalid_groups_raise(grouped_dataset, groups, message, params):
    X, y, _ = grouped_dataset
    with pytest.raises(ValueError, match=message):
        tc.GradientBoostingRegressor(**params).fit(X, y, groups=groups)


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.GroupKFold(3),
        model_selection.TimeSeriesSplit(3, gap=2),
        model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=1),
        model_selection.PredefinedSplit(np.arange(200) % 2),
        model_selection.LeaveOneGroupOut(),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_scikit_learn_splitter_survives_save_and_load(splitter, tmp_path):
    tc.GradientBoostingRegressor(cv=splitter).save(tmp_path / "model")
    assert repr(tc.load(tmp_path / "model").cv) == repr(splitter)


def test_metadata_routing_passes_groups_to_fit_by_default(grouped_dataset):
    X, y, groups = grouped_dataset
    outer_cv = model_selection.GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        model = tc.GradientBoostingRegressor(cv=model_selection.GroupKFold(2))
        scores = model_selection.cross_val_score(model, X, y, cv=outer_cv, params={"groups": groups})
    assert scores.min() > 0.7


def test_single_group_is_equivalent_to_no_groups(grouped_dataset):
    X, y, _ = grouped_dataset
    model = tc.GradientBoostingRegressor()
    expected = hash_model(model.fit(X, y), X)
    assert hash_model(model.fit(X, y, groups=["a"] * 200), X) == expected
