"""Record or compare hashes of fitted models, to show that a refactoring changes no behavior.

    python tests/fingerprints.py --record before.json
    python tests/fingerprints.py --compare before.json [SUBSTRING ...]

Each case fits one estimator, and hashes the saved model, the predictions, the SHAP values and the exports.
"""

import argparse
import hashlib
import json
import pickle
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import treecore as tc
from helpers import samples

PREDICTION_METHODS = ("predict", "predict_proba", "decision_function", "apply", "shap_values")
EXTRA_PARAMS = {
    "GradientBoostingClassifier": [
        {"auto_tune": True, "learning_rate": "auto", "n_estimators": 20},
        {"early_stopping": True, "class_weight": "balanced", "subsample": 0.7},
    ],
    "GradientBoostingRegressor": [
        {"auto_tune": True, "learning_rate": "auto", "n_estimators": 20, "loss": "huber"},
        {"interaction_cst": [[0, 1], [2, 3, 4]], "monotonic_cst": {0: 1}},
    ],
    "GradientBoostingRanker": [{"auto_tune": True, "learning_rate": "auto", "n_estimators": 20}],
    "CARTClassifier": [{"ccp_alpha": "cv"}],
    "CARTRegressor": [{"ccp_alpha": 0.01}],
    "RandomForestClassifier": [{"oob_score": True, "class_weight": "balanced", "max_samples": 0.8}],
    "RandomForestRegressor": [{"oob_score": True, "min_samples_leaf": 3}],
    "BaggingClassifier": [{"oob_score": True}],
}


def make_input(container, rng):
    """Return X in the named container, and a continuous target."""
    X, signal, _ = samples.make_mixed_dataset(rng, 1500)
    if container == "sparse":
        indicators = rng.random((len(X), 30)) < 0.03
        return sparse.csr_array(np.column_stack([np.nan_to_num(X), indicators])), signal + 2 * indicators[:, 0]
    if container == "frame":
        frame = pd.DataFrame(X, columns=[*"abcde"])
        frame["d"] = frame["d"].map("category {:g}".format, na_action="ignore")
        frame["e"] = pd.Categorical(frame["e"], np.arange(9.0)[::-1], ordered=True)
        frame["date"] = np.datetime64("2020-01-01") + rng.integers(0, 99, len(X))
        return frame, signal
    return X.astype(np.float32), signal


def hash_value(value):
    """Return the first 16 hexadecimal digits of the SHA-256 hash of a string, bytes or an array."""
    if isinstance(value, str):
        value = value.encode()
    return hashlib.sha256(value if isinstance(value, bytes) else np.asarray(value).tobytes()).hexdigest()[:16]


def hash_estimator(name, params, container):
    """Fit one estimator, and return a hash of each of its results."""
    rng = np.random.default_rng(0)
    X, signal = make_input(container, rng)
    model = samples.make_small_estimator(name, **params)
    y = signal if name.endswith("Regressor") else samples.discretize(signal, 3)
    weights = rng.uniform(0.5, 2, len(y)) if container == "frame" else None
    model.fit(X, y, sample_weight=weights, **samples.make_query_params(model, len(y)))

    results = {method: getattr(model, method)(X[:200]) for method in PREDICTION_METHODS if hasattr(model, method)}
    results["one row"] = model.predict(X[:1])
    results["unpickled"] = pickle.loads(pickle.dumps(model)).predict(X[:200])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.treecore"
        model.save(path)
        results["file"] = path.read_bytes()
    if hasattr(model, "feature_importances_"):
        tree = getattr(model, "estimators_", [model])[0]
        results |= {"importances": model.feature_importances_, "text": tree.to_text(), "dot": tree.to_dot()}
        results["onnx"] = model.to_onnx().SerializeToString()
        results["sql"] = repr(model.to_sql(dialect="sqlite"))
    if hasattr(model, "predict_quantiles"):
        results["quantiles"] = model.predict_quantiles(X[:50], [0.1, 0.9])
    return {key: hash_value(value) for key, value in results.items()}


def list_cases():
    """Return a dict that maps each case name to a function that computes the hashes of that case."""
    cases = {"kernels": lambda: dict(enumerate(map(hash_value, samples.hash_kernel_fits(n_jobs=2))))}
    for name, container in product(samples.ESTIMATOR_NAMES, ["array", "frame", "sparse"]):
        for params in [{}, *EXTRA_PARAMS.get(name, [])]:
            cases[f"{name} {container} {params}"] = partial(hash_estimator, name, params, container)
    return cases


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--record", type=Path, help="write the hashes to this JSON file")
    mode.add_argument("--compare", type=Path, help="compare the hashes with those in this JSON file")
    parser.add_argument("substrings", nargs="*", default=[""], help="run only cases whose name contains one of these")
    arguments = parser.parse_args()

    actual = {
        f"{case}: {key}": value
        for case, compute_hashes in list_cases().items()
        if any(substring in case for substring in arguments.substrings)
        for key, value in compute_hashes().items()
    }
    if arguments.record:
        arguments.record.write_text(json.dumps(actual, indent=0))
        return 0
    expected = json.loads(arguments.compare.read_text())
    is_full_run = arguments.substrings == [""]
    compared_keys = actual.keys() | expected.keys() if is_full_run else actual.keys()
    changed_keys = sorted(key for key in compared_keys if actual.get(key) != expected.get(key))
    summary = f"{len(changed_keys)} of {len(compared_keys)} fingerprints differ ({tc.instruction_set})."
    print(*changed_keys, summary, sep="\n")
    return 1 if changed_keys or not compared_keys else 0


if __name__ == "__main__":
    sys.exit(main())
