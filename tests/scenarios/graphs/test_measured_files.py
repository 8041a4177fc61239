"""Files of measured networks, in the forms of the tools nearest to ours."""

import io
import pickle
import re
import tomllib
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.spatial.distance import cdist

import aggsim
from aggsim import InputError
from aggsim.scenarios.graphs.describe import load_graph

CASES = Path(__file__).parents[2] / "data" / "cases"
RING = np.roll(np.eye(4), 1, 1) + np.roll(np.eye(4), -1, 1)
POINTS = np.array([[0, 0], [3, 0], [3, 4], [20, 0.5]])
DISTANCES = cdist(POINTS, POINTS)


def case(name, **keys):
    return load_graph(CASES / name, **keys)[1]


def sizes(graph):
    return graph.nodes, graph.links


def advice(error, *names):
    """The first value that a message proposes for each of these keys."""
    found = (re.search(rf'graph\.{name} = ("[^"]*"|\w+)', str(error.value)) for name in names)
    return {n: tomllib.loads(f"v = {match[1]}")["v"] for n, match in zip(names, found, strict=True)}


def csv(matrix):
    return "\n".join(",".join(map(repr, row)) for row in np.asarray(matrix, float).tolist())


def saved(save, *arguments, **named):
    save(file := io.BytesIO(), *arguments, **named)
    return file.getvalue()


class TestLinkValues:
    def test_delivery_ratios_are_losses_and_zero_is_no_link(self, links):
        graph = case("pdr.csv", directed=True)
        expected = {("a", "b"): 0.1, ("b", "a"): 0.3, ("b", "c"): 0.4, ("c", "b"): 0.2}
        assert links(graph, "loss") == expected
        assert set(graph.adjacency.data) == {1}
        assert any("'pdr'" in note for note in graph.notes)

    def test_shadows_packet_loss(self):
        values = case("packet-loss.gml").link_values
        assert (values["loss"].tolist(), values["latency"].tolist()) == ([0.2] * 6, [0.01] * 6)

    def test_a_column_by_number_is_no_weight_too(self):
        graph = case("delivery-ratios.txt", directed=True, delivery=3)
        assert sorted(graph.link_values["loss"]) == [0.1, 0.2, 0.3, 0.4, 0.95]
        assert set(graph.adjacency.data) == {1}
        assert case("delivery-ratios.txt", directed=True, delivery=3, min_delivery=0.7).links == 3

    def test_a_dead_direction_is_not_hidden_by_the_other(self, read):
        with pytest.raises(InputError, match=r"graph\.directed = true"):
            read("src,dst,prr\na,b,0.9\nb,a,0\n")

    @pytest.mark.parametrize(
        ("name", "cell", "keys", "quantity", "value"),
        [
            ("PRR", "0.75", {}, "loss", 0.25),
            ("PDR (%)", "75", {}, "loss", 0.25),
            ("Loss Rate", "25%", {}, "loss", 0.25),
            ("packetLoss", "0.25", {}, "loss", 0.25),
            ("delay_ms", "4", {}, "latency", 0.004),
            ("Delay (msec)", "4", {}, "latency", 0.004),
            ("one_way_us", "4", {"latency": "one_way_us"}, "latency", 4e-6),
            ("rttMs", "4", {"latency": 3}, "latency", 0.004),
            ("rate [Mbps]", "2", {"bandwidth": "rate [Mbps]"}, "bandwidth", 2e6),
            ("loss", "0.75", {"delivery": "loss"}, "loss", 0.25),
            ("ok%", "75", {"delivery": "ok%"}, "loss", 0.25),
        ],
    )
    def test_names_and_units(self, read, name, cell, keys, quantity, value):
        graph = read(f"from,to,{name}\na,b,{cell}\n", **keys)
        assert {k: v.tolist() for k, v in graph.link_values.items()} == {quantity: [value] * 2}

    @pytest.mark.parametrize(
        ("columns", "cells", "keys", "values"),
        [
            ("latency,delay", "1,2", {}, {"latency": 1}),
            ("loss,pdr", "0.5,0.9", {}, {"loss": 0.5}),
            ("pdr,prr", "0.5,0.9", {"delivery": "prr"}, {"loss": 0.1}),
            ("pdr", "0.5", {"delivery": False}, {}),
            ("pdr", "0.5", {"weight": "pdr"}, {}),
            ("delay", "high", {}, {}),
            ("delay_min", "3", {}, {}),
            ("distance", "3", {}, {}),
        ],
    )
    def test_a_usual_name_yields(self, read, columns, cells, keys, values):
        graph = read(f"from,to,{columns}\na,b,{cells}\n", **keys)
        assert {name: column[0] for name, column in graph.link_values.items()} == values

    @pytest.mark.parametrize(
        ("text", "keys", "message"),
        [
            ("from,to,pdr,prr\na,b,1,1\n", {}, 'graph.delivery = "prr"'),
            ("from,to,pdr\na,b,90\n", {}, "percentages"),
            ("from,to,delay\na,b,-3\n", {}, "graph.latency = false"),
            ("from,to,lag (ticks)\na,b,3\n", {"latency": 3}, "what is the unit"),
            ("1 2 0.5\n2 3 0.5\n", {"loss": 2}, "and an end"),
            ("from,to,q\na,b,1\n", {"delivery": True}, "graph.delivery"),
        ],
    )
    def test_refusals(self, read, text, keys, message):
        with pytest.raises(InputError, match=message):
            read(text, **keys)

    def test_a_matrix_of_ratios_and_a_networkx_attribute(self, read, links):
        graph = read("1,0.9,0\n0.5,1,0.2\n0,0,1\n", delivery=True)
        assert links(graph, "loss") == {(0, 1): 0.1, (1, 0): 0.5, (1, 2): 0.8}
        source = nx.Graph([(0, 1, {"ok": 0.9}), (1, 2, {"ok": 0})])
        assert links(load_graph(source, delivery="ok")[1], "loss") == {(0, 1): 0.1, (1, 0): 0.1}


