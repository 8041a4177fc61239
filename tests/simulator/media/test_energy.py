"""Where a battery's current goes, by arithmetic and against two other simulators."""

import math
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from tsch_references import STACKS, measure, references

import aggsim
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario

PERIOD_S, SELF_DISCHARGE_UA = 30, 2_200_000 * 0.025 / 8760
# On the air: a header of 17 bytes, with a round's message, with a beacon's payload, and alone.
MESSAGE, BEACON, BARE = 17 + 12, 17 + 35, 17


def line_of(nodes=3, **changes):
    """Each node broadcasts once a tick, and node 0 has mains power."""
    scenario = {
        "graph": {"kind": "line", "nodes": nodes},
        "task": {"kind": "field", "period": PERIOD_S, "train": 5, "valid": 1, "test": 4},
        "model": {"kind": "streaming", "sink": 0},
        "training": {"epochs": 0},
        "network": {"medium": "radio", "mac": "tsch"},
        "protocol": {"name": "deadline", "timeout": 0.2, "spread": 0, "sleep": False},
    }
    summary = aggsim.run(scenario, changes).summary
    drawn_ua = sum(current for _, current in summary.current_ua.worst)
    assert summary.lifetime_days == pytest.approx(2_200_000 / drawn_ua / 24)
    return summary


class Cc2420:
    """Microcoulombs: a byte takes 32 us, the guard 2.2 ms, and 21 bytes acknowledge after 1 ms."""

    listen, sleep_ua = 18.8 * 2.2, 20

    def send(self, size):
        return 17.4 * 0.032 * size

    def receive(self, size):
        return 18.8 * (1.1 + 0.032 * size)

    def send_acknowledged(self, size):
        return self.send(size) + 18.8 * (1 + 0.032 * 21)

    def answer(self, size):
        return self.receive(size) + 18.8 + 17.4 * 0.032 * 21


class Cc2650:
    listen, sleep_ua = 21.82, 16

    def send(self, size):
        return 13.67 + 0.399 * (size - 6)

    def receive(self, size):
        return 21.82 + 0.259 * (size - 6)

    def send_acknowledged(self, size):
        return 36.55 + 0.345 * (size - 6)

    def answer(self, size):
        return 38.34 + 0.244 * (size - 6)


CHIPS = {"cc2420": Cc2420(), "cc2650": Cc2650()}


def keep_alives(words, silence_s):
    """A second: how many whole silences fit between words that come at random."""
    return words * sum(math.exp(-words * silence_s * k) for k in range(1, 200))


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize("stack", STACKS)
def test_each_cause_under_tsch(stack, name):
    chip, current = CHIPS[name], line_of(**{"network.upkeep": stack, "network.energy.chip": name})
    cells, sent, heard, report, silence_s = {
        "msf": (np.array([3, 2]) / 1.01, 0.1, 0.2, 1 / 60, 10),
        "orchestra": (9.15, 1 / 14, 1 / 14, 0, 60),
    }[stack]
    # For node 1, which relays, and node 2.
    reports, relayed = report * np.array([[2, 1], [1, 0]])
    kept = np.array([keep_alives(sent + own + 1 / PERIOD_S, silence_s) for own in reports])
    answered = np.array([kept[1], 0])
    upkeep = chip.listen * (cells - sent - heard - relayed - answered)
    upkeep += sent * chip.send(BEACON) + heard * chip.receive(BEACON)
    upkeep += reports * chip.send_acknowledged(BEACON) + relayed * chip.answer(BEACON)
    upkeep += kept * chip.send_acknowledged(BARE) + answered * chip.answer(BARE)
    data = (chip.send(MESSAGE) + np.array([2, 1]) * chip.receive(MESSAGE)) / PERIOD_S
    sleep = chip.sleep_ua * (1 - np.array([3, 2]) * 0.01 / PERIOD_S)
    expected = np.array([data, upkeep, sleep, [SELF_DISCHARGE_UA] * 2])
    np.testing.assert_allclose([c for _, c in current.current_ua.worst], expected[:, 0])
    np.testing.assert_allclose([c for _, c in current.current_ua.mean], expected.mean(axis=1))


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize("mac", ["csma", "tdma"])
def test_each_cause_of_a_pair_that_sleeps(mac, name):
    """Both are awake until each has the other's message, and are put in step twice a tick."""
    changes = {"network.mac": mac, "network.energy.chip": name, "protocol.sleep": True}
    changes |= {"network.energy.sink_on_mains": False, "task.test": 1, "task.warm_up": 0}
    summary, chip = line_of(2, **changes), CHIPS[name]
    transmit_ma, listen_ma = {"cc2420": (17.4, 18.8), "cc2650": (12.5, 7)}[name]
    awake_ms, frame_ms = 1e3 * summary.latency_s.max, 0.032 * MESSAGE
    expected = {
        "data": (transmit_ma * frame_ms + listen_ma * (awake_ms - frame_ms)) / PERIOD_S,
        "upkeep": (chip.listen / 2 + chip.send_acknowledged(BARE) + chip.answer(BARE)) / PERIOD_S,
        "sleep": chip.sleep_ua * (1 - awake_ms / 1e3 / PERIOD_S),
        "self_discharge": SELF_DISCHARGE_UA,
    }
    assert not summary.dropped and dict(summary.current_ua.mean) == pytest.approx(expected)


