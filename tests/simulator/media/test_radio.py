import networkx as nx
import ns3_experiment
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import random_graph, rig
from scripts import PAIR, network_of, play

from aggsim import InputError
from aggsim.simulator.media.radio.path_loss import bit_error_rate

BYTE_S = 32e-6
SLOT_S = 133 * BYTE_S + 192e-6
TDMA = {"medium": "radio", "mac": "tdma"}
NO_BACKOFF = {"medium": "radio", "min_exponent": 0, "max_exponent": 0}


@pytest.mark.parametrize("row", ns3_experiment.ROWS, ids=lambda r: f"{r['graph']}-{r['window_s']}")
def test_csma_delivers_within_three_points_of_ns3(row):
    delivered, _ = ns3_experiment.measure(row, seeds=2)
    assert delivered == pytest.approx(float(row["delivered"]), abs=0.03)


def sends(bodies, at=None):
    """A script in which some nodes broadcast once, and all note when something comes."""

    async def script(node):
        if node.id in bodies:
            await node.sleep((at or {}).get(node.id, 0))
            node.broadcast(0, bodies[node.id])
        message = await node.recv(timeout=1)
        return message and (message.sender, node.now)

    return script


def test_a_broadcast_is_one_frame_after_a_check_and_a_turnaround():
    returned, ending = play(nx.star_graph(3), sends({0: b"6bytes"}), **NO_BACKOFF)
    assert returned[1] == (0, pytest.approx(128e-6 + 192e-6 + 27 * BYTE_S))
    assert (ending.ledger.frames, ending.ledger.messages, ending.ledger.delivered) == (1, 3, 3)


def test_a_long_message_is_fragmented_and_needs_every_fragment():
    ledger = play(PAIR, sends({0: b"x" * 230}), medium="radio")[1].ledger
    assert (ledger.frames, ledger.messages, ledger.payload_bytes, ledger.header_bytes) == (
        3,
        1,
        234,
        51,
    )
    ledger = play(nx.star_graph(1000), sends({0: b"x" * 230}), medium="radio", loss=0.2)[1].ledger
    assert ledger.delivered / 1000 == pytest.approx(0.8**3, abs=0.05)


def test_a_node_cannot_hear_while_it_sends():
    assert play(PAIR, sends({0: 1, 1: 1}), **NO_BACKOFF)[1].ledger.dropped == {"half-duplex": 2}


def test_a_message_that_never_gets_the_channel_is_a_drop_and_no_frame():
    ledger = play(PAIR, sends({0: b"x" * 100, 1: 1}, at={1: 0.001}), **NO_BACKOFF)[1].ledger
    assert (ledger.frames, ledger.dropped) == (1, {"channel-access": 1})


def test_the_bit_error_rate_falls_from_a_half():
    assert bit_error_rate(0) == pytest.approx(0.5)
    # The first terms of the standard's sum, by hand: 120 e^-10 - 560 e^-13.3 + 1820 e^-15 - ...
    assert bit_error_rate(1) == pytest.approx(1.615e-4, rel=0.001)


def test_of_hidden_terminals_the_first_survives_by_the_bit_error_rate():
    script = sends({1: b"6bytes", 2: b"6bytes", 3: b"6bytes"}, at={2: 24 * BYTE_S, 3: 24 * BYTE_S})
    network = network_of(nx.star_graph(3), **NO_BACKOFF)
    heard = [play(network, script, inference=n)[0][0] for n in range(600)]
    assert {entry[0] for entry in heard if entry} == {1}
    # Two interferers over its last 3 bytes.
    expected = (1 - bit_error_rate(1 / 2)) ** 24
    assert np.mean([entry is not None for entry in heard]) == pytest.approx(expected, abs=0.06)


@given(st.integers(0, 2**32))
def test_tdma_never_collides(seed):
    graph = random_graph(np.random.default_rng(seed))
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))

    async def script(node):
        for tag in range(3):
            await node.sleep(node.rng.uniform(0, 0.01))
            node.broadcast(tag, bytes(int(node.rng.integers(300))))

    ledger = play(graph, script, seed=seed, **TDMA)[1].ledger
    assert ledger.delivered == ledger.messages == 3 * len(graph.to_directed().edges)


