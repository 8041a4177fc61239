"""Path loss, acknowledged unicast, and a radio that is off."""

from itertools import permutations

import networkx as nx
import numpy as np
import pytest
from ns3_path_loss import FOLDER, ROWS, measure
from scripts import PAIR, network_of, play, play_ticks

import aggsim
from aggsim import InputError
from aggsim.simulator.media.medium import Demand, Hop
from aggsim.simulator.media.radio.cells import cells_for
from aggsim.simulator.media.radio.path_loss import PathLoss, Powers, bit_error_rate

# With no backoff, a frame begins 128 + 192 us after it is handed over.
RADIO = {"medium": "radio", "min_exponent": 0}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join([*row.values()][:6]))
def test_delivery_is_close_to_ns_3s(row, request):
    positions = FOLDER / "field60.txt"
    if row["positions"] == "mote_locs":
        positions = request.getfixturevalue("real_data") / "deployments" / "mote_locs.txt"
    delivered, _ = measure(row, positions, seeds=3)
    assert delivered == pytest.approx(
        float(row["delivered"]), abs=0.03 if row["traffic"] == "broadcast" else 0.04
    )


def on_a_line(graph, *places_m, **settings):
    meters = np.column_stack([places_m, np.zeros(len(places_m))])
    return network_of(graph, meters=meters, **RADIO | {"path_loss": {}} | settings)


async def many_frames(node):
    for _ in range(1000 * (node.id == 0)):
        node.broadcast("x", b"12345")
        await node.sleep(0.01)


@pytest.mark.parametrize("ratio_db", [-6, -1, 0, 3])
def test_a_lone_frame_survives_by_its_ratio_to_the_noise(ratio_db):
    distance_m = 10 ** ((106.99 - 46.6777 - ratio_db) / 30)
    ledger = play(on_a_line(PAIR, 0, distance_m), many_frames)[1].ledger
    bits = 8 * (ledger.payload_bytes + ledger.header_bytes) / 1000
    survives = (ratio_db > -5) * (1 - bit_error_rate(10 ** (ratio_db / 10))) ** bits
    assert ledger.delivered / 1000 == pytest.approx(survives, abs=0.04)
    assert set(ledger.dropped) <= {"weak"}


def test_a_node_that_is_no_neighbor_interferes():
    async def script(node):
        node.broadcast(0, None) if node.id in (0, 2) else None

    # Near, node 2 drowns the frame for node 1. Its own is the stronger at node 3.
    graph = nx.DiGraph([(0, 1), (2, 3)])
    near, far = (play(on_a_line(graph, 0, 50, x, x + 1), script)[1].ledger for x in (55, 5000))
    assert (near.dropped, far.dropped) == ({"collision": 1}, {})


@pytest.mark.parametrize("mac", [{}, {"mac": "tdma", "min_exponent": None}])
@pytest.mark.parametrize("order", [*permutations(range(3))])
def test_of_frames_that_begin_together_a_receiver_takes_the_strongest(order, mac):
    """Three pairs 1 m wide and 30 m apart, where each frame alone would lock every node."""

    async def script(node):
        node.broadcast(0, None) if node.id % 2 == 0 else None

    settings = {k: v for k, v in (RADIO | mac | {"path_loss": {}}).items() if v is not None}
    meters = np.array([(30 * place + end, 0.0) for place in order for end in (0, 1)])
    network = network_of(nx.DiGraph([(0, 1), (2, 3), (4, 5)]), meters=meters, **settings)
    ledger = play(network, script)[1].ledger
    assert (ledger.delivered, ledger.dropped) == (3, {})


def test_a_frame_that_begins_later_takes_no_receiver_from_a_weaker_one():
    async def script(node):
        await node.sleep(1e-6 * node.id)
        node.broadcast(0, None) if node.id in (0, 2) else None

    network = on_a_line(nx.DiGraph([(0, 1), (2, 3)]), 0, 1, 60, 61)
    assert play(network, script)[1].ledger.dropped == {"collision": 1}


def collecting(tmp_path, places_m, **network):
    """To the first of some nodes on a line, with links of up to 200 m."""
    rows = (f"{node},{x},0" for node, x in enumerate(places_m))
    (tmp_path / "line.csv").write_text("\n".join(["id,x,y", *rows]))
    scenario = {
        "role": "collect",
        "graph": {"path": str(tmp_path / "line.csv"), "radius": 200},
        "task": {"kind": "random", "train": 4, "valid": 2, "test": 40},
        "model": {"stages": [{"q": 2}], "sink": 0},
        "training": {"epochs": 0},
        "network": {"medium": "radio", "mac": "tsch", "path_loss": {}} | network,
        "protocol": {"name": "deadline"},
    }
    return aggsim.run(scenario).summary


