"""The deadlines and retry timers of one inference, worked out from the medium and the messages."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from aggsim.agents.fabric import Phase, diffusions
from aggsim.agents.setup.schedule import Schedule
from aggsim.protocols.plan import Relaying
from aggsim.protocols.reliable import Reliable
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.errors import InputError, NoRoomError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.media.medium import Demand, Hop, MediumSettings, RoundDemand
from aggsim.simulator.network import Network

# Bytes at most, for a tag with its tick and for the framing of a body; and for an acknowledgment.
FRAMING, _ACK_PAYLOAD = 24, 16
# A round's tag is only a number, so a short message of a round needs fewer bytes of framing.
_SAVED_BYTES, _MOST_VALUES_IF_SHORT = 11, 125


class Backlog:
    """The sizes of an inference's messages, and how long the readout's can wait in queues."""

    def __init__(self, network: Network, stack: Stack, schedule: Schedule) -> None:
        self._network, self._stack, self._schedule = network, stack, schedule
        self._size = cache(self._size_of)
        # By a message's size in bytes, how long it may hold up the next.
        self.turn_s = cache(
            lambda size: network.settings.turn_s(network.topology, network.links, size)
        )

    def round_size(self, width: int) -> int:
        """The bytes of a round's message, at most."""
        size = self._size(width)
        return size - _SAVED_BYTES if width <= _MOST_VALUES_IF_SHORT else size

    def typical_hop(self) -> list[int]:
        """The sizes of what a node sends toward the sink, at the node with the mean load."""
        loads = [[*hop.up] for hop in self.hops.values()]
        mean = np.mean([*map(sum, loads)]) if loads else 0
        return min(loads, key=lambda sizes: abs(sum(sizes) - mean), default=[])

    @cached_property
    def hops(self) -> dict[int, Hop]:
        """By node, what passes between it and its parent."""
        schedule, tree = self._schedule, self._schedule.tree
        ways: dict[str, Phase] = {phase.kind: phase for phase in schedule.phases}

        def sizes(kind: str, count: int) -> list[int]:
            if (phase := ways.get(kind)) is None:
                return []
            if not schedule.merges:
                return [self._size(phase.width)] * count
            mask = (count + 7) // 8 if kind == "readout" else 0
            return [self._size(phase.width * (1 if phase.adds else count)) + mask]

        return {
            node: Hop(
                parent,
                int(schedule.routes.distance[node]),
                *(sizes(kind, len(tree.places[node])) for kind in ("readout", "return")),
            )
            for node, parent in tree.parents.items()
        }

    @cached_property
    def queues_s(self) -> tuple[list[float], list[float]]:
        """By depth, the longest that a node takes to send its messages: to the sink, and back."""
        turn_s, acknowledged = self.turn_s, self._stack.readout_retries is not None
        up_s, down_s = defaultdict[int, float](float), defaultdict[int, float](float)

        def add(
            times_s: dict[int, float], sender: int, receiver: int, sizes: Iterable[int]
        ) -> None:
            for size in sizes:
                times_s[sender] += turn_s(size)
                if acknowledged:
                    times_s[receiver] += turn_s(_ACK_PAYLOAD)

        for node, hop in self.hops.items():
            add(up_s, node, hop.parent, hop.up)
            add(down_s, hop.parent, node, hop.down)
        longest = np.zeros((2, self._schedule.readout_hops + 1))
        for row, times_s in zip(longest, (up_s, down_s), strict=True):
            depths = self._schedule.routes.distance[[*times_s]].astype(int)
            np.maximum.at(row, depths, [*times_s.values()])
        return longest[0].tolist(), longest[1].tolist()

    def _size_of(self, values: int) -> int:
        sample = np.random.default_rng(0).uniform(-1, 1, values)
        return len(self._stack.codec.encode(sample, (-1.0, 1.0))) + FRAMING


