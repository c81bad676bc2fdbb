"""Conformal prediction intervals have their nominal coverage, after `calibrate` or from out-of-bag predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treecore as tc

MODEL_FACTORIES = {
    "gradient_boosting": lambda: tc.GradientBoostingRegressor(auto_tune=False, n_estimators=20),
    "quantile_boosting": lambda: tc.GradientBoostingRegressor(
        auto_tune=False, loss="quantile", quantile=[0.95, 0.5, 0.05], max_depth=2
    ),
    "forest": lambda: tc.RandomForestRegressor(min_samples_leaf=5, random_state=0),
    "bagging": lambda: tc.BaggingRegressor(random_state=0),
    "voting": lambda: tc.VotingRegressor(estimators=[("tree", tc.CARTRegressor(max_depth=3))]),
    "boosting_tree": lambda: tc.BoostingTreeRegressor(n_estimators=20),
}


def make_model(name):
    return MODEL_FACTORIES[name]()


def make_heteroscedastic_dataset(rng, row_count):
    """Return X and y. The standard deviation of the noise increases with feature 0."""
    X = rng.uniform(0, 1, (row_count, 3))
    return X, np.sin(4 * X[:, 1]) + (0.1 + X[:, 0]) * rng.normal(size=row_count)


def compute_coverage_mask(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_calibrated_intervals_have_nominal_coverage(model_name):
    # The guarantee holds on average over calibration sets, so the coverage is averaged over 20 datasets.
    coverages = {0.9: [], 0.6: []}
    for seed in range(20):
        rng = np.random.default_rng(seed)
        model = make_model(model_name).fit(*make_heteroscedastic_dataset(rng, 500))
        model.calibrate(*make_heteroscedastic_dataset(rng, 1000))
        X, y = make_heteroscedastic_dataset(rng, 1000)
        for nominal_coverage, observed_coverages in coverages.items():
            observed_coverages.append(compute_coverage_mask(model.predict_interval(X, nominal_coverage), y).mean())
    assert 0.89 <= np.mean(coverages[0.9]) <= 0.92
    assert 0.58 <= np.mean(coverages[0.6]) <= 0.62


@pytest.mark.parametrize(
    "params",
    [{}, {"min_samples_leaf": 10}, {"bootstrap": False, "max_samples": 0.5}],
    ids=["default", "large_leaves", "without_replacement"],
)
def test_out_of_bag_intervals_have_nominal_coverage_without_calibration(params):
    coverages = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        forest = tc.RandomForestRegressor(random_state=seed, **params).fit(*make_heteroscedastic_dataset(rng, 1000))
        X, y = make_heteroscedastic_dataset(rng, 1000)
        coverages.append(compute_coverage_mask(forest.predict_interval(X), y).mean())
    assert 0.89 <= np.mean(coverages) <= 0.92


@pytest.mark.parametrize("model_name", ["quantile_boosting", "forest"])
def test_interval_width_increases_with_noise(rng, model_name):
    model = make_model(model_name).fit(*make_heteroscedastic_dataset(rng, 4000))
    model.calibrate(*make_heteroscedastic_dataset(rng, 2000))
    X, y = make_heteroscedastic_dataset(rng, 8000)
    bounds = model.predict_interval(X)
    has_low_noise = X[:, 0] < 0.2
    has_high_noise = X[:, 0] > 0.8
    assert np.diff(bounds[has_high_noise]).mean() > 2.5 * np.diff(bounds[has_low_noise]).mean()
    assert compute_coverage_mask(bounds, y)[has_high_noise].mean() > 0.84


def test_interval_narrower_than_fitted_quantiles_keeps_conditional_coverage(rng):
    model = make_model("quantile_boosting").fit(*make_heteroscedastic_dataset(rng, 8000))
    model.calibrate(*make_heteroscedastic_dataset(rng, 2000))
    X, y = make_heteroscedastic_dataset(rng, 8000)
    is_covered = compute_coverage_mask(model.predict_interval(X, coverage=0.3), y)
    assert_allclose(is_covered[X[:, 0] < 0.3].mean(), 0.3, atol=0.06)
    assert_allclose(is_covered[X[:, 0] > 0.7].mean(), 0.3, atol=0.06)


# With 29 calibration rows, the rank is ceil(coverage * 30).
@pytest.mark.parametrize(("coverage", "rank"), [(0.9, 27), (0.91, 28), (0.5, 15), (0.01, 1), (29 / 30, 29)])
def test_half_width_is_absolute_error_at_conformal_rank(rng, coverage, rank):
    model = make_model("gradient_boosting").fit(*make_heteroscedastic_dataset(rng, 200))
    X, y = make_heteroscedastic_dataset(rng, 29)
    predictions = model.predict(X)
    half_width = np.sort(abs(predictions - y))[rank - 1]
    expected = np.column_stack([predictions - half_width, predictions + half_width])
    assert_allclose(model.calibrate(X, y).predict_interval(X, coverage), expected)


@pytest.mark.parametrize(("coverage", "min_row_count"), [(0.9, 9), (0.95, 19), (0.99, 99), (0.999, 999), (0.85, 6)])
def test_too_few_calibration_rows_raises_with_required_count(rng, coverage, min_row_count):
    model = make_model("gradient_boosting").fit(*make_heteroscedastic_dataset(rng, 200))
    X, y = make_heteroscedastic_dataset(rng, min_row_count)
    assert np.isfinite(model.calibrate(X, y).predict_interval(X, coverage)).all()
    with pytest.raises(ValueError, match=f"coverage={coverage} needs at least {min_row_count} calibration rows"):
        model.calibrate(X[1:], y[1:]).predict_interval(X, coverage)


def test_target_equal_to_bound_is_covered_despite_rounding(rng):
    X = np.zeros((50, 1))
    for target in rng.normal(size=100) * 10.0 ** rng.integers(-3, 3, 100):
        model = tc.BoostingTreeRegressor(n_estimators=1).fit(X, rng.normal(size=50)).calibrate(X, np.full(50, target))
        assert compute_coverage_mask(model.predict_interval(X), target).all()


def test_poisson_intervals_require_offset_and_cover_low_and_high_exposures(rng):
    X = rng.uniform(0, 1, (9000, 1))
    exposure = rng.uniform(0.1, 20, 9000)
    y = rng.poisson(exposure * (1 + 5 * X[:, 0]))
    offset = np.log(exposure)
    train, calibration, test = slice(3000), slice(3000, 6000), slice(6000, None)
    model = tc.GradientBoostingRegressor(auto_tune=False, loss="poisson", max_depth=2)
    model.fit(X[train], y[train], offset=offset[train])
    with pytest.raises(ValueError, match="offset is required because it was passed to fit"):
        model.calibrate(X, y)
    model.calibrate(X[calibration], y[calibration], offset=offset[calibration])
    bounds = model.predict_interval(X, offset=offset)
    assert bounds.min() == 0
    is_covered = compute_coverage_mask(bounds[test], y[test])
    assert 0.85 < is_covered[exposure[test] < 3].mean() < 0.95
    assert 0.85 < is_covered[exposure[test] > 17].mean() < 0.95


@pytest.mark.parametrize("model_name", ["forest", "bagging"])
def test_multi_output_model_calibrates_each_target_separately(rng, model_name):
    X, y = make_heteroscedastic_dataset(rng, 4000)
    y = np.column_stack([y, 100 * y + 7])
    model = make_model(model_name).fit(X[:1000], y[:1000]).calibrate(X[1000:2500], y[1000:2500])
    assert_allclose(
        compute_coverage_mask(model.predict_interval(X[2500:]), y[2500:]).mean(axis=0), [0.9, 0.9], atol=0.03
    )
    with pytest.raises(ValueError, match="but y had 2 in fit"):
        model.calibrate(X, y[:, 0])


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_calibration_is_preserved_by_save_and_load_and_discarded_by_refit(rng, model_name, tmp_path):
    X, y = make_heteroscedastic_dataset(rng, 300)
    model = make_model(model_name).fit(X, y).calibrate(X, y + 100)  # The shift makes the intervals about 200 wide.
    model.save(tmp_path / "model")
    assert_array_equal(tc.load(tmp_path / "model").predict_interval(X), model.predict_interval(X))
    model.fit(X, y)
    if model_name == "forest":  # A forest falls back to its out-of-bag intervals.
        assert np.diff(model.predict_interval(X)).max() < 20
    else:
        with pytest.raises(ValueError, match="Call calibrate"):
            model.predict_interval(X)


def test_out_of_bag_intervals_neither_reference_nor_pickle_training_data(rng):
    X, y = make_heteroscedastic_dataset(rng, 600)
    frame = pd.DataFrame(X).assign(town=rng.choice(["a", "b", None], 600))
    original_frame = frame.copy()
    expected = make_model("forest").fit(frame, y).predict_interval(frame)
    # This forest has not predicted an interval yet when its training data is overwritten.
    forest = make_model("forest").fit(frame, y)
    frame.iloc[:, :3] = 0.0
    y[:] = 0
    pickled = pickle.dumps(forest)
    assert_array_equal(pickle.loads(pickled).predict_interval(original_frame), expected)
    assert original_frame.iloc[0, 0].tobytes() not in pickled


def test_forest_without_out_of_bag_rows_requires_calibration(rng):
    X, y = make_heteroscedastic_dataset(rng, 300)
    forest = tc.RandomForestRegressor(n_estimators=3, bootstrap=False).fit(X, y)
    with pytest.raises(ValueError, match="Call calibrate"):
        forest.predict_interval(X)


def test_warm_started_forest_requires_calibration_only_if_training_rows_change(rng):
    X, y = make_heteroscedastic_dataset(rng, 300)
    forest = tc.RandomForestRegressor(n_estimators=3, warm_start=True).fit(X, y)
    assert forest.set_params(n_estimators=20).fit(X, y).predict_interval(X).shape == (300, 2)
    forest.set_params(n_estimators=21).fit(*make_heteroscedastic_dataset(rng, 300))
    with pytest.raises(ValueError, match="Call calibrate"):
        forest.predict_interval(X)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "high"])
def test_coverage_outside_open_unit_interval_raises(coverage):
    forest = tc.RandomForestRegressor().fit([[1], [2]], [1, 2])
    with pytest.raises(ValueError, match=r"coverage .* above 0 and below 1"):
        forest.predict_interval([[1]], coverage)
