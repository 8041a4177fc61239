import gzip
import json

import networkx as nx
import numpy as np
import pytest
from scripts import network_of

from aggsim.scenarios.graphs.settings import FileGraph
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import Draws

TRACE = """{"start_date": "2020-01-01T00:00:00.0", "node_count": 3}
datetime,src,dst,channel,mean_rssi,pdr,tx_count
2020-01-01T00:00:10.0,1,2,11,-70,1.0,100
2020-01-01T00:01:00.0,1,2,12,-80,0.5,100
2020-01-01T00:00:20.0,2,1,11,-70,0.9,100
2020-01-01T00:00:30.0,0,1,11,-90,0.2,100
2020-01-01T00:00:40.0,2,0,11,,0,100
"""


def test_a_trace_is_a_directed_unweighted_graph_with_every_row(read, links):
    graph = read(gzip.compress(TRACE.encode()))
    assert links(graph) == {(1, 2): 1, (2, 1): 1, (0, 1): 1}
    assert graph.trace.times_s.tolist() == [10, 60, 20, 30, 40]
    assert graph.trace.channels.tolist() == [11, 12, 11, 11, 11]
    assert graph.trace.ratios.tolist() == [1, 0.5, 0.9, 0.2, 0]


@pytest.mark.parametrize(("minimum", "count"), [(0.2, 3), (0.75, 2), (0.76, 1)])
def test_a_link_needs_the_minimum_mean_delivery(read, minimum, count):
    assert read(TRACE, min_delivery=minimum).links == count


def test_rows_follow_their_nodes_when_others_are_dropped(read):
    graph = read(TRACE, largest_component=True)
    ends = zip(graph.trace.senders, graph.trace.receivers, strict=True)
    assert [(graph.labels[a], graph.labels[b]) for a, b in ends] == [(1, 2), (1, 2), (2, 1)]
    assert graph.trace.ratios.tolist() == [1, 0.5, 0.9]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.9", "90", "line 5, column 'pdr'"),
        ("2020-01-01T00:00:20.0", "noon", "line 5, column 'datetime'"),
        (",0,100\n", "", "cut short"),
        (": 3", f": {10**12}", "over the limit"),
        ("channel", "band", "no column 'channel'"),
    ],
)
def test_damage_is_refused(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(TRACE.replace(old, new))


def snapshots(*rows, stop="02:00"):
    """Rows of (time, sender, receiver, ratio) on one channel."""
    dates = {"start_date": "2025-01-06T00:00:00", "stop_date": stop and f"2025-01-06T{stop}:00"}
    lines = [f"2025-01-06T{time},{a},{b},20,-75,{ratio},100" for time, a, b, ratio in rows]
    return "\n".join([json.dumps(dates), TRACE.splitlines()[1], *lines, ""])


def delivered(graph):
    """By link, the mean ratio over the moments at which inferences begin."""
    network = network_of(nx.DiGraph(graph.adjacency), graph.trace)
    replay, topology = network.links.replay, network.topology
    ratios = np.mean([replay.ratios(replay.moment_s(Draws(0, n))) for n in range(2000)], axis=0)
    return dict(zip(zip(topology.senders, topology.receivers, strict=True), ratios, strict=True))


@pytest.mark.parametrize(
    ("stop", "expected"), [("02:00", 0.55), ("04:00", 0.325), ("01:00", 0.55), (None, 0.55)]
)
def test_the_last_measurement_is_replayed_too(read, stop, expected):
    graph = read(snapshots(("00:00:00", 0, 1, 1.0), ("01:00:00", 0, 1, 0.1), stop=stop))
    assert delivered(graph) == pytest.approx({(0, 1): expected}, abs=0.03)


@pytest.mark.parametrize("hour", [0, 1])
def test_a_receiver_that_a_burst_has_no_row_for_heard_nothing(read, hour):
    always = [(f"0{h}:00:00", 0, 1, 1.0) for h in (0, 1)]
    text = snapshots(*always, (f"0{hour}:00:07", 0, 2, 0.8))
    assert delivered(graph := read(text)) == pytest.approx({(0, 1): 1, (0, 2): 0.4}, abs=0.03)
    assert "In 1 case" in " ".join(graph.notes)
    assert [read(text, min_delivery=least).links for least in (0.4, 0.41)] == [2, 1]


def test_grenobles_links_deliver_what_its_receivers_counted(real_data):
    """Each of its senders made 19 bursts on each of 16 channels."""
    path = real_data / "deployments" / "grenoble.k7.gz"
    rows = gzip.decompress(path.read_bytes()).decode().splitlines()[2:]
    counted = sum(float(row.split(",")[5]) for row in rows) / (477 * 19 * 16)
    found = delivered(FileGraph(path=str(path)).build(0))
    assert np.mean([*found.values()]) == pytest.approx(counted, abs=0.005)
