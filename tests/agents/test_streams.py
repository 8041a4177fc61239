"""Properties of outputs at every node, and of streams."""

import gc
from itertools import islice

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs import pick, random_graph, random_stages, rngs
from stream_rigs import STREAMING, any_graph, any_model, stream_rig
from torch import nn

from aggsim import InputError, Protocol
from aggsim.agents.engines.batch.engine import BatchEngine
from aggsim.agents.engines.outcome import difference
from aggsim.agents.fabric import at_once
from aggsim.agents.training import losses
from aggsim.agents.training.settings import TrainingSettings
from aggsim.agents.training.training import ByGraph, Trainer
from aggsim.scenarios.runs.refusals import uses_batch
from aggsim.simulator.host import Host
from aggsim.simulator.journal import Journal

MEDIA = {}, {"bandwidth": "50kbit/s"}, {"medium": "radio", "mac": "tdma"}
ALL_NODES = {"stages": [{"q": 3, "features": [3]}, {"q": 2, "features": [3]}]}


def sink_model(rng):
    if rng.random() < 0.3:
        return STREAMING
    stages = [{"nodes": n, "q": q, "features": [3]} for n, q in random_stages(rng)]
    if rng.random() < 0.4:
        stages.insert(0, {"nodes": "all", "q": 2, "features": [3], "shared": True})
    return {"stages": stages}


def any_rig(rng, directed=None, **tables):
    """With outputs at every node, or at a sink."""
    features, seed = int(rng.integers(1, 3)), int(rng.integers(100))
    if rng.random() < 0.3:
        graph, model, everywhere = random_graph(rng, directed), sink_model(rng), False
    else:
        graph, model, everywhere = any_graph(rng), any_model(rng), True
        graph = graph.to_undirected() if directed is False else graph
    return stream_rig(graph, model, features=features, seed=seed, everywhere=everywhere, **tables)


def test_the_register_against_the_definition():
    rng, q = np.random.default_rng(0), 4
    graph = nx.DiGraph([(0, 1), (1, 2), (2, 0), (2, 1), (3, 3), (3, 0), (0, 0)])
    for edge in graph.edges:
        graph.edges[edge]["weight"] = rng.uniform(1, 3)
    r = stream_rig(graph, STREAMING | {"q": q, "history": 0, "standardize": False}, cnn=Spy)
    Spy.inputs.clear()
    r.central()

    def mean(values, node):
        heard = {j: e["weight"] for j, e in graph.pred[node].items() if j != node}
        return sum(w * values[j] for j, w in heard.items()) / (sum(heard.values()) or 1)

    y = np.zeros((4, q))
    for x, seen in zip(r.signals[:, :, 0], Spy.inputs, strict=True):
        sent = [x, *y.T[1:-1]]
        y = np.array([[x[i], *(mean(values, i) for values in sent)] for i in range(4)])
        np.testing.assert_allclose(seen[:, 0], y, atol=1e-12)


class Spy(nn.Linear):
    inputs = []  # noqa: RUF012

    def __init__(self, features, q, outputs):
        super().__init__(features * q, outputs)

    def forward(self, x):
        self.inputs.append(x.numpy().copy())
        return super().forward(x.flatten(1))


def test_every_node_runs_one_cnn_on_the_powers_of_s():
    graph = nx.wheel_graph(6)
    model = {"stages": [{"q": 4}], "shift": "adjacency", "standardize": False}
    r = stream_rig(graph, model, period=None, cnn=Spy)
    (cnn,) = (module for module in r.model.modules() if isinstance(module, Spy))
    powers = [np.linalg.matrix_power(nx.to_numpy_array(graph), k) for k in range(4)]
    registers = np.einsum("kij,tj->tik", powers, r.signals[:, :, 0])
    expected = registers @ cnn.weight.detach().numpy().T + cnn.bias.detach().numpy()
    np.testing.assert_allclose(r.outputs(), expected, atol=1e-9)


