import networkx as nx
import numpy as np
import pytest
from rigs import rig
from scripts import PAIR, network_of, play

from aggsim import InputError
from aggsim.simulator.draws import Draws

DEADLINE = {"name": "deadline", "timeout": "10ms", "fill": "zero"}


def test_a_crash_cannot_be_swallowed_and_a_dead_node_sends_nothing():
    async def script(node):
        while node.now < 3:
            try:
                await node.sleep(1)
            except Exception:
                pass
            finally:
                node.broadcast(0, None)
        return "finished"

    returned, ending = play(PAIR, script, faults={"crashes": [{"node": 1, "at": 1.5}]})
    assert returned == {0: "finished"}
    assert (ending.ledger.messages, ending.ledger.dropped) == (4, {"crash": 2})


def test_a_crash_empties_the_queues():
    async def script(node):
        for _ in range(3 * (node.id == 0)):
            node.send(1, 0, b"6bytes")

    faults = {"crashes": [{"node": 0, "at": 1.5}]}
    ledger = play(PAIR, script, bandwidth=80.0, faults=faults)[1].ledger
    assert (ledger.frames, ledger.delivered, ledger.dropped) == (2, 1, {"crash": 2})


def test_a_cut_link_drops_both_ways_until_it_is_repaired():
    async def script(node):
        for second in range(4):
            node.broadcast(second, None)
            await node.sleep(1)
        return [(await node.recv()).tag for _ in range(2)]

    returned, ending = play(
        PAIR, script, faults={"cuts": [{"link": [1, 0], "at": 0.5, "repair": 3.0}]}
    )
    assert returned == {0: [0, 3], 1: [0, 3]}
    assert ending.ledger.dropped == {"cut": 4}


def test_a_restarted_node_reads_its_sensor_again_and_rejoins_at_the_current_round():
    """Node 1 misses round 0, and is back at 15 ms, while node 0 waits in round 1."""
    faults = {"crashes": [{"node": 1, "restart": "15ms"}]}
    model = {"selection": [0], "shift": "adjacency"}
    r = rig(PAIR, [(1, 3)], model=model, network={"faults": faults}, protocol=DEADLINE)
    register = r.infer(signal=np.array([[2.0], [7.0]])).outcome.register
    assert register.values.tolist() == [[2, 0, 7]]
    assert register.times_ns == [0, 10**7, 16 * 10**6]


def test_a_sink_that_stays_down_gives_no_answer_and_one_that_restarts_has_lost_its_register():
    def outcome(**crash):
        faults = {"crashes": [{"node": "sink", "at": "1.5ms"} | crash]}
        return rig(nx.cycle_graph(4), network={"faults": faults}, protocol=DEADLINE).outcome()

    assert (outcome().logits, outcome().stall) == (None, "the sink, node 0, crashed")
    back = outcome(restart="5ms")
    assert back.logits is not None
    assert back.register.values[0, 1] == 0


def test_a_node_that_restarts_after_its_stage_has_no_features_to_send():
    faults = {"crashes": [{"node": 2, "at": "2.5ms", "restart": "4ms"}]}
    model = {"selection": [0, 2]}
    outcome = rig(
        nx.cycle_graph(4), [(2, 4)], model=model, network={"faults": faults}, protocol=DEADLINE
    ).outcome()
    assert (outcome.readout_complete, outcome.ledger.filled) == (False, 3)


def test_a_restart_after_the_end_costs_no_energy():
    def energy_j(*crashes):
        network = {"medium": "radio", "mac": "tdma", "faults": {"crashes": list(crashes)}}
        return rig(nx.cycle_graph(8), network=network).outcome().ledger.energy_j

    assert energy_j({"node": 4, "at": "10s", "restart": "60s"}) == energy_j()


def test_a_slow_node_takes_its_factor_longer():
    network = {"compute": "2ms", "faults": {"slow": [{"node": 0, "factor": 5.0}]}}
    assert rig(nx.cycle_graph(4), network=network).outcome().latency_ns == 13 * 10**6


def test_random_faults_strike_at_their_rates():
    faults = {"crash_probability": 0.1, "cut_probability": 0.3, "slow_probability": 0.5}
    network = network_of(
        nx.cycle_graph(4000), compute=1.0, faults=faults | {"window": 2.0, "downtime": 1.0}
    )
    drawn = network.faults.draw(Draws(0, 0), network.topology)
    shares = len(drawn.crashes) / 4000, len(drawn.cuts) / 8000, len(drawn.slowdown) / 4000
    assert shares == pytest.approx((0.1, 0.3, 0.5), abs=0.025)
    assert np.mean([crash.start_ns for crash in drawn.crashes]) == pytest.approx(1e9, rel=0.1)
    cuts = {cut.place: cut.start_ns for cut in drawn.cuts}
    assert all(cuts[network.topology.reverse[link]] == start for link, start in cuts.items())


@pytest.mark.parametrize(
    ("faults", "complaint"),
    [
        ({"crashes": [{"node": 9}]}, "no node 9"),
        ({"cuts": [{"link": [0, 2]}]}, "no link"),
        ({"crashes": [{"node": 0, "at": 2.0, "restart": 1.0}]}, "must come after"),
        ({"slow_probability": 0.5}, "set network.compute"),
        ({"downtime": 1.0}, "go with crash_probability"),
    ],
)
def test_a_fault_that_cannot_apply_is_refused(faults, complaint):
    with pytest.raises(InputError, match=complaint):
        network_of(nx.path_graph(3), faults=faults)
