import gzip

import networkx as nx
import numpy as np
import pytest

from aggsim.simulator.base.errors import InputError

PLAIN = "source,target,weight\nAnn,Bo,1.5\nBo,Zoë,2\nZoë,Ann,0.25\n"
ONE_WAY = {("Ann", "Bo"): 1.5, ("Bo", "Zoë"): 2, ("Zoë", "Ann"): 0.25}
BOTH_WAYS = ONE_WAY | {(b, a): weight for (a, b), weight in ONE_WAY.items()}

FORMS = {
    "plain": PLAIN,
    "utf-16": PLAIN.encode("utf-16"),
    "gzip": gzip.compress(PLAIN.encode()),
    "semicolons": PLAIN.replace(",", ";").replace(".", ","),
    "sep line": "sep=|\n" + PLAIN.replace(",", "|"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces and decimal commas": PLAIN.replace(",", "  ").replace(".", ","),
    "padded": PLAIN.replace(",", " , "),
    "blank rows": PLAIN.replace("\n", "\n\n,,\n"),
    "trailing commas": PLAIN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in PLAIN.split()),
    "title": "Our network, May,\nExported,today\n\n" + PLAIN,
    "capitals": PLAIN.replace("source,target,weight", "SOURCE,Target,Weight"),
    "other names": PLAIN.replace("source,target", "From Node,To Node"),
    "unknown names": PLAIN.replace("source,target", "person,friend"),
    "commented header": "# " + PLAIN,
    "quotes": '"source","target","weight"\n"Ann","Bo","1.5"\n"Bo","Zoë",2\n"Zoë",Ann,.25',
    "shuffled": "weight,target,x,source\n.25,Ann,1,Zoë\n1.5,Bo,1,Ann\n2,Zoë,1,Bo\n",
    "pandas": ",source,target,weight\n0,Ann,Bo,1.5\n1,Bo,Zoë,2\n2,Zoë,Ann,0.25\n",
    "r": '"from" "to" "weight"\n"1" "Ann" "Bo" 1.5\n"2" "Bo" "Zoë" 2\n"3" "Zoë" "Ann" 0.25\n',
    "bare": "Ann Bo 1.5\nBo Zoë 2 # a remark\n# another\nZoë Ann 0.25\n",
    "bare under a title": "Friends of mine in May\nAnn Bo 1.5\nBo Zoë 2\nZoë Ann 0.25\n",
    "tabs and spaces": "Ann\tBo 1.5\nBo\tZoë\t2\nZoë Ann\t0.25\n",
    "networkx": "Ann Bo {'weight': 1.5}\nBo Zoë {'weight': np.int64(2)}\nZoë Ann {'weight': .25}",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_graph(read, links, form):
    graph = read(FORMS[form])
    assert graph.labels == ("Ann", "Bo", "Zoë")
    assert links(graph) == BOTH_WAYS
    assert links(read(FORMS[form], directed=True)) == ONE_WAY


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("10 2\n2 -1\n", (-1, 2, 10)),
        ("007 7\n7 10\n", ("007", "7", "10")),
        ("n10 n2\nn2 N1\n", ("N1", "n2", "n10")),
        ('"New York" Rome\nRome "a, ""b"""\n', ("New York", "Rome", 'a, "b"')),
        ("New York,San Jose\nSan Jose,Los Gatos\n", ("Los Gatos", "New York", "San Jose")),
        ("New York\tRome\nRome\tOslo\n", ("New York", "Oslo", "Rome")),
        ("NA,null\nnull,None\n", ("NA", "None", "null")),
        ("10.0.0.2 10.0.0.10\n10.0.0.10 10.0.0.1\n", ("10.0.0.1", "10.0.0.2", "10.0.0.10")),
        ("left,right\n1,2\n2,3\n", (1, 2, 3)),
        ("n1 n2\nn3 n4\n", ("n1", "n2", "n3", "n4")),
    ],
)
def test_labels_are_kept_as_written_in_natural_order(read, content, labels):
    assert read(content).labels == labels


