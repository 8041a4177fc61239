"""Word adjacency networks (Segarra, Eisen and Ribeiro, 2015)."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from aggsim.agents.selection.farthest_first import in_largest_component
from aggsim.scenarios.tasks.authorship.words import OTHER_WORD, Passage
from aggsim.simulator.base.arrays import Floats, Ints, Sparse

REACH = 10
DECAY = 0.8


def word_adjacency(passages: Iterable[Passage], vocabulary_size: int) -> Floats:
    """W[i, j] gains DECAY^(d - 1) wherever word j comes d <= REACH words after i in a sentence."""
    weights = np.zeros((vocabulary_size, vocabulary_size))
    for passage in passages:
        for distance in range(1, REACH + 1):
            first, second = passage[:-distance], passage[distance:]
            counted = (
                (first.sentences == second.sentences)
                & (first.words != OTHER_WORD)
                & (second.words != OTHER_WORD)
            )
            pairs = first.words[counted], second.words[counted]
            np.add.at(weights, pairs, DECAY ** (distance - 1))
    return weights


def undirected_network(weights: Floats) -> tuple[Ints, Sparse]:
    """Normalize the rows, symmetrize, and keep the largest component: its words and its matrix."""
    totals = weights.sum(axis=1, keepdims=True)
    shares = np.divide(weights, totals, out=np.zeros_like(weights), where=totals > 0)
    symmetric = (shares + shares.T) / 2
    kept = np.flatnonzero(in_largest_component(csr_array(symmetric)))
    return kept, csr_array(symmetric[np.ix_(kept, kept)])
