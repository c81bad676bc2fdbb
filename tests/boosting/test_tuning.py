"""With `auto_tune`, which is the default, cross-validation selects the hyperparameters that are left at "auto"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import treecore as tc
from helpers.samples import LOSSES, get_trees, hash_model, make_boosting_task, make_mixed_dataset


def make_smooth_dataset(rng, row_count, noise_scale=0.3):
    X = rng.uniform(-1, 1, (row_count, 4))
    return X, 2 * X[:, 0] + np.sin(3 * X[:, 1]) + noise_scale * rng.normal(size=row_count)


def compute_total_shrinkage(model):
    return model.params_["n_estimators"] * model.params_["learning_rate"]


@pytest.mark.parametrize("task_name", [*LOSSES, "three classes"])
def test_selected_params_reproduce_model_without_tuning(rng, task_name):
    X, signal, _ = make_mixed_dataset(rng, 400)
    model, y, fit_params = make_boosting_task(task_name, signal)
    expected = hash_model(model.set_params(auto_tune=True, random_state=3).fit(X, y, **fit_params), X)
    assert model.n_estimators_ == model.params_["n_estimators"]
    model.set_params(auto_tune=False, **model.params_).fit(X, y, **fit_params)
    assert hash_model(model, X) == expected


def test_tuned_fit_without_random_state_uses_seed_zero(rng):
    X, y = make_smooth_dataset(rng, 500, noise_scale=1)
    tuned = tc.GradientBoostingRegressor().fit(X, y)
    untuned = tc.GradientBoostingRegressor(auto_tune=False, **tuned.params_)
    assert hash_model(untuned.set_params(random_state=0).fit(X, y), X) == hash_model(tuned, X)
    assert hash_model(untuned.set_params(random_state=1).fit(X, y), X) != hash_model(tuned, X)


def test_tuned_fit_is_reproducible_without_random_state_and_varies_with_random_state(rng):
    X, y = make_smooth_dataset(rng, 200)

    def fit_and_hash(random_state):
        return hash_model(tc.GradientBoostingRegressor(random_state=random_state).fit(X, y), X)

    default_hash = fit_and_hash(None)
    assert fit_and_hash(None) == default_hash
    assert len({default_hash, fit_and_hash(1), fit_and_hash(2)}) == 3


@pytest.mark.parametrize(
    "user_params",
    [
        {"n_estimators": 37},
        {"learning_rate": 0.123},
        {"n_estimators": 5, "learning_rate": 1},
        {"max_leaf_nodes": 3, "min_samples_leaf": 50},
        {"max_leaf_nodes": None, "max_thresholds": None, "l2_regularization": 0},
    ],
    ids="-".join,
)
def test_user_specified_params_are_not_tuned(rng, user_params):
    model = tc.GradientBoostingRegressor(**user_params).fit(*make_smooth_dataset(rng, 300))
    assert {name: model.params_[name] for name in user_params} == user_params
    assert model.get_params() == tc.GradientBoostingRegressor(**user_params).get_params()
    trees = get_trees(model)
    assert [tree.nodes["n_rows"][0] for tree in trees] == [300] * model.params_["n_estimators"]
    assert min(tree.nodes["n_rows"].min() for tree in trees) >= model.params_["min_samples_leaf"]
    assert max(tree.n_leaves for tree in trees) <= (model.params_["max_leaf_nodes"] or 300)


def test_noisy_target_gets_lower_total_shrinkage(rng):
    low_noise_model = tc.GradientBoostingRegressor().fit(*make_smooth_dataset(rng, 1000, noise_scale=0.01))
    high_noise_model = tc.GradientBoostingRegressor().fit(*make_smooth_dataset(rng, 1000, noise_scale=10))
    assert compute_total_shrinkage(low_noise_model) > 5 * compute_total_shrinkage(high_noise_model)


@pytest.mark.parametrize("row_count", [30, 1000])
def test_tuned_regressor_outperforms_fixed_defaults(rng, row_count):
    X, y = make_smooth_dataset(rng, row_count)
    X_test, y_test = make_smooth_dataset(rng, 3000)
    tuned_score = tc.GradientBoostingRegressor().fit(X, y).score(X_test, y_test)
    assert tuned_score > tc.GradientBoostingRegressor(auto_tune=False).fit(X, y).score(X_test, y_test)
    assert tuned_score > 0.6


@pytest.mark.parametrize("row_count", [30, 1000])
def test_tuned_classifier_outperforms_fixed_defaults(rng, row_count):
    X, y = make_smooth_dataset(rng, row_count)
    X_test, y_test = make_smooth_dataset(rng, 3000)
    tuned = tc.GradientBoostingClassifier().fit(X, y > 0)
    untuned = tc.GradientBoostingClassifier(auto_tune=False).fit(X, y > 0)
    assert log_loss(y_test > 0, tuned.predict_proba(X_test)) < log_loss(y_test > 0, untuned.predict_proba(X_test))


def compute_test_error(X, y):
    """Tune a model on the first 3000 rows, and return the standard deviation of its residuals on the other rows."""
    return np.std(tc.GradientBoostingRegressor().fit(X[:3000], y[:3000]).predict(X[3000:]) - y[3000:])


@pytest.fixture(scope="module")
def numeric_only_test_error():
    return compute_test_error(*make_smooth_dataset(np.random.default_rng(0), 8000, noise_scale=1))


@pytest.mark.parametrize("category_count", [20, 300, 10**9])
@pytest.mark.filterwarnings("ignore:.* ignored as identifiers")
def test_uninformative_categorical_feature_does_not_increase_test_error(category_count, numeric_only_test_error):
    rng = np.random.default_rng(0)  # The seed and the dataset are those of numeric_only_test_error.
    X, y = make_smooth_dataset(rng, 8000, noise_scale=1)
    frame = pd.DataFrame(X).assign(id=[f"u{code}" for code in rng.integers(0, category_count, len(X))])
    assert compute_test_error(frame, y) < 1.01 * numeric_only_test_error


def test_tie_between_duplicate_columns_goes_to_first_column(rng):
    X, y = make_smooth_dataset(rng, 500)
    assert tc.GradientBoostingRegressor().fit(X[:, [0, 0, 0]], y).feature_importances_.tolist() == [1, 0, 0]


def test_params_tuned_on_repeated_rows_give_same_model_with_integer_weights(rng):
    X, y = make_smooth_dataset(rng, 600)
    weights = rng.integers(1, 6, 600)
    model = tc.GradientBoostingRegressor(n_estimators=20, max_depth=3, min_samples_leaf=1, random_state=0)
    expected = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict(X)
    assert_allclose(model.set_params(**model.params_).fit(X, y, weights).predict(X), expected, atol=1e-9)


def test_integer_weights_do_not_rescale_l2_regularization(rng):
    X, y = make_smooth_dataset(rng, 600)
    model = tc.GradientBoostingRegressor().fit(X, y, rng.integers(1, 6, 600))
    # These are the penalties of the low and the high regularization preset for unweighted rows.
    assert model.params_["l2_regularization"] in (2, 20)


def test_validation_set_replaces_cross_validation(rng):
    X, y = make_smooth_dataset(rng, 500)
    assert tc.GradientBoostingRegressor().fit(X, y).n_estimators_ > 20
    # Every iteration increases the loss on the negated targets.
    assert tc.GradientBoostingRegressor().fit(X, y, X_val=X, y_val=-y).n_estimators_ < 20


def test_callback_is_called_only_in_final_fit(rng):
    X, y = make_smooth_dataset(rng, 100)
    results = []
    model = tc.GradientBoostingRegressor().fit(X, y, callback=results.append)
    assert [result.n_rounds for result in results] == list(range(1, model.n_estimators_ + 1))


def test_verbose_shows_each_stage_and_loss(rng, capsys):
    model = tc.GradientBoostingRegressor(verbose=True).fit(*make_smooth_dataset(rng, 300, noise_scale=3))
    lines = capsys.readouterr().err.strip().split("\r")
    stages = [*dict.fromkeys(line.partition(":")[0] for line in lines)]
    assert stages == ["Preparing the data", *(f"Tuning with {x} regularization" for x in ("low", "high")), "Training"]
    assert f"{model.n_estimators_}/{model.n_estimators_}" in lines[-1]
    assert f"train_loss={model.train_loss_[-1]:.5g}" in lines[-1]


def test_underfitting_trial_selects_low_regularization_and_whole_iteration_limit(rng, capsys):
    X = rng.uniform(-1, 1, (3000, 2))
    model = tc.GradientBoostingRegressor(verbose=True).fit(X, np.sin(12 * X[:, 0]) * np.sin(12 * X[:, 1]))
    assert "high regularization" not in capsys.readouterr().err
    assert [model.params_[name] for name in ("max_leaf_nodes", "n_estimators", "learning_rate")] == [63, 320, 0.15]


def test_large_n_estimators_does_not_raise_learning_rate_with_early_stopping(rng):
    X = rng.uniform(-1, 1, (3000, 2))
    model = tc.GradientBoostingRegressor(n_estimators=2000, max_leaf_nodes=4, early_stopping=True)
    assert model.fit(X, np.sin(12 * X[:, 0]) * X[:, 1]).params_["learning_rate"] == 0.1


def test_narrow_numpy_integer_n_estimators_does_not_overflow(rng):
    X, y = make_smooth_dataset(rng, 300)
    model = tc.GradientBoostingRegressor(n_estimators=80, learning_rate=0.01)
    assert hash_model(model.fit(X, y), X) == hash_model(model.set_params(n_estimators=np.int8(80)).fit(X, y), X)


def test_rare_feature_with_large_effect_is_learned_in_large_dataset():
    X = (np.arange(250_000) % 50_000 == 7)[:, None].astype(float)
    model = tc.GradientBoostingRegressor(n_estimators=10, learning_rate=0.3).fit(X, 100 * X[:, 0])
    assert model.predict([[1.0]])[0] > 90


def test_warm_start_after_save_and_load_keeps_selected_params(rng, tmp_path):
    X, y = make_smooth_dataset(rng, 200)
    model = tc.GradientBoostingRegressor(warm_start=True).fit(X, y)
    model.save(tmp_path / "model")
    iteration_count = model.n_estimators_ + 9
    expected_params = model.params_ | {"n_estimators": iteration_count}
    actual = tc.load(tmp_path / "model").set_params(n_estimators=iteration_count).fit(X, y)
    expected = tc.GradientBoostingRegressor(auto_tune=False, random_state=0, **expected_params).fit(X, y)
    assert actual.params_ == expected_params
    assert hash_model(actual, X) == hash_model(expected, X)


def test_poisson_target_with_single_positive_row_gives_finite_predictions(rng):
    X = rng.normal(size=(60, 2))
    y = np.arange(60) == 17  # A fold that held out this row would have a base score of log(0).
    assert np.isfinite(tc.GradientBoostingRegressor(loss="poisson").fit(X, y).predict(X)).all()


def test_class_with_single_row_gives_finite_decision_function(rng):
    X = rng.normal(size=(60, 2))
    y = (X[:, 0] > 0).astype(int)
    y[17] = 2  # A fold that held out this row would have a base score of log(0).
    assert np.isfinite(tc.GradientBoostingClassifier().fit(X, y).decision_function(X)).all()


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
@pytest.mark.parametrize("sentinel", [-1e30, 9.97e36, -9999])
def test_sentinel_values_in_target_do_not_cause_underfitting(rng, loss, sentinel):
    X, y = make_smooth_dataset(rng, 1000)
    model = tc.GradientBoostingRegressor(loss=loss).fit(X, np.where(np.arange(1000) < 3, sentinel, y))
    assert np.median(abs(model.predict(X) - y)) < 0.25


@pytest.mark.parametrize("seed", range(5))
def test_single_row_with_extreme_weight_does_not_cause_underfitting(seed):
    X, y = make_smooth_dataset(np.random.default_rng(seed), 500)
    weights = np.where(np.arange(500) == 5, 1e6, 1)
    assert tc.GradientBoostingRegressor().fit(X, y, weights).score(X, y) > 0.9


def test_folds_too_small_to_split_fall_back_to_default_schedule():
    # A split needs 40 rows. The dataset has 44, but the training set of a fold has fewer than 40.
    X = np.arange(44)[:, None]
    y = X[:, 0] >= 22
    model = tc.GradientBoostingRegressor(min_samples_leaf=20).fit(X, y)
    assert model.params_["n_estimators"] == 100
    assert model.params_["learning_rate"] == 0.1
    assert model.score(X, y) > 0.99


def test_large_n_estimators_does_not_lower_learning_rate_with_early_stopping(rng):
    model = tc.GradientBoostingRegressor(n_estimators=100_000, early_stopping=True, random_state=0)
    model.fit(*make_smooth_dataset(rng, 500))
    assert model.params_["learning_rate"] >= 0.025
    assert 20 < model.n_estimators_ < 2000


def test_overfitting_schedule_selects_high_regularization_preset(rng):
    model = tc.GradientBoostingRegressor(n_estimators=300, learning_rate=0.2)
    model.fit(*make_smooth_dataset(rng, 2000, noise_scale=1))
    assert model.params_["max_leaf_nodes"] == 16  # The low regularization preset has 63 leaves.
