"""The tests of rules and plots share this dataset."""

import pandas as pd
import pytest

from helpers.samples import discretize, make_mixed_dataset


@pytest.fixture
def dataset(rng):
    """Return a dataframe of numbers, dates and categories with missing values, and a target with three classes."""
    X, signal, _ = make_mixed_dataset(rng, 600, category_counts=(3, 12))
    frame = pd.DataFrame(X, columns=["size", "day", "debt", "kind", "town"])
    frame["day"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(frame["day"], "D")
    for name in ("kind", "town"):
        frame[name] = frame[name].map("L{:.0f}".format, na_action="ignore")
    return frame, discretize(signal, 3)
