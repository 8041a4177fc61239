import asyncio

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs import pick, random_graph
from scripts import PAIR, end_round, play

from aggsim import ProtocolError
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
    oddity = pick(rng, 0.0, 0.02, 0.2)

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
            log.append((str(await node.gather(tag, 0.004)), node.now))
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
