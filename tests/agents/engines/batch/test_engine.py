from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs import TINY, pick, random_graph, random_stages, rig

import aggsim
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.batch import engine as batch_engine
from aggsim.agents.engines.batch.engine import BatchEngine
from aggsim.agents.engines.outcome import difference


def long_graph(rng):
    """So that most of it is too far from the selected nodes to reach their registers."""
    graph = nx.DiGraph(nx.ladder_graph(40))
    for edge in graph.edges:
        graph.edges[edge]["weight"] = rng.uniform(0.2, 2)
    graph.add_edges_from((node, node + 2) for node in range(0, 38, 5) if rng.random() < 0.5)
    return graph


def random_rig(seed, codec, make_graph=random_graph):
    rng = np.random.default_rng(seed)
    graph = make_graph(rng)
    protocol = {
        "codec": codec,
        "fill": pick(rng, "zero", "hold", "renormalize", "own"),
        "prune": pick(rng, True, False),
    }
    if rng.random() < 0.8:
        retries = 0 if graph.is_directed() else pick(rng, 0, 1, 4)
        protocol |= {
            "name": "deadline",
            "timeout": pick(rng, 0.001, 0.002, 0.01, 1 / 1024),
            "retries": retries,
        }
    if rng.random() < 0.3:
        for edge in list(graph.edges)[::2]:
            graph.edges[edge].update(latency=pick(rng, 0.0, 0.002), loss=pick(rng, 0.0, 0.5))
    network = {
        "latency": pick(rng, 0.0, 0.001, 0.003),
        "jitter": pick(rng, 0.0, 0.001, 0.01),
        "loss": pick(rng, 0.0, 0.02, 0.3),
        "compute": pick(rng, 0.0, 0.0015, 3 / 1024),
        "header_bytes": pick(rng, 0, 20),
        "time_limit": pick(rng, 300.0, 300.0, 0.012),
    }
    model = {
        "shift": pick(rng, "scaled-adjacency", "laplacian", "random-walk"),
        "selection": "random",
    }
    stages, features = random_stages(rng), pick(rng, 1, 2)
    try:
        return rig(
            graph,
            stages,
            features=features,
            seed=seed,
            model=model,
            network=network,
            protocol=protocol,
        )
    except aggsim.InputError as error:
        assert "every link its own" in str(error)
        return random_rig(seed + 1, codec, make_graph)


def assert_engines_agree(r, tolerance):
    agents, batch = (engine(r.deployment, r.model, r.seed) for engine in (AgentEngine, BatchEngine))
    samples = r.samples.spaced(4)
    for expected, found in zip(agents.run(samples), batch.run(samples), strict=True):
        assert vars(found.ledger) == vars(expected.ledger)
        assert (found.latency_ns, found.readout_complete) == (
            expected.latency_ns,
            expected.readout_complete,
        )
        assert (found.register is None) == (expected.register is None)
        if expected.register is not None:
            assert found.register.times_ns == expected.register.times_ns
        if expected.logits is not None:
            np.testing.assert_allclose(found.logits, expected.logits, rtol=0, atol=tolerance)
        elif "time_limit" not in expected.stall and "round" in expected.stall:
            assert found.stall == expected.stall
    np.testing.assert_array_equal(batch.load, agents.load)
    np.testing.assert_array_equal(batch.on_links, agents.on_links)


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_the_engines_agree_inference_by_inference(seed):
    assert_engines_agree(random_rig(seed, "float64"), 1e-9)


@given(st.integers(0, 2**32), st.sampled_from(["float32", "float16", "int8", "int3"]))
def test_the_engines_agree_on_narrow_codecs(seed, codec):
    assert_engines_agree(random_rig(seed, codec), 1e-5)


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_the_engines_agree_where_most_nodes_are_too_far_to_matter(seed):
    assert_engines_agree(random_rig(seed, "float64", long_graph), 1e-9)


@pytest.mark.parametrize("fill", ["hold", "renormalize"])
def test_the_engines_agree_on_a_stream_over_several_blocks_of_nodes(fill):
    network, protocol = {"loss": 0.3, "jitter": "1ms"}, {"name": "deadline", "fill": fill}
    changes = {"graph": {"kind": "ring", "nodes": 600}, "task.period": "1s", "task.test": 3}
    changes |= {"task.sources": "any", "task.noise": 1, "network": network, "protocol": protocol}
    agents = aggsim.run(overrides=TINY | changes | {"training.epochs": 0})
    batch = aggsim.run(agents.scenario, model=agents.model, engine="batch")
    np.testing.assert_allclose(batch.outputs, agents.outputs, atol=1e-6)
    assert batch.summary.filled == agents.summary.filled > 0
    assert batch.summary.latency_s == agents.summary.latency_s


@pytest.mark.parametrize("timeout", [1 / 1024, 3 / 2048, 1 / 3000])
def test_the_engines_agree_on_deadlines_between_two_nanoseconds(timeout):
    protocol = {"name": "deadline", "timeout": timeout, "retries": 1}
    network = {"loss": 0.3, "latency": "0.1ms", "jitter": "0.3ms"}
    assert_engines_agree(rig(nx.wheel_graph(7), [(3, 6)], network=network, protocol=protocol), 1e-9)


def test_the_size_of_a_chunk_changes_nothing(monkeypatch):
    r = rig(
        nx.cycle_graph(6),
        [(2, 3)],
        network={"loss": 0.2, "jitter": "1ms"},
        protocol={"name": "deadline"},
    )
    whole = list(BatchEngine(r.deployment, r.model, 0).run(r.samples))
    monkeypatch.setattr(batch_engine, "_CHUNK_BYTES", 1)
    for one, other in zip(whole, BatchEngine(r.deployment, r.model, 0).run(r.samples), strict=True):
        assert difference(one, other, 1e-12) is None


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"network.bandwidth": "1Mbps"}, "bandwidth queues"),
        ({"network.duplicate": 0.1}, "duplicates"),
        ({"network.medium": "radio", "protocol.reroute": True}, "reroute"),
        ({"network.medium": "radio", "network.faults.cut_probability": 0.1}, "cuts"),
        ({"network.burst": 3, "network.loss": 0.1}, "burst loss"),
        ({"network.faults.crash_probability": 0.1}, "crashes"),
        ({"network.jitter_distribution": "normal", "network.jitter": 0.1}, "normal jitter"),
        ({"protocol.name": "gossip"}, "Gossip"),
        ({"protocol.spread": "1ms"}, "spread"),
        ({"role": "collect"}, "collect"),
    ],
)
def test_what_is_not_covered_is_refused_and_auto_takes_the_agents(changes, reason):
    with pytest.raises(aggsim.InputError, match=reason):
        aggsim.run(overrides=TINY | changes, engine="batch")
    assert aggsim.run(overrides=TINY | changes, engine="auto").summary.engine == "agents"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda outcome: replace(outcome, latency_ns=outcome.latency_ns + 1),
        lambda outcome: replace(outcome, logits=outcome.logits + 0.01),
        lambda outcome: replace(outcome, ledger=replace(outcome.ledger, late=1)),
    ],
)
def test_auto_fails_loudly_if_the_batch_engine_is_wrong(monkeypatch, spoil):
    assert aggsim.run(overrides=TINY, engine="auto").summary.engine == "batch"
    honest = BatchEngine.run
    monkeypatch.setattr(BatchEngine, "run", lambda *args: map(spoil, honest(*args)))
    with pytest.raises(RuntimeError, match="engines disagree"):
        aggsim.run(overrides=TINY, engine="auto")
