"""Fit y = x * x with regression trees of five depths, and plot them. Usage: python quadratic.py [FILE]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import treecore as tc

DEPTHS = (2, 4, 6, 8, 10)


def main(path: str | Path = "quadratic.png") -> Figure:
    x = np.random.default_rng(0).uniform(-3, 3, (100, 1))
    grid = np.linspace(-3, 3, 1000)[:, None]

    figure = Figure(figsize=(15, 3.4), layout="constrained")
    for index, (depth, axes) in enumerate(zip(DEPTHS, figure.subplots(1, 5, sharey=True), strict=True)):
        tree = tc.CARTRegressor(max_depth=depth).fit(x, x * x)
        axes.scatter(x, x * x, s=12, color="0.7")
        axes.plot(grid[:, 0], tree.predict(grid), color=f"C{index}", label=f"depth {depth}")
        axes.set(title=f"depth {depth}: {tree.get_n_leaves()} leaves", xlabel="x")
    figure.axes[0].set_ylabel("y")
    figure.savefig(path)
    return figure


if __name__ == "__main__":
    main(*sys.argv[1:])
