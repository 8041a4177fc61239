import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rigs import random_graph, random_stages, rig

from aggsim import InputError, Protocol
from aggsim.simulator import world
from aggsim.simulator.journal import Journal

RING, STAR = nx.cycle_graph(8), nx.star_graph(4)
PLAIN = {"shift": "adjacency"}


def test_a_ring_of_eight_with_q_four_takes_three_rounds():
    r = rig(RING, [(1, 4)], network={"latency": "10ms"}, protocol={"codec": "float32"})
    outcome = r.outcome()
    assert len(r.deployment.schedule.rounds) == 3
    assert (outcome.ledger.messages, outcome.latency_ns) == (48, 30_000_000)
    assert outcome.ledger.payload_bytes == 48 * 8


def test_sync_stalls_on_a_lost_message_and_says_who_waited():
    outcome = rig(RING, network={"faults": {"cuts": [{"link": [3, 4]}]}}).outcome()
    assert outcome.logits is not None  # node 0 is too far away to notice
    outcome = rig(RING, network={"faults": {"cuts": [{"link": [1, 2]}]}}).outcome()
    assert (outcome.logits, outcome.stall) == (None, "node 1 waited in round 0 for node 2")


def test_a_stall_in_the_readout_names_the_origin():
    network = {"faults": {"cuts": [{"link": [0, 1]}]}}
    outcome = rig(RING, [(3, 1)], model={"selection": [0, 2, 6]}, network=network).outcome()
    assert outcome.stall == "node 0 waited in the readout for the values of node 2"


def test_deadlines_lie_on_a_fixed_grid():
    """5 rounds and 3 hops of 10 ms, and two CNNs of 4 ms."""
    r = rig(
        RING,
        [(2, 4), (2, 3)],
        model={"selection": [0, 3]},
        network={"loss": 1.0, "compute": "4ms"},
        protocol={"name": "deadline", "timeout": "10ms"},
    )
    outcome = r.outcome()
    assert (outcome.latency_ns, outcome.readout_complete) == (88_000_000, False)
    assert outcome.ledger.filled == 5 * 16


def test_deadline_ends_a_round_early_when_all_are_heard():
    assert rig(RING, protocol={"name": "deadline"}).outcome().latency_ns == 3_000_000


def test_a_missing_origin_takes_its_training_mean():
    r = rig(RING, [(2, 1)], network={"loss": 1.0}, protocol={"name": "deadline"})
    own = r.model.cnn(0, torch.tensor(r.signal()[None, :2, :, None]))[0, 0]
    expected = r.model.decide(torch.stack([own, r.model.mean_features[1]])[None])[0]
    np.testing.assert_allclose(r.outcome().logits, expected)


class Impatient(Protocol):
    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        return await self.node.gather(round, timeout=0.05)


class Paced(Impatient):
    async def exchange(self, round, value):
        await self.node.sleep(0.1)
        return await super().exchange(round, value)


class OneTag(Protocol):
    """Takes whatever comes, under a tag that looks like a round's number."""

    def start(self):
        self._heard = {}

    async def exchange(self, round, value):
        self.node.broadcast(0, [round, value])
        while len(self._heard.setdefault(round, {})) < len(self.node.in_neighbors):
            sender, _, (theirs, body) = await self.node.recv()
            self._heard.setdefault(theirs, {})[sender] = body
        return self._heard[round]


class OnTheGrid(Protocol):
    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        return await self.node.gather(round, self.node.plan.deadline(round, 0.05) - self.node.now)


@pytest.mark.parametrize("protocol", [Paced, OneTag])
def test_unusual_protocols_keep_their_readout_and_are_counted_and_quantized_alike(protocol):
    theirs, plain = (
        rig(
            RING,
            [(3, 5)],
            model=PLAIN,
            network={"jitter": "9ms"},
            protocol={"name": name, "codec": "int8"},
        )
        for name in (protocol, "sync")
    )
    for number in range(8):
        outcome = theirs.outcome(number)
        assert (outcome.readout_complete, outcome.ledger.late) == (True, 0)
        np.testing.assert_allclose(outcome.logits, plain.outcome(number).logits)


