"""Estimators match columns by name, and neither modify nor needlessly copy their input."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import treecore as tc
from helpers.samples import disable_tuning, hash_model, make_mixed_dataset, make_target, predict_response


@pytest.mark.parametrize(
    "names",
    [["a<b", '"q"', "价格", "", "x\ny"], [4, 2, 0, 1, 3], [("a", 1), ("a", 2), 3.5, "z", True]],
    ids=["special characters", "permuted integers", "mixed types"],
)
def test_predict_matches_columns_by_name(rng, estimator_class, names):
    X, signal, _ = make_mixed_dataset(rng, 200)
    frame = pd.DataFrame(X, columns=pd.Index(names, tupleize_cols=False))
    model = disable_tuning(estimator_class()).fit(frame, make_target(estimator_class, signal))
    assert model.feature_names_in_.tolist() == names
    assert_array_equal(predict_response(model, frame.iloc[:, ::-1].assign(extra="unused")), predict_response(model, X))
    with pytest.raises(ValueError, match="is missing columns"):
        model.predict(frame.iloc[:, 1:])
    with pytest.raises(ValueError, match="has 4 features"):
        model.predict(X[:, 1:])


@pytest.mark.parametrize(
    "estimator_class",
    [
        tc.GradientBoostingClassifier,
        tc.GradientBoostingRegressor,
        tc.GradientBoostingRanker,
        tc.RandomForestClassifier,
        tc.RandomForestRegressor,
    ],
)
def test_warm_start_matches_columns_by_name(rng, estimator_class):
    X = pd.DataFrame({"a": rng.normal(size=200), "b": rng.choice([*"uvw"], 200), "c": rng.integers(0, 4, 200)})
    y = (X["a"] > 0).astype(int) + (X["b"] == "u") + X["c"] % 2
    fit_params = {"qid": np.arange(200) // 10} if estimator_class is tc.GradientBoostingRanker else {}

    def fit_with_warm_start(second_X):
        model = estimator_class(n_estimators=2, warm_start=True, categorical_features=[2], random_state=0)
        return model.fit(X, y, **fit_params).set_params(n_estimators=4).fit(second_X, y, **fit_params)

    model = fit_with_warm_start(X[["c", "a", "b"]])
    assert hash_model(model, X) == hash_model(fit_with_warm_start(X), X)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]


def test_fit_and_score_do_not_modify_input_arrays(rng, estimator_class):
    X, signal, categorical_indices = make_mixed_dataset(rng, 200)
    arrays = [np.asfortranarray(X), make_target(estimator_class, signal), rng.random(len(X))]
    originals = [array.copy() for array in arrays]
    params = {"class_weight": "balanced"} if hasattr(estimator_class, "predict_proba") else {}
    estimator_class(categorical_features=categorical_indices, **params).fit(*arrays).score(*arrays)
    for array, original in zip(arrays, originals, strict=True):
        assert_array_equal(array, original)
        assert array.flags.writeable


@pytest.mark.parametrize("dtype", ["uint8", ">i2", "float16"])
def test_predict_does_not_upcast_entire_input_of_narrow_dtype(rng, regressor_class, dtype):
    X = rng.integers(0, 9, (20_000, 200)).astype(dtype)
    model = disable_tuning(regressor_class(max_depth=2)).fit(X[:200], X[:200, 0])
    tracemalloc.start()
    try:
        model.predict(X)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < X.nbytes / 4
