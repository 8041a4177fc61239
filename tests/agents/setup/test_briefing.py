import gc
import types

import networkx as nx
import numpy as np
import pytest
import torch
from rigs import rig

from aggsim import InputError, Protocol
from aggsim.agents.setup.briefing import briefings
from aggsim.simulator.topology import Wiring

TDMA = {"medium": "radio", "mac": "tdma"}


def reachable(root):
    """Every object that `root` holds, without going through code, or behind an array's view."""
    found, waiting = {}, [root]
    while waiting:
        thing = waiting.pop()
        if id(thing) not in found and not isinstance(thing, type | types.FunctionType):
            found[id(thing)] = thing
            waiting += [] if torch.is_tensor(thing) else gc.get_referents(thing)
    return list(found.values())


@pytest.mark.parametrize("prune", [False, True])
def test_a_briefing_holds_the_nodes_own_part_and_nothing_else(prune):
    r = rig(nx.cycle_graph(50), [(5, 3), (2, 2)], protocol={"prune": prune})
    sink, second, third = r.experiment.selected[:3]
    told = briefings(r.deployment, r.model)

    def weights(node):
        return sum(t.numel() for t in reachable(told[node]) if isinstance(t, torch.nn.Parameter))

    first, later, readout = (
        sum(p.numel() for p in part.parameters()) for part in (*r.model.stages, r.model.readout)
    )
    assert [*map(weights, (25, third, second, sink))] == [
        0,
        first / 5,
        first / 5 + later / 2,
        first / 5 + later / 2 + readout,
    ]
    for briefing in told:
        things = reachable(briefing)
        assert not any(isinstance(thing, Wiring) for thing in things)
        assert max(thing.size for thing in things if isinstance(thing, np.ndarray)) <= 6


def test_a_protocol_declares_how_long_its_round_is():
    class Patient(Protocol):
        timeout: float = 0.001
        waits: int = 13

        @property
        def round_duration(self):
            return self.waits * self.timeout

        async def exchange(self, round, value):
            return {}

    with pytest.raises(InputError, match=r"protocol\.round_duration: 13 ms is shorter than one"):
        rig(nx.path_graph(3), network=TDMA, protocol={"name": Patient})
    assert rig(nx.path_graph(3), network=TDMA, protocol={"name": Patient, "waits": 14}).outcome()