def test_the_default_readout_of_a_protocol_on_the_grid_is_deadlines():
    mine, theirs = (
        rig(RING, [(3, 5)], network={"loss": 0.3}, protocol={"name": name})
        for name in (OnTheGrid, "deadline")
    )
    assert [mine.outcome(n).latency_ns for n in range(20)] == [
        theirs.outcome(n).latency_ns for n in range(20)
    ]


def test_a_repeated_value_is_quantized_as_it_was_the_first_time():
    protocol = {"name": "reliable", "retries": 40, "codec": "int8"}
    lossy, clean = (
        rig(RING, [(2, 6)], model=PLAIN, network={"loss": loss}, protocol=protocol)
        for loss in (0.4, 0.0)
    )
    np.testing.assert_allclose(lossy.outcome().logits, clean.outcome().logits)


def test_with_no_latency_every_node_is_up_before_the_first_message_comes():
    ledger = rig(RING, network={"latency": 0.0}, protocol={"name": "reliable"}).outcome().ledger
    assert (ledger.messages, ledger.counters) == (96, {"acks": 48})


def test_the_default_readout_is_as_patient_as_the_exchange():
    r = rig(RING, [(2, 3)], network={"loss": 1.0}, protocol={"name": Impatient})
    assert r.outcome().latency_ns == (2 + 1) * 50_000_000


@pytest.mark.parametrize(
    ("fill", "expected"),
    # The hub hears leaves 1..4, which hold the hub's 10 in round 1. By then leaf 4 is cut off.
    [("zero", 30), ("hold", 30 + 4), ("renormalize", 40)],
)
def test_each_fill_rule_by_hand(fill, expected):
    network = {"faults": {"cuts": [{"link": [0, 4], "at": "1.5ms"}]}}
    r = rig(
        STAR, [(1, 3)], model=PLAIN, network=network, protocol={"name": "deadline", "fill": fill}
    )
    register = r.infer(signal=np.array([[10.0], [1], [2], [3], [4]])).outcome.register
    assert register.values.tolist() == [[10, 10, expected]]


def test_renormalize_gives_zero_when_nothing_came():
    outcome = rig(STAR, [(1, 2)], network={"loss": 1.0}, protocol={"name": "deadline"}).outcome()
    assert outcome.register.values[0, 1] == 0


def test_renormalize_is_refused_for_mixed_signs_only_where_values_go_missing():
    graph = nx.Graph([(0, 1, {"weight": 1}), (0, 2, {"weight": -1})])
    assert rig(graph, protocol={"name": "deadline"}).outcome().ledger.filled == 0
    with pytest.raises(InputError, match="mixed signs"):
        rig(graph, network={"loss": 0.1}, protocol={"name": "deadline"})
    with pytest.raises(InputError, match="mixed signs"):
        rig(graph, network={"latency": 1.0}, protocol={"name": "deadline"}).outcome()


@given(st.integers(0, 2**32))
def test_reliable_is_exact_at_thirty_percent_loss_and_pays_for_it(seed):
    rng = np.random.default_rng(seed)
    graph, stages = random_graph(rng, directed=False), random_stages(rng)
    network = {"loss": 0.3, "jitter": "8ms"}
    r = rig(
        graph,
        stages,
        seed=seed,
        network=network,
        protocol={"name": "reliable", "timeout": "5ms", "retries": 60},
    )
    journal = Journal()
    outcome = r.infer(journal=journal).outcome
    np.testing.assert_allclose(outcome.logits, r.central(), rtol=0, atol=1e-9)
    counters = outcome.ledger.counters
    needed = rig(graph, stages, seed=seed).outcome().ledger.messages
    assert outcome.ledger.messages == needed + counters.get("retries", 0) + counters.get("acks", 0)
    data = [fate for fate in journal.fates if not str(fate.packet.tag).startswith("!")]
    assert counters.get("acks", 0) == sum(fate.cause is None for fate in data)


def test_reliable_ignores_duplicates_and_gives_up_in_the_end():
    r = rig(
        RING, [(2, 3)], network={"duplicate": 0.5, "jitter": "5ms"}, protocol={"name": "reliable"}
    )
    np.testing.assert_allclose(r.outcome().logits, r.central(), rtol=0, atol=1e-9)
    outcome = rig(
        RING, [(1, 2)], network={"loss": 1.0}, protocol={"name": "reliable", "retries": 2}
    ).outcome()
    assert (outcome.ledger.messages, outcome.latency_ns) == (3 * 16, 3 * 50_000_000)