@pytest.mark.parametrize(
    ("header", "directed"),
    [
        ("", False),
        ("# Directed graph (each unordered pair of nodes is saved once)\n", True),
        ("# Undirected graph: x.txt\n", False),
        ("# Directed Node Graph\n# (graph is undirected)\n", False),
        ("# directed: false\n", False),
        ("% asym unweighted\n% 2 3 3\n", True),
        ("% sym unweighted\n", False),
    ],
)
def test_a_header_can_give_the_direction_and_the_scenario_overrules_it(read, header, directed):
    content = header + "1 2\n2 3\n"
    assert read(content).links == (2 if directed else 4)
    assert read(content, directed=not directed).links == (4 if directed else 2)


def test_gephi_gives_each_edge_its_direction(read, links):
    graph = read("Source,Target,Type\na,b,Directed\nb,c,Undirected\n")
    assert set(links(graph)) == {("a", "b"), ("b", "c"), ("c", "b")}


def test_nothing_is_changed_silently(read):
    graph = read("from,to,weight,year\n1,2,1,5\n2,1,1,5\n1,2,1,5\n3,3,1,5\n4,5,-1,5\n5,6,0,5\n")
    notes = " ".join(graph.notes)
    assert (graph.nodes, graph.links) == (6, 4)
    for fact in (
        "1 edge listed both ways",
        "1 repeated edge",
        "1 self-loop",
        "1 edge of weight 0",
        "1 edge of negative weight",
        "2 isolated nodes (3, 6)",
        "4 components",
        "column 'year'",
    ):
        assert fact in notes


@pytest.mark.parametrize(("rule", "weight"), [("sum", 9), ("mean", 3), ("min", 1), ("max", 6)])
def test_copies_that_disagree_need_a_rule(read, links, rule, weight):
    content = "a b 1\nb a 6\na b 2\n"
    with pytest.raises(InputError, match=r"line 3.*graph\.directed.*graph\.repeats"):
        read(content)
    assert links(read(content, repeats=rule))["b", "a"] == weight


def test_keys_choose_the_columns(read, links):
    content = "cost,one,two,three\n5,a,b,c\n7,b,c,a\n"
    with pytest.raises(InputError, match=r"graph\.source and graph\.target"):
        read(content)
    graph = read(content, source="three", target="one", weight="cost", directed=True)
    assert links(graph) == {("c", "a"): 5, ("a", "b"): 7}
    graph = read("5 a b\n7 b c\n", source=2, target=3, weight=1, directed=True)
    assert links(graph) == {("a", "b"): 5, ("b", "c"): 7}
    assert set(links(read(PLAIN, weight=False)).values()) == {1}


def test_link_values_follow_their_links_through_every_trimming(read, links):
    content = """from,to,Latency (ms),loss,bandwidth
        a,b,9,0,1
        c,b,2,5%,250kbps
        b,c,3 s,,1 Mbps
        c,d,9,0,1
        d,b,9,0,1
    """
    graph = read(content, directed=True, two_way=True, largest_component=True)
    assert graph.labels == ("b", "c")
    assert links(graph, "latency") == {("c", "b"): 0.002, ("b", "c"): 3}
    assert links(graph, "bandwidth") == {("c", "b"): 250e3, ("b", "c"): 1e6}
    assert links(graph, "loss")["c", "b"] == 0.05
    assert np.isnan(links(graph, "loss")["b", "c"])


def test_an_undirected_edge_has_its_latency_both_ways(read, links):
    graph = read("from;to;latency\nb;a;1,5ms\nb;c;0,25\n")
    expected = {("a", "b"): 0.0015, ("b", "a"): 0.0015, ("b", "c"): 0.25, ("c", "b"): 0.25}
    assert links(graph, "latency") == expected
    assert "as seconds" in graph.notes[0]


@pytest.mark.parametrize("data", [True, False, ["weight"]])
@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_what_networkx_writes_is_read_back(read, data, delimiter):
    source = nx.karate_club_graph()
    graph = read("\n".join(nx.generate_edgelist(source, delimiter, data)))
    expected = nx.to_numpy_array(source, weight="weight" if data else None)
    assert np.array_equal(graph.adjacency.toarray(), expected)


