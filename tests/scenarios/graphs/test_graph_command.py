import json

import networkx as nx
from typer.testing import CliRunner

import aggsim
from aggsim.cli import app


def graph_command(*arguments):
    result = CliRunner().invoke(app, ["graph", *map(str, arguments)], catch_exceptions=False)
    return result.stdout


def test_the_command_shows_what_was_read_with_the_keys_given(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("from,to,latency\n[bold],b,1ms\nb,[bold],1ms\nb,c,3ms\n")
    text = graph_command(path)
    assert "'[bold]', 'b', 'c'" in text
    assert "0.001 to 0.003 s" in text

    picture = tmp_path / "graph.svg"
    shown = json.loads(
        graph_command(path, "--json", "--set", "graph.directed=true", "--draw", picture)
    )
    assert [shown[key] for key in ("nodes", "links", "directed", "components")] == [3, 3, True, 2]
    assert shown == aggsim.describe_graph(path, directed=True).model_dump(mode="json")
    assert "<svg" in picture.read_text()


def test_a_networkx_graph_is_described_too():
    description = aggsim.describe_graph(nx.star_graph(4))
    assert (description.nodes, description.links, description.degree_range) == (5, 8, (1, 4))
