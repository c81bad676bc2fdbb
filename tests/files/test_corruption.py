"""A truncated, corrupt or crafted model file is rejected with a ValueError, and never crashes or hangs the process.

To run the mutation fuzzer with another seed, run `python -m files.test_corruption PATH SEED TRIAL_COUNT` in the tests
directory. PATH is overwritten with each mutated file.
"""

import copy
import json
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
import warnings
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.saved_models import (
    DIGEST_LENGTH,
    MODEL_NAMES,
    VALUE_PAIRS,
    build_archive,
    get_last_tree,
    make_dataset,
    make_fitted_model,
    parse_archive,
    update_checksum,
)
from treecore._core.forest.packed_tree import LEAF_DTYPE, SPLIT_DTYPE
from treecore._core.tree.builder import NODE_DTYPE
from treecore._serialization.archive import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent
# All other arrays of a model file are int32.
ARRAY_DTYPES = {"nodes": NODE_DTYPE, "splits": SPLIT_DTYPE, "leaves": LEAF_DTYPE, "values": "f8", "data": "i8"}
# The fuzzer substitutes these values into the JSON document.
JSON_FUZZ_VALUES = [
    *[None, True, -1, 0, 1, 2, 3, 2**31, 10**12, 2**64, 0.5, 1e308],
    *["", "number", "date", "gini", [], {}, [0, 1]],
    *[{"float": ["nan"]}, {"range": [0, 10**12, 1]}, {"pickled": 0}, {"array": ["<f8", [10**12], 0]}],
    *MODEL_NAMES,
]


def read_fixture(name):
    return (FIXTURE_DIRECTORY / "format_1" / f"{name}.treecore").read_bytes()


