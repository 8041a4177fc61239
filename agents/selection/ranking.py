"""An order by score that rounding error does not decide."""

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints


def ranking(scores: Floats, tolerance: float, precedence: Ints) -> Ints:
    """Positions by descending score.

    Scores that follow each other within a relative `tolerance` are tied, and among them the
    lowest `precedence` comes first.
    """
    order = np.argsort(-scores)
    ordered = scores[order]
    drops = -np.diff(ordered, prepend=ordered[0]) > tolerance * np.abs(ordered)
    return order[np.lexsort((precedence[order], np.cumsum(drops)))]