class Timing:
    """The deadlines and retry timers of one inference.

    It raises `NoRoomError` if they do not fit the period, or the radio's active time.
    """

    def __init__(self, network: Network, stack: Stack, schedule: Schedule) -> None:
        self._network, self._stack, self._schedule = network, stack, schedule
        self._protocol, self._backlog = stack.instance(), Backlog(network, stack, schedule)
        self._round_s = self._protocol.round_duration
        self.timetable = network.settings.timetable(network, self._demand)
        self.is_fitted = self.timetable is not None and self.timetable.is_fitted
        active_s = getattr(network.settings, "active", None)
        needed_s = len(schedule.rounds) * (self._round_s or 0)
        if active_s and to_ns(active_s) < to_ns(needed_s):
            raise NoRoomError(
                f"network.active: it is shorter than the rounds, which can take {needed_s:g} s"
            )
        waits = stack.options.queues and not self.is_fitted
        self._up_s, self._down_s = self._backlog.queues_s if waits else ([0.0], [0.0])
        self._common = self._retrying()
        # Whether outputs could miss the tick by the random waits on their way back.
        self.is_crowded = False
        if schedule.ticks is not None:
            way_back_s = schedule.readout_hops * stack.spread_s if schedule.returns else 0.0
            self.is_crowded = way_back_s > self._spare_s(schedule.ticks.period_s)
        if stack.options.sleep:
            self._common = replace(self._common, rest_s=self._rest_s())

    def relaying(self, node: int) -> Relaying:
        routes, options, common = self._schedule.routes, self._stack.options, self._common
        if not self._schedule.readout_hops or np.isinf(routes.distance[node]):
            return common
        if self.timetable is not None and node in self.timetable.due_ns:
            return replace(common, due_s=self.timetable.due_ns[node] / 1e9)
        if not (options.queues or options.reroute):
            return common
        labels, depth = self._network.topology.labels, int(routes.distance[node])
        detours = tuple(labels[n] for n in routes.detours(node)) if options.reroute else None
        slack_s = self._slack_s(depth if options.merge else 0)
        return replace(common, detours=detours, slack_s=slack_s)

    def _slack_s(self, depth: int) -> float:
        """The time added to a readout's deadline for the queues below a depth.

        With rerouting, depth 0 also gets time for one failed hop and a detour.
        """
        queues_s = sum(self._up_s[depth + 1 :]) if self._schedule.merges else max(self._up_s)
        detour_s = 2 * self._common.hop_s if self._stack.options.reroute and not depth else 0.0
        return queues_s + detour_s

    def _retrying(self) -> Relaying:
        stack, options = self._stack, self._stack.options
        if (retries := stack.readout_retries) is None:
            if options.retry_after is not None and "retries" not in stack.parameters:
                raise InputError("protocol.retry_after: it has no effect without readout_retries")
            return Relaying()
        if options.retry_after is None and self._round_s is None:
            raise InputError(
                f"protocol.retry_after: {stack.protocol.__name__} has no timeout to go by, so an "
                "acknowledged readout needs this"
            )
        queued_s = 2 * max(*self._up_s, *self._down_s)
        retry_s = options.retry_after or max(self._round_s or 0, queued_s)
        return Relaying(retries, retry_s, issubclass(stack.protocol, Reliable))

    def _demand(self) -> Demand:
        """What an inference asks of a medium that plans its slots beforehand."""
        schedule, compute_ns = self._schedule, to_ns(self._schedule.compute_s)
        common = Demand(
            round_ns=to_ns(self._round_s or 0),
            spread_ns=to_ns(self._stack.spread_s),
            period_ns=to_ns(schedule.ticks.period_s) if schedule.ticks else None,
        )
        messages = self._protocol.messages_per_round
        if not messages or self._stack.readout_retries is not None:
            return common
        rounds, first_ns = list[RoundDemand](), 0
        for phase in diffusions(schedule.phases):
            size = self._backlog.round_size(phase.width)
            rounds += [RoundDemand(messages, size, 0)] * len(phase.rounds)
            after_ns = phase.cnns * compute_ns
            if rounds:
                rounds[-1] = rounds[-1]._replace(compute_ns=rounds[-1].compute_ns + after_ns)
            else:
                first_ns += after_ns
        at_sink_ns = compute_ns * sum(p.cnns for p in schedule.phases if p.kind == "readout")
        return replace(
            common,
            rounds=rounds,
            hops=self._backlog.hops,
            first_compute_ns=first_ns,
            sink_compute_ns=at_sink_ns,
        )

    @property
    def _computing_s(self) -> float:
        return sum(phase.cnns for phase in self._schedule.phases) * self._schedule.compute_s

    @property
    def _steps_s(self) -> tuple[float, float]:
        """How long a round and a hop may take, with all their retries. 0 if there is no limit."""
        round_s = self._round_s or 0.0
        hop_s = max(round_s, self._common.hop_s)
        return hop_s if self._common.acknowledges_all else round_s, hop_s

    def _rest_s(self) -> float:
        """The time by which a node sleeps even if it is not done; infinite if there is none."""
        return math.inf if self._round_s is None or self.is_fitted else self.longest_s

    @property
    def longest_s(self) -> float:
        """The time by which every deadline has passed, and all outputs should be back."""
        schedule = self._schedule
        round_s, hop_s = self._steps_s
        slack_s = self._slack_s(0) if schedule.readout_hops else 0.0
        one_way_s = schedule.readout_hops * hop_s + slack_s
        # The way back has no deadline, so sleep must not cut short what only waits in queues.
        back_s = one_way_s + sum(map(sum, self._backlog.queues_s)) if schedule.returns else 0.0
        return len(schedule.rounds) * round_s + self._computing_s + one_way_s + back_s + 1e-9

    def _spare_s(self, period_s: float) -> float:
        """The time that a tick has to spare.

        It refuses a period that cannot hold every deadline, with each at least the latency of the
        quickest link.
        """
        schedule = self._schedule
        network = self._network
        latencies_ns = network.links.latency_ns
        latency_s = latencies_ns.min() / 1e9 if len(latencies_ns) else 0.0
        if self._stack.options.use_late:
            latency_s = max(0.0, latency_s - period_s)
        round_s, hop_s = (max(step_s, latency_s) for step_s in self._steps_s)
        # Fitted cells set the readout's deadlines, and have been found to fit the period.
        hops = 0 if self.is_fitted else schedule.readout_hops
        rounds = len(schedule.rounds)
        parts = {
            f"for {rounds} round(s) of {round_s:g} s each": rounds * round_s,
            f"for {hops} readout hop(s) of {hop_s:g} s each": hops * hop_s,
            "for queues and detours": self._slack_s(0) + max(self._down_s) if hops else 0.0,
            "for the way back": hops * latency_s if schedule.returns else 0.0,
            "of network.compute": self._computing_s,
        }
        key, limit_s = "task.period", period_s
        # A time limit that the user has chosen may well be meant to cut ticks short.
        default_limit_s = MediumSettings.model_fields["time_limit"].default
        if network.settings.time_limit == default_limit_s and default_limit_s < period_s:
            key, limit_s = "network.time_limit", network.settings.time_limit
        if to_ns(needed_s := sum(parts.values())) > to_ns(limit_s):
            cause = "network.latency" if round_s == latency_s else "the timeout and any retries"
            if round_s == latency_s and self._stack.options.use_late:
                cause += ", less a period for use_late"
            raise NoRoomError(
                f"{key}: {limit_s:g} s is too short, as a tick can take {needed_s:g} s by {cause}: "
                + ", ".join(f"{time_s:g} s {what}" for what, time_s in parts.items() if time_s)
            )
        if rounds:
            network.settings.check_round(
                network.topology, period_s / rounds, "task.period, a round"
            )
        return max(0.0, limit_s - needed_s)


