"""KeyboardInterrupt always propagates to the caller.

Python runs signal handlers on entry to a function. If C code called that function, it can discard the exception.
"""

import contextlib
import inspect
import sys

import numpy as np
import pandas as pd
import pytest

import treecore as tc
from helpers.samples import make_mixed_dataset, make_query_params


def find_suppressed_interrupts(function):
    """Return the call sites in `function` that suppress KeyboardInterrupt. Each run interrupts one new site."""
    visited_sites = set()
    suppressed_sites = []

    def interrupt_unvisited_site(frame, event, _):
        caller = frame.f_back
        site = (frame.f_code, caller.f_code, caller.f_lasti)
        # Closing a generator also emits a "call" event, but runs no signal handlers.
        if event == "call" and site not in visited_sites and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            visited_sites.add(site)
            suppressed_sites.append(f"{frame.f_code.co_qualname} from {caller.f_code.co_qualname}")
            raise KeyboardInterrupt

    function()  # The first call runs lazy imports and fills caches.
    while True:
        visited_count = len(visited_sites)
        try:
            sys.setprofile(interrupt_unvisited_site)
            function()
        except KeyboardInterrupt:
            suppressed_sites.pop()  # The interrupt propagated from this site.
        finally:
            sys.setprofile(None)
        if len(visited_sites) == visited_count:
            assert visited_count > 1, "No call inside the function was interrupted."
            return suppressed_sites


def test_find_suppressed_interrupts_detects_suppressed_interrupt():
    def suppress_interrupt():
        with contextlib.suppress(KeyboardInterrupt):
            np.ptp([1, 2])

    assert any(site.startswith("ptp from") for site in find_suppressed_interrupts(suppress_interrupt))


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_fit_and_predict_propagate_keyboard_interrupt(rng, make_estimator, container):
    X, signal, categorical_indices = make_mixed_dataset(rng, 80)
    X = container(X)
    y = (signal > np.median(signal)).astype(int)
    model = make_estimator(n_estimators=2, n_jobs=1, categorical_features=categorical_indices)
    fit_params = make_query_params(model, len(X))
    assert find_suppressed_interrupts(lambda: model.fit(X, y, **fit_params).predict(X)) == []


@pytest.mark.parametrize("estimator_class", [tc.CARTClassifier, tc.C45Classifier])
def test_prune_shap_and_export_propagate_keyboard_interrupt(rng, estimator_class):
    X, signal, categorical_indices = make_mixed_dataset(rng, 80, missing_fraction=0)
    y = signal > np.median(signal)
    model = estimator_class(max_depth=3, n_jobs=1, categorical_features=categorical_indices).fit(X, y)

    def prune_explain_and_export():
        pruned = model.prune(X, y)
        return pruned.shap_values(X), pruned.to_text(), pruned.to_sql(dialect="sqlite")

    assert find_suppressed_interrupts(prune_explain_and_export) == []
