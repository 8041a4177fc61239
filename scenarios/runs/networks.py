"""From a graph to the simulator's topology and network."""

import numpy as np
from scipy.sparse import coo_array

from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.graph import Graph
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.network import Network
from aggsim.simulator.topology import Topology


def links_of(graph: Graph) -> tuple[Topology, dict[str, Floats]]:
    """With what the graph says of each, in the topology's order."""
    if graph.motion is not None:
        return MovingTopology(graph.labels, graph.motion.radius), {}
    entries = coo_array(graph.adjacency)
    between = entries.row != entries.col
    senders, receivers = (end[between].astype(np.int64) for end in entries.coords)
    topology = Topology(graph.labels, senders, receivers)
    if not graph.link_values:  # sorting a million nodes' links takes seconds, and much memory
        return topology, {}
    order = np.argsort(topology.link_numbers(senders, receivers))
    return topology, {key: values[between][order] for key, values in graph.link_values.items()}


def network_on(
    scenario: Scenario, graph: Graph, topology: Topology, own: dict[str, Floats], sinks: list[int]
) -> Network:
    # Nodes that move are placed anew in each tick.
    places = [np.zeros((graph.nodes, 2))] * 2 if topology.moves else [graph.positions, graph.meters]
    roles = {"sink": sinks[0]} if sinks else {}
    meters = scenario.network.meters(*places)
    return Network(topology, scenario.network, own, graph.trace, roles, meters, scenario.seed)
