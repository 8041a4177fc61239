"""What carries over from tick to tick, and what does not."""

from itertools import groupby

import networkx as nx
import numpy as np
import pytest
from scripts import PAIR, play_ticks

from aggsim import ProtocolError
from aggsim.simulator.links import DeliveryTrace
from aggsim.simulator.world import KEPT_TICKS

ONE_WAY = nx.DiGraph([(0, 1)])


async def exchange(node, tick):
    node.broadcast(tick, np.ones(1))
    await node.gather(tick, 0.5)


async def idle(node, tick):
    pass


def test_a_queue_carries_over_and_a_fate_counts_for_the_tick_of_its_send():
    # 8 bytes take 1.6 s, so message t ends at 1.6 (t + 1) s.
    ledgers = [e.ledger for e in play_ticks(ONE_WAY, exchange, 5, bandwidth=40, latency=0)]
    fates = [(ledger.delivered, ledger.late, ledger.in_flight) for ledger in ledgers]
    assert fates == [(1, 1, 0)] * 3 + [(0, 0, 1)] * 2
    assert [ledger.frames for ledger in ledgers] == [1, 1, 0, 1, 1]


def test_a_burst_lasts_for_ticks():
    endings = play_ticks(ONE_WAY, exchange, 4000, loss=0.3, burst=8)
    lost = [bool(ending.ledger.dropped) for ending in endings]
    assert np.mean(lost) == pytest.approx(0.3, abs=0.06)
    assert np.mean([len([*run]) for bad, run in groupby(lost) if bad]) == pytest.approx(8, rel=0.2)


def test_a_tag_that_is_used_in_every_tick_meets_new_draws():
    async def script(node, tick):
        node.broadcast("same", None)

    lost = [bool(e.ledger.dropped) for e in play_ticks(ONE_WAY, script, 1000, loss=0.3)]
    assert np.mean(lost) == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("latency", [0.7, 1.5])
def test_a_late_message_can_be_read_in_a_later_tick(latency):
    heard = {}

    async def script(node, tick):
        if node.id == 1 and tick >= 2:
            heard[tick] = (await node.gather(tick - 2, 0))[0].item()
        node.broadcast(tick, np.array([10.0 + tick]))

    play_ticks(ONE_WAY, script, 5, latency=latency)
    assert heard == {2: 10, 3: 11, 4: 12}


@pytest.mark.parametrize(("after", "kept"), [(KEPT_TICKS, True), (KEPT_TICKS + 1, False)])
def test_unread_mail_is_kept_for_a_stated_time(after, kept):
    found = []

    async def script(node, tick):
        if tick == 0:
            node.broadcast("old", None)
        if tick == after and node.id == 1:
            found.append(await node.recv("old", 0) is not None)

    play_ticks(ONE_WAY, script, after + 1)
    assert found == [kept]


def test_the_time_limit_cuts_off_each_ticks_main_task_but_no_other():
    log = []

    async def aside(node):
        await node.sleep(1.7)
        log.append(("aside", node.now))

    async def script(node, tick):
        if node.id == 0:
            node.spawn(aside(node)) if tick == 0 else None
            try:
                await node.sleep([0.2, 0.4, 0.3][tick])
                log.append(("done", node.now))
            finally:
                log.append(("left", node.now))

    endings = play_ticks(PAIR, script, 3, time_limit=0.3)
    assert log == [
        ("done", 0.2),
        ("left", 0.2),
        ("left", 1.3),
        ("aside", 1.7),
        ("done", 2.3),
        ("left", 2.3),
    ]
    assert [ending.stuck and ending.stuck.node for ending in endings] == [None, 0, None]


def test_a_restarted_node_joins_the_next_tick_and_spends_nothing_while_down():
    ran = []

    async def script(node, tick):
        ran.extend([tick] * (node.id == 0))

    faults = {"crashes": [{"node": 0, "at": 1.25, "restart": 3.5}]}
    endings = play_ticks(PAIR, script, 5, medium="radio", faults=faults)
    assert ran == [0, 1, 4]
    up_s = np.array([ending.energy_j.sum(axis=1) for ending in endings]) / (3.0 * 18.8e-3)
    np.testing.assert_allclose(up_s.T, [[1, 0.25, 0, 0.5, 1], [1] * 5], atol=1e-12)


def test_each_tick_has_its_own_airtime():
    endings = play_ticks(ONE_WAY, exchange, 3, medium="radio")
    bytes_on_air = endings[0].ledger.payload_bytes + endings[0].ledger.header_bytes
    assert [e.ledger.airtime_s for e in endings] == pytest.approx([8 * bytes_on_air / 250e3] * 3)


def test_random_outages_are_drawn_in_each_tick_and_may_overlap():
    faults = {"crash_probability": 0.1, "downtime": 4.5}
    endings = play_ticks(nx.path_graph(40), idle, 300, faults=faults)
    # A node is down at a tick's end if any of the last four ticks struck it.
    down = np.mean([len(ending.down) for ending in endings[5:]]) / 40
    assert down == pytest.approx(1 - 0.9**4, abs=0.02)


def test_a_replayed_trace_keeps_up_with_the_clock_and_begins_again():
    zeros, times_s = np.zeros(2, int), np.array([0.0, 2.0])
    trace = DeliveryTrace(
        senders=zeros,
        receivers=zeros + 1,
        channels=zeros,
        times_s=times_s,
        ratios=np.array([1.0, 0]),
        stop_s=4.5,
    )
    endings = play_ticks(ONE_WAY, exchange, 8, trace=trace, replay={"at": 0})
    assert [ending.ledger.delivered for ending in endings] == [1, 1, 0, 0, 0, 1, 1, 0]


def test_an_error_names_its_tick():
    async def script(node, tick):
        assert tick < 3

    with pytest.raises(ProtocolError, match="node 0 at 3 s: AssertionError") as raised:
        play_ticks(PAIR, script, 5)
    assert raised.value.inference == 3
