"""Which nodes keep a register and run a CNN. docs/selection.md defines the rules."""

from typing import Literal, assert_never

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph

from aggsim.simulator.base.arrays import Floats, Ints, Mask, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream

Rule = Literal["degree", "eds", "sp", "spread", "random"]

# Sums of the same weights in another order differ by far less than this.
_DEGREE_TIE = 1e-12


def select(rule: Rule, shift: Sparse, adjacency: Sparse, count: int, seed: int) -> list[int]:
    """The indices of `count` nodes, best first. A longer selection begins with the shorter.

    `shift[i, j]` is the weight with which i hears j; `adjacency[i, j]` that of the edge i -> j.
    """
    nodes = adjacency.shape[0]
    if not 1 <= count <= nodes:
        raise InputError(f"model.stages.0.nodes: cannot select {count} of {nodes} nodes")
    if rule == "spread":
        return farthest_first(adjacency, count)
    if rule == "random":
        return stream(seed, "selection").permutation(nodes)[:count].tolist()
    by_degree = ranking(adjacency.sum(axis=1), _DEGREE_TIE, np.arange(nodes))
    if rule == "degree":
        return by_degree[:count].tolist()
    # Ties go to the higher degree, which unlike the index survives relabeling.
    precedence = np.argsort(by_degree)
    if rule == "eds":
        return by_leverage(shift, count, precedence)
    if rule == "sp":
        return by_spectral_proxies(shift, count, precedence)
    assert_never(rule)


def ranking(scores: Floats, tolerance: float, precedence: Ints) -> Ints:
    """The indices of the scores in descending order, such that rounding error does not decide.

    Scores that follow each other within a relative `tolerance` are tied, and among them the lowest
    `precedence` comes first.
    """
    order = np.argsort(-scores)
    ordered = scores[order]
    drops = -np.diff(ordered, prepend=ordered[0]) > tolerance * np.abs(ordered)
    return order[np.lexsort((precedence[order], np.cumsum(drops)))]


# The two selection rules that look at the shift's spectrum.
#
# Where an eigenvalue repeats, a solver returns an arbitrary basis of its space. Both rules
# therefore score a node by the largest squared entry that any unit vector of the space has there.
# That is the sum of squares over an orthonormal basis, whichever basis it is.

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
    """Spectral proxies: add nodes one by one, each at the peak of the worst-covered signal.

    That is the unit signal that is zero on the chosen nodes and smallest under S^k: the last right
    singular vector of the remaining columns of S^k. Taking it from the eigenvectors of
    (S^k)^T S^k would square the condition number.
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
    order = 1
    power, rank = _scaled_with_rank(shift)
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


# The rule "spread", which covers the graph.

# Proving a node central can take a search from every node (on a ring, say), so the hunt stops
# after visiting this many nodes and links, though not before it has tried a few candidates.
_CENTER_VISITS = 20_000_000
_FEWEST_CANDIDATES = 8


def farthest_first(adjacency: Sparse, count: int) -> list[int]:
    """Select the graph's center, and then each time the node farthest from those chosen.

    Distances are hops toward the chosen node. Ties go to the lowest index.
    """
    members = np.flatnonzero(in_largest_component(adjacency))
    if count > len(members):
        raise InputError(
            f"model.selection: 'spread' stays among nodes that can all reach each other, and the "
            f"largest such group has {len(members)}, fewer than the {count} to select"
        )
    forward = adjacency[members][:, members]
    forward.data = np.ones(forward.nnz)
    backward = forward.T.tocsr()
    chosen = [_center(forward, backward)]
    distance = _hops(backward, chosen[0])
    while len(chosen) < count:
        farthest = int(distance.argmax())
        chosen.append(farthest)
        distance = np.minimum(distance, _hops(backward, farthest, distance[farthest]))
    return members[chosen].tolist()


def in_largest_component(adjacency: Sparse) -> Mask:
    """Which nodes are in the largest strongly connected component.

    Of equally large ones, it takes the one with the earliest node.
    """
    _, component = csgraph.connected_components(adjacency, connection="strong")
    sizes = np.bincount(component)[component]
    return component == component[sizes.argmax()]


def _center(forward: Sparse, backward: Sparse) -> int:
    """The node with the least eccentricity, found by bounding (Takes and Kosters, 2013)."""
    nodes = forward.shape[0]
    at_least = np.zeros(nodes)
    measured = np.full(nodes, np.inf)
    for _ in range(max(_FEWEST_CANDIDATES, _CENTER_VISITS // (2 * (nodes + forward.nnz)))):
        candidate = int(at_least.argmin())
        if measured[candidate] == at_least[candidate]:
            return candidate
        inward = _hops(backward, candidate)
        measured[candidate] = at_least[candidate] = inward.max()
        # Every node is at least as eccentric as it is far from this outlier.
        at_least = np.maximum(at_least, _hops(forward, int(inward.argmax())))
    return int(measured.argmin())


def _hops(links: Sparse, start: int, limit: float = np.inf) -> Floats:
    return csgraph.dijkstra(links, indices=[start], limit=limit)[0]
