"""A scenario that names only its graph, task and medium gets what an expert would set."""

import random
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from plain_scenarios import plain_scenario
from rigs import TINY

import aggsim
from aggsim.protocols.reliable import Reliable
from aggsim.scenarios.config.loading import load

SMALL = {"task.train": 4, "task.valid": 1, "task.test": 2, "training.epochs": 0}


@pytest.fixture(scope="module")
def lab(real_data):
    graph = {"path": str(real_data / "deployments" / "mote_locs.txt"), "radius": 6.2}
    scenario = {"graph": graph, "task": {"kind": "field", "period": "30s"}}
    scenario["network"] = {"medium": "radio", "loss": 0.05}
    return scenario, aggsim.run(scenario, {"network.mac": "tsch"}).model


@pytest.mark.parametrize("mac", ["csma", "tdma", "tsch"])
def test_the_intel_lab_needs_no_key_but_its_medium(lab, mac):
    scenario, model = lab
    local, collected = (
        aggsim.run(scenario, {"network.mac": mac, "role": role}, model=model).summary
        for role in ("aggregate", "collect")
    )
    assert local.answered >= 0.99 and collected.answered >= 0.98
    assert local.score.value <= min(0.26, 1.07 * local.central_score.value)
    assert local.lifetime_days > 100


@pytest.mark.parametrize("first", range(0, 200, 20))
def test_no_plain_scenario_is_refused_and_a_lossless_one_needs_no_retry(first):
    for seed in range(first, first + 20):
        scenario = plain_scenario(seed)
        summary, network = aggsim.run(scenario).summary, scenario["network"]
        can_collide = "medium" in network and "mac" not in network
        assert summary.answered > 0.9, seed
        if not (network["loss"] or can_collide):
            assert not (summary.counters.get("retries") or summary.dropped or summary.late), seed
            assert summary.answered == summary.readout_complete == 1, seed


@pytest.mark.parametrize("seed", range(0, 200, 13))
def test_half_or_twice_the_timers_gain_not_both_score_and_latency(seed):
    """The score is the distance from the central outputs, which needs no training to mean much."""

    def figures(run):
        error = np.nan_to_num(np.abs(run.outputs - exact.outputs), nan=1e3)
        return np.sqrt(np.mean(error**2)), getattr(run.summary.latency_s, "mean", np.inf)

    scenario, longer = plain_scenario(seed), {"task.test": 30}
    scenario["protocol"].setdefault("name", "deadline")
    derived = aggsim.run(scenario, longer)
    exact = aggsim.run(scenario, longer | {"network": {}, "protocol": {}}, model=derived.model)
    error, latency_s = figures(derived)
    timers = {key: value for key, value in derived.derived.items() if isinstance(value, float)}
    for factor in (0.5, 2):
        changes = longer | {key: factor * value for key, value in timers.items()}
        try:
            other = figures(aggsim.run(scenario, changes, model=derived.model))
        except aggsim.InputError as refusal:
            assert "short" in str(refusal)
            continue
        # Other timers meet other collisions, so a gain must be more than chance gives.
        assert not (other[0] < 0.8 * error - 1e-6 and other[1] < latency_s), factor


def test_timers_by_arithmetic():
    """A line of three has three colors, and a round's message takes one frame."""

    def timers(**network):
        changes = {"graph": {"kind": "line", "nodes": 3}, "task.kind": "random", "task.period": 30}
        changes |= {"model": {"kind": "streaming"}, "network": network, "protocol.name": "deadline"}
        return aggsim.run(overrides=changes | SMALL).derived

    assert timers(latency="80ms", jitter="40ms") == {"protocol.timeout": 0.12}
    assert timers(medium="radio", mac="tsch")["protocol.timeout"] == 0.03
    # A cycle and one more slot, of 4.448 ms each.
    assert timers(medium="radio", mac="tdma")["protocol.timeout"] == 0.0178


def test_a_short_period_keeps_the_spread_that_a_merged_readout_needs():
    changes = {"graph.nodes": 20, "network.medium": "radio", "role": "collect", "task.test": 20}
    run = aggsim.run("field", SMALL | changes)
    assert run.derived["protocol.queues"] is False and run.summary.readout_complete > 0.9


