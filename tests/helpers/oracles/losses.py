"""These reference implementations compute the boosting losses row by row, and the ranking losses pair by pair."""

import numpy as np
from scipy.special import xlogy

# LambdaMART uses a pair only if one of its rows ranks within the top max(TRUNCATION_LEVEL, ndcg_at).
TRUNCATION_LEVEL = 32


def compute_row_losses(loss, parameter, y, raw):
    """Return the unweighted loss of each row.

    `raw` has shape (output_count, row_count), and several outputs imply multinomial log loss. `parameter` is the
    quantile, the Huber delta or, for any loss not listed below, the Tweedie power.
    """
    if len(raw) > 1:
        return np.logaddexp.reduce(raw) - raw[y, np.arange(len(y))]
    raw = raw[0]
    residuals = y - raw
    match loss:
        case "squared_error":
            return residuals**2 / 2
        case "absolute_error":
            return abs(residuals)
        case "quantile":
            return np.maximum(parameter * residuals, (parameter - 1) * residuals)
        case "huber":
            return np.where(abs(residuals) <= parameter, residuals**2 / 2, parameter * (abs(residuals) - parameter / 2))
        case "log_loss":
            return np.logaddexp(0, raw * (1 - 2 * y))
        case "exponential":
            return np.exp(raw * (1 - 2 * y))
    return compute_half_tweedie_deviance(y, np.exp(raw), parameter)


def compute_half_tweedie_deviance(y, mean, power):
    if power == 1:
        return xlogy(y, y / mean) - y + mean
    if power == 2:
        return np.log(mean / y) + y / mean - 1
    return (
        y ** (2 - power) / ((1 - power) * (2 - power))
        - y * mean ** (1 - power) / (1 - power)
        + mean ** (2 - power) / (2 - power)
    )


def compute_ranknet_loss(relevance, raw, weights):
    """Return the RankNet loss of one query. The weight of a pair is the mean of its two row weights."""
    pair_weights = (relevance[:, None] > relevance) * (weights[:, None] + weights) / 2
    return (pair_weights * np.logaddexp(0, raw - raw[:, None])).sum() / len(relevance)


def compute_lambdamart_derivatives(relevance, raw, weights, ndcg_at):
    """Return LambdaMART's gradients and hessians for one query with no tied scores, by swapping each pair of rows."""
    row_count = len(relevance)
    gains = 2.0**relevance - 1
    discounts = 1 / np.log2(np.arange(row_count) + 2)
    ideal_dcg = np.sort(gains)[::-1][:ndcg_at] @ discounts[:ndcg_at]
    order = np.argsort(-raw)
    gradients, hessians = np.zeros((2, row_count))
    for first_rank in range(min(row_count, max(TRUNCATION_LEVEL, ndcg_at))):
        for second_rank in range(first_rank + 1, row_count):
            low_row, high_row = sorted(order[[first_rank, second_rank]], key=lambda row: relevance[row])
            if relevance[low_row] == relevance[high_row]:
                continue
            swapped_order = order.copy()
            swapped_order[[first_rank, second_rank]] = order[[second_rank, first_rank]]
            ndcg_change = abs((gains[swapped_order] - gains[order]) @ discounts) / ideal_dcg
            margin = raw[high_row] - raw[low_row]
            pair_weight = ndcg_change * weights[[low_row, high_row]].mean() / (0.01 + abs(margin))
            inversion_probability = 1 / (1 + np.exp(margin))
            gradients[low_row] += pair_weight * inversion_probability
            gradients[high_row] -= pair_weight * inversion_probability
            hessians[[low_row, high_row]] += pair_weight * inversion_probability * (1 - inversion_probability)
    # The normalization makes the total gradient of a query grow only logarithmically.
    gradient_norm = max(1e-6, abs(gradients).sum() / weights.mean())
    return np.array([gradients, hessians]) * np.log2(1 + gradient_norm) / gradient_norm
