import json
import pickle

import networkx as nx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aggsim.simulator.base.errors import InputError

WRITERS = {
    "gml": lambda graph: "\n".join(nx.generate_gml(graph)),
    "graphml": lambda graph: "\n".join(nx.generate_graphml(graph)),
    "edges": lambda graph: json.dumps(nx.node_link_data(graph, edges="edges")),
    "links": lambda graph: json.dumps(nx.node_link_data(graph, edges="links"), indent=1),
}


def sample(kind):
    graph = kind()
    for x, name in enumerate(["Zoë", "a & b", "7", "alone"]):
        graph.add_node(name, x=float(x), y=1.0, community="ba"[x % 2])
    graph.add_edge("Zoë", "a & b", weight=1e-05, latency="2ms")
    graph.add_edge("a & b", "7", weight=3.0, latency="1.5 s")
    return graph


def graphml(body, keys=""):
    nodes = '<node id="a"/><node id="b"/><node id="c"/>'
    return f'<graphml>{keys}<graph edgedefault="undirected">{nodes}{body}</graph></graphml>'


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("format", WRITERS)
def test_what_networkx_writes_is_read_back(read, links, kind, format):
    source = sample(kind)
    graph = read(WRITERS[format](source).encode("utf-16"))
    assert (graph.labels, graph.directed) == (tuple(source), source.is_directed())
    assert links(graph) == {(a, b): w for a, b, w in source.to_directed().edges(data="weight")}
    assert links(graph, "latency")["a & b", "7"] == 1.5
    assert graph.positions[:, 0].tolist() == [0, 1, 2, 3]
    assert graph.communities.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("format", WRITERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(share=st.floats(0, 0.99))
def test_a_file_that_is_cut_anywhere_is_refused(read, format, share):
    content = WRITERS[format](sample(nx.Graph))
    with pytest.raises(InputError):
        read(content[: int(share * len(content))])


def test_gml_that_networkx_refuses_or_misreads(read, links):
    graph = read("""Creator "me # not a comment"
        graph
        [
          comment "two
          lines"
          node [ id 5 label "Köln" ] node [ id 6 label "Köln" ] node [ id 7 ]
          edge [ source 5 target 6 weight 1e-05 key 0 ]
          edge [ source 6 target 5 weight 1e-05 key 0 ]  # again
        ]""")
    assert links(graph) == {(5, 6): 1e-05, (6, 5): 1e-05}
    assert "go by their ids" in graph.notes[0]
    assert "1 repeated edge" in graph.notes[1]


def test_graphml_defaults_and_mixed_directions(read, links):
    key = '<key id="w" for="edge" attr.name="Weight"><default>4</default></key>'
    edges = '<edge source="a" target="b" directed="true"><data key="w">2</data></edge>'
    graph = read(graphml(edges + '<edge source="b" target="c"/>', key))
    assert links(graph) == {("a", "b"): 2, ("b", "c"): 4, ("c", "b"): 4}


def test_xml_in_a_declared_legacy_encoding(read):
    body = graphml('<node id="é"/><edge source="a" target="é"/>')
    graph = read(f'<?xml version="1.0" encoding="ISO-8859-1"?>{body}'.encode("latin-1"))
    assert graph.labels[-1] == "é"


@pytest.mark.parametrize(
    ("nodes", "ends", "expected"),
    [
        ([{"name": "a"}, {"name": "b"}], (1, 0), ("b", "a")),
        ([{"id": "a"}, {"id": "b"}], (1, 0), ("b", "a")),
        ([{"id": 1}, {"id": 0}], (1, 0), (1, 0)),
        ([{"name": "a", "index": 1}, {"name": "b", "index": 0}], (1, 0), ("a", "b")),
        ([{"name": "a"}, {"name": "b"}], ("b", "a"), ("b", "a")),
        ([{"id": [0, 0]}, {"id": [0, 1]}], ([0, 1], [0, 0]), ("(0, 1)", "(0, 0)")),
    ],
)
def test_json_edges_refer_to_ids_names_or_places(read, links, nodes, ends, expected):
    link = {"source": ends[0], "target": ends[1], "value": 3}
    content = json.dumps({"directed": True, "nodes": nodes, "links": [link]})
    assert links(read(content)) == {expected: 1}
    assert links(read(content, weight="value")) == {expected: 3}


def test_a_key_chooses_the_attribute_that_names_nodes(read):
    source = nx.path_graph(2)
    nx.set_node_attributes(source, {0: "Oslo", 1: "Rome"}, "label")
    content = WRITERS["graphml"](source)
    assert read(content).labels == (0, 1)
    assert read(content, labels="label").labels == ("Oslo", "Rome")
    with pytest.raises(InputError, match="'city' is missing"):
        read(content, labels="city")


BOMB = (
    '<?xml version="1.0"?><!DOCTYPE graphml [<!ENTITY e0 "ha">'
    + "".join(f'<!ENTITY e{k + 1} "{f"&e{k};" * 10}">' for k in range(9))
    + "]><graphml>&e9;</graphml>"
)
PAIR = '{"nodes": [{"id": 1}, {"id": 2}], "edges": [{"source": 1, %s}]}'
REFUSALS = [
    (BOMB, "XML entities"),
    (BOMB.encode("utf-16"), "XML entities"),
    (graphml('<edge source="a" target="z"/>'), "'z', which is not a node"),
    (graphml('<node id="a"/>'), "two nodes are called 'a'"),
    (graphml('<edge source="a"/>'), "has no target"),
    (graphml("<hyperedge/>"), "hyperedges"),
    (graphml("</graph><graph>"), "holds 2 graphs"),
    (graphml(""), "no links"),
    (PAIR % '"target": 2, "weight": NaN', "from 1 to 2 has weight nan"),
    (PAIR % '"target": 2, "weight": "heavy"', "not a number"),
    (PAIR % '"target": 2, "target": 1', "same key twice"),
    (PAIR % '"target": 0', "'0', which is not a node"),
    ("[" * 100_000, "nested too deeply"),
    ("graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 weight NaN ] ]", "weight nan"),
    ("graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "undefined target"),
]


@pytest.mark.parametrize(("content", "message"), REFUSALS, ids=[m for _, m in REFUSALS])
def test_damage_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


OTHERS = {
    "gexf": "\n".join(nx.generate_gexf(nx.path_graph(3))),
    "net": "\n".join(nx.generate_pajek(nx.path_graph(3))),
    "adjlist": "0 1\n1 2\n",
    "json": json.dumps(nx.cytoscape_data(nx.path_graph(3))),
    "dot": "digraph G {\n a -> b\n}\n",
    "col": "p edge 2 1\ne 1 2\n",
    "gpickle": pickle.dumps([1, 2]),
    "xlsx": b"PK\x03\x04" + bytes(40),
    "g6": nx.to_graph6_bytes(nx.path_graph(3), header=False),
}


@pytest.mark.parametrize("suffix", OTHERS)
def test_another_format_gets_the_list_of_those_that_are_read(read, suffix):
    with pytest.raises(InputError, match=r"edge lists, .*GraphML, GML"):
        read(OTHERS[suffix], f"graph.{suffix}")
