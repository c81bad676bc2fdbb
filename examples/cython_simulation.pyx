"""A simulation that calls a fitted model at every time step, without the GIL. simulation.py runs it."""

import numpy as np

from treecore.cython_api cimport Model, model_of, predict


def simulate(native, const double[::1] outside not None, double heater, double inside):
    """Return the inside temperature at each hour. The model predicts its change from (inside, outside, heater)."""
    cdef const Model* model = model_of(native)
    if (model.n_features, model.n_outputs) != (3, 1):
        raise ValueError("native must be a model with three features and one target.")
    cdef double[::1] history = np.empty(outside.shape[0])
    cdef double[3] row
    cdef double change
    cdef Py_ssize_t hour
    with nogil:
        for hour in range(outside.shape[0]):
            row[0], row[1], row[2] = inside, outside[hour], heater
            predict(model, row, 1, &change)
            inside += change
            history[hour] = inside
    return history.base
