"""An interval must cover the truth about 95% of the time, also where samples err together."""

import networkx as nx
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

import aggsim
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


@pytest.mark.parametrize("split", ["chronological", "random"])
def test_a_class_at_the_sink_gets_blocks_if_its_samples_are_in_order_of_time(split):
    """The one reading says nothing, and the class changes every 100 rows."""
    labels = np.arange(2000) // 100 % 2
    task = {"kind": "signals", "split": split, "train": 200, "valid": 200, "test": 1000}
    scenario = {"task": task, "model": {"stages": [{"q": 1}]}, "training": {"epochs": 0}}
    given = {"graph": nx.path_graph(2), "signals": np.ones((2000, 2)), "labels": labels}
    low, high = aggsim.run(scenario, engine="batch", **given).summary.accuracy_ci95
    # Ten blocks of 0 or 1 are worth 6.8 samples at Student's t, and 1,000 samples give 0.031.
    assert (high - low) / 2 == pytest.approx(0.30 if split == "chronological" else 0.031, rel=0.02)
