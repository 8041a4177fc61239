"""Small closed loops, and scripts on nodes that move."""

from contextlib import closing

import numpy as np

from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.simulator.base.settings import validate
from aggsim.simulator.bus import Bus
from aggsim.simulator.draws import Draws
from aggsim.simulator.media.kinds import medium_settings
from aggsim.simulator.network import Network
from aggsim.simulator.node import node_kind
from aggsim.simulator.topology import MovingTopology
from aggsim.simulator.wire.codecs import CODECS
from aggsim.simulator.wire.encoding import Wire
from aggsim.simulator.world import Stream

SMALL = {"graph.nodes": 10, "task.ticks": 12, "task.train_ticks": 6, "training.epochs": 0}
SMALL |= {"task.train": 2, "task.valid": 1, "task.test": 2, "protocol.codec": "float64"}


def experiment_of(changes, source="flocking"):
    scenario = Scenario.of(load(source).changed(changes).table)
    return Experiment.of(scenario, Problem.of(scenario, Supplied()))


def roam(xs, script, *, radius=1.0, use_late=False, journal=None, **settings):
    """Run `async def script(node, tick)` for ticks of 1 s, with the nodes at `xs[tick]` on a line.

    Returns what each returned, by tick and node, and the ticks' endings.
    """
    topology = MovingTopology(range(len(xs[0])), radius)
    network = Network(
        topology, validate(medium_settings(settings), settings), meters=np.zeros((1, 2))
    )
    wire = Wire(CODECS["float32"], [(0.0, 0.0)] * 2, cycle=1)
    bus, nodes = Bus(network, wire, Draws(0, 0), [topology], journal=journal), {}
    returned = [{} for _ in xs]

    async def program(host):
        node = nodes.setdefault(host, node_kind(True, use_late)(host, None))
        node._begin_tick()
        host.begin_round(None)
        returned[stream.tick][host.index] = await script(node, stream.tick)
        host.end_round()

    with closing(Stream(bus, program, 10**9, range(len(xs)))) as stream:
        places = [np.column_stack([row, np.zeros(len(row))]) for row in xs]
        return returned, [*map(stream.advance, places)]