@given(rngs)
def test_lossless_agents_equal_the_matrix_form_in_every_tick(rng):
    name = pick(rng, "sync", "deadline", "reliable")
    protocol = {"name": name, "prune": pick(rng, True, False), "fill": pick(rng, "hold", "zero")}
    protocol |= {} if name == "sync" else {"timeout": 1.0}
    network = pick(rng, *MEDIA) | {"jitter": "2ms", "compute": pick(rng, 0, 0.001)}
    role = pick(rng, "aggregate", "aggregate", "collect")
    two_way = False if name == "reliable" or role == "collect" else None
    r = any_rig(rng, two_way, period=60.0, protocol=protocol, network=network, role=role)
    np.testing.assert_allclose(r.outputs(), r.central(), atol=1e-9)


@given(rngs)
def test_lossless_agents_equal_the_matrix_form_without_a_stream(rng):
    model, role = ALL_NODES, pick(rng, "aggregate", "collect")
    r = stream_rig(any_graph(rng).to_undirected(), model, period=None, role=role)
    np.testing.assert_allclose(r.outputs(), r.central(), atol=1e-9)


@settings(max_examples=80)
@given(rngs)
def test_the_batch_engine_equals_the_agents_under_loss(rng):
    protocol = {"fill": pick(rng, "hold", "zero", "renormalize"), "prune": pick(rng, True, False)}
    protocol |= pick(
        rng, {}, *({"name": "deadline", "timeout": "4ms", "retries": n} for n in (0, 0, 1))
    )
    protocol |= {"codec": pick(rng, "float64", "float64", "int8")}
    network = {"loss": pick(rng, 0, 0.03, 0.3), "jitter": pick(rng, 0, "5ms", "5ms", "300ms")}
    network |= {"compute": pick(rng, 0, "1ms"), "time_limit": pick(rng, 300, 300, "6ms")}
    r = any_rig(rng, False, period=pick(rng, 0.15, 0.5), protocol=protocol, network=network)
    if uses_batch("auto", r.experiment.deployment, r.experiment.problem.task):
        engines = r.engine(), r.engine(BatchEngine)
        agents, batch = (list(engine.run(r.samples())) for engine in engines)
        assert [difference(*both, 1e-9) for both in zip(agents, batch, strict=True)] == [None] * 6
        np.testing.assert_array_equal(engines[0].load, engines[1].load)


@given(rngs)
def test_no_output_depends_on_a_later_reading(rng):
    protocol = pick(rng, {"name": "deadline"}, {"name": "triggered"}, {"name": "gossip"})
    r = any_rig(rng, protocol=protocol, network={"loss": 0.1})
    tick, changed = rng.integers(1, 6), r.signals.copy()
    changed[tick:] += 1
    np.testing.assert_array_equal(r.outputs()[:tick], r.outputs(changed)[:tick])


@given(st.integers(1, 5), st.integers(0, 2))
def test_a_reading_travels_one_hop_a_tick_and_q_minus_1_hops_in_all(q, history):
    model = {"kind": "streaming", "q": q, "history": history, "standardize": False}
    r = stream_rig(nx.path_graph(7), model, ticks=10, cnn=Spy)
    changed = r.signals.copy()
    changed[1, 0] += 1
    moved = (r.outputs() != r.outputs(changed)).any(axis=2)
    # Entry k has it k hops away, or 2, 4, ... fewer, in tick k (entry 0 in tick 1).
    expected = np.zeros_like(moved)
    for k in range(q):
        expected[max(k, 1) : max(k, 1) + history + 1, k % 2 : k + 1 : 2] = True
    np.testing.assert_array_equal(moved, expected)


@given(rngs)
def test_no_output_depends_on_a_node_too_many_hops_away(rng):
    graph, model = any_graph(rng), any_model(rng)
    r = stream_rig(
        graph, model, protocol={"name": "deadline", "fill": "hold"}, network={"loss": 0.2}
    )
    reach = sum(stage["q"] - 1 for stage in model.get("stages", [model]))
    changed = r.signals.copy()
    changed[:, 0] += 1
    moved = np.flatnonzero((r.outputs() != r.outputs(changed)).any(axis=(0, 2)))
    assert set(moved) <= set(nx.single_source_shortest_path_length(graph, 0, reach))