def test_the_time_limit_gives_way_to_derived_deadlines():
    changes = TINY | {"network.latency": "100s", "network.loss": 0.1}
    run = aggsim.run(overrides=changes)
    assert run.summary.answered == 1
    assert 300 < run.summary.latency_s.max <= run.derived["network.time_limit"]
    assert aggsim.run(overrides=changes | {"network.time_limit": 250}).summary.answered == 0


def test_a_value_that_is_set_is_kept_and_the_derived_ones_are_stored(tmp_path):
    given = {"network.acks": False, "protocol.sleep": False, "protocol.timeout": 0.05}
    changes = SMALL | {"graph.nodes": 20, "network.medium": "radio", "role": "collect"}
    run = aggsim.run("field", changes | given, out=tmp_path)
    assert run.derived.keys().isdisjoint(given) and 0 < run.derived["protocol.spread"] < 0.05
    for key, value in (given | run.derived).items():
        section, name = key.split(".")
        assert run.scenario[section][name] == value
    again = aggsim.run(tmp_path / "scenario.toml", model=tmp_path)
    assert (again.summary, again.derived) == (run.summary, run.derived)


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({}, {"network.loss": 0.1}),
        ({"network.loss": 0.1}, {"network.latency": "80ms"}),
        ({"network.medium": "radio", "role": "collect"}, {"role": "aggregate"}),
        ({"network.medium": "radio"}, {"network.medium": "point-to-point"}),
    ],
)
def test_a_change_to_a_stored_run_derives_what_it_would_on_the_plain_one(before, change, tmp_path):
    changes = SMALL | {"graph.nodes": 20} | before
    stored = aggsim.run("field", changes, out=tmp_path)
    plain = aggsim.run("field", changes | change)
    assert plain.derived != stored.derived
    for source in tmp_path / "scenario.toml", stored.scenario:
        again = aggsim.run(source, change, model=tmp_path)
        assert (again.derived, again.summary) == (plain.derived, plain.summary)


def test_a_derived_value_that_is_edited_in_a_stored_run_is_kept():
    table = aggsim.run("field", SMALL | {"graph.nodes": 20, "network.loss": 0.1}).scenario
    table["protocol"]["timeout"] = 0.123
    again = aggsim.run(table, {"network.latency": "80ms"})
    assert again.scenario["protocol"]["timeout"] == 0.123


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({}, "sync"),
        ({"network.medium": "radio", "network.mac": "tdma"}, "sync"),
        ({"network.loss": 0.1}, "deadline"),
        ({"network.medium": "radio"}, "deadline"),
        ({"network.faults.crash_probability": 0.1}, "deadline"),
        ({"change": {"remove": 0.1, "aware": False}}, "deadline"),
        ({"protocol.timeout": "5ms"}, "deadline"),
    ],
)
def test_nodes_keep_deadlines_wherever_a_message_can_be_lost(changes, name):
    assert aggsim.run(overrides=TINY | changes).scenario["protocol"]["name"] == name


def test_a_readout_is_not_acknowledged_where_no_link_leads_back():
    changes = {"graph": {"kind": "ring", "nodes": 6, "directed": True}, "task.kind": "random"}
    changes |= {"model.stages": [{"nodes": 2, "q": 2}], "network.medium": "radio"}
    assert aggsim.run(overrides=changes | SMALL).derived["network.acks"] is False


@pytest.mark.parametrize("period_s", [0.2, 0.02, 0.004])
def test_a_short_period_shortens_the_timers(period_s):
    changes = SMALL | {"graph.nodes": 20, "network.medium": "radio", "task.period": period_s}
    assert period_s / 2 < aggsim.run("field", changes).derived["protocol.timeout"] <= period_s


def test_reliable_makes_no_retry_on_lossless_tdma():
    changes = {"network.medium": "radio", "network.mac": "tdma", "protocol.name": "reliable"}
    summary = aggsim.run("field", SMALL | changes | {"task.period": 30}).summary
    assert "retries" not in summary.counters and summary.answered == 1


class Own(aggsim.Protocol):
    """`deadline`, as a user would write it."""

    timeout: aggsim.Duration = 0.3

    async def exchange(self, round, value):
        node = self.node
        node.broadcast(round, value)
        return await node.gather(round, node.plan.deadline(round, self.timeout) - node.now)


