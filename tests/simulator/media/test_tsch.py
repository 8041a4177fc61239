import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import pick
from scripts import network_of, play_ticks
from stream_rigs import STREAMING, stream_rig

import aggsim
from aggsim import InputError
from aggsim.simulator.links import DeliveryTrace
from aggsim.simulator.media.radio import cells
from aggsim.simulator.media.radio.cells import cells_for
from aggsim.simulator.media.radio.tsch import TschSettings

TSCH = {"medium": "radio", "mac": "tsch"}
ONE_WAY = nx.DiGraph([(0, 1)])


def busy_stream(rng):
    graph = nx.random_geometric_graph(
        int(rng.integers(10, 40)), rng.uniform(0.2, 0.5), seed=int(rng.integers(99))
    )
    protocol = {
        "name": pick(rng, "deadline", "gossip", "reliable"),
        "timeout": 9.0,
        "merge": pick(rng, True, False),
    }
    network = TSCH | {"loss": pick(rng, 0, 0.2), "time_limit": 5e3}
    tables = {"role": pick(rng, "aggregate", "collect"), "protocol": protocol, "network": network}
    return stream_rig(graph, STREAMING, ticks=2, period=5e3, **tables)


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_nothing_collides_and_no_node_does_two_things_in_a_slot(rng):
    r = busy_stream(rng)
    assert {cause for o in r.agents() for cause in o.ledger.dropped} <= {"loss", "no-cell"}
    timetable, topology = (
        r.experiment.deployment.timing.timetable,
        r.experiment.deployment.network.topology,
    )
    sends = {(node, c.slot, c.offset) for node, own in enumerate(timetable.cells) for c in own}
    for node, (own, listens) in enumerate(zip(timetable.cells, timetable.listens, strict=True)):
        slots = [*(cell.slot for cell in own), *listens]
        assert len(set(slots)) == len(slots)
        for slot, offset, to in own:
            for hearer in topology.outward[node] if to is None else [to]:
                assert [n for n in topology.inward[hearer][0] if (n, slot, offset) in sends] == [
                    node
                ]


def test_cells_that_conflict_would_collide(monkeypatch):
    monkeypatch.setattr(
        cells, "two_hop_coloring", lambda topology: [1] + [0] * (topology.nodes - 1)
    )
    r = stream_rig(nx.star_graph(40), protocol={"name": "deadline"}, network=TSCH)
    assert r.agents()[0].ledger.dropped["collision"] > 10


def line_of_three(**changes):
    scenario = {
        "graph": {"kind": "line", "nodes": 3},
        "task": {"kind": "field", "period": 10.0, "train": 5, "valid": 1, "test": 4, "warm_up": 1},
        "model": {"kind": "streaming", "sink": 0},
        "training": {"epochs": 0},
        "network": TSCH | {"upkeep": "none", "energy": {"chip": "6tisch", "self_discharge": 0}},
        "protocol": {"name": "deadline"},
    }
    return aggsim.run(scenario, changes).summary


def days(charge_uc, slots):
    """On 2,200 mAh, with a tick every 10 s and 0.02 mA in between."""
    return 2200 / ((charge_uc / 1e3 + 0.02 * (10 - slots / 100)) / 10) / 24


def test_an_exchange_by_arithmetic():
    summary = line_of_three()
    energy = summary.energy_j
    assert (summary.latency_s.max, summary.frames, summary.messages) == (0.03, 3, 4)
    assert (energy.transmit, energy.receive, energy.idle) == pytest.approx(
        (3 * 49.5 * 3e-6, 4 * 22.6 * 3e-6, 0)
    )
    assert energy.sleep == pytest.approx(3 * 0.02e-3 * (30 - 0.07))
    assert summary.lifetime_days == pytest.approx(days(49.5 + 2 * 22.6, 3))


def test_merged_collect_by_arithmetic():
    summary = line_of_three(role="collect")
    assert (summary.latency_s.max, summary.frames, summary.counters) == (0.04, 4, {"mac_acks": 4})
    assert summary.lifetime_days == pytest.approx(days(2 * 54.5 + 2 * 32.6, 4))
    # With the sink in the middle, it is the busiest, but it has mains power.
    middle = {"role": "collect", "model.sink": 1}
    assert line_of_three(**middle).lifetime_days == pytest.approx(days(54.5 + 32.6, 2))
    on_battery = line_of_three(**middle, **{"network.energy.sink_on_mains": False})
    assert on_battery.lifetime_days == pytest.approx(days(2 * 54.5 + 2 * 32.6, 4))