class TestPositions:
    def test_degrees_are_a_question_whose_answer_is_right(self):
        with pytest.raises(InputError, match="links every pair") as error:
            case("degrees-no-header.csv", radius=1000)
        keys = advice(error, "lat", "lon")
        assert keys == {"lat": 2, "lon": 3}
        # 0.008 degrees of latitude are 890 m.
        assert sizes(case("degrees-no-header.csv", radius=1000, **keys)) == (5, 8)
        assert case("degrees-no-header.csv", radius=1000, **advice(error, "x", "y")).links == 20

    def test_degrees_under_x_and_y_or_in_an_array(self, read):
        points = np.array([[-118.3, 34.0 + 0.008 * k] for k in range(4)])
        for content in ("x,y\n" + csv(points), saved(np.save, points)):
            with pytest.raises(InputError) as error:
                read(content, radius=1000)
            assert sizes(read(content, radius=1000, **advice(error, "lat", "lon"))) == (4, 6)

    @pytest.mark.parametrize("keys", [{"x": "x_location", "y": "y_location"}, {"x": 2, "y": 3}])
    def test_other_names_for_coordinates(self, keys):
        with pytest.raises(InputError, match=r"graph\.x and graph\.y"):
            case("x-location.txt", radius=4)
        graph = case("x-location.txt", radius=4, **keys)
        assert (graph.labels, graph.links) == ((1, 2, 3, 4), 6)

    def test_a_height_can_be_named_or_left_out(self, read):
        text = "id,x,y,{}\na,0,0,0\nb,1,0,0\nc,2,0,9\n"
        assert read(text.format("floor"), radius=1, z="floor").links == 2
        assert read(text.format("z"), radius=1, z=False).links == 4

    def test_motion_takes_the_same_keys(self, read):
        text = "t,robot,east,north\n0,a,0,0\n0,b,1,0\n0,c,5,0\n"
        for keys in {"x": "east", "y": "north"}, {"x": 3, "y": 4}:
            assert sizes(read(text, kind="motion", radius=2, **keys)) == (3, 2)

    def test_degrees_and_minutes(self, read):
        with pytest.raises(InputError, match="decimal degrees"):
            case("degrees-minutes.csv", radius=2000)
        with pytest.raises(InputError, match=r"line 1.*decimal degrees"):
            read("1,47 00 00N,2 00 00W\n2,47 01 00N,2 00 00W\n", radius=2000)


