"""From whom each node has its time, which decides what a radio's upkeep costs it."""

from collections.abc import Sequence

import numpy as np

from aggsim.agents.setup.routes import Routes, pieces_and_roots
from aggsim.agents.setup.schedule import Schedule
from aggsim.simulator.media.demand import TimeTree
from aggsim.simulator.network import Network


def time_tree(network: Network, schedule: Schedule, gateways: Sequence[int]) -> TimeTree:
    """Along the cheapest two-way routes to a gateway, or to the root of a piece with none."""
    assert schedule.ticks is not None
    topology, period_s = network.topology, schedule.ticks.period_s
    nodes, loss = np.arange(topology.nodes), network.settings.frame_loss(network)
    in_touch = np.isin(nodes, [*schedule.tree.parents]) | bool(schedule.rounds)
    if topology.moves:
        # Whoever is near serves, so on average each node has one parent and one child.
        delivers = np.full(len(nodes), 1 - loss.item())
        return TimeTree(
            np.roll(nodes, 1), np.zeros(len(nodes)), delivers, delivers, in_touch, period_s
        )
    two_way = topology.only(topology.reverse >= 0)
    routes = Routes(two_way, pieces_and_roots(two_way, gateways)[1], loss)
    children = nodes[routes.next_hop >= 0]
    there, back = np.ones((2, len(nodes)))
    there[children] -= loss[topology.link_numbers(children, routes.next_hop[children])]
    back[children] -= loss[topology.link_numbers(routes.next_hop[children], children)]
    return TimeTree(routes.next_hop, routes.distance, there, back, in_touch, period_s)
