"""The timers of the readout, and the medium's timetable. Both follow from what will be sent."""

import math
from dataclasses import replace

import numpy as np

from aggsim.agents.fabric import diffusions
from aggsim.agents.setup.backlog import Backlog
from aggsim.agents.setup.schedule import Schedule
from aggsim.protocols.plan import Relaying
from aggsim.protocols.reliable import Reliable
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.errors import InputError, NoRoomError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.media.demand import Demand, RoundDemand
from aggsim.simulator.media.medium import MediumSettings
from aggsim.simulator.network import Network


class Timing:
    """The deadlines and retry timers of one inference. It refuses a period that has no room."""

    def __init__(self, network: Network, stack: Stack, schedule: Schedule) -> None:
        self._network, self._stack, self._schedule = network, stack, schedule
        self._protocol, self._backlog = stack.instance(), Backlog(network, stack, schedule)
        self._round_s = self._protocol.round_duration
        self.timetable = network.settings.timetable(network, self._demand)
        self.is_fitted = self.timetable is not None and self.timetable.is_fitted
        active_s = getattr(network.settings, "active", None)
        if active_s and to_ns(active_s) < to_ns(
            needed_s := len(schedule.rounds) * (self._round_s or 0)
        ):
            raise NoRoomError(
                f"network.active: it is shorter than the rounds, which can take {needed_s:g} s"
            )
        waits = stack.options.queues and not self.is_fitted
        self._up_s, self._down_s = self._backlog.queues_s if waits else ([0.0], [0.0])
        self._common = self._retrying()
        # Whether outputs could miss the tick by the random waits on their way back.
        self.is_crowded = False
        if schedule.ticks is not None:
            way_back_s = bool(schedule.returns) * schedule.readout_hops * stack.spread_s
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
        return replace(common, detours=detours, slack_s=self._slack_s(depth * options.merge))

    def _slack_s(self, depth: int) -> float:
        """For the queues below a depth, and at the sink for one failure and a longer way round."""
        queues_s = sum(self._up_s[depth + 1 :]) if self._schedule.merges else max(self._up_s)
        return queues_s + 2 * self._common.hop_s * (self._stack.options.reroute and not depth)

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
            if rounds:
                rounds[-1] = rounds[-1]._replace(compute_ns=rounds[-1].compute_ns + compute_ns)
            else:
                first_ns += compute_ns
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
        return math.inf if self._round_s is None or self.is_fitted else self.longest_s

    @property
    def longest_s(self) -> float:
        """By when every deadline has passed, and all outputs should be back."""
        schedule, (round_s, hop_s) = self._schedule, self._steps_s
        one_way_s = schedule.readout_hops * hop_s + self._slack_s(0) * bool(schedule.readout_hops)
        # The way back has no deadline, so sleep must not cut short what only waits in queues.
        back_s = one_way_s + sum(map(sum, self._backlog.queues_s)) if schedule.returns else 0.0
        return len(schedule.rounds) * round_s + self._computing_s + one_way_s + back_s + 1e-9

    def _spare_s(self, period_s: float) -> float:
        """What a tick has left. It must hold every deadline, and a message on the quickest link."""
        schedule, network, latencies_ns = (
            self._schedule,
            self._network,
            self._network.links.latency_ns,
        )
        latency_s = latencies_ns.min() / 1e9 if len(latencies_ns) else 0.0
        if self._stack.options.use_late:
            latency_s = max(0.0, latency_s - period_s)
        round_s, hop_s = (max(step_s, latency_s) for step_s in self._steps_s)
        # Fitted cells set the readout's deadlines, and have been found to fit the period.
        rounds, hops = len(schedule.rounds), schedule.readout_hops * (not self.is_fitted)
        parts = {
            f"for {rounds} round(s) of {round_s:g} s each": rounds * round_s,
            f"for {hops} readout hop(s) of {hop_s:g} s each": hops * hop_s,
            "for queues and detours": bool(hops) * (self._slack_s(0) + max(self._down_s)),
            "for the way back": bool(schedule.returns) * hops * latency_s,
            "of network.compute": self._computing_s,
        }
        key, limit_s = "task.period", period_s
        # A time limit that the user has chosen may well be meant to cut ticks short.
        if (
            network.settings.time_limit
            == MediumSettings.model_fields["time_limit"].default
            < period_s
        ):
            key, limit_s = "network.time_limit", network.settings.time_limit
        if to_ns(needed_s := sum(parts.values())) > to_ns(limit_s):
            cause = "network.latency" if round_s == latency_s else "the timeout and any retries"
            cause += ", less a period for use_late" * bool(
                round_s == latency_s and self._stack.options.use_late
            )
            raise NoRoomError(
                f"{key}: {limit_s:g} s is too short, as a tick can take {needed_s:g} s by {cause}: "
                + ", ".join(f"{time_s:g} s {what}" for what, time_s in parts.items() if time_s)
            )
        if rounds:
            network.settings.check_round(
                network.topology, period_s / rounds, "task.period, a round"
            )
        return max(0.0, limit_s - needed_s)