class Declared(Own):
    messages_per_round = 1


class WithReadout(Declared):
    async def readout(self, features):
        return await super().readout(features)


EXAMPLES = Path(__file__).parents[3] / "examples"
ON_RADIO = SMALL | {"graph.nodes": 12, "network.medium": "radio", "task.period": "30s"}
DEADLINE = {"name": "deadline", "timeout": 0.3}


@pytest.mark.parametrize("role", ["aggregate", "collect"])
@pytest.mark.parametrize("mac", ["csma", "tdma", "tsch"])
def test_a_copy_of_deadline_costs_what_deadline_costs(mac, role):
    changes = ON_RADIO | {"network.mac": mac, "role": role}
    own = aggsim.run("field", changes, protocol=Declared)
    built_in = aggsim.run("field", changes | {"protocol": DEADLINE})
    assert own.derived == built_in.derived
    assert own.summary == built_in.summary


def test_it_has_the_same_retries_on_lossy_links():
    changes = SMALL | {"graph.nodes": 12, "network.loss": 0.2, "role": "collect"}
    changes["task.period"] = "30s"
    built_in = aggsim.run("field", changes | {"protocol": DEADLINE}).summary
    assert aggsim.run("field", changes, protocol=Own).summary == built_in
    old = aggsim.run("field", changes | {"format": 1, "model.kind": "streaming"}, protocol=Own)
    assert built_in.counters["retries"] and not old.summary.counters


class OneByOne(aggsim.Protocol):
    tolerates_loss = False

    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        messages = [await self.node.recv(round) for _ in self.node.in_neighbors]
        return {sender: body for sender, _, body in messages}


class Stale(aggsim.Protocol):
    """It never waits, and takes what came after the last tick."""

    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        return await self.node.gather(max(0, round - self.node.plan.rounds), 0)


class Salvaging(Declared):
    """Only if a message misses its round does it need the radio afterwards."""

    async def exchange(self, round, value):
        heard = await super().exchange(round, value)
        earlier = round - self.node.plan.rounds
        return {**(await self.node.gather(earlier, 0) if earlier >= 0 else {}), **heard}


class DutyCycled(Own):
    async def exchange(self, round, value):
        self.node.radio_on()
        heard = await super().exchange(round, value)
        self.node.radio_off()
        return heard


class ForOneGraph(Own):
    def start(self):
        if len(self.node.in_neighbors) < 3:
            raise ValueError("too few neighbors")


class Acknowledging(Reliable):
    timeout: aggsim.Duration = 0.3
    retries: int = 2


class Beaconing(Own):
    """Its beacons are too rare for a short trial to see one."""

    def start(self):
        self.node.spawn(self._beacon())

    async def _beacon(self):
        await self.node.sleep(3000)
        self.node.broadcast("hello", 0)


class Unseeded(Own):
    async def exchange(self, round, value):
        await self.node.sleep(random.uniform(0, 0.1))
        return await super().exchange(round, value)


class DeclaredForOneGraph(ForOneGraph):
    messages_per_round = 1


NOISE = np.random.default_rng(0)


class Dithering(Own):
    async def exchange(self, round, value):
        return await super().exchange(round, value + NOISE.normal(0, 0.01, value.shape))


class Repeating(Own):
    """Its timer outlasts a short tick, but not the real one."""

    async def exchange(self, round, value):
        self.node.spawn(self.node.sleep(10))
        return await super().exchange(round, value)


class Lingering(Own):
    """It switches its radio off so late that no message is missed."""

    async def exchange(self, round, value):
        self.node.radio_on()
        self.node.spawn(self._rest())
        return await super().exchange(round, value)

    async def _rest(self):
        await self.node.sleep(20)
        self.node.radio_off()


class Changing(Own):
    """It needs its radio only after more ticks than the trial has."""

    async def exchange(self, round, value):
        return await (Own if self.node.plan.tick < 15 else Stale).exchange(self, round, value)


