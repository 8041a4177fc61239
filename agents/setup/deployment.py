"""A schedule on a network, with the protocol that carries it out.

None of this set-up is counted. Building it also checks that the settings fit together, so a
scenario that cannot run is refused before anything is trained.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from aggsim.agents.channel import Channel, ChannelSettings
from aggsim.agents.fabric import Phase, diffusions
from aggsim.agents.setup.schedule import LinkWeights, Routes, Schedule, pieces_and_roots
from aggsim.agents.setup.timing import Timing
from aggsim.protocols.fill import Renormalize
from aggsim.protocols.plan import Ticks
from aggsim.protocols.protocol import Protocol
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.media.medium import TimeTree, Upkeep
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.network import Network


@dataclass(frozen=True, eq=False)
class Deployment:
    """All that is known before a run: the network, the protocol, the schedule and its timers."""

    network: Network
    stack: Stack
    weights: LinkWeights
    schedule: Schedule
    timing: Timing
    # The cost of keeping a stream's radios in step, and the nodes that they take their time from:
    # the sinks, if there are any.
    upkeep: Upkeep | None = None
    gateways: Sequence[int] = ()

    @classmethod
    def of(
        cls, network: Network, stack: Stack, weights: LinkWeights, schedule: Schedule
    ) -> "Deployment":
        protocol = stack.instance()
        if (duration_s := protocol.round_duration) is not None:
            key = "timeout" if duration_s == stack.parameters.get("timeout") else "round_duration"
            network.settings.check_round(network.topology, duration_s, f"protocol.{key}")
            if stack.spread_s >= duration_s:
                raise InputError(f"protocol.spread: sends must be spread over less than the {key}")
        timing = Timing(network, stack, schedule)
        deployment = cls(network, stack, weights, schedule, timing, gateways=schedule.routes.sinks)
        if schedule.rounds and network.can_drop and protocol.tolerates_loss:
            deployment.check_fill()
        return deployment

    def kept_up(self, gateway: Callable[[], int]) -> "Deployment":
        """A copy with the radio's upkeep. With no sink, nodes take their time from `gateway()`."""
        radio, topology = self.network.settings, self.network.topology
        if not (isinstance(radio, RadioSettings) and self.schedule.ticks) or radio.upkeep == "none":
            return self
        gateways = self.gateways
        if not (gateways or topology.moves):
            _, gateways = pieces_and_roots(topology, [gateway()])
        tree = _time_tree(self.network, self.schedule, gateways)
        return replace(self, upkeep=radio.upkeep_on(tree), gateways=gateways)

    @cached_property
    def channel(self) -> Channel | None:
        """What alters the values of the rounds' messages, if anything does."""
        settings = self.network.settings.channel
        has_any = isinstance(settings, ChannelSettings) and bool(self.schedule.rounds)
        return cast(ChannelSettings, settings).channel() if has_any else None

    @property
    def fill_refusal(self) -> str | None:
        """Why the fill rule must not be used with these weights, if it must not."""
        if not (isinstance(self.stack.fill, Renormalize) and self.weights.mixed.any()):
            return None
        label = self.network.topology.labels[self.weights.mixed.argmax()]
        return (
            "protocol.fill: values can go missing here, and renormalize cannot stand in for them, "
            f'as the neighbors of node {label!r} have weights of mixed signs; use "zero" or "hold"'
        )

    def check_fill(self) -> None:
        if refusal := self.fill_refusal:
            raise InputError(refusal)


def schedule_of(
    network: Network,
    stack: Stack,
    weights: LinkWeights,
    phases: Sequence[Phase],
    routes: Routes,
    period_s: float | None = None,
) -> Schedule:
    """The schedule of rounds and routes, which does not depend on the protocol's timers."""
    protocol = stack.instance()
    if stack.options.use_late and period_s is None:
        raise InputError("protocol.use_late: there is no next tick without task.period")
    labels = network.topology.labels
    two_way = protocol.acknowledges != "nothing" or answers_back(stack, network)
    for origin in (n for p in phases if p.kind == "readout" for n in p.holders or ()):
        if np.isinf(routes.distance[origin]):
            route = "route of two-way links" if two_way else "route"
            also = " and graph.two_way = true" if two_way else ""
            raise InputError(
                f"node {labels[origin]!r} has no {route} to the "
                f"sink, node {labels[routes.sinks[0]]!r}; set graph.largest_component = true"
                f"{also}, or select other nodes"
            )
    if stack.prune:
        rounds = weights.pruned_rounds(diffusions(phases), stack.fill.holds or stack.fill.takes_own)
    else:
        rounds = weights.whole_rounds(diffusions(phases))
    # In whole nanoseconds as on the clock, or deadlines would drift against their ticks.
    ticks = None if period_s is None else Ticks(to_ns(period_s) / 1e9)
    return Schedule(phases, rounds, routes, network.settings.compute, ticks, stack.options.merge)


def answers_back(stack: Stack, network: Network) -> bool:
    """Whether the readout's hops are acknowledged, by aggsim or by the MAC."""
    return stack.readout_retries is not None or network.settings.acknowledges


def routes_for(
    protocol: Protocol, network: Network, sinks: Sequence[int], and_back: bool = False
) -> Routes:
    """The routes to the sinks, over the links that the protocol can use.

    Those must be two-way if it acknowledges anything, or with `and_back`.
    """
    topology, labels = network.topology, network.topology.labels
    if protocol.acknowledges == "everything":
        for link in np.flatnonzero(topology.reverse < 0):
            raise InputError(
                f"protocol.name: {type(protocol).__name__} acknowledges over the reverse link, but "
                f"the link from {labels[topology.senders[link]]!r} to "
                f"{labels[topology.receivers[link]]!r} is one-way; set graph.two_way = true, or "
                "use another protocol"
            )
    one_way_will_do = protocol.acknowledges == "nothing" and not and_back
    usable = topology if one_way_will_do else topology.only(topology.reverse >= 0)
    return Routes(usable, sinks, network.settings.frame_loss(network))


def _time_tree(network: Network, schedule: Schedule, gateways: Sequence[int]) -> TimeTree:
    """The tree along which clocks are synchronized: the cheapest two-way routes to a gateway.

    A connected component with no gateway gets a root of its own.
    """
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