class TestDistances:
    def test_a_list(self, links):
        with pytest.raises(InputError) as error:
            case("distances.csv", radius=400)
        graph = case("distances.csv", radius=400, **advice(error, "distance"))
        assert links(graph) == dict.fromkeys([(1, 2), (2, 1), (2, 3), (3, 2)], 1)
        assert graph.nodes == 4 and not graph.link_values

    @pytest.mark.parametrize(
        "content",
        [
            csv(DISTANCES),
            csv(DISTANCES[:3, :3]),
            ",a,b,c\na,0,3,5\nb,3,0,4\nc,5,4,0\n",
            saved(np.save, DISTANCES),
            saved(np.save, DISTANCES[:3, :3]),
            "1,2,3.0\n2,3,4.0\n3,4,17.5\n",
            "from,to,cost\n0,1,3\n1,2,4\n0,2,5\n",
        ],
        ids=range(7),
    )
    def test_they_are_never_taken_for_positions(self, read, content):
        with pytest.raises(InputError, match=r"graph\.distance"):
            read(content, radius=4)

    @pytest.mark.parametrize(
        "matrix",
        [
            DISTANCES,
            np.triu(DISTANCES),
            DISTANCES + np.triu(DISTANCES) * 1e-12,
            np.where(DISTANCES > 10, 0, DISTANCES),
            np.where(DISTANCES > 10, np.inf, DISTANCES),
            np.where(DISTANCES > 10, np.nan, DISTANCES),
        ],
        ids=range(6),
    )
    def test_a_matrix(self, read, links, matrix):
        keys = {"distance": True, "radius": 4}
        for graph in read(csv(matrix), **keys), load_graph(matrix, **keys)[1]:
            assert links(graph) == dict.fromkeys([(0, 1), (1, 0), (1, 2), (2, 1)], 1)
            assert graph.nodes == 4 and not graph.directed

    @pytest.mark.parametrize("blank", ["", "-", "nan"])
    def test_a_blank_diagonal_may_be_a_corner(self, read, blank):
        text, keys = "?,3,5\n3,?,4\n5,4,?\n".replace("?", blank), {"distance": True, "radius": 4}
        with pytest.raises(InputError, match=r"graph\.header"):
            read(text, **keys)
        assert sizes(read(text, header=False, **keys)) == (3, 4)
        assert read(text, header=True, **keys).labels == (3, 5)

    def test_two_nodes_at_one_spot_are_linked(self):
        points = np.array([[0], [0], [9]])
        assert load_graph(cdist(points, points), distance=True, radius=1)[1].links == 2

    def test_road_distances_differ_by_direction(self, read, links):
        text = "from,to,cost\n1,1,0\n1,2,300\n2,1,900\n2,3,100\n"
        keys = {"distance": "cost", "radius": 400}
        with pytest.raises(InputError, match=r"graph\.directed = true"):
            read(text, **keys)
        assert set(links(read(text, directed=True, **keys))) == {(1, 2), (2, 3)}
        assert [read(text, repeats=rule, **keys).links for rule in ("min", "max")] == [4, 2]

    def test_similarities_are_no_distances(self):
        with pytest.raises(InputError, match="is not 0"):
            load_graph(np.exp(-DISTANCES), distance=True, radius=1)

    @given(st.integers(0, 999), st.integers(1, 5), st.booleans())
    def test_the_nearest_are_those_of_the_sorted_rows(self, seed, count, directed):
        points = np.random.default_rng(seed).random((9, 2))
        distances, expected = cdist(points, points), np.zeros((9, 9), bool)
        np.put_along_axis(expected, distances.argsort()[:, 1 : count + 1], True, 1)
        graph = load_graph(distances, distance=True, neighbors=count, directed=directed)[1]
        assert (
            graph.adjacency.toarray() == (expected if directed else expected | expected.T)
        ).all()