@pytest.mark.parametrize("protocol", [Unseeded, Dithering, Repeating, DeclaredForOneGraph])
def test_a_protocol_sleeps_whatever_its_randomness_its_short_timers_or_its_graph(protocol):
    assert aggsim.run("field", ON_RADIO, protocol=protocol).derived["protocol.sleep"]


def test_the_trial_leaves_nothing_in_the_users_code(capfd):
    seen = set()

    class Logging(Own):
        def start(self):
            seen.add(self.node.in_neighbors)
            print("started")

    changes = ON_RADIO | {"graph": {"kind": "ring", "nodes": 5}, "graph.nodes": 5}
    assert aggsim.run("field", changes, protocol=Logging).derived["protocol.sleep"]
    assert len(seen) == capfd.readouterr().out.count("started") == 5


def test_a_run_is_refused_if_a_derived_sleep_cost_values():
    changes = ON_RADIO | {"task.test": 20}
    with pytest.raises(aggsim.InputError, match="this protocol needs its radio"):
        aggsim.run("field", changes, protocol=Changing)
    asleep, awake = (
        aggsim.run("field", changes | {"protocol.sleep": on}, protocol=Changing).summary
        for on in (True, False)
    )
    assert asleep.filled > 2 * awake.filled


@pytest.mark.parametrize("protocol", [f"{EXAMPLES}/twice.py:Twice", Acknowledging])
def test_copies_that_a_protocol_sleeps_through_are_no_reason_to_refuse(protocol):
    changes = ON_RADIO | {"task.test": 20, "protocol.timeout": 0.3, "network.loss": 0.3}
    summary = aggsim.run("field", changes, protocol=protocol).summary
    assert summary.filled and summary.dropped["asleep"]


@pytest.mark.parametrize("protocol", [Own, OneByOne, Acknowledging, f"{EXAMPLES}/twice.py:Twice"])
def test_a_protocol_that_declares_nothing_sleeps_if_that_changes_nothing(protocol):
    changes = ON_RADIO | {"network.mac": "tdma"}
    if isinstance(protocol, str):
        changes["protocol.timeout"] = 0.3
    asleep = aggsim.run("field", changes, protocol=protocol)
    awake = aggsim.run("field", changes | {"protocol.sleep": False}, protocol=protocol)
    assert asleep.derived["protocol.sleep"] and "sleep" not in " ".join(asleep.summary.notes)
    assert asleep.summary.errors == awake.summary.errors
    assert asleep.summary.lifetime_days > 10 * awake.summary.lifetime_days


@pytest.mark.parametrize(
    ("protocol", "reason"),
    [
        (Stale, "other outputs"),
        (Salvaging, "other outputs"),
        (DutyCycled, "switches its radio"),
        (Lingering, "switches its radio"),
        (ForOneGraph, "could not be tried"),
        (Beaconing, "has a timer"),
        (f"{EXAMPLES}/timer.py:Timer", "has a timer"),
    ],
)
def test_one_that_needs_its_radio_or_cannot_be_tried_is_left_alone_and_told_why(protocol, reason):
    run = aggsim.run("field", ON_RADIO, protocol=protocol)
    assert run.derived["protocol.sleep"] is False
    assert sum(reason in note for note in run.summary.notes) == 1


def test_a_sweep_does_not_set_an_untried_protocol_against_a_sleeping_one(tmp_path):
    def compare(own):
        vary = {"protocol": {"deadline": DEADLINE, "own": own}}
        changes = ON_RADIO | {"sweep.baselines": False}
        return aggsim.sweep("field", vary, overrides=changes, seeds=1, workers=1, out=tmp_path)

    with pytest.raises(aggsim.InputError, match="ForOneGraph could not be tried"):
        compare({"name": ForOneGraph})
    assert len(compare({"name": ForOneGraph, "sleep": False}).points) == 2


def test_a_readout_of_ones_own_is_not_merged_away():
    run = aggsim.run("field", ON_RADIO | {"role": "collect"}, protocol=WithReadout)
    assert not run.scenario["protocol"]["merge"]


def test_format_1_derives_nothing_for_a_protocol_of_ones_own():
    old = ON_RADIO | {"format": 1, "model.kind": "streaming", "role": "collect"}
    assert aggsim.run("field", old, protocol=Declared).derived == {}