def test_listening_in_vain_is_charged_and_a_node_with_no_cell_only_sleeps():
    silent = line_of_three(**{"protocol.name": "triggered", "protocol.threshold": 1e9})
    assert (silent.frames, silent.energy_j.idle) == (0, pytest.approx(4 * 6.4 * 3e-6))
    assert line_of_three(**{"model.q": 1}).lifetime_days == pytest.approx(2200 / 0.02 / 24)


def test_spare_cells_carry_the_repeats():
    summary = line_of_three(**{"role": "collect", "network.loss": 0.2, "task.test": 1000})
    # A frame passes if it and its acknowledgment both do, and has four tries.
    assert summary.frames / summary.messages == pytest.approx((1 - 0.36**4) / 0.64, rel=0.03)
    assert summary.dropped["loss"] / summary.messages < 0.005


def test_spare_cells_are_as_many_as_the_delivery_target_takes():
    # One frame misses n cells with 0.05^n. Of two, the first must be acknowledged.
    assert [cells_for(1, 0.05, 0.05, chance, 4) for chance in (0.9, 0.99, 0.999)] == [1, 2, 3]
    assert [cells_for(2, 0.1, 0.5, chance, 9) for chance in (0.404, 0.406)] == [2, 3]
    assert cells_for(5, 0.9, 0.9, 0.99, 4) == 20

    def latency_s(loss):
        scenario = {"graph": {"kind": "line", "nodes": 6}, "role": "collect"}
        scenario["network"] = {"medium": "radio", "mac": "tsch", "loss": loss}
        scenario["task"] = {"kind": "field", "train": 2, "valid": 1, "test": 2, "period": 30}
        return aggsim.run(scenario, {"training.epochs": 0}).summary.latency_s.mean

    assert latency_s(1e-9) == latency_s(0) < latency_s(0.05)


def test_a_higher_target_helps_where_the_spare_cells_run_out_as_the_note_says():
    lossy = {"role": "collect", "protocol.merge": False, "network.loss": 0.1}
    lossy |= {"graph.nodes": 8, "task.test": 60}
    few, many = (line_of_three(**lossy, **{"network.delivery_target": p}) for p in (0.3, 0.9999))
    assert ("no-cell" in few.dropped, "no-cell" in many.dropped) == (True, False)
    assert "network.delivery_target" in str(few.notes)