@settings(max_examples=60)
@given(rngs)
def test_the_ledger_of_every_tick_balances_on_every_medium(rng):
    network = pick(rng, *MEDIA, {"medium": "radio"}, {"bandwidth": "300bit/s"})
    network = network | {
        "loss": 0.2,
        "jitter": pick(rng, "1ms", "3s"),
        "duplicate": pick(rng, 0, 0.2),
    }
    network |= pick(rng, {}, {"burst": 3})
    faults = {"crash_probability": 0.1, "cut_probability": 0.1, "window": "3s", "downtime": "2s"}
    network |= pick(rng, {}, {"faults": faults})
    protocol = {"name": pick(rng, "sync", "deadline", "reliable", "gossip", "triggered")}
    protocol |= {} if protocol["name"] == "sync" else {"timeout": 0.1}
    protocol |= {"retries": 1} if protocol["name"] == "reliable" else {}
    role = pick(rng, "aggregate", "aggregate", "collect")
    r = any_rig(rng, False, period=3.0, protocol=protocol, network=network, role=role)
    engine = r.engine()
    ledgers = [outcome.ledger for outcome in list(engine.run(r.samples()))]
    for ledger in ledgers:
        assert ledger.messages == ledger.delivered + ledger.dropped.total() + ledger.in_flight
        assert ledger.in_flight >= 0
        assert 0 <= ledger.late <= ledger.delivered
    assert engine.load[:, 0].sum() == sum(ledger.frames for ledger in ledgers)


@given(rngs)
def test_the_fast_path_changes_nothing_in_a_stream(rng):
    protocol = {"name": pick(rng, "deadline", "triggered"), "timeout": "4ms"}
    network = {"loss": 0.1, "jitter": pick(rng, "5ms", "1s"), "time_limit": pick(rng, 300, "6ms")}
    r = any_rig(rng, period=0.2, protocol=pick(rng, protocol, {}), network=network)
    fast, ordinary = ([*r.engine().each(r.samples(), 0, j)] for j in (None, Journal()))
    pairs = zip(fast, ordinary, strict=True)
    assert [difference(a.outcome, b.outcome, 1e-12) for a, b in pairs] == [None] * 6


@pytest.mark.parametrize("q", [1, 2, 5])
def test_a_tick_costs_one_message_a_link(q):
    r = stream_rig(nx.cycle_graph(5), STREAMING | {"q": q}, features=2)
    for outcome in r.agents():
        assert outcome.ledger.messages == (q > 1) * 10
        assert outcome.latency_ns == (q > 1) * 1_000_000
        assert 0 <= outcome.ledger.payload_bytes - 10 * 2 * 8 * (q - 1) <= 10 * 5


@pytest.mark.parametrize("model", [STREAMING | {"q": 2, "history": 0}, ALL_NODES])
def test_held_values_outlast_their_tick(model):
    """On steady readings, `hold` is exact once each value has come through one time."""
    steady = np.tile(np.arange(5.0)[:, None], (60, 1, 1))

    def error(fill):
        protocol = {"name": "deadline", "fill": fill}
        r = stream_rig(
            nx.path_graph(5), model, signals=steady, protocol=protocol, network={"loss": 0.3}
        )
        return np.abs(r.outputs() - r.central())[30:].max()

    assert error("hold") < 1e-12 < 1e-3 < error("zero")


@pytest.mark.parametrize("model", [STREAMING | {"q": 2}, ALL_NODES])
def test_triggered_falls_silent_on_steady_readings_and_stays_exact(model):
    steady = np.tile(np.arange(1.0, 6)[:, None], (5, 1, 1))
    protocol = {"name": "triggered", "threshold": 0}
    r = stream_rig(nx.path_graph(5), model, signals=steady, protocol=protocol)
    first, *later = (outcome.ledger.messages for outcome in r.agents())
    assert (first > 0, later) == (True, [0] * 4)
    np.testing.assert_allclose(r.outputs(), r.central(), atol=1e-12)


