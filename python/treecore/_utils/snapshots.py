"""Snapshots, which let a method read one consistent fit while another thread refits the estimator.

`fit` never modifies an estimator's `__dict__` in place: it replaces it atomically. An object that shares the old
`__dict__` therefore keeps the old fit.
"""

import functools
from collections.abc import Callable
from typing import Concatenate


def take_snapshot[Estimator](estimator: Estimator) -> Estimator:
    """Return an object of the same class that shares the current attributes of `estimator`, and ignores later fits."""
    snapshot = object.__new__(type(estimator))
    snapshot.__dict__ = estimator.__dict__
    return snapshot


def use_snapshot[Estimator, **Parameters, Result](
    method: Callable[Concatenate[Estimator, Parameters], Result],
) -> Callable[Concatenate[Estimator, Parameters], Result]:
    """Decorate a method that reads fitted attributes more than once, so that it runs on a snapshot."""

    @functools.wraps(method)
    def call_on_snapshot(estimator: Estimator, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return method(take_snapshot(estimator), *args, **kwargs)

    return call_on_snapshot
