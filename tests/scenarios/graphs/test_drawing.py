import networkx as nx
import numpy as np
import pytest

from aggsim.scenarios.graphs.drawing import draw_graph, layout
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.simulator.base.errors import InputError


@pytest.mark.parametrize("nodes", [40, 2000])
def test_a_cycle_is_laid_out_as_a_ring_and_always_alike(nodes):
    graph = PythonGraph().adopt(nx.cycle_graph(nodes))
    points = layout(graph)
    radii = np.linalg.norm(points - points.mean(axis=0), axis=1)
    assert radii.min() > 0.5 * radii.max()
    assert np.array_equal(points, layout(graph))


@pytest.mark.parametrize(
    "source", [nx.path_graph(2), nx.star_graph(5), nx.DiGraph([(0, 1), (2, 3), (4, 4), (5, 5)])]
)
def test_no_two_nodes_share_a_place(source):
    points = layout(PythonGraph().adopt(source))
    assert len(np.unique(points.round(2), axis=0)) == len(source)


def test_labels_stay_text_and_files_are_not_overwritten(tmp_path):
    graph = PythonGraph().adopt(nx.DiGraph([(r"$\nonsense{$", "東京"), ("東京", "<b>")]))
    path = tmp_path / "graph.png"
    draw_graph(graph, path)
    assert path.read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="exists"):
        draw_graph(graph, path)
    with pytest.raises(InputError, match=r"should end in \.png"):
        draw_graph(graph, tmp_path / "graph.csv")
    with pytest.raises(InputError, match="cannot write"):
        draw_graph(graph, tmp_path / "absent" / "graph.svg")