@pytest.mark.parametrize("mac", ["csma", "tdma"])
def test_a_node_that_stays_awake_needs_no_upkeep_and_a_short_sleep_no_keep_alive(mac):
    awake = line_of(**{"network.mac": mac}).current_ua.worst
    assert (awake.data, awake.upkeep, awake.sleep) == (pytest.approx(18_800, rel=1e-4), 0, 0)
    napping = line_of(**{"network.mac": mac, "protocol.sleep": True, "task.period": 12})
    assert napping.current_ua.worst.upkeep == pytest.approx(18.8 * 1.1 / 12)


def test_a_lossy_link_repeats_its_upkeep():
    """Node 1 of a pair sends 1 / 0.5^2 frames for each of its two keep-alives."""
    changes = {"network.mac": "tdma", "protocol.sleep": True, "network.loss": 0.5}
    chip, upkeep_ua = CHIPS["cc2420"], line_of(2, **changes).current_ua.worst.upkeep
    assert upkeep_ua == pytest.approx((chip.listen / 2 + 8 * chip.send_acknowledged(BARE)) / 30)


@pytest.mark.parametrize("chip", [*CHIPS, "6tisch"])
@pytest.mark.parametrize("mac", ["csma", "tdma", "tsch"])
def test_the_users_currents_change_every_chip_under_every_mac(mac, chip):
    changes = {"network.mac": mac, "network.energy.chip": chip}
    stock = aggsim.run("field", {"graph.nodes": 12, **SHORT, **changes})
    energy = stock.scenario["network"]["energy"]
    doubled = {f"network.energy.{key}": 2 * ma for key, ma in energy.items() if key.endswith("_ma")}
    own = aggsim.run("field", {"graph.nodes": 12, **SHORT, **changes, **doubled}).summary
    for cause in ("data", "upkeep", "sleep"):
        before, after = (getattr(s.current_ua.mean, cause) for s in (stock.summary, own))
        assert after == pytest.approx(2 * before) and before > 0


SHORT = {"task.train": 9, "task.test": 3, "task.period": 30, "training.epochs": 0}
SHORT |= {"network.medium": "radio", "protocol.timeout": 0.2}


def test_a_longer_frame_costs_more_and_no_price_changes_a_message():
    narrow, wide = (line_of(**{"protocol.codec": codec}) for codec in ("int8", "float64"))
    # Two values, each of 7 bytes more: sent once, and received twice.
    more_uc = 14 * 0.032 * (17.4 + 2 * 18.8)
    assert wide.current_ua.worst.data - narrow.current_ua.worst.data == pytest.approx(more_uc / 30)
    lossy = {"network.loss": 0.3, "role": "collect", "protocol.merge": False}
    lossy["network.delivery_target"] = False
    now, then = (line_of(6, **lossy, format=number) for number in (2, 1))
    costs = {"airtime_s", "energy_j", "current_ua", "lifetime_days"}
    assert now.model_dump(exclude=costs) == then.model_dump(exclude=costs)
    assert now.airtime_s - then.airtime_s == pytest.approx(now.counters["mac_acks"] * 10 * 32e-6)


