import networkx as nx
import numpy as np
import pytest
from pydantic import BaseModel
from scipy.spatial.distance import pdist, squareform

from aggsim.scenarios.graphs.settings import GraphSettings
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import validate


class Scenario(BaseModel):
    graph: GraphSettings


def build(run_seed=0, **keys):
    return validate(Scenario, {"graph": keys}).graph.build(run_seed)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"kind": "ring", "nodes": 8}, nx.cycle_graph(8)),
        ({"kind": "ring", "nodes": 5, "directed": True}, nx.cycle_graph(5, nx.DiGraph)),
        ({"kind": "line", "nodes": 2}, nx.path_graph(2)),
        ({"kind": "line", "nodes": 4, "directed": True}, nx.path_graph(4, nx.DiGraph)),
        ({"kind": "grid", "nodes": 16}, nx.grid_2d_graph(4, 4)),
        ({"kind": "grid", "rows": 2, "columns": 5}, nx.grid_2d_graph(2, 5)),
        ({"kind": "grid", "rows": 3, "columns": 1}, nx.path_graph(3)),
        ({"kind": "sbm", "nodes": 7, "p_in": 1, "p_out": 1}, nx.complete_graph(7)),
    ],
)
def test_regular_graphs_are_those_of_networkx(keys, expected):
    graph = build(**keys)
    assert graph.labels == tuple(range(len(expected)))
    assert graph.adjacency.has_canonical_format
    assert np.array_equal(graph.adjacency.toarray(), nx.to_numpy_array(expected))


def test_a_grid_that_is_no_rectangle_says_so():
    graph = build(kind="grid", nodes=10)
    assert graph.links == 2 * (3 + 3 + 1 + 4 + 2)
    assert "last row" in graph.notes[0]


def test_a_block_model_has_its_two_densities():
    graph = build(kind="sbm", nodes=602, communities=4, p_in=0.3, p_out=0.05)
    assert sorted(np.bincount(graph.communities)) == [150, 150, 151, 151]
    assert (np.diff(graph.communities) >= 0).all()
    linked = graph.adjacency.toarray()
    same = graph.communities[:, None] == graph.communities
    assert not linked.diagonal().any()
    assert linked[same & ~np.eye(602, dtype=bool)].mean() == pytest.approx(0.3, abs=0.008)
    assert linked[~same].mean() == pytest.approx(0.05, abs=0.002)


def test_a_large_sparse_block_model_never_visits_all_pairs():
    keys = {"nodes": 100_000, "p_in": 2e-4, "p_out": 1e-5, "largest_component": True}
    assert build(kind="sbm", **keys).links == pytest.approx(100_000 * (4 + 0.8), rel=0.02)


def test_a_geometric_graph_links_the_closest_pairs_to_reach_its_degree():
    graph = build(kind="geometric", nodes=200, degree=4, largest_component=False)
    assert graph.links == 800
    distances, linked = squareform(pdist(graph.positions)), graph.adjacency.toarray() > 0
    assert distances[linked].max() < distances[~linked & ~np.eye(200, dtype=bool)].min()

    kept = build(kind="geometric", nodes=200, degree=4)
    largest = max(nx.connected_components(nx.from_numpy_array(linked)), key=len)
    assert set(kept.labels) == largest
    assert f"dropped {200 - len(largest)} nodes" in kept.notes[0]


@pytest.mark.parametrize("kind", ["sbm", "geometric"])
def test_the_graphs_own_seed_outranks_the_scenarios(kind, links):
    assert links(build(1, kind=kind)) != links(build(2, kind=kind))
    assert links(build(1, kind=kind, seed=2)) == links(build(2, kind=kind))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "sbm", "nodes": 1_000_000}, "links are over the limit"),
        ({"kind": "sbm", "p_out": 0}, "none of 20 draws was connected"),
        ({"kind": "sbm", "p_in": 1e-300, "p_out": 0}, "none of 20 draws"),
        ({"kind": "sbm", "nodes": 3}, "cannot form 5 communities"),
        ({"kind": "ring", "nodes": 10**12}, "graph.nodes"),
        ({"kind": "ring", "seed": 1}, "unknown key 'seed'"),
        ({"kind": "grid", "rows": 3}, "both rows and columns"),
        ({"kind": "grid", "rows": 3, "columns": 3, "nodes": 8}, "are not 8 nodes"),
        ({"kind": "grid", "rows": 10**6, "columns": 10**6}, "over the limit"),
        ({"kind": "geometric", "nodes": 8}, "at most 7"),
        ({"kind": "line", "directed": True, "two_way": True}, "no link has one leading back"),
        ({"kind": "line", "directed": True, "largest_component": True}, "a single node"),
        ({"kind": "python"}, "passed from Python"),
    ],
)
def test_impossible_graphs_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        build(**keys)