@pytest.mark.parametrize(
    ("content", "question", "keys", "nodes"),
    [
        ("1 5 7\n2 6 7\n3 6 8\n4 9 9\n", "graph.format.*graph.radius", {"format": "edges"}, 7),
        ("0 1 1\n1 0 1\n1 1 0\n", '"edges".*"matrix"', {"format": "matrix"}, 3),
        ("hero,villain\nAnn,Bo\nBo,Cy\n", "graph.header", {"header": True}, 3),
        ("hero,villain\nAnn,Bo\nBo,Cy\n", "graph.header", {"header": False}, 5),
        ("Figure 1\n\n1 2\n2 3\n", "graph.header", {"skip_lines": 1}, 3),
        ("a b\nsource target\nb source\n", "graph.header", {"header": False}, 4),
        ("a,b\n#ai,b\n", "graph.comments", {"comments": False}, 3),
        ("a,b\n#ai,b\n", "graph.comments", {"comments": True}, 2),
        ("a;b;1,234\n", "graph.decimal", {"decimal": ","}, 2),
        ("a b likes\nb c hates\n", "graph.weight", {"weight": False}, 3),
        ("# my directed net\n1 2\n", "graph.directed", {"directed": True}, 2),
        ("é,b\nb,c\n".encode("cp1252"), "graph.encoding", {"encoding": "cp1252"}, 3),
        ("13 12\n" + "".join(f"0 {k + 1}\n" for k in range(12)), "skip", {"skip_lines": 1}, 13),
    ],
)
def test_doubt_is_met_with_the_key_that_settles_it(read, content, question, keys, nodes):
    with pytest.raises(InputError, match=question):
        read(content)
    assert read(content, **keys).nodes == nodes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("# nothing\n", "only comments"),
        ("source,target\n", "no rows"),
        ("1 1\n", "no links"),
        ("1 2\n2 3\n3", "line 3: .*cut short"),
        ("a b\nb c 2\nc a 3\n", "line 1: this line has 2 cells"),
        ("source,target\na,b,1\nb,c,2\n", "line 2: this line has 3 cells"),
        ("# Nodes: 4 Edges: 3\n1 2\n2 3\n", "declares 3 edges, but there are 2"),
        ("# Nodes: 1000000000000 Edges: 1\n1 2\n", "1,000,000,000,000 nodes are over the limit"),
        ("% bip unweighted\n1 1\n", "bipartite"),
        ("a,b,1\nb,c,NaN\n", "line 2, column 3: a weight must be a finite number"),
        ("a,b,1\nb,c,inf\n", "finite number"),
        ("from,to,weight\na,b,\n", "line 2, column 'weight'.*empty cell"),
        ("a b {'weight': 1}\nb c {'weight': nan}\n", "line 2"),
        ("from,to\na,\n", "line 2, column 'to': a node's name is missing"),
        ('a,b\n"b,c\nc,d\n', "line 2: a quote is not closed"),
        ('from,to\n"b,c\nc",d\n', "runs over several lines"),
        ("from,to\n1,2\n2.0,3\n", "2 is also written as '2.0'"),
        ("from,to\n1,2\nNaN,3\n", "missing value"),
        ("from,to\na,b\nfrom,to\nb,c\n", "second header"),
        ("from,to,to\na,b,c\n", "name the same thing"),
        ("from,to,loss\na,b,1.5\n", "line 2: .* has loss 1.5"),
        ("from,to,latency\na,b,-1ms\n", "has latency -0.001"),
        ("from,to,bandwidth\na,b,3 MB\n", "its unit may be"),
        ("from,to,latency\na,b,1\nb,a,2\n", "with latency 1.0 and 2.0"),
    ],
)
def test_damage_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("keys", [{"radius": 2}, {"variable": "A"}, {"min_delivery": 0}])
def test_a_key_that_could_have_no_effect_is_refused(read, keys):
    with pytest.raises(InputError, match="does not apply to an edge list"):
        read(PLAIN, **keys)