class TestQuestions:
    @pytest.mark.parametrize(
        ("name", "keys", "expected"),
        [
            ("counts-nodes-links.txt", ["skip_lines", "format"], (4, 6)),
            ("counts-short.txt", ["skip_lines"], (5, 12)),
            ("node-count.edges", ["skip_lines"], (4, 6)),
            ("contacts-tij.tsv", ["source", "target"], (4, 8)),
            ("all-pairs.csv", ["weight"], (4, 6)),
            ("gain-rows.txt", ["source", "target"], (3, 6)),
            ("matrix-na.csv", ["missing"], (4, 6)),
            ("edge-index.npy", ["format"], (4, 6)),
        ],
    )
    def test_the_advice_leads_to_the_right_graph(self, name, keys, expected):
        with pytest.raises(InputError) as error:
            case(name)
        assert sizes(case(name, **advice(error, *keys))) == expected

    @pytest.mark.parametrize(
        ("text", "keys", "expected"),
        [
            ("3 2\n0 5 5\n1 7 7\n2 9 9\n0 1 3\n1 2 3\n", ["skip_lines", "format"], (3, 4)),
            ("9 3\n0 1\n1 2\n2 3\n", ["skip_lines"], (4, 6)),
            ("4 3\n0 1\n1 0\n1 2\n2 1\n2 3\n3 2\n", ["skip_lines"], (4, 6)),
            ("3 3\n0 1 2\n1 2 2\n0 2 2\n", ["skip_lines"], None),
            (
                "140 7 8 A B\n160 7 9 A B\n160 8 9 B B\n" + "500 9 7 B A\n" * 4,
                ["source", "target"],
                (3, 6),
            ),
            ("2024-03-01 08:00,a,b\n2024-03-01 08:00,b,c\n", ["source", "target"], (3, 4)),
            ("1 2 1700000020\n1 2 1700000040\n" + "2 3 1700000060\n" * 2, ["weight"], (3, 4)),
            ("u,v,near\na,b,True\na,c,False\nb,c,True\n", ["weight"], (3, 4)),
        ],
        ids=range(8),
    )
    def test_others_of_these_kinds(self, read, text, keys, expected):
        with pytest.raises(InputError) as error:
            read(text)
        followed = advice(error, *keys)
        assert sizes(read(text, **followed, **{} if expected else {"format": "edges"})) == (
            expected or (3, 6)
        )

    def test_tossims_noise_rows_are_no_edges(self, read):
        text = (CASES / "gain-rows.txt").read_text() + "noise\t0\t-105.2\t4\nnoise\t1\t-104\t4\n"
        with pytest.raises(InputError, match=r"line 7: the rows that begin with 'noise'"):
            read(text, source=2, target=3)

    def test_the_other_answer_is_taken_too(self):
        assert case("all-pairs.csv", weight=False).links == 12
        assert sizes(case("counts-short.txt", header=False)) == (7, 14)

    def test_messages_that_miss_their_round_name_the_timeout(self):
        notes = aggsim.run(CASES / "all-late.toml", {"protocol.timeout": "50ms"}).summary.notes
        assert any("protocol.timeout" in note for note in notes)


class TestK7:
    def test_an_empty_channel_is_every_channel(self):
        graph = case("unknown-channel.k7")
        trace = graph.trace
        assert sizes(graph) == (3, 3)
        assert trace.channels[(trace.senders == 1) & (trace.receivers == 2)].tolist() == [11, 12]

    def test_rows_without_an_end_or_the_last_cell(self, read, links):
        head = (CASES / "unknown-channel.k7").read_text().splitlines()[:2]
        rows = ["0,1,,-60,0.5", "0,,11,-60,0.5", ",,,,0.5"]
        graph = read("\n".join([*head, *(f"2024-03-01 08:00:05,{row}" for row in rows)]))
        assert links(graph) == {(0, 1): 1}
        assert "Left out 2 rows with no src or no dst." in graph.notes


