import asyncio
import contextlib
import sys

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs import pick, random_graph
from scripts import PAIR, end_round, play

from aggsim import ProtocolError
from aggsim.simulator import world
from aggsim.simulator.journal import Journal

ONE = np.ones(1)
both_paths = pytest.mark.parametrize("journal", [lambda: None, Journal], ids=["fast", "ordinary"])


@both_paths
@pytest.mark.parametrize(("timeout", "heard"), [(0.01, 1), (0.009999999, 0)])
def test_a_message_exactly_at_the_deadline_counts(journal, timeout, heard):
    async def script(node):
        node.broadcast(0, ONE)
        heard = await node.gather(0, timeout)
        end_round(node)
        return len(heard), node.now

    returned, ending = play(PAIR, script, latency="10ms", journal=journal())
    assert returned[0] == (heard, timeout)
    assert (ending.ledger.delivered, ending.ledger.late) == (2, 2 - 2 * heard)


def test_a_timeout_does_not_swallow_the_next_message():
    async def script(node):
        node.send(1 - node.id, "a", node.id)
        return await node.recv(timeout=0.0005), await node.recv(), await node.recv(timeout=1)

    assert play(PAIR, script)[0][0] == (None, (1, "a", 1), None)


def test_recv_takes_the_earliest_message_among_its_tags_and_leaves_the_rest():
    async def script(node):
        for body, tag in enumerate(["a", "b", "c", "b"]):
            node.send(1 - node.id, tag, body)
        await node.sleep(1)
        return [(await node.recv(tags)).body for tags in (["c", "b"], "c", None, None)]

    assert play(PAIR, script)[0][0] == [1, 2, 0, 3]


def test_gather_takes_one_body_from_each_neighbor_and_leaves_later_ones():
    async def script(node):
        node.broadcast(0, ONE)
        node.broadcast(0, 2 * ONE)
        return [list((await node.gather(0, 1)).values()) for _ in range(3)]

    assert play(PAIR, script)[0][0] == [[1], [2], []]


