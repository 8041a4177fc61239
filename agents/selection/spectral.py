"""The two selection rules that look at the shift's spectrum.

Where an eigenvalue repeats, a solver returns an arbitrary basis of its space. Both rules
therefore score a node by the largest squared entry that any unit vector of the space has
there. That is the sum of squares over an orthonormal basis, whichever basis it is.
"""

import numpy as np
from scipy import linalg

from aggsim.agents.selection.ranking import ranking
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError

# Both rules are dense and cubic, and sp pays that for every node that it picks.
EDS_MAX_NODES = 3000
SP_MAX_NODES = 1000
SP_MAX_ORDER = 8

# As shares of the largest eigenvalue or singular value. A computed vector is off by about
# 1e-16 over the gap to the next value, which these keep at or below the width of a tie.
_SAME_VALUE = 1e-10
_RESOLVED = 1e-8
_TIE = 1e-6


def by_leverage(shift: Sparse, count: int, precedence: Ints) -> list[int]:
    """Experimentally designed sampling: rank nodes by their largest squared eigenvector entry."""
    dense = _dense(shift, "eds", EDS_MAX_NODES)
    # An asymmetric matrix may have no basis of eigenvectors; its symmetric part always has.
    values, vectors = linalg.eigh((dense + dense.T) / 2, driver="evd")
    gaps = np.diff(values, prepend=-np.inf)
    spaces = np.flatnonzero(gaps > _SAME_VALUE * np.abs(values).max())
    scores = np.add.reduceat(vectors**2, spaces, axis=1).max(axis=1)
    return ranking(scores, _TIE, precedence)[:count].tolist()


def by_spectral_proxies(shift: Sparse, count: int, precedence: Ints) -> list[int]:
    """Keep taking the peak of the signal that is zero on the chosen nodes and least under S^k.

    That signal is the last right singular vector of the remaining columns of S^k. Taking it from
    the eigenvectors of (S^k)^T S^k would square the condition number.
    """
    _, power = resolved_power(_dense(shift, "sp", SP_MAX_NODES))
    remaining = np.arange(len(power))
    chosen: list[int] = []
    for _ in range(count):
        _, values, vectors = _svd(power[:, remaining])
        least = vectors[values <= values[-1] + _SAME_VALUE]
        best = ranking((least**2).sum(axis=0), _TIE, precedence[remaining])[0]
        chosen.append(int(remaining[best]))
        remaining = np.delete(remaining, best)
    return chosen


def resolved_power(shift: Floats) -> tuple[int, Floats]:
    """The highest order k at which S^k has lost no rank to rounding, and S^k scaled to norm 1."""
    order, power, rank = 1, *_scaled_with_rank(shift)
    while order < SP_MAX_ORDER:
        higher, higher_rank = _scaled_with_rank(power @ shift)
        if higher_rank < rank:
            break
        order, power = order + 1, higher
    return order, power


def _scaled_with_rank(matrix: Floats) -> tuple[Floats, int]:
    values = linalg.svdvals(matrix)
    return matrix / (values[0] or 1.0), int(np.count_nonzero(values > _RESOLVED * values[0]))


def _svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    try:
        return linalg.svd(matrix, full_matrices=False)
    except linalg.LinAlgError:
        # The fast driver fails to converge on a few matrices with many equal singular values.
        return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


def _dense(shift: Sparse, rule: str, limit: int) -> Floats:
    nodes = shift.shape[0]
    if nodes > limit:
        raise InputError(
            f"model.selection: {rule!r} needs the whole spectrum, so it takes at most {limit:,} "
            f"nodes, and this graph has {nodes:,}; use 'degree', 'spread' or 'random'"
        )
    return shift.toarray()