def test_the_keys_that_bring_back_the_lifetime_of_format_1():
    old = {"network.upkeep": "none", "network.energy": {"chip": "6tisch", "self_discharge": 0}}
    assert line_of(**old) == line_of(format=1)


def test_a_saved_scenario_takes_another_chips_currents_but_keeps_the_users(tmp_path):
    aggsim.run("field", SHORT | {"graph.nodes": 12, "network.energy.sleep_ma": 0.001}, out=tmp_path)
    again = aggsim.run(tmp_path / "scenario.toml", {"network.energy.chip": "cc2650"})
    energy = again.scenario["network"]["energy"]
    assert (energy["receive_ma"], energy["sleep_ma"]) == (7, 0.001)


def test_local_exchange_has_its_time_from_the_node_that_would_collect():
    """In the middle, it has mains power and no relays."""
    end, middle = (line_of(**{"model.sink": sink}).current_ua for sink in (0, 1))
    assert middle.worst == middle.mean and middle.worst.upkeep < end.worst.upkeep


def test_each_piece_has_a_root_and_nodes_that_move_need_none():
    graph = nx.union(nx.path_graph("ab"), nx.path_graph("cd"))
    scenario = {"task": {"kind": "forecast", "period": 30}, "model": {"kind": "streaming"}}
    changes = {"network.medium": "radio", "network.mac": "tsch", "training.epochs": 0}
    current = aggsim.run(scenario, changes, graph=graph, signals=np.eye(20, 4)).summary.current_ua
    assert current.worst == current.mean == line_of(2).current_ua.mean
    flying = {"graph.nodes": 8, "task.ticks": 3, "task.test": 1, "task.controller": "local"}
    flying |= {"task.gain": 1, "network.medium": "radio", "protocol.sleep": True}
    upkeep_ua = aggsim.run("flocking", flying).summary.current_ua.mean.upkeep
    assert upkeep_ua == pytest.approx(18.8 * 1.1 / 0.01)


def test_a_node_pays_no_upkeep_while_it_is_down():
    crash = {"network.faults.crashes": [{"node": 1, "at": 45}], "task.warm_up": 0}
    whole, crashed = line_of(2), line_of(2, **crash)
    assert crashed.current_ua.mean.upkeep == pytest.approx(whole.current_ua.mean.upkeep * 45 / 120)


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize(("topology", "lifetime_within"), [("line", 0.1), ("grenoble", 0.3)])
def test_currents_and_lifetimes_are_close_to_two_other_simulators(
    topology, lifetime_within, stack, request
):
    trace = None
    if topology == "grenoble":
        trace = request.getfixturevalue("real_data") / "deployments" / "grenoble.k7.gz"
    current_ua, days = measure(trace, stack, "6tisch")
    first, second = references(topology, stack)
    for row in (first, second):
        assert current_ua == pytest.approx(float(row["mean_ua"]), rel=0.15)
        assert days == pytest.approx(float(row["lifetime_days"]), rel=lifetime_within)
    if stack == "orchestra":
        current_ua, _ = measure(trace, stack, "cc2650")
        assert current_ua == pytest.approx(float(first["cc2650_mean_ua"]), rel=0.2)


def test_a_node_with_only_one_way_links_is_no_gateway():
    signals = np.eye(20, 4)
    scenario = {"task": {"kind": "forecast", "period": 30}, "training": {"epochs": 0}}
    scenario["network"] = {"medium": "radio", "mac": "tsch"}
    graph = nx.DiGraph([(0, 1), (1, 0), (0, 2), (1, 2), (3, 2)])
    summary = aggsim.run(scenario, graph=graph, signals=signals).summary
    # Node 2 hears three others, and nobody hears it.
    assert summary.current_ua.mean.data * 30 * 3 == pytest.approx(
        2 * CHIPS["cc2420"].send(MESSAGE) + 4 * CHIPS["cc2420"].receive(MESSAGE)
    )


def test_a_current_that_is_set_on_a_scenario_of_format_1_is_kept():
    stored = Path(__file__).parents[2] / "data/stored/later/runs/tsch/scenario.toml"
    draft = load(stored).changed({"network.energy.receive_ma": 18.8})
    assert Scenario.of(draft.table).network.energy.currents == (11.6, 18.8, 2.9, 0.02)
