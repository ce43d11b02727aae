"""Failure probabilities and intervals, against closed forms and simulation."""

import numpy as np
import pytest
from scipy.stats import norm

from skfair_noise._optimization import DisparityBound, PairStatistics


def make_pairs(bound, rates, errors):
    rates, variances = np.asarray(rates), np.square(errors)
    _, first, second = bound.list_pairs(np.ones((1, len(rates)), dtype=bool))
    covariances = np.where(first == second, variances[first], 0)
    return PairStatistics(
        rates[first], rates[second], variances[first], variances[second], covariances
    )


def test_two_groups_give_the_normal_interval_with_a_continuity_correction():
    bound = DisparityBound("tolerance", 0.25, 0.9)
    pairs = make_pairs(bound, [0.5, 0.3], [0.03, 0.04])
    assert bound.compute_failure_probability(pairs) == pytest.approx(norm.cdf(-1))
    assert bound.estimate_statistic(pairs) == pytest.approx(
        (0.2, *np.subtract(norm.interval(0.95, 0.2, 0.05), [4 * 0.05**2, 0])), abs=1e-4
    )


@pytest.mark.parametrize(
    ("parameter", "value", "compute_statistic"),
    [
        ("tolerance", 0.12, lambda rates: np.ptp(rates, axis=1)),
        ("min_ratio", 0.76, lambda rates: -rates.min(axis=1) / rates.max(axis=1)),
        ("min_rate", 0.38, lambda rates: -rates.min(axis=1)),
    ],
)
def test_failure_probability_bounds_the_simulated_one(parameter, value, compute_statistic):
    bound, rates, errors = (
        DisparityBound(parameter, value, 0.9),
        [0.41, 0.42, 0.48, 0.49],
        [0.01, 0.025, 0.02, 0.01],
    )
    draws = np.random.default_rng(0).normal(rates, errors, (100_000, 4))
    simulated = np.mean(compute_statistic(draws) > (value if parameter == "tolerance" else -value))
    probability = bound.compute_failure_probability(make_pairs(bound, rates, errors))
    assert simulated - 0.003 < probability < 1.7 * simulated


def test_imprecise_group_leaves_the_other_pairs_testable():
    bound = DisparityBound("tolerance", 0.05, 0.9)
    is_testable = bound.find_testable_pairs(make_pairs(bound, [0.5] * 3, [0.01, 0.01, 0.1]))
    _, first, second = bound.list_pairs(np.ones((1, 3), dtype=bool))
    assert is_testable.tolist() == ((first < 2) & (second < 2)).tolist()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_critical_value_is_bonferronis_for_active_pairs(count):
    z_scores = np.append(np.full(count, np.inf), -10)
    assert DisparityBound("tolerance", 0.05, 0.9).find_critical_value(z_scores) == pytest.approx(
        norm.isf(0.1 / count)
    )