def test_a_sweep_gives_a_copy_of_deadline_the_same_battery_life(tmp_path):
    vary = {"protocol": {"deadline": DEADLINE, "own": {"name": Own}}}
    changes = ON_RADIO | {"sweep.baselines": False}
    sweep = aggsim.sweep("field", vary, overrides=changes, seeds=1, workers=1, out=tmp_path)
    built_in, own = (point.figures["lifetime_days"].mean for point in sweep.points)
    assert own == pytest.approx(built_in)


@pytest.mark.parametrize("form", ["frame", "file", "undated"])
def test_dated_rows_are_split_in_time(form, tmp_path):
    """Each reading is its row's number."""
    dates = pd.date_range("2024-03-01", periods=40, freq="5min")
    frame, labels = pd.DataFrame({0: range(40), 1: 0}, index=dates)[::-1], np.arange(40) % 2
    scenario = {"model": {"stages": [{"q": 2}]}, "training": {"epochs": 0}}
    given = {"signals": frame if form == "frame" else frame.to_numpy(), "labels": labels}
    if form == "file":
        frame.assign(label=labels).to_csv(tmp_path / "rows.csv", index_label="time")
        scenario["task"], given = {"path": str(tmp_path / "rows.csv")}, {}
    run = aggsim.run(scenario, graph=nx.path_graph(2), **given)
    is_latest = run.samples()[0][:, 0, 0].tolist() == [*range(34, 40)]
    expected = (False, "random") if form == "undated" else (True, "chronological")
    assert (is_latest, run.derived["task.split"]) == expected


def test_a_new_choice_drops_the_keys_of_one_that_was_only_implied():
    assert load("flocking").changed({"protocol.name": "sync"}).table["protocol"] == {"name": "sync"}
    changed = load("field").changed({"model.kind": "aggregation"})
    assert changed.table["model"] == {"kind": "aggregation"}


@pytest.mark.parametrize("change", [{"network.mac": "tsch"}, {"protocol.name": "reliable"}])
def test_a_new_kind_keeps_what_the_user_switched_off(change):
    off = {"merge": False, "sleep": False, "queues": False}
    table = {"network": {"medium": "radio", "acks": False}, "protocol": off | {"spread": 0.0}}
    changed = load(table).changed(change).table
    assert changed["network"]["acks"] is False
    assert changed["protocol"].items() >= table["protocol"].items()


@pytest.mark.parametrize("kind", ["ridge", "edge-varying"])
def test_a_stored_run_with_another_model_gets_what_suits_that_one(kind):
    changes, other = SMALL | {"graph.nodes": 20}, {"model.kind": kind}
    stored, plain = aggsim.run("field", changes), aggsim.run("field", changes | other)
    assert aggsim.run(stored.scenario, other).scenario == plain.scenario


@pytest.mark.parametrize("period_s", [0.5, 1, 4])
@pytest.mark.parametrize("role", ["aggregate", "collect"])
def test_a_period_with_no_room_for_retries_keeps_the_spread(role, period_s):
    changes = SMALL | {"graph.nodes": 20, "task.test": 10, "task.period": period_s, "role": role}
    summary = aggsim.run(
        "field", changes | {"network.medium": "radio", "protocol.name": "reliable"}
    ).summary
    assert summary.dropped.get("collision", 0) < 0.1 * summary.messages


@pytest.mark.parametrize("name", ["deadline", "reliable"])
def test_a_short_period_leaves_room_for_the_way_back(name):
    changes = SMALL | {"graph.nodes": 20, "task.test": 30, "task.period": 0.25, "role": "collect"}
    run = aggsim.run("field", changes | {"network.medium": "radio", "protocol.name": name})
    assert run.summary.answered > 0.98


def test_sleep_in_fitted_cells_spares_those_for_retries():
    changes = SMALL | {"graph.nodes": 12, "role": "collect", "task.period": 30}
    changes |= {"network": {"medium": "radio", "mac": "tsch", "loss": 0.1}}
    awake, asleep = (aggsim.run("field", changes | {"protocol.sleep": on}) for on in (False, True))
    assert asleep.summary.energy_j.idle < awake.summary.energy_j.idle
    np.testing.assert_array_equal(asleep.outputs, awake.outputs)