def test_a_route_goes_around_a_link_that_is_too_weak(tmp_path):
    """A frame has 3 dB over the noise after 80 m, and -6 dB after 160 m."""
    summary = collecting(tmp_path, [0, 80, 160, 240])
    assert (summary.readout_hops, summary.readout_complete) == (3, 1)


def test_a_weak_link_gets_spare_cells_for_its_repeats():
    def cells(distance_m):
        meters = np.array([[0, 0], [distance_m, 0.0]])
        network = network_of(PAIR, meters=meters, medium="radio", mac="tsch", path_loss={})
        demand = Demand(rounds=[], hops={1: Hop(0, 1, [20] * 10, [])})
        return len(network.settings.timetable(network, lambda: demand).cells[1])

    # At -1 dB over the noise: 37 bytes there, and a bare header back.
    there, back = (1 - (1 - bit_error_rate(10**-0.1)) ** (8 * size) for size in (37, 17))
    assert cells(1) == cells_for(10, 0.05, 0.05, 0.99, 4) == 14  # for interference from afar
    far_m = 10 ** ((106.99 - 46.6777 + 1) / 30)
    assert cells(far_m) == cells_for(10, there, back, 0.99, 4) > 20


def test_shadowing_belongs_to_a_pair_and_has_the_stated_deviation():
    settings, meters, others = PathLoss(shadowing_db=6.0), np.zeros((3000, 2)), np.arange(1, 3000)
    one = Powers(settings, meters, 0)
    dbm = 10 * np.log10(one.between(0, others))
    assert (dbm.mean(), dbm.std()) == pytest.approx((-46.6777, 6), abs=0.3)
    assert one.between(7, np.array([0])) == pytest.approx(10 ** (dbm[6] / 10))


@pytest.mark.parametrize(
    ("kind", "message"), [("sbm", "the graph has none"), ("grid", "set network.path_loss.unit_m")]
)
def test_path_loss_needs_meters(kind, message):
    with pytest.raises(InputError, match=message):
        aggsim.run({"graph": {"kind": kind}, "network": {"medium": "radio", "path_loss": {}}})


def test_degrees_become_meters(tmp_path):
    """0.001 degrees of latitude are 111 m, where a frame has -1 dB over the noise."""
    (tmp_path / "p.csv").write_text("id,lat,lon\na,48,11\nb,48.001,11\nc,48.004,11")
    scenario = {
        "graph": {"path": str(tmp_path / "p.csv"), "radius": 400},
        "task": {"kind": "random", "test": 50},
    }
    scenario |= {
        "model": {"stages": [{"q": 2}]},
        "training": {"epochs": 0},
        "protocol": {"name": "deadline"},
    }
    summary = aggsim.run(
        scenario | {"network": {"medium": "radio", "mac": "tdma", "path_loss": {}}}
    ).summary
    assert (summary.messages, 2 < summary.dropped["weak"] < 3) == (4, True)


async def one_unicast(node):
    if node.id == 0:
        node.send(1, 0, b"6bytes")
    else:
        return await node.recv(), node.now, await node.recv(timeout=1)


def test_an_acknowledgment_by_arithmetic():
    returned, ending = play(PAIR, one_unicast, acks=True, **RADIO)
    assert returned[1][1] == pytest.approx((128 + 192 + 27 * 32) * 1e-6)
    assert (ending.ledger.frames, ending.ledger.counters) == (1, {"mac_acks": 1})
    assert ending.ledger.airtime_s == pytest.approx((27 + 11) * 32e-6)


def test_a_repeat_adds_a_frame_and_is_handed_up_once():
    returned, ending = play(nx.DiGraph([(0, 1)]), one_unicast, acks=True, **RADIO)
    assert (ending.ledger.frames, ending.ledger.messages, ending.ledger.delivered) == (4, 1, 1)
    assert returned[1][2] is None


def test_a_sender_waits_864_us_and_then_contends_afresh():
    faults = {"cuts": [{"link": [0, 1], "repair": "2ms"}]}
    returned, _ = play(PAIR, one_unicast, acks=True, faults=faults, **RADIO)
    assert returned[1][1] == pytest.approx((2 * (128 + 192 + 27 * 32) + 864) * 1e-6)


