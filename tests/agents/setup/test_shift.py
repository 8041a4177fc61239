import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import random_graph

from aggsim import InputError
from aggsim.agents.setup.shift import shift_operator, spectral_radius


def adjacency(graph):
    return nx.to_scipy_sparse_array(graph, dtype=float, format="csr")


@given(st.integers(0, 2**32))
def test_each_shift_on_undirected_graphs_against_networkx(seed):
    graph = random_graph(np.random.default_rng(seed), directed=False)
    dense = nx.to_numpy_array(graph)
    expected = {
        "adjacency": dense,
        "scaled-adjacency": dense / np.abs(nx.adjacency_spectrum(graph)).max(),
        "laplacian": nx.laplacian_matrix(graph).toarray(),
        "normalized-adjacency": np.eye(len(graph)) - nx.normalized_laplacian_matrix(graph),
        "random-walk": nx.google_matrix(graph, alpha=1),
    }
    for kind, matrix in expected.items():
        np.testing.assert_allclose(
            shift_operator(adjacency(graph), kind).toarray(), matrix, atol=1e-12
        )


def test_a_node_hears_along_the_edges_that_point_at_it():
    matrix = adjacency(nx.DiGraph([(0, 1, {"weight": 3}), (2, 1, {"weight": 1})]))
    assert shift_operator(matrix, "adjacency").toarray()[1].tolist() == [3, 0, 1]
    assert shift_operator(matrix, "random-walk").toarray()[1].tolist() == [0.75, 0, 0.25]
    assert shift_operator(matrix, "laplacian").toarray()[1].tolist() == [-3, 4, -1]
    with pytest.raises(InputError, match="no cycle"):
        shift_operator(matrix, "scaled-adjacency")


@pytest.mark.parametrize(
    ("graph", "radius", "digits"),
    [
        (nx.star_graph(900), 30, 10),
        (nx.cycle_graph(5000, nx.DiGraph), 1, 12),
        (nx.path_graph(5000), 2 * np.cos(np.pi / 5001), 4),
        (nx.grid_2d_graph(30, 30), 4 * np.cos(np.pi / 31), 10),
    ],
)
def test_the_spectral_radius_of_large_graphs_against_formulas(graph, radius, digits):
    assert spectral_radius(adjacency(graph)) == pytest.approx(radius, rel=10**-digits)


def test_a_radius_is_not_taken_for_that_of_the_same_links_with_other_weights():
    ring = adjacency(nx.cycle_graph(5))
    assert [spectral_radius(matrix) for matrix in (ring, ring, 3 * ring)] == [2, 2, 6]


@pytest.mark.parametrize("signed", [False, True])
def test_the_spectral_radius_of_a_large_directed_graph_against_numpy(signed):
    matrix = adjacency(nx.gnp_random_graph(400, 0.02, 0, directed=True))
    matrix.data[:: 5 if signed else len(matrix.data)] = -1 if signed else 2
    assert spectral_radius(matrix) == pytest.approx(
        np.abs(np.linalg.eigvals(matrix.toarray())).max()
    )
