import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.simulator.base.errors import InputError


def adopt(source, **keys):
    return PythonGraph(**keys).adopt(source)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_a_networkx_graph_keeps_its_order_weights_and_direction(kind):
    source = kind([(np.int64(5), "b", {"weight": 2}), ("b", (0, 1)), (5, 5)])
    graph = adopt(source)
    assert graph.labels == (5, "b", "(0, 1)")
    assert type(graph.labels[0]) is int
    assert graph.directed == source.is_directed()
    assert np.array_equal(graph.adjacency.toarray(), nx.to_numpy_array(source))


def test_an_undirected_graph_taken_as_directed_keeps_both_directions():
    assert adopt(nx.path_graph(3), directed=True).links == 4


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
def test_a_matrix_is_copied_as_it_stands(form):
    matrix = np.array([[0, 2, 0], [0, 0, 3], [4, 0, 1]])
    graph = adopt(form(matrix))
    assert (graph.directed, graph.labeled) == (True, False)
    assert np.array_equal(graph.adjacency.toarray(), matrix)
    assert not adopt(form(matrix + matrix.T)).directed


def test_communities_positions_and_link_values_survive_the_largest_component(links):
    source = nx.Graph(partition=[{"x"}, {"b", "a"}, {"c"}])
    for place, node in enumerate("xabc"):
        source.add_node(node, pos=(place, 0))
    source.add_edges_from([("a", "b", {"latency": 1.234}), ("c", "b", {"latency": "4ms"})])
    graph = adopt(source, largest_component=True)
    assert graph.communities.tolist() == [0, 0, 1]
    assert graph.positions[:, 0].tolist() == [1, 2, 3]
    assert links(graph, "latency") == {
        ("a", "b"): 1.234,
        ("b", "a"): 1.234,
        ("b", "c"): 0.004,
        ("c", "b"): 0.004,
    }


@pytest.mark.parametrize("seed", range(5))
def test_trimming_agrees_with_networkx(links, seed):
    source = nx.gnp_random_graph(30, 0.07, seed=seed, directed=True)
    largest = source.subgraph(max(nx.strongly_connected_components(source), key=len))
    assert set(links(adopt(source, largest_component=True))) == set(largest.edges)
    source.add_edges_from([(0, 1), (1, 0)])
    mutual = source.to_undirected(reciprocal=True).to_directed()
    assert set(links(adopt(source, two_way=True))) == set(mutual.edges)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (nx.Graph(), "empty"),
        (nx.empty_graph(3), "no links"),
        (nx.Graph([(1, "1")]), "two nodes are called '1'"),
        (nx.Graph([((0, 1), "(0, 1)")]), "two nodes are called"),
        (nx.Graph([(0, 1, {"loss": 2})]), "has loss 2"),
        (nx.Graph([(0, 1, {"loss": True})]), "not a number"),
        (nx.MultiGraph([(0, 1, {"weight": 1}), (0, 1, {"weight": 2})]), "graph.repeats"),
        (np.ones((2, 3)), "square"),
        (sparse.coo_array((10**12, 10**12)), "over the limit"),
        ([(0, 1), (1, 2)], "not a list"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(InputError, match=message):
        adopt(source)
