"""The merged readout, its timers, and its ways around a hop that fails."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from rigs import TINY, central_outputs, pick, random_graph, random_stages, rig, rngs
from stream_rigs import STREAMING, any_model, stream_rig

import aggsim
from aggsim import Duration, InputError, Protocol
from aggsim.agents.samples import Samples
from aggsim.simulator.journal import Journal

TDMA, TSCH = ({"medium": "radio", "mac": mac} for mac in ("tdma", "tsch"))


class Plain(Protocol):
    """A user's, which knows nothing of merging or of acknowledgments."""

    timeout: Duration = 2.0

    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        return await self.node.gather(
            round, self.node.plan.deadline(round, self.timeout) - self.node.now
        )


def any_readout(rng, graph, **tables):
    """Features added up, readings packed, or readings up and outputs back."""
    kind, period = rng.integers(3), pick(rng, None, 250.0)
    if kind == 2:
        model = any_model(rng)
        return stream_rig(graph, model, ticks=2, period=250.0, role="collect", **tables)
    model = {
        "stages": [{"nodes": int(rng.integers(2, 4)), "q": int(rng.integers(1, 3))}],
        "selection": "spread",
    }
    role = ["aggregate", "collect"][kind]
    return stream_rig(graph, model, ticks=2, period=period, everywhere=False, role=role, **tables)


@settings(max_examples=50)
@given(rngs)
def test_merging_gives_the_plain_logits_with_one_message_from_each_node(rng):
    protocol = pick(rng, {"name": "sync"}, {"name": "deadline", "timeout": 2.0}, {"name": Plain})
    network = pick(rng, {"jitter": "5ms"}, TDMA, TSCH)
    r = any_readout(
        rng, random_graph(rng, False), network=network, protocol=protocol | {"merge": True}
    )
    journal = Journal()
    outcomes = [result.outcome for result in r.engine().each(r.samples(), 0, journal)]
    np.testing.assert_allclose([o.logits for o in outcomes], r.central(), atol=1e-9)
    assert all(outcome.readout_complete for outcome in outcomes)
    for mark, end in ("@", lambda fate: fate.packet.sender), ("<", lambda fate: fate.receiver):
        fates = [fate for fate in journal.fates if str(fate.packet.tag).startswith(mark)]
        assert max(Counter((id(f.packet.ledger), end(f)) for f in fates).values(), default=0) <= 1


@given(rngs)
def test_with_origins_missing_a_sum_is_what_the_plain_readout_gives(rng):
    graph, stages = random_graph(rng, False), random_stages(rng)
    cut = [int(node) for node in pick(rng, *(e for e in graph.edges if e[0] != e[1]))]
    tables = {"network": {"faults": {"cuts": [{"link": cut}]}}}
    plain, merged = (
        rig(graph, stages, protocol={"name": "deadline", "merge": on}, **tables).outcome()
        for on in (False, True)
    )
    np.testing.assert_allclose(merged.logits, plain.logits, atol=1e-9)
    assert merged.readout_complete == plain.readout_complete


def test_deadlines_are_staggered_by_depth():
    """Node 4 is dead, so 3 gives up after one hop's time, and the others do not have to."""
    network = {"faults": {"crashes": [{"node": 4}]}}
    protocol = {"name": "deadline", "merge": True, "timeout": "10ms"}
    r = rig(
        nx.path_graph(5),
        [(1, 5)],
        model={"sink": 0},
        role="collect",
        network=network,
        protocol=protocol,
    )
    outcome, signal = r.outcome(), r.signal()
    assert (outcome.latency_ns, outcome.ledger.messages) == (13_000_000, 3)
    signal[4] = r.model.mean_input[4]
    np.testing.assert_allclose(
        outcome.logits, central_outputs(r.model, signal[None])[0], atol=1e-12
    )


def test_a_quantized_sum_has_a_span_of_its_own():
    protocol = {"merge": True, "codec": "int16"}
    r = rig(nx.path_graph(8), [(8, 1)], protocol=protocol)
    r.model.readout.weight.data *= 100
    np.testing.assert_allclose(r.outcome().logits, r.central(), atol=0.01)


