"""One inference, from time 0 until the network is quiet or the time limit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import ProtocolError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.bus import Bus
from aggsim.simulator.clock import FAULT, NEVER
from aggsim.simulator.host import Host, Routine
from aggsim.simulator.journal import Activity
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.wire.encoding import Tag

# What a node runs from the start of each of its lives.
Boot = Callable[[Host], Routine]

# So many events may pass at one instant with no round ending, and more for each link and node.
_IDLE_EVENTS, _MORE_FOR_EACH = 200_000, 50


class Stuck(NamedTuple):
    """A node whose main task had not finished when the inference ended."""

    round: int
    node: int
    # It waited for these senders, or else for any message under these tags (None: any tag).
    # Both are empty if it was still asleep.
    senders: list[int]
    tags: list[Tag] | None
    # The tags under which anything has come.
    heard: frozenset[Tag] = frozenset()


@dataclass(frozen=True)
class Ending:
    ledger: Ledger
    # [nodes, 2]: frames and bytes sent.
    load: Ints
    # [nodes, 3]: joules for transmitting, receiving and idle listening. Only on a radio.
    energy_j: Floats | None
    # Of the nodes that are stuck, the first in the earliest round.
    stuck: Stuck | None
    down: frozenset[int]
    # Whether anything was still to happen at the time limit.
    cut_short: bool
    # Whether a message of the readout reached a node that had given up on it.
    slow_readout: bool


def simulate(bus: Bus, boot: Boot, decided: Callable[[], bool] = lambda: False) -> Ending:
    """Once `decided()` holds and the network is quiet, a restart still to come is no part of it."""
    with np.errstate(over="ignore", invalid="ignore"):
        try:
            return _World(bus, boot, decided).run()
        except ProtocolError as error:
            error.inference = bus.draws.inference
            raise


class _World:
    def __init__(self, bus: Bus, boot: Boot, decided: Callable[[], bool]) -> None:
        self._bus, self._main_for, self._decided = bus, boot, decided
        self._faults = bus.network.faults.draw(bus.draws)
        self._limit_ns = to_ns(bus.network.settings.time_limit)
        self._hosts: list[Host] = []
        bus.endpoints = self._hosts

    def run(self) -> Ending:
        try:
            self._hosts += [self._boot(n, life=0, round=0) for n in range(self._bus.topology.nodes)]
            self._schedule_faults()
            self._run_events()
            return self._ending()
        finally:
            for host in self._hosts:
                host.stop()

    def _run_events(self) -> None:
        """With no latency a whole inference may be one instant. That is fine while it gets on."""
        bus, topology = self._bus, self._bus.topology
        most, progress = _IDLE_EVENTS + _MORE_FOR_EACH * (len(topology.links) + topology.nodes), 0
        while not bus.clock.run_until_quiet(self._limit_ns, most):
            before, progress = progress, bus.progress
            if progress == before:
                bus.standstill = (
                    f"time stands still, and no round has ended in {most:,} events; does a loop "
                    "wait with a timeout of 0, or answer every message over links with no latency?"
                )
                # Run on, so that the error is raised at the line that loops.
                bus.clock.run_until_quiet(self._limit_ns, 3 * most)
                raise ProtocolError(bus.standstill)

    def _boot(self, node: int, life: int, round: int) -> Host:
        host = Host(self._bus, node, life, round, self._faults.slowdown.get(node, 1.0))
        host.main = self._main_for(host)
        host.start(host.main)
        return host

    def _schedule_faults(self) -> None:
        clock, cut = self._bus.clock, self._bus.cut
        for outages, fail, recover in (
            (self._faults.crashes, self._crash, self._restart),
            (self._faults.cuts, cut.add, cut.remove),
        ):
            for place, start_ns, end_ns in outages:
                clock.call(start_ns, FAULT, fail, place)
                if end_ns < NEVER:
                    clock.call(end_ns, FAULT, recover, place)

    def _crash(self, node: int) -> None:
        self._hosts[node].stop()
        self._bus.down.add(node)
        self._bus.medium.crash(node)

    def _restart(self, node: int) -> None:
        """Rejoin at the earliest round that a live neighbor is in, as if it had been overheard."""
        bus, topology = self._bus, self._bus.topology
        if self._decided() and not self._busy:
            return
        old = self._hosts[node]
        neighbors = [self._hosts[n] for n in (*topology.inward[node][0], *topology.outward[node])]
        round = min((host.round for host in neighbors if host.alive), default=old.round)
        bus.down.discard(node)
        bus.ledger.late += old.count_late()
        self._hosts[node] = self._boot(node, old.life + 1, round)

    @property
    def _busy(self) -> bool:
        return self._bus.busy or any(host.will_wake for host in self._hosts)

    def _ending(self) -> Ending:
        bus = self._bus
        stuck = [host for host in self._hosts if host.alive and host.main]
        first = self._why_stuck(min(stuck, key=lambda host: host.round)) if stuck else None
        load = bus.settle(self._limit_ns)
        if bus.journal is not None:
            self._note_idleness(bus.journal.activities, stuck)
        cut_short = bus.ledger.in_flight > 0 or self._busy
        energy_j = self._energy(self._limit_ns if cut_short else bus.active_ns)
        slow = any(h.alive and h.mailbox.has_ignored(bus.wire.readout_tags) for h in self._hosts)
        return Ending(bus.ledger, load, energy_j, first, frozenset(bus.down), cut_short, slow)

    def _note_idleness(self, activities: list[Activity], stuck: list[Host]) -> None:
        last_ns = self._bus.active_ns
        activities += [
            Activity(node, "crashed", start_ns, min(end_ns, last_ns))
            for node, start_ns, end_ns in self._faults.crashes
            if start_ns <= last_ns
        ]
        since_ns = {a.node: a.end_ns for a in sorted(activities, key=lambda a: a.end_ns)}
        for host in stuck:
            start_ns = since_ns.get(host.index, 0)
            activities.append(Activity(host.index, "stuck", start_ns, max(start_ns, last_ns)))

    def _why_stuck(self, host: Host) -> Stuck:
        wakeup = host.main and host.tasks[host.main]
        for wait in host.mailbox.waits:
            if wait.wakeup is wakeup:
                tags = None if wait.tags is None else list(wait.tags)
                senders = sorted(wait.missing or ())
                return Stuck(host.round, host.index, senders, tags, host.mailbox.tags)
        if host.awaited is not None:
            board = self._bus.board(host.awaited, host.wiring)
            if board is not None:
                senders = board.missing(host.index, self._limit_ns)
                return Stuck(host.round, host.index, senders, [host.awaited])
        return Stuck(host.round, host.index, [], [])

    def _energy(self, end_ns: int) -> Floats | None:
        """Every node is up from time 0 until the last thing happens, except while crashed."""
        up_ns, ledger = np.full(len(self._hosts), end_ns), self._bus.ledger
        for node, start_ns, stop_ns in self._faults.crashes:
            up_ns[node] -= min(stop_ns, end_ns) - min(start_ns, end_ns)
        spent = self._bus.medium.close(end_ns, up_ns)
        if spent is None:
            return None
        ledger.airtime_s, energy_j = spent
        ledger.energy_j = float(energy_j.sum())
        ledger.worst_node_energy_j = float(energy_j.sum(axis=1).max())
        return energy_j
