import gzip

import pytest

from aggsim.simulator.base.errors import InputError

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
