"""Which nodes keep a register and run a CNN. docs/selection.md defines the rules."""

from typing import Literal, assert_never

import numpy as np

from aggsim.agents.selection.farthest_first import farthest_first
from aggsim.agents.selection.ranking import ranking
from aggsim.agents.selection.spectral import by_leverage, by_spectral_proxies
from aggsim.simulator.base.arrays import Sparse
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
