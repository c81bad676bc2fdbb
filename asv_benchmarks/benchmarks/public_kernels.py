"""Each function of treecore.kernels, compared with a NumPy implementation."""

import numpy as np

from treecore import kernels

from .datasets import make_dataset


class _PublicKernelBenchmark:
    params = ([1_000, 500_000],)
    param_names = ("rows",)

    def setup(self, row_count: int) -> None:
        self.X, self.y = make_dataset(row_count, 28)
        self.x = self.X[:, 0].astype(float)
        self.class_codes = (self.y > 0).astype(np.intp)
        self.labels = self.class_codes.astype(float)
        self.raw = self.y / 2
        self.edges = kernels.find_edges(self.X)
        self.bins = kernels.bin_values(self.X, self.edges)
        self.rows = np.flatnonzero(self.x > 0.67)  # This selects a quarter of the rows.
        self.gradients, self.hessians = kernels.compute_gradients(self.labels, self.raw, "log_loss")
        self.histogram = kernels.gradient_histogram(self.bins, self.gradients, self.hessians)
        self.child_histogram = kernels.gradient_histogram(self.bins, self.gradients, self.hessians, rows=self.rows)
        self.class_histogram = kernels.class_histogram(self.bins, self.class_codes, 2)
        self.out = np.empty_like(self.histogram)


class PublicKernels(_PublicKernelBenchmark):
    def time_scan_thresholds(self, row_count: int) -> None:
        kernels.scan_thresholds(self.x, self.y, "squared_error")

    def time_find_edges(self, row_count: int) -> None:
        kernels.find_edges(self.X)

    def time_bin_values(self, row_count: int) -> None:
        kernels.bin_values(self.X, self.edges)

    def time_gradient_histogram(self, row_count: int) -> None:
        kernels.gradient_histogram(self.bins, self.gradients, self.hessians, out=self.out)

    def time_gradient_histogram_of_rows(self, row_count: int) -> None:
        kernels.gradient_histogram(self.bins, self.gradients, self.hessians, rows=self.rows, out=self.out)

    def time_class_histogram(self, row_count: int) -> None:
        kernels.class_histogram(self.bins, self.class_codes, 2, out=self.out)

    def time_subtract_histogram(self, row_count: int) -> None:
        kernels.subtract_histogram(self.histogram, self.child_histogram, out=self.out)

    def time_split_by_squared_error(self, row_count: int) -> None:
        kernels.best_split(self.histogram, "squared_error")

    def time_split_by_gini(self, row_count: int) -> None:
        kernels.best_split(self.class_histogram, "gini")

    def time_split_by_entropy(self, row_count: int) -> None:
        kernels.best_split(self.class_histogram, "entropy")

    def time_compute_gradients(self, row_count: int) -> None:
        kernels.compute_gradients(self.labels, self.raw, "log_loss", out=(self.gradients, self.hessians))

    def time_add_step(self, row_count: int) -> None:
        kernels.add_step(self.raw, self.rows, 1e-9, out=self.raw)


class NumPyBaseline(_PublicKernelBenchmark):
    """These implementations omit input validation, missing values and tie-breaking."""

    def time_scan_thresholds(self, row_count: int) -> None:
        order = np.argsort(self.x)
        left_counts = np.arange(1, row_count)
        left_sums = np.cumsum(self.y[order] - self.y.mean())[:-1]
        np.argmax(left_sums**2 / (left_counts * (row_count - left_counts)) * (np.diff(self.x[order]) > 0))

    def time_find_edges(self, row_count: int) -> None:
        np.quantile(self.X[:: max(1, row_count // 2**17)], np.arange(1, 255) / 255, axis=0)

    def time_bin_values(self, row_count: int) -> None:
        for edges, x in zip(self.edges, self.X.T, strict=True):
            np.searchsorted(edges, x).astype(np.uint8)

    def time_gradient_histogram(self, row_count: int) -> None:
        self._build_histogram(self.bins, self.gradients, self.hessians)

    def time_gradient_histogram_of_rows(self, row_count: int) -> None:
        self._build_histogram(self.bins[self.rows], self.gradients[self.rows], self.hessians[self.rows])

    def time_class_histogram(self, row_count: int) -> None:
        for column in self.bins.T:
            np.bincount(256 * self.class_codes + column, minlength=512)

    def time_subtract_histogram(self, row_count: int) -> None:
        np.subtract(self.histogram, self.child_histogram, out=self.out)

    def time_split_by_squared_error(self, row_count: int) -> None:
        self._find_split(self.histogram, lambda sums: sums[0] ** 2 / sums[1])

    def time_split_by_gini(self, row_count: int) -> None:
        self._find_split(self.class_histogram, lambda sums: (sums[0] ** 2 + sums[1] ** 2) / (sums[0] + sums[1]))

    def time_split_by_entropy(self, row_count: int) -> None:
        self._find_split(
            self.class_histogram,
            lambda sums: sum(class_weight * np.log2(class_weight / sums[2] + 1e-300) for class_weight in sums[:2]),
        )

    def time_compute_gradients(self, row_count: int) -> None:
        probabilities = 1 / (1 + np.exp(-self.raw))
        np.subtract(probabilities, self.labels, out=self.gradients)
        np.multiply(probabilities, 1 - probabilities, out=self.hessians)

    def time_add_step(self, row_count: int) -> None:
        self.raw[self.rows] += 1e-9

    def _build_histogram(self, bins, gradients, hessians) -> None:
        for feature, column in enumerate(bins.T):
            column = column.astype(np.intp)
            for index, weights in enumerate((gradients, hessians, None)):
                self.out[feature, :, index] = np.bincount(column, weights, 256)

    def _find_split(self, histogram, compute_score) -> None:
        left_sums = np.cumsum(histogram.transpose(2, 0, 1), axis=2)
        with np.errstate(all="ignore"):
            np.nanargmax(compute_score(left_sums) + compute_score(left_sums[:, :, -1:] - left_sums))