def test_reliable_refuses_a_one_way_link():
    with pytest.raises(InputError, match="from 3 to 0 is one-way"):
        rig(nx.cycle_graph(4, nx.DiGraph), protocol={"name": "reliable"})


def test_deadline_retransmits_its_readout_and_nothing_else():
    def outcomes(retries):
        protocol = {"name": "deadline", "retries": retries}
        r = rig(
            RING, [(2, 3)], model={"selection": [0, 4]}, network={"loss": 0.3}, protocol=protocol
        )
        return [r.outcome(number) for number in range(30)]

    plain, insistent = outcomes(0), outcomes(12)
    assert sum(outcome.readout_complete for outcome in plain) < 15
    assert all(outcome.readout_complete for outcome in insistent)
    assert [o.ledger.filled for o in plain] == [o.ledger.filled for o in insistent]


def test_gossip_sends_to_its_fanout_and_is_unbiased():
    r = rig(nx.complete_graph(5), [(1, 3)], model=PLAIN, protocol={"name": "gossip", "fanout": 2})
    outcomes = [r.infer(n, np.arange(1.0, 6)[:, None]).outcome for n in range(400)]
    assert {outcome.ledger.messages for outcome in outcomes} == {2 * 5 * 2}
    registers = np.array([outcome.register.values[0] for outcome in outcomes])
    errors = 4 * registers.std(axis=0) / 20
    assert (np.abs(registers.mean(axis=0) - [1, 14, 46]) <= errors).all()


def test_triggered_falls_silent_when_values_settle_and_neighbors_hold_them():
    r = rig(RING, [(1, 6)], protocol={"name": "triggered", "threshold": 0.01})
    outcome = r.infer(signal=np.full((8, 1), 3.0)).outcome
    assert (outcome.ledger.messages, outcome.ledger.counters) == (16, {"silences": 4 * 8})
    np.testing.assert_allclose(outcome.register.values, 3)


def test_a_protocol_with_its_own_fill_rule_refuses_another():
    with pytest.raises(InputError, match="Gossip works only with 'zero'"):
        rig(RING, protocol={"name": "gossip", "fill": "hold"})


def test_two_protocols_face_the_same_losses():
    def first_losses(name):
        journal = Journal()
        rig(RING, network={"loss": 0.4}, protocol={"name": name}).infer(journal=journal)
        firsts = [fate for fate in journal.fates if fate.packet.sent_ns == 0]
        return {(fate.packet.sender, fate.receiver) for fate in firsts if fate.cause}

    assert first_losses("deadline") == first_losses("reliable") != set()


def test_spread_delays_each_send_within_its_window():
    r = rig(nx.path_graph(2), [(1, 2)], protocol={"spread": "10ms"})
    extra_ms = np.array([r.outcome(number).latency_ns for number in range(100)]) / 1e6 - 1
    assert 0 <= extra_ms.min() < 1 and 9 < extra_ms.max() < 10


@pytest.mark.parametrize(
    ("graph", "stages", "tables"),
    [
        (nx.complete_graph(6), [(1, 160)], {"protocol": {"name": "reliable"}}),
        (nx.complete_graph(6), [(1, 160)], {"network": {"duplicate": 1.0}}),
        (nx.path_graph(150), [(1, 2)], {"role": "collect"}),
    ],
    ids=["reliable", "duplicates", "collect"],
)
def test_with_no_latency_a_whole_inference_is_one_instant(graph, stages, tables, monkeypatch):
    monkeypatch.setattr(world, "_IDLE_EVENTS", 1000)
    monkeypatch.setattr(world, "_MORE_FOR_EACH", 0)
    r = rig(graph, stages, **tables | {"network": tables.get("network", {}) | {"latency": 0.0}})
    outcome = r.outcome()
    assert (outcome.latency_ns, outcome.ledger.messages > 5000) == (0, True)
    np.testing.assert_allclose(outcome.logits, r.central(), atol=1e-9)