@pytest.mark.parametrize(("size", "fragments"), [(6, 1), (300, 3)])
def test_each_fragment_has_its_own_repeats_and_a_broadcast_has_none(size, fragments):
    async def script(node):
        for _ in range(1500 * (node.id == 0)):
            node.send(1, 0, bytes(size))

    ledger = play(PAIR, script, acks=True, loss=0.3, **RADIO)[1].ledger
    # All but the last must be acknowledged, and the last must only arrive.
    expected = (1 - 0.51**4) ** (fragments - 1) * (1 - 0.3**4)
    assert ledger.delivered / 1500 == pytest.approx(expected, abs=0.02)
    assert play(PAIR, many_frames, acks=True, loss=0.3, **RADIO)[1].ledger.frames == 1000


@pytest.mark.parametrize(
    "network",
    [
        {},
        RADIO,
        RADIO | {"acks": True},
        {"medium": "radio", "mac": "tdma"},
        {"medium": "radio", "mac": "tsch"},
    ],
)
def test_a_radio_that_is_off_misses_what_comes_but_still_sends(network):
    async def script(node):
        if node.id == 0:
            for round in range(3):
                await node.sleep(round + 0.5 - node.now)
                node.broadcast(round, np.ones(1))
            return [*await node.gather("back")]
        await node.sleep(1)
        node.radio_off()
        node.send(0, "back", None)
        await node.sleep(1)
        node.radio_on()
        return [round for round in range(3) if await node.gather(round, 1)]

    returned, ending = play(PAIR, script, **network)
    assert (returned, ending.ledger.dropped) == ({0: [1], 1: [0, 2]}, {"asleep": 1})


def test_sleep_is_charged_by_the_time_and_ends_with_a_crash():
    async def script(node, tick):
        node.radio_on()
        await node.sleep(0.25)
        node.radio_off() if node.id == 0 else None

    faults = {"crashes": [{"node": 0, "at": 1.5, "restart": 1.75}]}
    energy_j = np.array(
        [e.energy_j[0] for e in play_ticks(PAIR, script, 3, faults=faults, **RADIO)]
    )
    seconds = energy_j[:, 2:4] / 3e-3 / [18.8, 0.02]
    np.testing.assert_allclose(seconds, [[0.25, 0.75], [0.5, 0.25], [0.25, 0.75]])


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"role": "collect", "protocol.merge": True, "protocol.retries": 1, "protocol.queues": True},
    ],
)
def test_a_protocol_that_sleeps_when_it_is_done_loses_nothing_and_lasts_longer(more):
    changes = {
        "graph.nodes": 20,
        "task.train": 9,
        "task.test": 9,
        "task.period": 30,
        "training.epochs": 0,
    }
    changes |= {"network.medium": "radio", "network.mac": "tdma", "protocol.timeout": 0.2} | more
    awake, asleep = (
        aggsim.run("field", changes | {"protocol.sleep": on}).summary for on in (False, True)
    )
    assert (asleep.errors, asleep.dropped) == (awake.errors, {})
    assert awake.lifetime_days == pytest.approx(2200 / 18.8 / 24, rel=1e-3)
    # A radio is on until the last output, and at most for one retry timer more.
    assert asleep.lifetime_days > awake.lifetime_days * 30 / (2 * asleep.latency_s.max + 0.1)


RELIABLE, REROUTING = {"name": "reliable"}, {"name": "deadline", "retries": 3, "reroute": True}


@pytest.mark.parametrize(
    ("protocol", "mac"),
    [
        (RELIABLE, "tdma"),
        (RELIABLE, "tsch"),
        *((REROUTING, mac) for mac in ("csma", "tdma", "tsch")),
    ],
)
def test_sleep_does_not_raise_the_energy_of_a_lone_inference(protocol, mac):
    scenario = {
        "graph": {"kind": "ring", "nodes": 8},
        "task": {"kind": "random", "train": 4, "valid": 2, "test": 3},
        "model": {"stages": [{"nodes": 2, "q": 3}]},
        "training": {"epochs": 0},
        "network": {"medium": "radio", "mac": mac, "time_limit": 4},
        "protocol": protocol | {"timeout": "400ms", "spread": "20ms"},
    }
    awake, asleep = (aggsim.run(scenario, {"protocol.sleep": on}).summary for on in (False, True))
    assert asleep.messages == awake.messages
    assert asleep.energy_j.total <= awake.energy_j.total


def test_a_crash_after_a_lone_inference_has_ended_changes_no_energy():
    async def script(node):
        await node.sleep(0.01 + node.id)
        node.radio_off()

    for mac in ("csma", "tsch"):
        plain, crashed = (
            play(PAIR, script, medium="radio", mac=mac, faults={"crashes": crashes})[1].energy_j
            for crashes in ([], [{"node": 0, "at": 9}])
        )
        np.testing.assert_array_equal(crashed, plain)
