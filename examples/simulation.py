"""Fit a model of a room's temperature, and then simulate a year by calling the model from compiled loops.

It needs Numba, Cython and setuptools. Build the Cython version first, in this directory:

    CPATH=$(python -c "import treecore; print(treecore.get_include())") cythonize -i cython_simulation.pyx
    python simulation.py
"""

import numba
import numpy as np

import treecore as tc

OUTSIDE_TEMPERATURES = 8 - 10 * np.cos(np.linspace(0, 2 * np.pi, 24 * 365))  # The values are hourly, for one year.


def fit_temperature_model():
    """Fit a model of the hourly temperature change to synthetic sensor readings."""
    rng = np.random.default_rng(0)
    inside = rng.uniform(-10, 45, 20_000)
    outside = rng.uniform(-5, 20, 20_000)
    power = rng.integers(0, 3, 20_000)
    readings = {"inside": inside, "outside": outside, "heater": np.array(["off", "low", "high"])[power]}
    return tc.GradientBoostingRegressor().fit(readings, 0.1 * (outside - inside) + power + rng.normal(0, 0.1, 20_000))


@numba.njit(nogil=True)
def simulate_with_numba(predict, model, outside, heater, inside):
    """Return the inside temperature at each hour. `predict` and `model` are `native.function` and `native.address`."""
    row = np.empty(3)
    change = np.empty(1)
    history = np.empty(len(outside))
    for hour in range(len(outside)):
        row[0], row[1], row[2] = inside, outside[hour], heater
        predict(model, row.ctypes, 1, change.ctypes)
        inside += change[0]
        history[hour] = inside
    return history


def main():
    from cython_simulation import simulate as simulate_with_cython

    native = fit_temperature_model().native()
    for code, category in enumerate(native.levels["heater"]):
        cython_history = simulate_with_cython(native, OUTSIDE_TEMPERATURES, code, 15.0)
        numba_history = simulate_with_numba(native.function, native.address, OUTSIDE_TEMPERATURES, code, 15.0)
        print(f"heater {category}: {cython_history.mean():.1f} degrees in Cython, {numba_history.mean():.1f} in Numba")


if __name__ == "__main__":
    main()
