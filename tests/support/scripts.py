"""Running a script on bare nodes, with no model."""

from contextlib import closing

import networkx as nx
import numpy as np

from aggsim.simulator.base.settings import validate
from aggsim.simulator.bus import Bus
from aggsim.simulator.draws import Draws
from aggsim.simulator.media.kinds import medium_settings
from aggsim.simulator.media.medium import Demand
from aggsim.simulator.network import Network
from aggsim.simulator.node import Node
from aggsim.simulator.topology import Topology
from aggsim.simulator.wire.codecs import CODECS
from aggsim.simulator.wire.encoding import Wire
from aggsim.simulator.world import Stream, simulate

PAIR = nx.path_graph(2)


def network_of(graph, trace=None, meters=None, **settings):
    """The graph's nodes are 0..N-1."""
    senders, receivers = np.array(graph.to_directed().edges, dtype=int).reshape(-1, 2).T
    topology = Topology(range(len(graph)), senders, receivers)
    return Network(
        topology, validate(medium_settings(settings), settings), trace=trace, meters=meters
    )


def timetable_of(network, period_ns=None):
    return network.settings.timetable(network, lambda: Demand(period_ns=period_ns))


def end_round(node):
    """As an agent does when `exchange` returns."""
    node._host.end_round()


def play(graph, script, *, seed=0, inference=0, journal=None, spread_ns=0, **settings):
    """Run `async def script(node)` on every node. Returns what each returned, and the ending."""
    network = graph if isinstance(graph, Network) else network_of(graph, **settings)
    returned = {}

    async def program(host):
        returned[host.index] = await script(Node(host, None))

    wire = Wire(CODECS["float32"], [(0.0, 0.0)] * 100)
    return returned, simulate(
        Bus(network, wire, Draws(seed, inference), (), spread_ns, journal, timetable_of(network)),
        program,
    )


def play_ticks(graph, script, ticks, period_s=1.0, *, trace=None, **settings):
    """Run `async def script(node, tick)` as each tick's one round. Returns the ticks' endings."""
    network, nodes = network_of(graph, trace, **settings), {}
    wire = Wire(CODECS["float32"], [(0.0, 0.0)] * 2, cycle=1)
    bus = Bus(
        network,
        wire,
        Draws(0, 0),
        [network.topology],
        timetable=timetable_of(network, round(period_s * 1e9)),
    )

    async def program(host):
        await script(nodes.setdefault(host, Node(host, None)), stream.tick)
        host.end_round()

    with closing(Stream(bus, program, round(period_s * 1e9), range(ticks))) as stream:
        return [stream.advance() for _ in range(ticks)]