# Sends are spread so that this share of the frames collide. A readout's hops are acknowledged and
# repeated, so where there is no round more of them may.
_COLLIDING, _COLLIDING_IN_A_READOUT = 0.02, 0.08
# If the period is too short, timers shrink to these shares, and then the timeout is cut in steps.
_SHARES, _CUTS = [*(2.0**-halvings for halvings in range(7)), 0.0], 50


class Timers:
    """Derives a built-in protocol's timers from the medium, allowing for those that are `given`."""

    def __init__(
        self, network: Network, stack: Stack, schedule: Schedule, given: Mapping[str, Any]
    ) -> None:
        self._network, self._stack, self._schedule, self._given = network, stack, schedule, given
        self._medium, self._backlog = network.settings, Backlog(network, stack, schedule)
        self._messages = stack.instance().messages_per_round or 1
        self._is_reliable = stack.protocol is Reliable
        widths = [phase.width for phase in schedule.phases if phase.rounds]
        self._size = self._backlog.round_size(max(widths)) if widths else _ACK_PAYLOAD

    def choices(self, least_timeout_s: float) -> Iterator[dict[str, Any]]:
        """Timers to try, by their keys in `[protocol]`: the best first, then ever shorter ones."""
        for share, retries, retry_share in self._concessions():
            timers = self._timers(share, retries, retry_share, share * least_timeout_s)
            yield timers
        # The network is slower than the period, and some messages will have to come late.
        for cuts in range(1, _CUTS):
            timeout_s = _rounded_up(timers["timeout"] * 0.8**cuts)
            yield timers | {key: timeout_s for key in ("timeout", "retry_after") if key in timers}

    def _concessions(self) -> list[tuple[float, int, float]]:
        """The settings to try in turn, as (share of spread, retries, share of retry timer)."""
        most = self._stack.parameters.get("retries", 0)
        # Retries that come too soon only add traffic, so their timer is the last to give way.
        if self._given.get("retries") or self._stack.options.readout_retries:
            return [(share, most, min(1.0, 16 * share)) for share in _SHARES]
        fewer = [(share, max(1, int(most * share)), 1.0) for share in _SHARES[:4] if most]
        # With no retry, the spread alone keeps frames from colliding.
        hasty = [(1.0, 0, share) for share in _SHARES if self._stack.readout_retries is not None]
        return fewer + hasty + [(share, 0, 0.0) for share in _SHARES]

    def _timers(
        self, spread_share: float, retries: int, retry_share: float, least_s: float
    ) -> dict[str, Any]:
        round_s = self._round_s
        spread_s = _rounded_up(spread_share * self._spread_s)
        if (timeout_s := self._given.get("timeout")) is not None:
            # A frame and its acknowledgment each wait, within a timeout that must stay.
            room_s = max(0.0, timeout_s - round_s) / (2 if self._is_reliable else 1)
            spread_s = min(spread_s, round(0.9 * room_s, 6))
        spread_s = self._given.get("spread", spread_s)
        round_s = self._medium.whole_slots(_rounded_up(max(round_s + spread_s, least_s, 1e-6), 3))
        retry_s = max(round_s, _rounded_up(retry_share * self._round_trip_s(spread_s)))
        timers = {"spread": spread_s, "retries": retries, "timeout": round_s}
        if self._stack.readout_retries is not None:
            # Where nothing queues, one timer serves for both, as the batch engine needs.
            shares_one = self._is_reliable or not self._medium.has_queues(self._network)
            timers["timeout" if shares_one else "retry_after"] = retry_s
        return timers

    @cached_property
    def _round_s(self) -> float:
        """The time from when all nodes send until their last message has come.

        A hop of the readout gets as long as a round, unless the medium sets its deadlines.
        """
        sending_s = self._medium.round_s(self._network, self._size, self._messages)
        has_own_deadlines = self._medium.plans_readout or self._stack.readout_retries is not None
        if not (has_own_deadlines or self._schedule.merges):
            size = max((max(hop.up) for hop in self._backlog.hops.values()), default=0)
            sending_s = max(sending_s, self._medium.round_s(self._network, size, 1))
        return self._medium.whole_slots(sending_s) + self._medium.whole_slots(self._delay_s)

    @property
    def _delay_s(self) -> float:
        return _rounded_up(self._network.links.longest_delay_s)

    @cached_property
    def _spread_s(self) -> float:
        if self._schedule.rounds:
            answers = self._network.degree if self._is_reliable else 0
            sizes = [self._size] * self._messages + [_ACK_PAYLOAD] * math.ceil(answers)
            share = _COLLIDING_IN_A_READOUT if self._is_reliable else _COLLIDING
            return self._medium.spread_s(self._network, sizes, share)
        sizes = self._backlog.typical_hop()
        return self._medium.spread_s(self._network, sizes, _COLLIDING_IN_A_READOUT)

    def _round_trip_s(self, spread_s: float) -> float:
        """The longest that a message and its acknowledgment take, each behind a full queue."""
        turn_s = self._backlog.turn_s
        queue_s = max(map(max, self._backlog.queues_s)) + turn_s(_ACK_PAYLOAD)
        if self._schedule.rounds:
            # A neighbor can be one round ahead, so a queue holds the messages of two.
            answers = self._medium.sharing(self._network) if self._is_reliable else 0
            queue_s += 2 * (self._messages * turn_s(self._size) + answers * turn_s(_ACK_PAYLOAD))
        return 2 * (queue_s + spread_s + self._delay_s)


def _rounded_up(time_s: float, digits: int = 2) -> float:
    """A time rounded up to a few digits, as a person would write it."""
    if time_s <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(time_s)) + 1 - digits)
    return round(math.ceil(time_s / unit - 1e-9) * unit, 9)