class TestArrays:
    def test_edges_in_either_shape_and_from_python(self, read, links):
        ends = np.load(CASES / "edge-index.npy")
        expected = dict.fromkeys(map(tuple, ends.T.tolist()), 1)
        for array in ends, ends.T:
            graphs = [read(saved(np.save, array), format="edges")]
            graphs += [load_graph(source)[1] for source in (array, torch.tensor(array))]
            assert all(links(graph) == expected and not graph.directed for graph in graphs)

    def test_one_way_edges_weights_and_labels(self, read, links):
        content = saved(
            np.savez, edge_index=[[0, 1, 1], [1, 2, 0]], edge_weight=[2, 3, 4], nodes=list("abcd")
        )
        graph = read(content, format="edges")
        assert links(graph) == {("a", "b"): 2, ("b", "c"): 3, ("b", "a"): 4} and graph.nodes == 4

    def test_ids_are_not_taken_for_positions_in_a_list_of_nodes(self):
        with pytest.raises(InputError, match="name only 4 of the nodes"):
            load_graph(np.array([[700, 701, 702], [701, 702, 703]]))

    @pytest.mark.filterwarnings("ignore:Sparse")
    @pytest.mark.parametrize(
        "turn",
        [
            torch.Tensor.to_sparse,
            torch.Tensor.to_sparse_csr,
            torch.Tensor.to_sparse_csc,
            lambda dense: dense.to_sparse_bsr((2, 2)),
            lambda dense: dense.to_sparse(1),
            lambda dense: dense.to_sparse().requires_grad_(),
            torch.Tensor.requires_grad_,
            torch.Tensor.bfloat16,
            torch.Tensor.bool,
        ],
        ids=range(9),
    )
    def test_a_tensor_of_any_layout(self, turn):
        graph = load_graph(turn(torch.tensor(RING, dtype=torch.float32)))[1]
        assert (graph.adjacency.toarray() == RING).all()

    @pytest.mark.parametrize("protocol", range(6))
    def test_every_pickle_gets_one_message(self, read, protocol):
        for content in (CASES / "text-pickle.pkl").read_bytes(), pickle.dumps([[1.0]], protocol):
            with pytest.raises(InputError, match=r"a Python pickle.*The formats are"):
                read(content)


class TestMatlab:
    def test_graphs_in_a_cell_array(self):
        with pytest.raises(InputError, match=r"graph\.variable to one of 'graphs\{1\}\.W'"):
            case("cell-of-graphs.mat")
        assert sizes(case("cell-of-graphs.mat", variable="graphs{2}.W")) == (3, 6)

    def test_an_unrelated_large_variable(self, read):
        variables = {"samples": np.zeros((1, 6_000_000), np.uint8), "A": RING}
        graph = read(saved(savemat, variables, do_compression=True))
        assert sizes(graph) == (4, 8) and "'samples'" in graph.notes[-1]

    def test_octaves_text_keeps_an_isolated_node(self, read, links):
        head = "# Created by Octave 8.4.0\n# name: A\n# type: "
        sparse = head + "sparse matrix\n# nnz: 2\n# rows: 3\n# columns: 3\n2 1 5\n1 2 5\n\n\n"
        graph = read(sparse, "graph.mat")
        assert graph.labels == (1, 2, 3) and links(graph) == {(1, 2): 5, (2, 1): 5}
        dense = head + "matrix\n# rows: 4\n# columns: 4\n" + csv(RING).replace(",", " ")
        assert sizes(read(dense, "graph.mat")) == (4, 8)
        with pytest.raises(InputError, match="-v7"):
            read(sparse + "# name: n\n# type: scalar\n3\n", "graph.mat")


class TestLegalCorners:
    def test_graphml_nests_and_carries_other_programs_markup(self, read, links):
        graph = read("""<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:o="urn:o">
            <graph edgedefault="undirected">
              <node id="a"><data key="k"><o:node id="x"/><node id="y"/></data></node>
              <o:node id="z"/>
              <node id="b"><graph edgedefault="directed">
                <node id="c"/><node id="d"/><edge source="c" target="d"/>
              </graph></node>
              <edge source="a" target="b"/>
            </graph></graphml>""")
        assert graph.labels == tuple("abcd")
        assert set(links(graph)) == {("a", "b"), ("b", "a"), ("c", "d")}

    def test_gmls_infinity(self, read):
        nodes = "node [ id 0 far Inf ] node [ id 1 far -Inf ]"
        assert read(f"graph [ {nodes} edge [ source 0 target 1 cap +Inf ] ]").links == 2

    def test_matrix_markets_unsigned_integers(self, read, links):
        text = "%%MatrixMarket matrix coordinate unsigned-integer general\n2 2 1\n1 2 7\n"
        assert links(read(text)) == {(1, 2): 7}


@pytest.mark.parametrize("comma", [", ", " ,", " , "])
def test_a_comma_beside_a_space_is_no_decimal_mark(read, links, comma):
    text = "1,2,3\n2,3,0.5\n1,3,7\n1,4,2\n"
    keys = {"format": "edges"}
    assert links(read(text.replace(",", comma), **keys)) == links(read(text, **keys))