def test_a_frame_meets_the_ratio_of_the_channel_that_it_is_on():
    channels = np.arange(11, 27)
    zeros = np.zeros(16, int)
    trace = DeliveryTrace(zeros, zeros + 1, channels, zeros + 1.0, 1.0 * (channels < 15))

    async def script(node, tick):
        node.broadcast(tick, None)

    heard = [e.ledger.delivered for e in play_ticks(ONE_WAY, script, 48, 0.16, trace=trace, **TSCH)]
    assert (sum(heard[:16]), heard[:16] * 3) == (4, heard)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"role": "collect", "task.period": 0.039},
            "task.period: it is shorter than the TSCH schedule, which takes 4 slots",
        ),
        ({"protocol.timeout": 0.02}, "20 ms is shorter than a round's TSCH cells, 30 ms"),
        ({"network.active": 0.02}, "network.active: it is shorter"),
        ({"network.max_payload": 400}, "must fit a slot"),
        ({"network.bandwidth": "50kbps", "network.energy.chip": "cc2420"}, "take 27.84 ms"),
        ({"network.channels": [15, 15]}, "network.channels: should be a count"),
        ({"network.channels": 0}, "network.channels: should be a count"),
        ({"network.upkeep": "keep-alives"}, "network.upkeep: should be 'msf'"),
        ({"network.energy.chip": "cc2538"}, "network.energy.chip: should be 'cc2420'"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        line_of_three(**changes)


SMALL = {
    "graph.nodes": 12,
    "task.train": 9,
    "task.test": 3,
    "task.period": 30,
    "training.epochs": 0,
}
SMALL |= {"network.medium": "radio", "network.mac": "tsch", "protocol.timeout": 0.2}


def test_consecutive_slots_are_on_channels_far_apart():
    hopping = TschSettings().hopping(None)
    assert hopping[:6] == [16, 17, 23, 18, 26, 15] and sorted(hopping) == [*range(11, 27)]


@pytest.mark.parametrize(("channels", "share"), [([14, 26], 0.5), ([11], 1), (6, 0), (10, 0.1)])
def test_frames_hop_over_the_chosen_channels_alone(channels, share):
    """Only those below 15 deliver. The first of them is the tenth in the usual order."""
    numbers, zeros = np.arange(11, 27), np.zeros(16, int)
    trace = DeliveryTrace(zeros, zeros + 1, numbers, zeros + 1.0, 1.0 * (numbers < 15))

    async def script(node, tick):
        node.broadcast(tick, None)

    settings = TSCH | {"trace": trace, "channels": channels}
    heard = [e.ledger.delivered for e in play_ticks(ONE_WAY, script, 120, 0.16, **settings)]
    assert np.mean(heard) == share == network_of(ONE_WAY, **settings).links.replay.mean_ratios[0]
    with pytest.raises(InputError, match=r"network\.channels: the trace has only"):
        network_of(ONE_WAY, **settings | {"channels": [27]})


def test_with_fewer_channels_fewer_hops_share_a_slot():
    one, many = (
        line_of_three(**{"graph": {"kind": "grid"}, "role": "collect", "network.channels": count})
        for count in (1, 16)
    )
    assert one.latency_s.max > many.latency_s.max and not (one.dropped or many.dropped)


def test_a_slower_radio_works_with_a_longer_slot():
    slow = {"network.bandwidth": "50kbps", "network.timeslot": "40ms", "protocol.timeout": 0.12}
    summary = line_of_three(**slow, **{"network.energy.chip": "cc2420"})
    assert (summary.latency_s.max, summary.delivered) == (0.12, 4)
    # Three frames of 29 bytes, at 160 us a byte.
    assert summary.energy_j.transmit == pytest.approx(3 * 29 * 160e-6 * 17.4e-3 * 3)


def test_a_dead_relay_is_a_crash_and_no_lack_of_cells():
    dead = {"role": "collect", "network.faults.crashes": [{"node": "sink"}]}
    summary = aggsim.run("field", SMALL | dead | {"protocol.merge": True}).summary
    assert summary.dropped.keys() == {"crash"}


def test_cells_that_run_out_or_end_early_do_not_go_unsaid():
    class Doubling(aggsim.Protocol):
        messages_per_round = 1
        timeout: aggsim.Duration = 0.2

        async def exchange(self, round, value):
            return {}

        def forward(self, tag, features):
            super().forward(tag, features)
            super().forward(tag, features)

    collect = SMALL | {"role": "collect"}
    assert "no TSCH cell left" in str(aggsim.run("field", collect, protocol=Doubling).summary.notes)
    with pytest.raises(InputError, match=r"network\.active: it is shorter than the rounds"):
        aggsim.run("field", SMALL | {"network.active": 0.15})


def test_a_round_gets_no_cell_for_a_fragment_that_it_does_not_have():
    narrow, wide = (
        aggsim.run("field", SMALL | {"network.max_payload": n}).summary for n in (26, 116)
    )
    assert narrow.lifetime_days == wide.lifetime_days


def test_fitted_cells_leave_time_to_compute_only_where_the_model_computes():
    def latency_s(compute):
        changes = {"graph.nodes": 12, "task.train": 4, "task.test": 2, "training.epochs": 0}
        changes |= {"model": {"kind": "filter", "q": 4}, "task.period": "30s"}
        network = TSCH | {"compute": compute}
        return aggsim.run("field", changes | {"network": network}).summary.latency_s.max

    assert latency_s(1.0) == pytest.approx(latency_s(0) + 1.0)


@pytest.mark.parametrize("distribution", ["exponential", "normal"])
def test_fitted_cells_wait_for_jitter_that_has_no_bound(distribution):
    changes = {"graph": {"kind": "line", "nodes": 5}, "role": "collect", "training.epochs": 0}
    changes |= {"task.period": "10s", "task.train": 4, "task.test": 30, "model.sink": 0}
    network = TSCH | {"jitter": "20ms", "jitter_distribution": distribution}
    assert aggsim.run("field", changes | {"network": network}).summary.readout_complete > 0.9


@pytest.mark.parametrize("role", ["aggregate", "collect"])
def test_timers_with_no_room_for_the_rare_long_jitter_are_not_refused(role):
    changes = {"graph": {"kind": "line", "nodes": 5}, "role": role, "training.epochs": 0}
    changes |= {"task.period": "0.5s", "task.train": 4, "task.test": 5, "protocol.timeout": "80ms"}
    network = TSCH | {"jitter": "20ms", "jitter_distribution": "exponential"}
    assert aggsim.run("field", changes | {"network": network}).summary.answered > 0