def get_array_view(buffers, name):
    """Return a writable view of the ZIP member `name`.bin."""
    dtype = np.dtype(ARRAY_DTYPES.get(name, "i4"))
    buffer = buffers[f"{name}.bin"]
    return np.frombuffer(buffer, dtype, len(buffer) // dtype.itemsize)


def assert_load_raises(path, message=""):
    with pytest.raises(ValueError, match=f"Cannot load .*model.treecore.*{message}"):
        tc.load(path)


def assert_content_is_rejected(path, content, message):
    path.write_bytes(content)
    assert_load_raises(path, message)


@pytest.fixture
def valid_content():
    return read_fixture("CARTClassifier")


def test_file_truncated_to_any_length_is_rejected(valid_content, model_path):
    model_path.write_bytes(valid_content)
    for length in reversed(range(len(valid_content))):
        os.truncate(model_path, length)
        assert_load_raises(model_path, "truncated")


def test_file_with_bit_flip_in_any_byte_is_rejected(valid_content, model_path):
    with open(model_path, "wb", buffering=0) as stream:
        for offset in range(len(valid_content)):
            content = bytearray(valid_content)
            content[offset] ^= 1
            stream.seek(0)
            stream.write(content)
            assert_load_raises(model_path)


# Each entry is a function that derives an invalid file from a valid one, and the expected error message.
INVALID_ARCHIVES = {
    "pickle": (lambda content: pickle.dumps(tc.CARTClassifier()), "use pickle.load"),
    "trailing data": (lambda content: content + b"\n", "has trailing data"),
    "leading data": (lambda content: bytes(10_000) + content, "do not sum to"),
    "compressed": (
        lambda content: build_archive(*parse_archive(content), compression=zipfile.ZIP_DEFLATED),
        "compressed",
    ),
    "future format": (
        lambda content: build_archive(*parse_archive(content), version=FORMAT_VERSION + 1),
        f"format {FORMAT_VERSION + 1}.*Upgrade treecore",
    ),
    "deeply nested JSON": (lambda content: build_archive('["\\\\", "]]",' * 100_000, {}), "nested too deeply"),
}


@pytest.mark.parametrize(("make_invalid_content", "message"), INVALID_ARCHIVES.values(), ids=INVALID_ARCHIVES)
def test_invalid_archive_is_rejected(make_invalid_content, message, valid_content, model_path):
    assert_content_is_rejected(model_path, make_invalid_content(valid_content), message)


@pytest.fixture
def get_peak_bytes():
    """Trace allocations during the test, and provide a function that returns their peak size."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_oversized_zip_member_is_rejected_before_allocation(valid_content, model_path, get_peak_bytes):
    content = bytearray(valid_content)
    # Bytes 20 to 28 of a central directory header are the compressed size and the uncompressed size.
    header_offset = content.index(b"PK\1\2")
    content[header_offset + 20 : header_offset + 28] = (2**31).to_bytes(4, "little") * 2
    assert_content_is_rejected(model_path, update_checksum(content), "do not sum to")
    assert get_peak_bytes() < 2**24


def test_large_file_of_other_type_is_rejected_without_being_read_into_memory(model_path, get_peak_bytes):
    with open(model_path, "wb") as stream:
        stream.truncate(2**28)
    with pytest.raises(ValueError, match="has a different format"):
        tc.load(model_path)
    assert get_peak_bytes() < 2**24


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        (b"green", b"GREEN", "checksum"),
        (b"treecore format %d" % FORMAT_VERSION, b"treecore format 7", "format 7.*Upgrade"),
    ],
    ids=["checksum", "format version"],
)
def test_unpickling_verifies_checksum_and_format_version(original, replacement, message):
    content = pickle.dumps(make_fitted_model("CARTClassifier"))
    with pytest.raises(ValueError, match=f"pickled model.*{message}"):
        pickle.loads(content.replace(original, replacement))


@pytest.mark.parametrize(
    ("model_name", "array_name", "field_name", "index", "value", "message"),
    [
        ("CARTRegressor", "nodes", "first_child", 0, 0, "a cycle"),
        ("CARTRegressor", "nodes", "feature", 0, 4, "index out of range"),
        ("CARTRegressor", "nodes", "kind", 0, 0, "unreachable nodes"),
        ("CARTRegressor", "nodes", "threshold", 0, np.nan, "threshold is NaN"),
        ("CARTRegressor", "nodes", "feature", 0, 1, "does not match the type of its feature"),
        ("CARTRegressor", "nodes", "feature", -1, 9, "leaf has a split feature"),
        ("CARTRegressor", "nodes", "n_values", 0, 0, "has no values"),
        ("CARTRegressor", "values", None, 0, np.inf, "not finite"),
        ("ID3Classifier", "nodes", "weight", 0, 0, "fractional routing has zero weight"),
        ("ID3Classifier", "levels", None, -1, 4, "categories are unknown"),
        ("ID3Classifier", "outputs", None, 1, 0, "outputs are unknown or unsorted"),
        ("ID3Classifier", "values", None, 0, 2, "probability is out of range"),
        ("RandomForestRegressor", "splits", "node", 1, 0, "duplicate node"),
        ("RandomForestRegressor", "splits", "node", 0, 1, "after its children"),
        ("RandomForestRegressor", "splits", "feature", 0, -1, "unknown feature"),
        ("RandomForestRegressor", "splits", "gap_branch", 0, 2, "gap_branch is out of range"),
        ("RandomForestRegressor", "leaves", "n_values", 0, 2, "n_values does not match"),
        ("RandomForestRegressor", "leaves", "weight", 0, 0, "weight is out of range"),
        ("RandomForestRegressor", "trees", None, 0, 9, "unknown criterion"),
        ("RandomForestRegressor", "trees", None, 2, 2**30, "do not sum to"),
        ("GradientBoostingClassifier", "outputs", None, 0, 1, "wrong output"),
    ],
)
def test_invalid_tree_array_is_rejected(model_name, array_name, field_name, index, value, message, model_path):
    document, buffers = parse_archive(read_fixture(model_name))
    array = get_array_view(buffers, array_name)
    if field_name is not None:
        array = array[field_name]
    array[index] = value
    assert_content_is_rejected(model_path, build_archive(document, buffers), message)


@pytest.mark.parametrize(
    ("model_name", "json_path", "value", "message"),
    [
        ("CARTClassifier", "estimator", "Tree", "estimator 'Tree'.*Upgrade"),
        ("CARTClassifier", "parameters/fit", 1, "parameter 'fit'.*Upgrade"),
        ("CARTClassifier", "attributes/predict", 1, "attribute 'predict'"),
        ("CARTClassifier", "others", {"pickled": 0}, "stored only in a pickle"),
        ("CARTClassifier", "parameters/max_depth", {"array": ["|O", [1], 0]}, "unknown dtype"),
        ("CARTClassifier", "parameters/max_depth", {"array": ["<f8", [10**12], 0]}, "exceeds data.bin"),
        ("CARTClassifier", "attributes/classes_", {"items": ["object", [2], ["a", "b"]]}, "start has .* length 2"),
        ("CARTClassifier", "fit/tie_order", {"array": ["<i8", [3], 0]}, "not a permutation"),
        ("CARTClassifier", "fit/schema/features/1/levels/0", "red", "duplicate or missing categories"),
        ("CARTClassifier", "fit/trees", [0, 10**12], "tree index is out of range"),
        ("CARTRegressor", "attributes/n_outputs_", 10**12, "start has .* length 1000000000000"),
        ("CARTRegressor", "fit/schema/names", ["size"], "names does not match"),
        ("AdaBoostClassifier", "fit/trees", [0, 2], "votes has .* length 2"),
        ("BaggingRegressor", "fit/members/1/estimator/fit/trees", [0, 1], "the same tree"),
        ("VotingRegressor", "attributes/n_outputs_", 10**12, r"n_outputs_ of members\[0\] is 1, but"),
        ("VotingClassifier", "fit/reject_label", {"range": [0, 10**12, 1]}, "reject_label is range.* a scalar"),
        ("RandomForestRegressor", "fit/samples/0/n_draws", 10**12, "sampling parameters are out of range"),
        ("GradientBoostingRanker", "fit/train_losses", [0.5], r"train_losses is \[0.5\], but must be"),
    ],
)
def test_invalid_json_value_is_rejected(model_name, json_path, value, message, model_path):
    document, buffers = parse_archive(read_fixture(model_name))
    *parent_keys, last_key = (int(key) if key.isdigit() else key for key in json_path.split("/"))
    container = document
    for key in parent_keys:
        container = container[key]
    container[last_key] = value
    assert_content_is_rejected(model_path, build_archive(document, buffers), message)


def test_random_state_with_out_of_range_position_is_rejected(model_path):
    tc.CARTRegressor(random_state=np.random.RandomState(0)).save(model_path)
    document, buffers = parse_archive(model_path.read_bytes())
    # A dict is stored as a list of keys and a list of values. This path leads to get_state()["state"].
    keys, values = document["parameters"]["random_state"]["random_state"][0]["dict"][1][1]["dict"]
    values[keys.index("pos")] = 10**8
    assert_content_is_rejected(
        model_path, build_archive(document, buffers), "pos in a random generator's state is 10+,"
    )


def iterate_json_items(container):
    """Yield (container, key) for every nested value. Parameters are skipped, because only fit validates them."""
    keys = container if isinstance(container, dict) else range(len(container))
    for key in keys:
        yield container, key
        if isinstance(container[key], dict | list) and key != "parameters":
            yield from iterate_json_items(container[key])


def mutate_document(document, rng):
    (container, key), (source_container, source_key) = rng.choices([*iterate_json_items(document)], k=2)
    match rng.randrange(4):
        case 0:
            del container[key]
        case 1:
            container[key] = copy.deepcopy(source_container[source_key])
        case 2 if type(container[key]) is int:
            container[key] += rng.choice([-8, -1, 1, 8])
        case _:
            container[key] = copy.deepcopy(rng.choice(JSON_FUZZ_VALUES))


def mutate_array(buffers, rng):
    array = get_array_view(buffers, rng.choice([*buffers]).removesuffix(".bin"))
    if array.dtype.names:
        array = array[rng.choice(array.dtype.names)]
    extreme_values = [np.nan, np.inf, -np.inf, 1e308, 5e-324] if array.dtype.kind == "f" else [2**31 - 1, -(2**31), 127]
    value = rng.choice([*extreme_values, -2, -1, 0, 1, 2, 3, *rng.choices(array.tolist(), k=4)])
    array[rng.randrange(len(array))] = np.array(value).astype(array.dtype)


def mutate_file(content, rng):
    """Return a mutated model file with a correct checksum, so that the mutation reaches the later checks."""
    if rng.random() < 0.1:
        # The ZIP central directory is at the end of the file, before the digest.
        content = bytearray(content)
        content[-rng.randrange(DIGEST_LENGTH + 1, 600)] = rng.choice([0, 1, 8, 128, 255])
        return update_checksum(content)
    document, buffers = parse_archive(content)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        if rng.random() < 0.5:
            mutate_document(document, rng)
        else:
            mutate_array(buffers, rng)
    return build_archive(document, buffers)


def make_corrupt_model(field_name, invalid_index):
    """Return a tree whose root was given an out-of-range index in memory, which bypasses the loader's validation."""
    model = make_fitted_model("CARTRegressor")
    model.tree_.nodes[field_name][0] = invalid_index
    return model


@cache
def get_kernel_error_prefix():
    """Return the text before the colon in the error that the kernels raise for a corrupt tree."""
    X, _ = make_dataset()
    model = make_corrupt_model("feature", 99)
    with pytest.raises(ValueError) as error_info:
        model.predict(X)
    prefix, _, _ = str(error_info.value).partition(":")
    return prefix


def assert_kernels_accept_trees(model, X):
    """Call every method that reads the trees, and fail if a kernel detects a corrupt tree that the loader accepted.

    Any other ValueError is allowed, because a mutated schema may no longer match X.
    """
    method_names = ("predict", "predict_proba", "decision_function", "predict_interval")
    functions = [getattr(model, name) for name in method_names if hasattr(model, name)]
    if hasattr(model, "staged_predict"):
        functions.append(lambda X: [*model.staged_predict(X)])
    if hasattr(model, "feature_importances_"):
        tree = get_last_tree(model)
        functions += [model.apply, lambda X: tree.to_rules()]
        if hasattr(tree, "prune"):
            functions += [tree.decision_path, lambda X: tree.prune(X, tree.predict(X)[::-1]).get_n_leaves()]
    for function in functions:
        try:
            function(X)
        except ValueError as error:
            assert get_kernel_error_prefix() not in str(error), f"A corrupt tree reached a kernel: {error}"


def test_fuzzer_detects_corrupt_tree_that_reaches_kernel():
    # The corruption differs from that in get_kernel_error_prefix, so this fails if the prefix is specific to one field.
    model = make_corrupt_model("first_child", 10**6)
    X, _ = make_dataset()
    with pytest.raises(AssertionError, match="A corrupt tree reached a kernel"):
        assert_kernels_accept_trees(model, X)


def run_fuzzer(path, seed, trial_count):
    """Load mutated fixtures from `path`, and return the numbers of accepted and rejected files."""
    X, _ = make_dataset()
    counts = {"accepted": 0, "rejected": 0}
    warnings.simplefilter("ignore", RuntimeWarning)  # Sums of mutated values may overflow.
    for trial in range(trial_count):
        print(f"trial {trial}", flush=True)
        content = read_fixture(MODEL_NAMES[trial % len(MODEL_NAMES)])
        path.write_bytes(mutate_file(content, random.Random(f"{seed} {trial}")))
        try:
            model = tc.load(path)
        except ValueError as error:
            assert str(error).startswith("Cannot load")
            counts["rejected"] += 1
        else:
            assert_kernels_accept_trees(model, X)
            counts["accepted"] += 1
    return counts


def test_mutated_model_file_never_crashes_or_hangs(model_path):
    # In a subprocess, a segmentation fault or an infinite loop becomes an ordinary test failure.
    command = [sys.executable, "-m", "files.test_corruption", model_path, "0", "3000"]
    process = subprocess.run(command, cwd=FIXTURE_DIRECTORY.parent, capture_output=True, text=True, timeout=300)
    last_line = process.stdout.rstrip().rpartition("\n")[2]
    assert process.returncode == 0, f"{last_line}: {process.stderr}"
    counts = json.loads(last_line)
    assert counts["accepted"] > 300
    assert counts["rejected"] > 1500


def test_mutated_parameter_of_any_type_loads_or_raises_value_error(model_path):
    generators = [np.random.RandomState(0), np.random.Generator(np.random.Philox(0))]
    rng = random.Random(0)
    counts = {"accepted": 0, "rejected": 0}
    for value in [*VALUE_PAIRS, *generators, pd.Series([1], ["a"]), range(3)]:
        tc.CARTClassifier(class_weight=value).save(model_path)
        content = model_path.read_bytes()
        for _ in range(30):
            document, buffers = parse_archive(content)
            mutate_document(document["parameters"]["class_weight"], rng)
            model_path.write_bytes(build_archive(document, buffers))
            try:
                tc.load(model_path)
            except ValueError:
                counts["rejected"] += 1
            else:
                counts["accepted"] += 1
    assert counts["accepted"] > 100
    assert counts["rejected"] > 300


if __name__ == "__main__":
    print(json.dumps(run_fuzzer(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))))