def test_tdma_latency_and_energy_on_a_line_of_three():
    """The middle node has slot 0, and the ends slots 1 and 2. One round of 12 + 17 byte frames."""
    inference = rig(nx.path_graph(3), [(1, 2)], network=TDMA | {"energy": {"idle_ma": 1.0}}).infer()
    frame_s = 29 * BYTE_S
    end_s = 2 * SLOT_S + frame_s
    assert inference.outcome.latency_ns == round(end_s * 1e9)

    def joules(frames_heard):
        idle_s = end_s - (1 + frames_heard) * frame_s
        return [
            3 * 17.4e-3 * frame_s,
            3 * 18.8e-3 * frames_heard * frame_s,
            3 * 1e-3 * idle_s,
            0,
            0,
        ]

    np.testing.assert_allclose(inference.ending.energy_j, [joules(1), joules(2), joules(1)])
    ledger = inference.outcome.ledger
    assert ledger.airtime_s == pytest.approx(3 * frame_s)
    assert ledger.energy_j == pytest.approx(2 * sum(joules(1)) + sum(joules(2)))
    assert ledger.worst_node_energy_j == pytest.approx(sum(joules(2)))


def test_a_crashed_radio_draws_nothing_and_idle_timers_cost_nothing():
    faults = {"crashes": [{"node": 1, "at": 0.25, "restart": 0.75}]}

    async def script(node):
        await node.sleep(1 - node.now)

    ending = play(PAIR, script, medium="radio", faults=faults)[1]
    np.testing.assert_allclose(ending.energy_j.sum(axis=1), [3 * 18.8e-3, 3 * 18.8e-3 / 2])
    timeouts = ({"name": "deadline", "timeout": timeout} for timeout in (1.0, 1000.0))
    short, long = (rig(PAIR, network=TDMA, protocol=p).outcome().ledger.energy_j for p in timeouts)
    assert short == long


def test_a_timeout_shorter_than_a_tdma_cycle_is_refused():
    with pytest.raises(InputError, match=r"shorter than one cycle of TDMA slots, 13\.344 ms"):
        rig(nx.path_graph(3), network=TDMA, protocol={"name": "deadline", "timeout": "13ms"})


# A frame of 104 + 17 bytes, which is on the air from 320 us until 4,192 us.
LONG, BEGIN_S = {0: b"x" * 100}, 320e-6
WATTS = 3 * np.array([17.4e-3, 18.8e-3])


@pytest.mark.parametrize(
    "cut", [{"faults": {"crashes": [{"node": 0, "at": 0.001}]}}, {"time_limit": 0.001}]
)
def test_a_frame_that_breaks_off_costs_its_time_on_the_air(cut):
    ending = play(PAIR, sends(LONG), **NO_BACKOFF, **cut)[1]
    assert ending.ledger.airtime_s == pytest.approx(0.001 - BEGIN_S)
    np.testing.assert_allclose(ending.energy_j[:, :2], np.diag(WATTS * (0.001 - BEGIN_S)))


def test_a_receiver_that_crashes_pays_for_what_it_had_heard():
    faults = {"crashes": [{"node": 1, "at": 0.001}]}
    energy_j = play(PAIR, sends(LONG), **NO_BACKOFF, faults=faults)[1].energy_j
    np.testing.assert_allclose(
        energy_j[1], [0, WATTS[1] * (0.001 - BEGIN_S), WATTS[1] * BEGIN_S, 0, 0]
    )


def test_a_frame_that_broke_off_leaves_the_channel_clear():
    faults = {"crashes": [{"node": 0, "at": 0.001}]}
    script = sends(LONG | {1: b"6bytes"}, at={1: 0.001})
    returned, _ = play(nx.complete_graph(3), script, **NO_BACKOFF, faults=faults)
    assert returned[2] == (1, pytest.approx(0.001 + BEGIN_S + 27 * BYTE_S))


def test_a_fragment_that_nobody_waits_for_is_paid_until_the_time_limit():
    async def script(node):
        if node.id == 0:
            node.broadcast(0, b"x" * 200)

    ending = play(PAIR, script, **NO_BACKOFF, loss=1.0, time_limit=0.006)[1]
    assert ending.ledger.airtime_s == pytest.approx(0.006 - 2 * BEGIN_S - 192e-6)
    assert ending.energy_j[1].sum() == pytest.approx(WATTS[1] * 0.006)


@pytest.mark.parametrize("mac", ["csma", "tdma", "tsch"])
def test_a_burst_lasts_for_frames_and_not_for_messages(mac):
    async def script(node):
        for _ in range(3000 * (node.id == 0)):
            node.broadcast("x", bytes(300))

    settings = {"medium": "radio", "mac": mac, "loss": 0.1, "burst": 5.0, "time_limit": 5e3}
    ledger = play(nx.DiGraph([(0, 1)]), script, **settings)[1].ledger
    # The first of three fragments meets a good link, and no burst begins in the other two.
    arrives = 0.9 * (1 - 0.1 / 0.9 / 5) ** 2
    assert ledger.delivered / ledger.messages == pytest.approx(arrives, abs=0.03)
