"""The fast path on every medium, against the mailboxes, which a journal makes all messages take."""

from types import MappingProxyType

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from rigs import pick, random_graph, rig, rngs
from scripts import PAIR, end_round, network_of, play, play_ticks
from stream_rigs import stream_rig
from swarms import roam

from aggsim import FillRule
from aggsim.agents.engines.outcome import difference
from aggsim.protocols.reliable import Reliable
from aggsim.simulator.endpoint import Endpoint
from aggsim.simulator.journal import Journal

RADIO = {"medium": "radio"}
PATH_LOSS = {"path_loss": {"tx_dbm": -20.0, "unit_m": 1.0}}
# At 64 kb/s a message takes as long to send as to arrive, so that all sorts of events coincide.
CARRIED = [{"bandwidth": "64kbps"}, {"burst": 2.0}, RADIO, RADIO | PATH_LOSS]
CARRIED += [RADIO | {"mac": "tdma"}, RADIO | {"mac": "tsch"}, RADIO | {"latency": "1ms"}]


def medium(rng, graph):
    network = pick(rng, *CARRIED) | {"jitter": pick(rng, 0, 0, 0.004), "loss": pick(rng, 0, 0.2)}
    network["time_limit"] = pick(rng, 5.0, 5.0, 0.015)
    return network_of(graph, meters=rng.uniform(0, 30, (len(graph), 2)), **network)


@settings(max_examples=150)
@given(rngs)
def test_simultaneous_events_keep_their_order_on_any_medium(rng):
    graph = random_graph(rng)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    network, oddity = medium(rng, graph), pick(rng, 0.0, 0.1)
    timeout, spread_ns = pick(rng, None, 0.004, 0.3), pick(rng, 0, 0, 3_000_000)

    def played(journal):
        log = []

        async def script(node):
            for tag in range(4):
                node.broadcast(tag, np.array([node.id + tag / 8]))
                if node.rng.random() < oddity:
                    node.send(node.out_neighbors[0], tag, np.ones(1))
                if node.rng.random() < oddity:
                    log.append(str(await node.recv(tag, 0.001)))
                heard = await node.gather(tag, timeout)
                log.append((node.id, node.now, str(heard)))
                end_round(node)

        return log, play(network, script, journal=journal, spread_ns=spread_ns)[1]

    (fast, fast_end), (ordinary, ordinary_end) = played(None), played(Journal())
    assert fast == ordinary
    assert fast_end.ledger == ordinary_end.ledger
    np.testing.assert_array_equal(fast_end.energy_j, ordinary_end.energy_j)


@pytest.mark.parametrize("network", [{}, *CARRIED], ids=str)
def test_a_round_goes_through_no_mailbox(network, monkeypatch):
    async def script(node):
        node.broadcast(0, np.ones(1))
        return len(await node.gather(0, 1.0))

    monkeypatch.delattr(Endpoint, "receive")
    meters = np.arange(12.0).reshape(6, 2)
    heard, ending = play(network_of(nx.cycle_graph(6), meters=meters, loss=0, **network), script)
    assert sum(heard.values()) == ending.ledger.delivered > 0


def test_a_node_that_moves_waits_out_its_round_though_the_board_closes():
    async def script(node, tick):
        node.broadcast(tick, np.ones(1))
        if node.id == 2:
            await node.recv(timeout=0)
        await node.gather(tick, 0.5)
        return node.now

    assert roam([[0, 1, 5]], script, bandwidth="1Mbps")[0] == [dict.fromkeys(range(3), 0.5)]


def test_a_listener_hears_what_was_sent_with_no_latency_before_it_booted():
    async def script(node):
        heard = []
        if node.id:
            node.listen(heard.append)
        node.broadcast(0, np.ones(1))
        await node.gather(0)
        return [message.sender for message in heard]

    assert play(PAIR, script, latency=0, jitter=0, loss=0, burst=2.0)[0] == {0: [], 1: [0]}


@pytest.mark.parametrize("take", ["recv", "gather"])
def test_a_gather_waits_anew_for_what_another_task_has_taken(take):
    """So of two timeouts at 3 s, its own is the later to be set, and the later to end."""
    ended = []

    async def script(node):
        async def meddle():
            await getattr(node, take)("x", 0.5)
            await node.recv("y", 3 - node.now)
            ended.append("side")

        if node.id == 1:
            node.spawn(meddle())
            ended.append([*await node.gather("x", 3)])
        await node.sleep(node.id)
        node.broadcast("x", None)

    play(nx.path_graph(3), script, latency=0.25, jitter=0)
    assert ended == ["side", [2]]


