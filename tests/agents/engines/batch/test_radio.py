"""Radios on the batch engine, against the agents."""

import networkx as nx
import numpy as np
import pytest
from mixes import random_radio_mix
from rigs import TINY
from stream_rigs import stream_rig

import aggsim
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.batch.engine import BatchEngine
from aggsim.agents.engines.batch.radio.traffic import Radios
from aggsim.simulator.media.radio.channel import CAUSES


def assert_engines_agree(r):
    """Returns the outcomes."""
    agents, batch = r.engine(AgentEngine), r.engine(BatchEngine)
    # As lists, since a tick's ledger goes on counting what is still under way.
    outcomes = [*agents.run(r.samples())]
    for expected, found in zip(outcomes, [*batch.run(r.samples())], strict=True):
        assert vars(found.ledger) == vars(expected.ledger)
        for name in "latency_ns", "readout_complete", "stall", "hasty":
            assert getattr(found, name) == getattr(expected, name), name
        np.testing.assert_array_equal(found.answered, expected.answered)
        if expected.logits is not None:
            np.testing.assert_allclose(found.logits, expected.logits, rtol=1e-9, atol=1e-9)
        if found.register is not None:
            assert found.register.times_ns == expected.register.times_ns
    for name in "load", "energy_j", "on_links":
        np.testing.assert_array_equal(getattr(batch, name), getattr(agents, name))
    return outcomes


def test_the_engines_agree_on_random_mixes_that_meet_every_fate():
    met = set()
    for seed in range(200):
        print("seed", seed)
        for outcome in assert_engines_agree(random_radio_mix(seed)):
            ledger = outcome.ledger
            met |= {*ledger.dropped, *ledger.counters}
            met |= {name for name in ("late", "filled", "in_flight") if getattr(ledger, name)}
            met |= {name for name in ("stall", "hasty") if getattr(outcome, name)}
    causes = {*CAUSES} - {"", "crash"}
    others = {"mac_acks", "acks", "retries", "late", "filled", "in_flight", "stall", "hasty"}
    assert met == causes | others


@pytest.mark.parametrize("mac", ["csma", "tdma", "tsch"])
def test_the_engines_agree_on_collecting_from_several_pieces_with_derived_timers(mac):
    graph = nx.disjoint_union(nx.grid_2d_graph(5, 6), nx.path_graph(4))
    network = {"medium": "radio", "mac": mac, "loss": 0.2, "compute": 0.001}
    tables = {"format": 2, "role": "collect", "network": network, "protocol": {"codec": "int8"}}
    # The tags grow by a digit at tick 10.
    outcomes = assert_engines_agree(stream_rig(graph, ticks=12, period=60.0, **tables))
    assert np.mean([outcome.answered for outcome in outcomes]) > 0.8


@pytest.mark.parametrize("mac", ["csma", "tdma", "tsch"])
@pytest.mark.parametrize("graph", [nx.star_graph(20), nx.star_graph(70), nx.complete_graph(33)])
def test_the_engines_agree_where_one_frame_lets_many_nodes_go_on(graph, mac):
    model, network = {"stages": [{"q": 3, "features": [3]}]}, {"medium": "radio", "mac": mac}
    assert_engines_agree(stream_rig(graph, model, ticks=2, period=None, network=network))


def test_a_backlog_past_the_limit_is_refused_on_both_engines(monkeypatch):
    monkeypatch.setattr("aggsim.simulator.bus._most_under_way", lambda topology: 200)
    network = {"medium": "radio", "max_payload": 2, "max_backoffs": 50}
    protocol = {"name": "deadline", "timeout": 0.004, "spread": 0}
    r = stream_rig(nx.wheel_graph(8), ticks=40, period=0.005, network=network, protocol=protocol)
    for run in r.agents, r.batch:
        with pytest.raises(aggsim.InputError, match="the network cannot keep up"):
            run()


def test_the_engines_agree_while_queues_grow_from_tick_to_tick():
    network = {"medium": "radio", "max_payload": 2, "max_backoffs": 50}
    protocol = {"name": "deadline", "timeout": 0.004, "spread": 0}
    r = stream_rig(nx.wheel_graph(8), ticks=40, period=0.005, network=network, protocol=protocol)
    ledgers = [outcome.ledger for outcome in assert_engines_agree(r)]
    assert ledgers[0].late > 0 and ledgers[-10].in_flight == ledgers[-10].messages


@pytest.mark.parametrize("medium", ["point-to-point", "radio"])
def test_deadlines_keep_to_ticks_whose_period_is_no_whole_number_of_nanoseconds(medium):
    network, protocol = {"medium": medium, "loss": 1.0}, {"name": "deadline", "timeout": 0.02}
    r = stream_rig(nx.path_graph(3), period=1 / 30, network=network, protocol=protocol)
    assert {outcome.latency_ns for outcome in (*r.agents(), *r.batch())} == {20_000_000}


def test_a_message_that_goes_astray_is_noticed(monkeypatch):
    settle = Radios._settle

    def with_one_more(radios):
        radios._world.counts[0, len(CAUSES)] += 1
        return settle(radios)

    monkeypatch.setattr(Radios, "_settle", with_one_more)
    with pytest.raises(RuntimeError, match="does not balance"):
        stream_rig(nx.path_graph(3), network={"medium": "radio"}).batch()


def test_workers_change_no_digit_of_the_energy(monkeypatch):
    monkeypatch.setattr("aggsim.agents.engines.batch.engine._CHUNK_BYTES", 50_000)
    changes = TINY | {"network.medium": "radio", "task.test": 40}
    one = aggsim.run(overrides=changes, engine="auto")
    two = aggsim.run(one.scenario, model=one.model, engine="batch", workers=2)
    assert one.summary.engine == "batch"
    assert two.summary.energy_j == one.summary.energy_j


def test_a_coarse_codec_is_tried_on_links_that_the_batch_engine_does_not_cover():
    changes = {"graph.nodes": 12, "graph.degree": 5, "task.train": 40, "task.test": 10}
    changes |= {"role": "collect", "network.medium": "radio", "protocol.codec": "int2"}
    summary = aggsim.run("field", changes, engine="batch").summary
    assert any("codec" in note for note in summary.notes)


def test_what_a_radio_does_not_cover_is_refused(monkeypatch):
    changes = {"graph.nodes": 12, "graph.degree": 5, "network.medium": "radio"}
    with pytest.raises(aggsim.InputError, match="outputs that travel back unmerged"):
        aggsim.run("field", changes | {"role": "collect", "protocol.merge": False}, engine="batch")
    monkeypatch.setattr("aggsim.scenarios.runs.refusals._MOST_BATCHED_POWERS", 5)
    with pytest.raises(aggsim.InputError, match="path loss among more than 5 nodes"):
        aggsim.run("field", changes | {"network.path_loss.unit_m": 50}, engine="batch")
