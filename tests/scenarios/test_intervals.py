"""An interval must cover the truth about 95% of the time, also where samples err together."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from aggsim.scenarios.intervals import rmse_interval, share_interval, wilson_interval

RUNS, TICKS, NODES = 400, 400, 20


def errors(rng):
    """Standard normal, with half the variance common to all nodes and lasting for ticks."""
    common = lfilter([0.6], [1, -0.8], rng.normal(size=TICKS + 50))[50:, None]
    return (common + rng.normal(size=(TICKS, NODES))) / np.sqrt(2)


def coverage(interval, truth):
    rng = np.random.default_rng(0)
    return np.mean(
        [low <= truth <= high for low, high in (interval(errors(rng)) for _ in range(RUNS))]
    )


def test_the_rmse_interval_covers():
    found = coverage(lambda e: rmse_interval((e**2).sum(axis=1), np.full(TICKS, NODES)), 1)
    assert found == pytest.approx(0.95, abs=0.03)


def test_the_accuracy_interval_covers_where_wilsons_would_not():
    truth = norm.cdf(1)
    ours = coverage(lambda e: share_interval((e < 1).sum(axis=1), np.full(TICKS, NODES)), truth)
    assert ours == pytest.approx(0.95, abs=0.03)
    assert coverage(lambda e: wilson_interval((e < 1).sum(), e.size), truth) < 0.4


def test_no_error_at_all_is_no_certainty():
    assert share_interval(np.full(100, 50), np.full(100, 50)) == wilson_interval(10, 10)
    assert rmse_interval(np.array([4.0, 0]), np.array([1, 0])) is None
