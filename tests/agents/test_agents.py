import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import pick, random_graph, random_stages, rig

from aggsim import InputError, Protocol, ProtocolError
from aggsim.agents.engines.outcome import difference

seeds = st.integers(0, 2**32)
SHIFTS = ("scaled-adjacency", "adjacency", "normalized-adjacency", "random-walk", "laplacian")


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-9)


@given(seeds)
def test_lossless_agents_equal_the_matrix_form_whatever_the_jitter(seed):
    rng = np.random.default_rng(seed)
    network = {"jitter": pick(rng, 0.0, 0.001, 1.0), "compute": pick(rng, 0.0, 0.1)}
    network |= pick(
        rng, {}, {"duplicate": 0.3}, {"bandwidth": "10kbps"}, {"medium": "radio", "mac": "tdma"}
    )
    model = {"shift": pick(rng, *SHIFTS), "selection": "random"}
    role = pick(rng, "aggregate", "aggregate", "collect")
    r = rig(
        random_graph(rng),
        random_stages(rng),
        features=2,
        seed=seed,
        model=model,
        network=network,
        role=role,
    )
    assert_close(r.outcome().logits, r.central())


@given(seeds)
def test_a_register_holds_powers_of_the_transposed_adjacency(seed):
    graph = random_graph(np.random.default_rng(seed), directed=True)
    r = rig(graph, [(1, 4)], model={"shift": "adjacency"})
    shift = nx.to_numpy_array(graph).T
    expected = [
        (np.linalg.matrix_power(shift, k) @ r.signal())[r.deployment.schedule.sink]
        for k in range(4)
    ]
    assert_close(r.outcome().register.values.T, expected)


@given(seeds, st.integers(1, 4))
def test_a_signal_affects_a_register_exactly_if_it_is_within_q_minus_one_hops(seed, q):
    graph = random_graph(np.random.default_rng(seed))
    r = rig(graph, [(1, q)], seed=seed, network={"jitter": "5ms"})
    before = r.outcome().register.values
    for node, hops in dict(
        nx.single_target_shortest_path_length(graph, r.deployment.schedule.sink)
    ).items():
        signal = r.signal().copy()
        signal[node] += 1000
        after = r.infer(signal=signal).outcome.register.values
        assert np.array_equal(after, before) == (hops > q - 1)


@given(seeds)
def test_a_seed_fixes_the_result_and_the_ledger_balances(seed):
    def outcome(number):
        rng = np.random.default_rng(seed)
        network = {
            "loss": 0.2,
            "jitter": "60ms",
            "duplicate": pick(rng, 0.0, 0.2),
            "time_limit": pick(rng, 0.1, 9.0),
        }
        stages = random_stages(rng)
        return rig(
            random_graph(rng), stages, seed=seed, network=network, protocol={"name": "deadline"}
        ).outcome(number)

    first = outcome(0)
    ledger = first.ledger
    assert ledger.messages == ledger.delivered + ledger.dropped.total() + ledger.in_flight
    assert difference(first, outcome(0), 0) is None


def test_another_seed_or_inference_meets_other_draws():
    rigs = [rig(nx.cycle_graph(8), seed=seed, network={"jitter": "1ms"}) for seed in (0, 1)]
    assert len({r.outcome(number).latency_ns for r in rigs for number in (0, 1)}) == 4


def test_receivers_compute_on_what_was_decoded():
    r = rig(nx.path_graph(2), [(1, 2)], protocol={"codec": "float16"})
    register = r.infer(signal=np.array([[0.1], [0.1]])).outcome.register
    assert register.values.tolist() == [[0.1, float(np.float16(0.1))]]


def test_an_overflow_on_the_wire_is_an_error_and_not_a_decision():
    r = rig(nx.path_graph(2), [(1, 2)], protocol={"codec": "float16"})
    with pytest.raises(InputError, match=r"overflowed protocol\.codec"):
        r.infer(signal=np.array([[1.0], [1e6]]))


def test_the_readout_travels_hop_by_hop():
    r = rig(nx.path_graph(6), [(3, 1)], model={"selection": [1, 5, 0]}, network={"compute": "7ms"})
    outcome = r.outcome()
    assert r.deployment.schedule.readout_hops == 4
    assert (outcome.ledger.messages, outcome.latency_ns) == (4 + 1, 11_000_000)


