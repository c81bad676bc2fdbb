"""The private kernels that a fit calls, each timed separately."""

import math

import numpy as np

from treecore._core.data.bin_edges import find_bin_edges
from treecore._core.data.binned_matrix import BinnedMatrix
from treecore._core.data.duplicate_rows import hash_rows, sum_log_frequencies
from treecore._core.data.feature_matrix import FeatureMatrix
from treecore._core.data.rank_matrix import RankMatrix
from treecore._core.data.sorting import presort_features
from treecore._core.histogram.histogram_grower import HistogramGrower
from treecore._core.loss.gradients import compute_loss_and_gradients
from treecore._core.loss.log_link_totals import PendingUpdates

from .datasets import make_dataset


class _KernelBenchmark:
    params = ([10_000, 500_000], [1, 2])
    param_names = ("rows", "threads")

    def setup(self, row_count: int, thread_count: int) -> None:
        self.X, self.y = make_dataset(row_count, 28)
        self.matrix = FeatureMatrix([self.X])
        self.edges = find_bin_edges(self.matrix, None, 255, thread_count)
        self.raw, self.gradients, self.hessians = np.zeros((3, 1, row_count))
        self.class_codes = (self.y > 0).astype(np.int32)


class Preprocessing(_KernelBenchmark):
    def time_presort_features(self, row_count: int, thread_count: int) -> None:
        presort_features(self.matrix, thread_count)

    def time_rank_matrix(self, row_count: int, thread_count: int) -> None:
        RankMatrix(self.matrix, thread_count)

    def time_find_bin_edges(self, row_count: int, thread_count: int) -> None:
        find_bin_edges(self.matrix, None, 255, thread_count)

    def time_binned_matrix(self, row_count: int, thread_count: int) -> None:
        BinnedMatrix(self.matrix, self.edges, 1, thread_count)

    def time_hash_rows(self, row_count: int, thread_count: int) -> None:
        hash_rows(self.matrix, thread_count)

    def time_sum_log_frequencies(self, row_count: int, thread_count: int) -> None:
        sum_log_frequencies(self.matrix)


class BoostingIteration(_KernelBenchmark):
    def setup(self, row_count: int, thread_count: int) -> None:
        super().setup(row_count, thread_count)
        grower_params = {"max_leaf_nodes": 63, "max_depth": 63, "min_samples_leaf": 20, "max_features": 28}
        grower_params |= {
            "max_features_per_path": 28,
            "max_thresholds": 0,
            "trusted_levels": 32,
            "category_weight": row_count,
        }
        grower_params |= {"subsample": 1, "learning_rate": 0, "min_split_gain": 0, "histogram_memory": 1 << 29}
        grower_params["penalties"] = {"l1": 0, "l2": 1, "max_step": math.inf}
        binned = BinnedMatrix(self.matrix, self.edges, 1, thread_count)
        self.grower = HistogramGrower(binned, None, grower_params, 0, thread_count)
        self.pending_updates = PendingUpdates(np.full(row_count, 1 / row_count), thread_count)
        self.time_compute_gradients(row_count, thread_count)

    def time_compute_gradients(self, row_count: int, thread_count: int) -> None:
        compute_loss_and_gradients(
            "log_loss", 0, self.class_codes, self.raw, None, self.gradients, self.hessians, thread_count
        )

    def time_pending_updates(self, row_count: int, thread_count: int) -> None:
        self.pending_updates.compute_mean(self.raw[0], 0)
        self.pending_updates.flush(self.raw[0], 0)

    def time_grow_tree(self, row_count: int, thread_count: int) -> None:
        self.grower.grow(self.gradients[0], self.hessians[0], self.raw[0], 0, 0)
