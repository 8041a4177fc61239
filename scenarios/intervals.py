"""95% intervals for the scores of one run."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from scipy.special import bdtr, stdtrit

from aggsim.simulator.base.arrays import Floats

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(right: float, total: float) -> Interval:
    """Wilson's 95% interval for a share of `right` in `total`.

    SciPy's differs in the last digit, which would change stored results.
    """
    middle = right + _Z * _Z / 2
    spread = _Z * math.sqrt(right * (total - right) / total + _Z * _Z / 4)
    low, high = ((middle + sign * spread) / (total + _Z * _Z) for sign in (-1, 1))
    return 0.0 if right == 0 else low, 1.0 if right == total else high


def share_interval(right: Floats, counts: Floats) -> Interval:
    """The 95% interval of a share, from each inference's correct and total counts.

    It is Wilson's interval, at the effective sample size that the batch means give.
    """
    share, margin, blocks = _over_blocks(right, counts)
    worth = min(share * (1 - share) * (_Z / margin) ** 2, counts.sum()) if margin else blocks
    return wilson_interval(share * worth, worth)


def rmse_interval(squares: Floats, counts: Floats) -> Interval | None:
    """The 95% interval of the RMSE, from each inference's sum of squared errors.

    Squared errors are skewed, so it is symmetric on a log scale.
    """
    mean, margin, blocks = _over_blocks(squares, counts)
    if blocks < 2:
        return None
    factor = math.exp(margin / mean / 2) if mean else 1.0
    return math.sqrt(mean) / factor, math.sqrt(mean) * factor


def mean_interval(values: Floats) -> Interval | None:
    """The 95% interval of the mean of the inferences' scores, which can have any sign."""
    mean, margin, blocks = _over_blocks(values, np.ones(len(values)))
    return None if blocks < 2 else (mean - margin, mean + margin)


def median_interval(values: Sequence[float]) -> Interval | None:
    """A distribution-free 95% interval of the median, or None for fewer than six values."""
    count, ordered = len(values), sorted(values)
    beyond = int((bdtr(np.arange(count), count, 0.5) <= 0.025).sum())
    return (ordered[beyond - 1], ordered[-beyond]) if beyond else None


def _over_blocks(sums: Floats, counts: Floats) -> tuple[float, float, int]:
    """The mean, its margin by Student's t, and the number of blocks that it rests on.

    The nodes of one inference err together, and so do neighboring ticks. So only long runs of
    inferences count as independent: the method of batch means.
    """
    sums, counts = sums[counts > 0], counts[counts > 0]
    blocks, mean = min(len(sums), int(np.clip(len(sums) // 10, 3, 10))), sums.sum() / counts.sum()
    if blocks < 2:
        return mean, 0.0, blocks
    residuals = np.array([part.sum() for part in np.array_split(sums - mean * counts, blocks)])
    error = math.sqrt(blocks * residuals.var(ddof=1)) / counts.sum()
    # Blocks that agree leave only rounding behind.
    return mean, stdtrit(blocks - 1, 0.975) * error * (error > 1e-12 * abs(mean)), blocks