@pytest.mark.parametrize("network", [{}, {"burst": 2.0, "loss": 0}], ids=str)
def test_a_gather_that_outlasts_its_round_gets_its_last_message(network):
    heard = []

    async def script(node):
        async def side():
            heard.append([*await node.gather(0, 9)])

        node.broadcast(0, np.ones(1))
        node.spawn(side())
        await node.sleep(0.5)
        end_round(node)

    play(PAIR, script, latency=1, jitter=0, **network)
    assert sorted(heard) == [[0], [1]]


def test_a_gather_that_begins_just_after_its_last_message_does_not_wait():
    async def script(node):
        async def close_the_board():
            node.listen(id, 0)

        node.broadcast(0, np.ones(1))
        await node.sleep(1)
        node.spawn(close_the_board())
        return [*await node.gather(0)], node.now

    returned = play(PAIR, script, latency=1, jitter=0, loss=0, burst=2.0)[0]
    assert returned == {0: ([1], 1), 1: ([0], 1)}


def test_a_message_counts_for_the_tick_in_which_it_was_sent():
    """It is under the next tick's tag, and 8 bytes take 1.6 ticks to send."""

    async def script(node, tick):
        if not (node.id or tick):
            end_round(node)
            node.broadcast(1, np.ones(1))
        if node.id and tick == 1:
            await node.gather(1, 0.9)

    endings = play_ticks(PAIR, script, 3, bandwidth="40bps", jitter=0)
    assert [ending.ledger.delivered for ending in endings] == [1, 0, 0]


def test_a_users_protocol_can_listen_for_the_acknowledgments_of_a_round():
    class Nosy(Reliable):
        def start(self):
            super().start()
            self.node.listen(lambda message: self.node.count("seen"), "!0")

    ledger = rig(nx.cycle_graph(5), protocol={"name": Nosy}).outcome().ledger
    assert ledger.counters["seen"] == 10  # one on each link


@settings(max_examples=30)
@given(rngs)
def test_foreseen_acknowledgments_are_as_real_ones(rng):
    """Some come just as a retry is due, and some after the time limit or in the next tick."""
    network = {"loss": pick(rng, 0, 0.3), "latency": pick(rng, 0.001, 0.005, 0.012)}
    network |= {"jitter": pick(rng, 0, 0.02), "time_limit": pick(rng, 9.0, 0.03)}
    protocol = {"name": "reliable", "timeout": 0.01, "retries": 2, "sleep": pick(rng, True, False)}
    graph, period = random_graph(rng, directed=False), pick(rng, None, 0.07)
    model = {"stages": [{"q": 3, "features": [3], "taps": [2]}]}
    r = stream_rig(graph, model, ticks=3, period=period, network=network, protocol=protocol)
    fast, ordinary = ([*r.engine().each(r.samples(), 0, j)] for j in (None, Journal()))
    for one, other in zip(fast, ordinary, strict=True):
        assert difference(one.outcome, other.outcome, 0) is None
        assert one.ending.ledger == other.ending.ledger
        np.testing.assert_array_equal(one.ending.load, other.ending.load)


@pytest.mark.parametrize("waits", [0, 1], ids=["as they come", "from a backlog"])
def test_taking_each_of_many_tags_does_not_walk_them_all(waits):
    class Counted(dict):
        looks = 0

        def __contains__(self, tag):
            Counted.looks += 1
            return super().__contains__(tag)

        def __iter__(self):
            Counted.looks += len(self)
            return super().__iter__()

    order = [f"@{n}" for n in np.random.default_rng(0).permutation(300)]
    tags = MappingProxyType(Counted.fromkeys(order))

    async def script(node):
        if node.id:
            await node.sleep(waits)
            return [(await node.recv(tags)).tag for _ in order]
        for tag in order:
            node.send(1, "unread" + tag, None)
            node.send(1, tag, None)

    assert play(nx.path_graph(2), script)[0][1] == order
    assert Counted.looks < 20 * len(order)  # and not 300 times


def test_a_users_fill_rule_is_asked_in_every_round():
    class Counting(FillRule):
        calls = 0

        def gain(self, total, received):
            Counting.calls += 1
            return 1.0

    protocol = {"name": "deadline", "fill": Counting}
    r = rig(nx.cycle_graph(5), network={"loss": 1.0}, protocol=protocol)
    Counting.calls = 0
    r.infer()
    assert Counting.calls == 5 * 3
