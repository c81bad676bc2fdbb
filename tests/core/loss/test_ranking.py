"""The ranking gradients match pairwise reference implementations, and NDCG matches scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import ndcg_score

from helpers.oracles.losses import compute_lambdamart_derivatives, compute_ranknet_loss
from treecore._core.loss.ranking import QueryGroups

# A query of over 256 rows would use a different sort, and RankNet would sample its pairs.
SMALL_QUERY_SIZES = [1, 2, 7, 33, 70, 140]


def make_ranking_data(rng, query_sizes):
    """Return the query index, relevance, raw prediction and weight of each row. The queries are interleaved."""
    queries = rng.permutation(np.arange(len(query_sizes), dtype=np.int32).repeat(query_sizes))
    relevance = rng.integers(0, 4, len(queries)).astype(float)
    raw = rng.normal(size=len(queries))
    weights = rng.uniform(1, 3, len(queries))
    return queries, relevance, raw, weights


def compute_derivatives(loss, groups, raw, seed=0):
    gradients, hessians = np.full((2, len(raw)), np.nan)
    groups.compute_ndcg_and_gradients(raw, loss, gradients, hessians, seed, thread_count=2)
    return gradients, hessians


def compute_ndcg(groups, raw, thread_count=1):
    return groups.compute_ndcg_and_gradients(raw, None, None, None, 0, thread_count)


@pytest.mark.parametrize("ndcg_at", [3, 50])
def test_lambdamart_derivatives_match_pairwise_swaps(rng, ndcg_at):
    queries, relevance, raw, weights = make_ranking_data(rng, [*SMALL_QUERY_SIZES, 300])
    gradients, hessians = compute_derivatives("lambdamart", QueryGroups(queries, relevance, weights, ndcg_at), raw)
    for query in np.unique(queries):
        rows = queries == query
        expected = compute_lambdamart_derivatives(relevance[rows], raw[rows], weights[rows], ndcg_at)
        assert_allclose([gradients[rows], hessians[rows]], expected, atol=1e-12)


def test_ranknet_derivatives_match_finite_differences(rng):
    queries, relevance, raw, weights = make_ranking_data(rng, SMALL_QUERY_SIZES)
    gradients, hessians = compute_derivatives("ranknet", QueryGroups(queries, relevance, weights, ndcg_at=10), raw)
    step_size = 1e-3
    for query in np.unique(queries):
        rows = queries == query
        shifts = step_size * np.eye(rows.sum())
        center = compute_ranknet_loss(relevance[rows], raw[rows], weights[rows])
        above = np.array([compute_ranknet_loss(relevance[rows], raw[rows] + shift, weights[rows]) for shift in shifts])
        below = np.array([compute_ranknet_loss(relevance[rows], raw[rows] - shift, weights[rows]) for shift in shifts])
        assert_allclose(gradients[rows], (above - below) / (2 * step_size), atol=1e-6)
        assert_allclose(hessians[rows], (above + below - 2 * center) / step_size**2, atol=1e-6)


def test_ranknet_pair_sampling_gives_unbiased_gradients(rng):
    queries, relevance, raw, weights = make_ranking_data(rng, [600])
    groups = QueryGroups(queries, relevance, weights, ndcg_at=10)
    sampled_gradients = np.array([compute_derivatives("ranknet", groups, raw, seed)[0] for seed in range(400)])
    pair_weights = (relevance[:, None] > relevance) * (weights[:, None] + weights) / 2
    pair_gradients = pair_weights / (1 + np.exp(raw[:, None] - raw))
    expected = (pair_gradients.sum(axis=0) - pair_gradients.sum(axis=1)) / 600
    assert_allclose(sampled_gradients.mean(axis=0), expected, atol=0.015)
    assert sampled_gradients.std(axis=0).min() > 0


@pytest.mark.parametrize("ndcg_at", [1, 5, 1000])
def test_ndcg_with_tied_scores_matches_scikit_learn(rng, ndcg_at):
    queries, relevance, raw, _ = make_ranking_data(rng, [2, 2, 2, 7, 33, 70, 400])
    relevance[queries == 0] = 0  # A query with no relevant row is excluded from the mean.
    relevance[queries == 1] = 2
    raw = raw.round()
    query_weights = rng.uniform(1, 3, 7)
    query_masks = [queries == query for query in range(7)]
    scores = [ndcg_score([2 ** relevance[rows] - 1], [raw[rows]], k=ndcg_at) for rows in query_masks]
    has_relevant_row = [relevance[rows].any() for rows in query_masks]
    expected = np.average(scores, weights=np.where(has_relevant_row, query_weights, 0))
    groups = QueryGroups(queries, relevance, query_weights[queries], ndcg_at)
    assert_allclose(compute_ndcg(groups, raw, thread_count=2), expected)


def test_linear_gain_ndcg_matches_scikit_learn(rng):
    queries, _, raw, _ = make_ranking_data(rng, [5, 30, 70])
    relevance = rng.uniform(0, 100, len(raw))
    scores = [ndcg_score([relevance[queries == query]], [raw[queries == query]], k=10) for query in range(3)]
    groups = QueryGroups(queries, relevance, None, ndcg_at=10, linear_gain=True)
    assert_allclose(compute_ndcg(groups, raw), np.mean(scores))


@pytest.mark.parametrize("scale", [1e-30, 5000])
def test_exponential_gain_does_not_underflow_or_overflow_for_extreme_relevance(scale):
    groups = QueryGroups(np.zeros(3, np.int32), scale * np.arange(3.0), None, ndcg_at=10)
    ideal_scores = np.arange(3.0)
    assert compute_ndcg(groups, ideal_scores) == 1
    assert 0.4 < compute_ndcg(groups, -ideal_scores) < 0.7
