import gzip
import itertools
from datetime import datetime, timedelta

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from scripts import PAIR, network_of, play

from aggsim import InputError
from aggsim.scenarios.graphs.settings import FileGraph
from aggsim.simulator.draws import Draws, mix
from aggsim.simulator.links import DeliveryTrace, Links


def links_of(inference=0, graph=PAIR, **settings):
    return Links(network_of(graph, **settings).links, Draws(0, inference))


def test_the_mixer_is_splitmix64():
    # The generator's first outputs from a state of zero.
    gamma = 0x9E3779B97F4A7C15
    assert [mix(gamma), mix(2 * gamma % 2**64)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_draws_are_uniform_independent_and_the_same_in_blocks():
    places = np.arange(20_000)
    variants = [(0, 0, "a", 0, 0), (1, 0, "a", 0, 0), (0, 1, "a", 0, 0), (0, 0, "b", 0, 0)]
    variants += [(0, 0, "a", "0", 0), (0, 0, "a", 0, 1)]
    blocks = [Draws(s, i).block(purpose, places, tag, n) for s, i, purpose, tag, n in variants]
    assert stats.kstest(np.concatenate(blocks), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(blocks) - np.eye(6)).max() < 0.03
    assert [Draws(0, 0).one("a", place) for place in range(50)] == blocks[0][:50].tolist()


def test_frames_queue_behind_one_another():
    async def script(node):
        if node.id == 0:
            for _ in range(3):
                node.send(1, 0, b"x" * 76)  # 80 bytes with the tag and framing
            return None
        return [await node.recv() and node.now for _ in range(3)]

    returned, ending = play(PAIR, script, bandwidth="80kbps", header_bytes=20, latency="5ms")
    assert returned[1] == [0.015, 0.025, 0.035]
    assert (ending.ledger.payload_bytes, ending.ledger.header_bytes) == (240, 60)


def test_a_duplicate_is_a_message_but_no_frame():
    async def script(node):
        node.broadcast(0, 1)

    ledger = play(PAIR, script, duplicate=1.0)[1].ledger
    assert (ledger.messages, ledger.delivered, ledger.frames) == (4, 4, 2)


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("uniform", None, stats.uniform()),
        ("exponential", None, stats.expon()),
        ("normal", None, stats.halfnorm()),
        ("lognormal", 0.5, stats.lognorm(0.5)),
        ("pareto", 2.5, stats.lomax(2.5)),
    ],
)
def test_jitter_follows_its_distribution(name, shape, expected):
    links = links_of(latency="2ms", jitter="1ms", jitter_distribution=name, jitter_shape=shape)
    extra_ms = [links.delays_ns(tag, 0)[0] / 1e6 - 2 for tag in range(3000)]
    assert stats.kstest(extra_ms, expected.cdf).pvalue > 0.001


@pytest.mark.parametrize(("loss", "burst"), [(0.1, 5.0), (0.4, 2.0), (0.2, 1.0)])
def test_burst_loss_has_the_rate_and_burst_length_asked_for(loss, burst):
    links = links_of(loss=loss, burst=burst)
    lost = [links.loses(0, 0, nth) for nth in range(60_000)]
    bursts = [len(list(run)) for bad, run in itertools.groupby(lost) if bad]
    assert np.mean(lost) == pytest.approx(loss, rel=0.08)
    assert np.mean(bursts) == pytest.approx(burst, rel=0.08)


def test_burst_loss_starts_in_its_steady_state():
    links = links_of(graph=nx.complete_graph(70), loss=0.2, burst=50.0)
    assert np.mean([links.loses(link, 0, 0) for link in range(4830)]) == pytest.approx(
        0.2, abs=0.02
    )


def test_bursts_too_short_for_the_loss_are_refused():
    with pytest.raises(InputError, match="at least 4 frames"):
        links_of(loss=0.8, burst=2.0)


# The link 0 -> 1 on channels 11 and 12, and 1 -> 0 on channel 11 alone.
ROWS = [(0, 1, 11, 50, 0.2), (0, 1, 11, 0, 0.8), (0, 1, 12, 10, 0.4), (1, 0, 11, 100, 1.0)]
TRACE = DeliveryTrace(*map(np.array, zip(*ROWS, strict=True)))


@pytest.mark.parametrize(
    ("replay", "forward", "back"),
    [
        ({"channel": 11, "at": 49.0}, 0.8, 1.0),
        ({"channel": 11, "at": "50s"}, 0.2, 1.0),
        ({"channel": 12, "at": 0.0}, 0.4, 0.0),
        # It lasts 150 s, as the last measurement holds for as long as the one that was repeated.
        ({"channel": 11}, (50 * 0.8 + 100 * 0.2) / 150, 1.0),
        ({}, 0.4, 0.5),
    ],
)
def test_replayed_links_deliver_at_the_traces_rates(replay, forward, back):
    model = network_of(PAIR, TRACE, replay=replay).links
    draws = (Links(model, Draws(0, inference)) for inference in range(2500))
    lost = np.mean([[links.loses(1, 0, 0), links.loses(0, 0, 0)] for links in draws], axis=0)
    assert 1 - lost == pytest.approx([forward, back], abs=0.03)


def test_the_grenoble_trace_replays_at_its_measured_rates(real_data):
    path = real_data / "deployments" / "grenoble.k7.gz"
    # By sender, its latest burst on channel 20. They are hours apart, and take 10 s.
    bursts, begun = {}, {}
    for line in gzip.decompress(path.read_bytes()).decode().splitlines()[2:]:
        when, source, target, channel, _, ratio, _ = line.split(",")
        if channel == "20" and when < "2018-01-12T16:32:22.1":
            time = datetime.fromisoformat(when)
            if source not in begun or time - begun[source] > timedelta(hours=1):
                bursts[source], begun[source] = {}, time
            bursts[source][target] = float(ratio)
    graph = FileGraph(path=str(path)).build(0)
    network = network_of(
        nx.DiGraph(graph.adjacency), graph.trace, replay={"channel": 20, "at": "24h"}
    )
    links, topology = Links(network.links, Draws(0, 0)), network.topology
    for link, ends in enumerate(zip(topology.senders, topology.receivers, strict=True)):
        source, target = (str(graph.labels[end]) for end in ends)
        expected = bursts[source].get(target, 0)
        delivered = sum(not links.loses(link, 0, nth) for nth in range(200))
        assert (
            stats.binom.ppf(1e-5, 200, expected)
            <= delivered
            <= stats.binom.isf(1e-5, 200, expected)
        )