@both_paths
def test_changing_a_body_changes_nothing_for_another_node(journal):
    async def script(node):
        value = np.array([1.0, 2.0])
        node.broadcast(0, value)
        node.broadcast("nested", {"list": [value]})
        value += 100
        await node.sleep(node.id)
        bodies = [*(await node.gather(0)).values()]
        bodies += [body["list"][0] for body in (await node.gather("nested")).values()]
        seen = [body.tolist() for body in bodies]
        for body in bodies:
            body *= -1
        return seen

    returned, _ = play(nx.complete_graph(3), script, journal=journal())
    assert all(seen == [[1, 2]] * 4 for seen in returned.values())


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_no_script_can_tell_the_fast_path_from_the_ordinary_one(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    oddity, lag = pick(rng, 0.0, 0.02, 0.2), pick(rng, 0, 0, 1)

    async def script(node):
        log = []
        for tag in range(4):
            if node.rng.random() < 0.9:
                node.broadcast(tag, np.array([node.id + tag / 8]))
            if node.rng.random() < oddity:
                other = int(node.rng.integers(4))
                match node.rng.integers(5):
                    case 0:
                        node.send(node.out_neighbors[0], other, ONE)
                    case 1:
                        node.broadcast(other, np.ones(node.rng.integers(1, 3)))
                    case 2:
                        log.append(str(await node.recv(other, 0.001)))
                    case 3:
                        log.append(str(await node.recv(timeout=0.001)))
                    case 4:
                        log.append(str(await node.gather(other, 0.001)))
            log.append((str(await node.gather(tag - lag, 0.004)), node.now))
            end_round(node)
        return log

    network = {"jitter": "5ms", "loss": pick(rng, 0.0, 0.2), "time_limit": pick(rng, 1.0, 0.012)}
    fast, fast_end = play(graph, script, seed=seed, **network)
    ordinary, ordinary_end = play(graph, script, seed=seed, journal=Journal(), **network)
    assert fast == ordinary
    assert fast_end.ledger == ordinary_end.ledger
    np.testing.assert_array_equal(fast_end.load, ordinary_end.load)


def test_a_listener_sees_messages_while_the_node_sleeps_and_does_not_consume_them():
    async def script(node):
        times = []
        node.listen(lambda message: times.append((node.now, message.body)), "x")
        node.broadcast("x", 5)
        node.broadcast("y", 6)
        await node.sleep(1)
        return times, (await node.recv("x")).body

    assert play(PAIR, script)[0][0] == ([(0.001, 5)], 5)


def test_a_spawned_task_outlives_the_program_until_the_time_limit():
    async def script(node):
        async def beat():
            while True:
                node.broadcast("beat", None)
                await node.sleep(1)

        node.spawn(beat())

    ledger = play(PAIR, script, time_limit=3.0)[1].ledger
    assert (ledger.messages, ledger.delivered, ledger.in_flight) == (8, 6, 2)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda node: node.send(2, 0, 1), "no link to 2"),
        (lambda node: node.broadcast((1, 2), 1), "a tag is an int or a string"),
        (lambda node: node.broadcast(0, {1, 2}), "cannot send {1, 2}, a set"),
        (lambda node: node.spawn(print), "spawn takes a call"),
        (lambda node: node.count("x", float("nan")), "finite number"),
        (lambda node: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_mistake_names_the_node_the_time_and_the_users_line(mistake, complaint):
    async def script(node):
        await node.sleep(0.25)
        mistake(node)

    with pytest.raises(ProtocolError, match=r"node 0 at 0\.25 s") as caught:
        play(nx.path_graph(3), script)
    assert complaint in str(caught.value)
    assert "mistake(node)" in str(caught.value)


def test_a_sleep_without_await_is_an_error():
    async def script(node):
        node.sleep(1)
        await node.recv(timeout=1)

    with pytest.raises(ProtocolError, match=r'without await\n  File ".*test_node\.py"'):
        play(PAIR, script)


def test_a_loop_that_sends_without_waiting_is_stopped():
    async def script(node):
        while True:
            node.broadcast("x", None)

    with pytest.raises(ProtocolError, match="messages are under way at once"):
        play(nx.complete_graph(30), script)


def test_awaiting_asyncio_is_an_error():
    async def script(node):
        await asyncio.sleep(0)

    with pytest.raises(ProtocolError, match="only await its node's methods"):
        play(PAIR, script)


def test_a_loop_that_takes_no_time_is_stopped():
    async def script(node):
        while await node.recv(timeout=0) is None:
            pass

    with pytest.raises(ProtocolError, match="time stands still"):
        play(PAIR, script)


@pytest.mark.parametrize("loop", ["recv", "spawn", "listen"])
def test_the_node_and_the_line_that_stop_time_are_named(loop):
    async def script(node):
        async def again():
            node.spawn(again())

        def echo(message):
            node.send(message.sender, "x", None)

        if loop == "listen":
            node.listen(echo)
            node.broadcast("x", None)
        elif node.id == 1 and loop == "spawn":
            node.spawn(again())
        elif node.id == 1:
            while True:
                await node.recv(timeout=0)

    with pytest.raises(ProtocolError, match=r"node \d at 0 s: time stands still") as caught:
        play(PAIR, script, latency=0.0)
    line = {"recv": "recv(timeout=0)", "spawn": "in again", "listen": "node.send(message.sender"}
    assert line[loop] in str(caught.value)
    assert loop == "listen" or "node 1" in str(caught.value)


def test_a_loop_that_swallows_errors_is_stopped_too(monkeypatch):
    monkeypatch.setattr(world, "_IDLE_EVENTS", 100)

    async def script(node):
        while True:
            with contextlib.suppress(ProtocolError):
                await node.recv(timeout=0)

    with pytest.raises(ProtocolError, match="time stands still"):
        play(PAIR, script)


def test_a_loop_that_waits_out_a_remainder_ends():
    async def script(node):
        await node.sleep(0.1)
        end = node.now + 0.2
        while node.now < end:
            await node.recv(timeout=end - node.now)
        return node.now

    assert play(PAIR, script)[0][0] == pytest.approx(0.3, abs=1.1e-9)


def test_a_loop_of_gathers_waits_though_there_is_nobody_to_hear():
    async def script(node):
        async def watch():
            while True:
                await node.gather("beat", 1.0)
                node.count(f"turns of {node.id}")

        node.spawn(watch())

    ledger = play(nx.DiGraph([(0, 1)]), script, time_limit=5.0)[1].ledger
    assert ledger.counters == {"turns of 0": 6, "turns of 1": 5}


def test_a_few_gathers_of_nothing_take_no_time_and_a_loop_of_them_does():
    async def script(node):
        await node.gather(0, 1), await node.gather(0, 1)
        after_two = node.now
        while node.now < 4:
            await node.gather(1, 4 - node.now)
        return after_two, node.now

    assert play(nx.DiGraph([(0, 1)]), script)[0] == {0: (0, 4), 1: (2, 4)}


@pytest.mark.parametrize("where", ["task", "listener"])
def test_sys_exit_is_an_error_like_any_other(where):
    async def script(node):
        node.listen(lambda message: sys.exit())
        node.broadcast(0, None) if where == "listener" else sys.exit()

    with pytest.raises(ProtocolError, match=r"(?s)SystemExit.*sys\.exit\(\)"):
        play(PAIR, script)


@pytest.mark.parametrize(
    "settings",
    [{}, {"faults": {"crashes": [{"node": 0, "at": 100.0}]}}, {"journal": Journal()}],
    ids=["fast", "idle fault", "trace"],
)
def test_a_message_that_a_later_round_gathers_is_not_late(settings):
    async def script(node):
        for round in range(4):
            await node.sleep(0.002)
            node.broadcast(round, ONE)
            if round:
                await node.gather(round - 1)
            end_round(node)

    # Only the last round's messages are never gathered, and they come after it has ended.
    assert play(nx.cycle_graph(4), script, **settings)[1].ledger.late == 8


@both_paths
def test_what_a_spawned_task_gathers_after_the_round_is_late(journal):
    async def script(node):
        node.broadcast(0, ONE)
        node.spawn(node.gather(0))
        await node.sleep(0.0005)
        end_round(node)

    assert play(PAIR, script, journal=journal())[1].ledger.late == 2


def test_a_remainder_does_not_shift_a_protocols_slots():
    async def script(node):
        heard = 0
        for slot in range(12):
            await node.sleep(slot * 0.001 - node.now)  # 2e-18 in slot 9
            node.broadcast(slot, ONE)
            for _ in range(2):
                heard += await node.recv(slot, (slot + 1) * 0.001 - node.now) is not None
        return heard, node.now

    assert play(PAIR, script)[0][0] == (12, 0.012)


def test_a_loop_of_nothing_but_remainders_is_still_stopped(monkeypatch):
    monkeypatch.setattr(world, "_IDLE_EVENTS", 100)

    async def script(node):
        while True:
            await node.sleep(0.1 + 0.2 - 0.3)

    with pytest.raises(ProtocolError, match="time stands still"):
        play(PAIR, script)
