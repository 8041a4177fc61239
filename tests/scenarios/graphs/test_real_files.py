import csv

import networkx as nx
import numpy as np
import pytest
from scipy.io import mmread

from aggsim.scenarios.graphs.describe import describe_graph, load_graph
from aggsim.simulator.base.errors import InputError


def test_published_files_give_their_published_counts(real_data):
    with (real_data / "graphs" / "expected.csv").open() as file:
        expected = {
            row["file"]: (int(row["nodes"]), int(row["links"])) for row in csv.DictReader(file)
        }
    found = {name: describe_graph(real_data / "graphs" / name) for name in expected}
    assert {name: (graph.nodes, graph.links) for name, graph in found.items()} == expected
    assert [name for name, graph in found.items() if graph.directed] == ["class555_matrix.csv"]
    assert found["minnesota.mat"].components == 2


def test_two_publishers_of_one_graph_agree_with_networkx(real_data):
    expected = sorted(degree for _, degree in nx.les_miserables_graph().degree(weight="weight"))
    for name, keys in ("miserables.json", {"weight": "value"}), ("out.moreno_lesmis", {}):
        graph = load_graph(real_data / "graphs" / name, **keys)[1]
        assert sorted(graph.adjacency.sum(axis=0)) == expected


def test_matrix_market_agrees_with_scipy(real_data, tmp_path):
    path = real_data / "graphs" / "ca-netscience.mtx"
    (tmp_path / "mended.mtx").write_text("%" + path.read_text())
    expected = mmread(tmp_path / "mended.mtx").toarray()
    assert np.array_equal(load_graph(path)[1].adjacency.toarray(), expected)


def test_deployments(real_data):
    folder = real_data / "deployments"
    with pytest.raises(InputError, match=r"graph\.radius"):
        describe_graph(folder / "mote_locs.txt")
    motes = describe_graph(folder / "mote_locs.txt", radius=6.2)
    assert (motes.nodes, motes.links) == (54, 202)
    roads = describe_graph(folder / "los_adj.csv")
    assert (roads.nodes, roads.links, roads.isolated_nodes, roads.labeled) == (207, 2626, 1, False)
    radios = describe_graph(folder / "grenoble.k7.gz")
    assert (radios.nodes, radios.links, radios.one_way_links) == (50, 477, 9)