def test_a_silent_protocol_that_goes_by_slots_is_exact():
    class Changes(Protocol):
        fill = "hold"

        def start(self):
            self._sent = {}

        async def exchange(self, round, value):
            node, slot = self.node, self.node.plan.slot(round)
            if node.plan.holds_zero(round):
                self._sent[slot] = 0 * value
            if (value != self._sent[slot]).any():
                node.broadcast(round, value)
                self._sent[slot] = value
            return await node.gather(round, node.plan.deadline(round, 0.01) - node.now)

    signals = np.random.default_rng(0).integers(2, size=(12, 4, 1)).astype(float)
    for model in (STREAMING | {"standardize": False}, ALL_NODES):
        r = stream_rig(nx.path_graph(4), model, signals=signals, protocol={"name": Changes})
        assert sum(outcome.ledger.filled for outcome in r.agents())
        np.testing.assert_allclose(r.outputs(), r.central(), atol=1e-12)


def test_a_node_can_be_down_for_an_hour():
    crash = {"node": 1, "at": 600, "restart": 4200}
    network = {"faults": {"crashes": [crash]}}
    r = stream_rig(
        nx.path_graph(4), ticks=20, period=300.0, protocol={"name": "deadline"}, network=network
    )
    outcomes = r.agents()
    assert [t for t, o in enumerate(outcomes) if not o.answered.all()] == [*range(2, 14)]
    assert {(o.stall, o.answered.sum()) for o in outcomes[2:14]} == {("node 1 crashed", 3)}
    # It comes back with no memory, and the others' have run out a few ticks later.
    error = np.abs(r.outputs() - r.central()).max(axis=(1, 2))
    assert error[14] > 1e-6 > error[16:].max()


def test_sync_loses_a_tick_to_a_lost_message_and_no_more():
    cut = {"link": [0, 1], "at": 2, "repair": 2.5}
    r = stream_rig(nx.path_graph(4), network={"faults": {"cuts": [cut]}})
    outcomes = r.agents()
    assert [o.answered.sum() for o in outcomes] == [4, 4, 2, 4, 4, 4]
    assert outcomes[2].stall == "node 0 waited in round 0 for node 1 until the tick's time was up"


@pytest.mark.parametrize("role", ["aggregate", "collect"])
def test_late_features_never_count_for_the_next_tick(role):
    """Each comes just after the next tick has begun, when it would fit perfectly."""
    graph = nx.path_graph(3)
    nx.set_edge_attributes(graph, {(0, 1): 0.001, (1, 2): 1.001}, "latency")
    model = {"selection": [1, 2], "stages": [{"nodes": 2, "q": 1}]}
    r = stream_rig(graph, model, everywhere=False, protocol={"name": "deadline"}, role=role)
    outcomes = r.agents()
    assert [(o.readout_complete, o.ledger.in_flight) for o in outcomes] == [(False, 0)] * 5 + [
        (False, 1)
    ]


def test_collect_sends_each_reading_up_and_each_output_back():
    graph = nx.disjoint_union(nx.path_graph(5), nx.path_graph(3))
    graph.add_node(8)
    r = stream_rig(graph, STREAMING | {"selection": [0]}, role="collect")
    for outcome in r.agents():
        assert outcome.ledger.messages == 2 * (1 + 2 + 3 + 4) + 2 * (1 + 1)
        assert outcome.latency_ns == 8_000_000
    np.testing.assert_allclose(r.outputs(), r.central(), atol=1e-12)


@pytest.mark.parametrize("protocol", [{"name": "deadline", "retries": 12}, {"name": "reliable"}])
def test_retries_cover_the_way_back_in_every_tick(protocol):
    r = stream_rig(
        nx.path_graph(4), period=10.0, role="collect", protocol=protocol, network={"loss": 0.2}
    )
    np.testing.assert_allclose(r.outputs(), r.central(), atol=1e-12)


