"""A custom boosting algorithm, built on treecore.kernels. Usage: python custom_boosting.py

It is Newton boosting with rules in place of trees: each iteration adds the root-to-leaf path that decreases the loss
most. The model is a short, readable list of rules.
"""

from dataclasses import dataclass

import numpy as np

from treecore import kernels

L2_REGULARIZATION = 1.0


@dataclass
class Rule:
    conditions: list[tuple[kernels.Split, bool]]  # A condition is (split, takes_left).
    value: float

    def match_rows(self, bins):
        masks = [split.goes_left(bins) == takes_left for split, takes_left in self.conditions]
        return np.all([np.ones(len(bins), bool), *masks], axis=0)


def compute_score(histogram):
    """Return twice the decrease in loss from one Newton step on all rows in `histogram`."""
    gradient_sum, hessian_sum, _ = histogram[0].sum(axis=0)
    return gradient_sum**2 / (hessian_sum + L2_REGULARIZATION)


def grow_rule(bins, gradients, hessians, max_conditions, learning_rate):
    rows = np.arange(len(bins))
    conditions = []
    histogram = kernels.gradient_histogram(bins, gradients, hessians)
    while len(conditions) < max_conditions:
        split = kernels.best_split(histogram, "squared_error", min_samples_leaf=20, l2_regularization=L2_REGULARIZATION)
        if split is None:
            break
        goes_left = split.goes_left(bins, rows)
        left_histogram = kernels.gradient_histogram(bins, gradients, hessians, rows=rows[goes_left])
        right_histogram = kernels.subtract_histogram(histogram, left_histogram)
        if max(compute_score(left_histogram), compute_score(right_histogram)) <= compute_score(histogram):
            break
        takes_left = bool(compute_score(left_histogram) > compute_score(right_histogram))
        conditions.append((split, takes_left))
        histogram = left_histogram if takes_left else right_histogram
        rows = rows[goes_left == takes_left]
    gradient_sum, hessian_sum, _ = histogram[0].sum(axis=0)
    return Rule(conditions, -learning_rate * gradient_sum / (hessian_sum + L2_REGULARIZATION)), rows


class RuleBooster:
    """A binary classifier for the labels 0 and 1."""

    def fit(self, X, y, rule_count=60, max_conditions=3, learning_rate=0.5):
        self.edges = kernels.find_edges(X)
        self.rules = []
        bins = kernels.bin_values(X, self.edges)
        raw = np.zeros(len(y))
        derivatives = np.empty(len(y)), np.empty(len(y))
        for _ in range(rule_count):
            kernels.compute_gradients(y, raw, "log_loss", out=derivatives)
            rule, rows = grow_rule(bins, *derivatives, max_conditions, learning_rate)
            kernels.add_step(raw, rows, rule.value, out=raw)
            self.rules.append(rule)
        return self

    def predict(self, X):
        bins = kernels.bin_values(X, self.edges)
        return (sum(rule.value * rule.match_rows(bins) for rule in self.rules) > 0).astype(int)

    def format_rule(self, rule):
        conditions = [
            f"x{split.feature} {'<=' if takes_left else '>'} {self.edges[split.feature, split.bin]:.2f}"
            for split, takes_left in rule.conditions
        ]
        return f"{rule.value:+.2f} if {' and '.join(conditions) or 'True'}"


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 6))
    y = ((X[:, 0] > 0.5) & (X[:, 1] < 0) | (X[:, 2] + X[:, 3] > 1)).astype(float)
    X[rng.random(X.shape) < 0.02] = np.nan
    model = RuleBooster().fit(X[:15_000], y[:15_000])
    accuracy = np.mean(model.predict(X[15_000:]) == y[15_000:])
    print(*map(model.format_rule, model.rules[:5]), f"test accuracy: {accuracy:.3f}", sep="\n")
    return accuracy


if __name__ == "__main__":
    main()