@settings(max_examples=70)
@given(rngs)
def test_a_dead_relay_costs_nothing_where_there_is_a_way_around_it(rng):
    graph = nx.convert_node_labels_to_integers(
        nx.triangular_lattice_graph(3, int(rng.integers(3, 7)))
    )
    graph.remove_edges_from([edge for edge in graph.edges if rng.random() < 0.15])
    graph = nx.convert_node_labels_to_integers(
        graph.subgraph(max(nx.connected_components(graph), key=len))
    )
    protocol = pick(
        rng,
        {"name": "deadline", "timeout": 2.0},
        {"name": Plain},
        {"name": "reliable", "timeout": 2.0, "retries": 1},
    )
    protocol = protocol | {"reroute": True, "merge": pick(rng, True, False), "queues": True}
    tables = {"protocol": protocol, "role": pick(rng, "collect", "aggregate")}
    model = {"sink": 0, "stages": [{"nodes": "all", "q": 1}]}
    everywhere = tables["role"] == "collect" and pick(rng, True, False)
    routes = stream_rig(
        graph, model, period=None, everywhere=False
    ).experiment.deployment.schedule.routes
    relays = sorted(set(routes.next_hop.tolist()) - {0, -1})
    if not relays:
        return
    dead, depth = pick(rng, *relays), nx.shortest_path_length(graph, 0)

    def has_way(node):
        return any(
            depth[other] <= depth[node] and dead not in routes.path(other) for other in graph[node]
        )

    stranded = {node for node in graph if routes.next_hop[node] == dead and not has_way(node)}
    lost = [node for node in graph if node == dead or stranded & set(routes.path(node))]
    network = pick(rng, {}, TDMA, TSCH) | {
        "faults": {"crashes": [{"node": dead}]},
        "time_limit": 5e3,
    }
    r = stream_rig(
        graph,
        model,
        ticks=2,
        period=pick(rng, None, 5e3),
        everywhere=everywhere,
        network=network,
        **tables,
    )
    outputs, kept = r.outputs(), [node for node in graph if node not in lost]
    if everywhere:
        assert np.isnan(outputs[:, lost]).all()
        np.testing.assert_allclose(outputs[:, kept], r.central()[:, kept], atol=1e-9)
        return
    # Nothing of the lost nodes shows, and something of each other node does.
    for node in pick(rng, *lost), *(n for n in kept if dead in routes.path(n)):
        changed = r.signals.copy()
        changed[:, node] += 3
        assert np.allclose(r.outputs(changed), outputs, atol=1e-12) == (
            node in lost
        ) or np.allclose(
            r.model.outputs(r.model.central(), Samples.of(changed, np.zeros(len(changed), int))),
            r.central(),
            atol=1e-12,
        )


@pytest.mark.parametrize("role", ["aggregate", "collect"])
def test_a_part_that_comes_twice_counts_once(role):
    """Node 3 never hears its acknowledgments, so it also sends by way of node 2."""
    graph = nx.DiGraph(nx.cycle_graph([0, 1, 3, 2]))
    graph.edges[1, 3]["latency"] = 100.0
    protocol = {"name": "deadline", "merge": True, "reroute": True}
    model = {"sink": 0, "stages": [{"nodes": "all", "q": 1}]}
    graph.edges[1, 0]["latency"] = 0.06
    r = stream_rig(graph, model, period=None, everywhere=False, role=role, protocol=protocol)
    outcomes = r.agents()
    assert all(outcome.ledger.counters["detours"] for outcome in outcomes)
    np.testing.assert_allclose([o.logits for o in outcomes], r.central(), atol=1e-9)


def test_a_users_protocol_gets_the_acknowledged_readout_by_a_setting():
    def complete(**more):
        r = rig(
            nx.path_graph(8), role="collect", network={"loss": 0.2}, protocol={"name": Plain} | more
        )
        return sum(r.outcome(n).readout_complete for n in range(10))

    assert complete() < 3  # all of 22 hops pass less than once in a hundred
    assert complete(readout_retries=12, retry_after="5ms") == 10


@pytest.mark.parametrize("merge", [False, True])
def test_timers_that_allow_for_queues_give_a_whole_readout_with_no_retry(merge):
    def outcome(**more):
        protocol = {"name": "deadline", "timeout": "40ms", "retries": 3, "merge": merge} | more
        return rig(
            nx.grid_2d_graph(7, 7), features=8, role="collect", network=TDMA, protocol=protocol
        ).outcome()

    hasty, patient = outcome(), outcome(queues=True)
    assert hasty.ledger.counters["retries"] > 10
    assert not hasty.readout_complete
    assert (patient.readout_complete, patient.ledger.counters.get("retries")) == (True, None)


def test_the_retry_timer_is_apart_from_the_rounds():
    protocol = {"name": "deadline", "timeout": 1.0, "retries": 5, "retry_after": "3ms"}
    network = {"faults": {"cuts": [{"link": [0, 1], "repair": "5ms"}]}}
    outcome = rig(nx.path_graph(2), role="collect", network=network, protocol=protocol).outcome()
    assert (outcome.latency_ns, outcome.ledger.counters["retries"]) == (7_000_000, 2)


def test_a_parameter_cannot_have_an_options_name():
    class Drowsy(Plain):
        sleep: Duration = 0.25

    with pytest.raises(InputError, match="Drowsy cannot name a parameter sleep"):
        rig(nx.path_graph(3), protocol={"name": Drowsy})


@pytest.mark.parametrize("selection", ["degree", "spread", "random", "eds", [1, 2, 7]])
def test_the_gateway_is_the_sink_under_any_selection(selection):
    changes = TINY | {"model.sink": 7, "model.selection": selection, "training.epochs": 0}
    selected = aggsim.run(None, changes).summary.selected
    assert (selected[0], len(set(selected))) == (7, 3)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"protocol": {"reroute": True}}, "retry_after: Sync has no timeout"),
        ({"protocol": {"retry_after": 1.0}}, "no effect without readout_retries"),
        ({"model": STREAMING | {"sink": 9}}, "model.sink: the graph has no node 9"),
        ({"protocol": {"name": "reliable", "timeout": 0.1}}, "too short.* 1.1 s for 1 round"),
        (
            {"protocol": {"name": "deadline", "timeout": 400.0}, "period": 1e3},
            "network.time_limit: 300 s",
        ),
        (
            {"network": TDMA, "period": 0.005},
            "task.period, a round: 5 ms is shorter than one cycle",
        ),
    ],
)
def test_refusals(tables, message):
    with pytest.raises(InputError, match=message):
        stream_rig(nx.path_graph(4), everywhere=False, **tables)