@pytest.mark.parametrize(("loss", "route"), [(0.4, [2, 0]), (0.6, [2, 1, 0])])
def test_a_route_takes_the_fewest_expected_transmissions(loss, route):
    graph = nx.Graph([(0, 1), (1, 2), (0, 2, {"loss": loss})])
    deployment = rig(graph, [(2, 1)], model={"selection": [0, 2]}).deployment
    assert (deployment.schedule.routes.path(2), deployment.schedule.readout_hops) == (
        route,
        len(route) - 1,
    )


def test_a_selected_node_with_no_route_to_the_sink_is_refused():
    with pytest.raises(InputError, match="node 2 has no route to the sink"):
        rig(nx.Graph([(0, 1), (2, 3)]), [(2, 2)], model={"selection": [0, 2]})


def test_pruning_cuts_a_ring_of_twenty_from_120_messages_to_18():
    rigs = [rig(nx.cycle_graph(20), protocol={"prune": prune}) for prune in (False, True)]
    assert [r.outcome().ledger.messages for r in rigs] == [120, 18]


def test_pruning_leaves_out_the_zero_padding():
    """From the ends of a line of 5 to node 0: only 4-3, 3-2, 2-1, 1-0 and the echo 0-1-0 twice.

    In round 2 node 2 also passes what node 0 sent, in the same message.
    """
    r = rig(
        nx.path_graph(5), [(2, 1), (1, 5)], model={"selection": [0, 4]}, protocol={"prune": True}
    )
    sent = [
        {*zip(x.wiring.senders.tolist(), x.wiring.receivers.tolist(), strict=True)}
        for x in r.deployment.schedule.rounds
    ]
    assert sent == [{(0, 1), (4, 3)}, {(1, 0), (1, 2), (3, 2)}, {(0, 1), (2, 1)}, {(1, 0)}]


@given(seeds)
def test_pruning_never_changes_a_logit(seed):
    """Not even under loss, where the messages that remain meet the same draws."""
    rng = np.random.default_rng(seed)
    graph, stages = random_graph(rng), random_stages(rng)
    model = {"shift": pick(rng, *SHIFTS), "selection": "random"}
    protocol = {
        "name": "deadline",
        "fill": pick(rng, "zero", "hold"),
        "codec": pick(rng, "float64", "int6"),
    }
    network = {"loss": pick(rng, 0.0, 0.3)}
    whole, pruned = (
        rig(
            graph,
            stages,
            seed=seed,
            model=model,
            network=network,
            protocol=protocol | {"prune": prune},
        ).outcome()
        for prune in (False, True)
    )
    assert_close(pruned.logits, whole.logits)
    assert pruned.ledger.messages <= whole.ledger.messages
    # A round's lost message is filled in. Any other one is missed by the readout.
    in_readout = pruned.ledger.dropped.total() - pruned.ledger.filled
    assert 0 <= in_readout < stages[-1][0] and (in_readout == 0) == pruned.readout_complete


@given(seeds)
def test_collect_sends_each_reading_along_a_shortest_route(seed):
    graph = random_graph(np.random.default_rng(seed))
    r = rig(graph, [(2, 3), (1, 2)], role="collect", network={"compute": "10ms"})
    hops = dict(nx.single_target_shortest_path_length(graph, r.deployment.schedule.sink)).values()
    outcome = r.outcome()
    assert outcome.ledger.frames == sum(hops)
    assert outcome.latency_ns == (max(hops) + 3 * 10) * 10**6


def test_pruned_collect_asks_only_the_nodes_that_the_model_sees():
    r = rig(nx.cycle_graph(20), [(1, 3)], role="collect", protocol={"prune": True})
    assert r.outcome().ledger.messages == 2 * (1 + 2)
    assert_close(r.outcome().logits, r.central())


@pytest.mark.parametrize(
    ("returned", "complaint"),
    [
        (None, "should return a mapping"),
        ({7: np.ones(1)}, "from 7, not an in-neighbor"),
        ({1: 1.0}, r"arrays of shape \(1,\), not 1.0"),
        ({1: np.ones(2)}, r"arrays of shape \(1,\)"),
    ],
)
def test_a_wrong_return_value_is_an_error_that_points_at_the_method(returned, complaint):
    class Wrong(Protocol):
        async def exchange(self, round, value):
            return returned

    with pytest.raises(ProtocolError, match=complaint) as caught:
        rig(nx.path_graph(2), protocol={"name": Wrong}).outcome()
    assert "test_agents.py" in str(caught.value)