def test_collected_outputs_have_a_span_of_their_own():
    r = stream_rig(nx.path_graph(4), role="collect", protocol={"codec": "int16"})
    r.model.target_center += 1000
    r.model.output_span[1] += 1000
    np.testing.assert_allclose(r.outputs(), r.central(), atol=0.02)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"protocol": {"name": "deadline", "timeout": 0.4}}, r"1.2 s for 3 round.* 0.4 s each"),
        ({"network": {"latency": 0.4}}, "network.latency"),
        ({"network": {"compute": 0.6}}, "1.2 s of network.compute"),
    ],
)
def test_a_period_too_short_for_its_rounds_is_refused(tables, message):
    with pytest.raises(InputError, match=f"task.period: 1 s is too short.*{message}"):
        stream_rig(nx.path_graph(4), ALL_NODES, **tables)


def test_a_message_exactly_at_its_deadline_counts_years_into_a_stream():
    tables = {"protocol": {"name": "deadline", "timeout": "7ms"}, "network": {"latency": "7ms"}}
    r = stream_rig(nx.path_graph(2), ticks=400, period=864_000.0, **tables)
    assert {(o.latency_ns, o.ledger.filled) for o in r.agents()} == {(7_000_000, 0)}


@pytest.mark.parametrize("fill", ["zero", "hold", "renormalize", "own"])
@pytest.mark.parametrize(
    ("codec", "prune"), [("float64", False), ("float64", True), ("int6", False)]
)
class TestTrainingThroughTheNetwork:
    def rehearsed(self, model, period, fill, codec, prune):
        protocol = {"name": "deadline", "fill": fill, "codec": codec, "prune": prune}
        graph = nx.wheel_graph(6)
        graph.add_edge(2, 2)
        r = stream_rig(graph, model, period=period, protocol=protocol, network={"loss": 0.3})
        deployment = r.experiment.deployment
        lossy = Trainer(r.model, deployment, TrainingSettings(through_network=[0.3, 0.3]), 0)
        engine = type(r.engine())(deployment, r.model, lossy.rehearsal._seed)
        return r, lossy, engine

    def test_all_nodes_see_what_the_agents_would_and_gradients_flow(self, fill, codec, prune):
        r, lossy, engine = self.rehearsed(ALL_NODES, None, fill, codec, prune)
        expected = [outcome.logits for outcome in engine.run(r.samples())]
        r.model.requires_grad_()
        outputs = ByGraph(r.model, r.samples(), lossy.transports(), lossy.window).forward(
            np.arange(6)
        )[:, 0]
        np.testing.assert_allclose(outputs.detach(), expected, atol=1e-9)
        assert torch.autograd.grad(outputs.sum(), r.model.stages[0].cnn.linear.weight)[0].any()

    def test_a_stream_is_rehearsed_as_the_agents_run_it(self, fill, codec, prune, monkeypatch):
        r, lossy, engine = self.rehearsed(STREAMING, 1.0, fill, codec, prune)
        program, carried, keys = r.model.program(), {}, losses.keys
        for tick, outcome in enumerate(engine.run(r.samples())):
            # The agents draw by a round's number in the stream.
            monkeypatch.setattr(losses, "keys", lambda s, i, why, tag=0, t=tick: keys(s, i, why, t))
            transport = lossy.transports()(r.samples(), np.array([tick]), carried)
            outputs = transport.run(program, r.signals[tick][None])[0]
            np.testing.assert_allclose(outputs, outcome.logits, atol=1e-9)


def test_gradients_through_the_sparse_shift_against_finite_differences():
    r = stream_rig(nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 2)]), ALL_NODES, period=None)
    form = r.model.central()
    features = torch.randn(2, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: at_once(form.diffuse(1, x, 0.0)), features)


@pytest.mark.parametrize("name", ["deadline", "reliable"])
def test_a_crashed_node_is_freed_without_the_cycle_collector(name):
    def hosts():
        return sum(type(thing) is Host for thing in gc.get_objects())

    network = {"faults": {"crash_probability": 0.5, "window": 0.001, "downtime": 0.1}}
    r = stream_rig(nx.cycle_graph(5), ticks=40, network=network, protocol={"name": name})
    gc.disable()
    try:
        before, ticks = hosts(), r.engine().run(r.samples())
        assert len([*islice(ticks, 39)]) == 39
        assert hosts() - before <= 10  # of about 100 lives
    finally:
        gc.enable()
