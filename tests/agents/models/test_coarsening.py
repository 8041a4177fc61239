import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, eye_array

from aggsim.agents.models.coarsening import MAX_NODES, CoarseningNetwork, match, merge
from aggsim.simulator.base.errors import InputError


def awkward_graph(nodes=15):
    """Directed and weighted, with self-loops, and node 0 is isolated."""
    rng = np.random.default_rng(0)
    weights = rng.random((nodes, nodes)) * (rng.random((nodes, nodes)) < 0.3)
    weights[0] = weights[:, 0] = 0
    return weights


def by_recursion(network, adjacency, x):
    """The textbook calculation in float64, on [B, N, F], with the network's weights and pairs."""
    weights, x = (adjacency + adjacency.T) / 2, x.double()
    for layer in network.layers:
        np.fill_diagonal(weights, 0)
        laplacian = nx.normalized_laplacian_matrix(nx.from_numpy_array(weights)).toarray()
        np.fill_diagonal(laplacian, 0)
        centered = torch.tensor(laplacian)
        terms = [x, centered @ x]
        while len(terms) < len(layer.weight):
            terms.append(2 * centered @ terms[-1] - terms[-2])
        filtered = sum(term @ tap.double() for term, tap in zip(terms, layer.weight, strict=False))
        active = torch.relu(filtered + layer.bias)
        clusters = [sorted(set(pair)) for pair in layer.pairs.tolist()]
        x = torch.stack([active[:, cluster].amax(dim=1) for cluster in clusters], dim=1)
        weights = np.array([[weights[np.ix_(a, b)].sum() for b in clusters] for a in clusters])
    return torch.einsum("bnf,nfc->bc", x, network.weight.double()) + network.bias


@pytest.mark.parametrize(
    ("in_features", "features", "taps"),
    [(1, (32, 32), (5, 5)), (2, (16, 3, 8), (3, 2, 1)), (3, (4,), (4,))],
)
def test_logits_and_gradients_match_the_chebyshev_recursion(in_features, features, taps):
    adjacency = awkward_graph()
    network = CoarseningNetwork(csr_array(adjacency), in_features, 4, 0, features, taps)
    x = torch.randn(6, 15, in_features, generator=torch.Generator().manual_seed(0))
    results = []
    for logits in network(x), by_recursion(network, adjacency, x).float():
        results.append([logits, *torch.autograd.grad((logits**2).sum(), network.parameters())])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def test_the_seed_alone_decides_the_network():
    state, x = torch.get_rng_state(), torch.ones(1, 15, 1)
    a, b, c = (CoarseningNetwork(csr_array(awkward_graph()), 1, 2, seed)(x) for seed in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_matching_prefers_the_neighbor_with_little_else():
    # From node 0, node 1 gains 3 (1/5 + 1/12) = 0.85, and node 2 gains 2 (1/5 + 1/2) = 1.4.
    weights = np.array([[0, 3, 2, 0], [3, 0, 0, 9], [2, 0, 0, 0], [0, 9, 0, 0]], dtype=float)
    pairs = match(weights, np.arange(4))
    assert pairs.tolist() == [[0, 2], [1, 3]]
    assert merge(weights, pairs).tolist() == [[4, 3], [3, 18]]


@given(st.integers(1, 25), st.integers(0, 1000))
def test_clusters_are_a_maximal_matching_that_keeps_all_weight(nodes, seed):
    graph = nx.gnp_random_graph(nodes, 0.2, seed=seed)
    weights = nx.to_numpy_array(graph)
    pairs = match(weights, np.random.default_rng(seed).permutation(nodes))
    assert sorted(node for pair in pairs.tolist() for node in set(pair)) == list(range(nodes))
    assert nx.is_maximal_matching(graph, {(a, b) for a, b in pairs.tolist() if a != b})
    assert merge(weights, pairs).sum() == weights.sum()


@pytest.mark.parametrize(
    ("adjacency", "taps", "message"),
    [
        (eye_array(MAX_NODES + 1, k=1), (5, 5), "at most 2,000 nodes"),
        (-eye_array(4, k=1), (5, 5), "negative weights"),
        (eye_array(4, k=1), (5,), "for each layer"),
        (eye_array(4, k=1), (5, 0), "positive number"),
    ],
)
def test_what_cannot_be_built_is_refused(adjacency, taps, message):
    with pytest.raises(InputError, match=message):
        CoarseningNetwork(csr_array(adjacency), 1, 2, 0, taps=taps)
