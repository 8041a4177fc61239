"""The hosts on a bus and the faults that strike them: through one inference, or tick after tick."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import ProtocolError
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.bus import Bus
from aggsim.simulator.clock import FAULT, NEVER
from aggsim.simulator.faults import Faults
from aggsim.simulator.host import Host, Routine
from aggsim.simulator.journal import ASLEEP, Activity, Journal
from aggsim.simulator.ledger import Ledger, LinkLoad
from aggsim.simulator.wire.encoding import Tag

# What a node runs from the start of each of its lives or, in a stream, of each tick.
Boot = Callable[[Host], Routine]

# How many events may pass at one instant with no round ending, and how many more per link and node.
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
    """The state in which an inference or a tick ended."""

    ledger: Ledger
    # [nodes, 2]: frames and bytes sent.
    load: Ints
    # Each node's energy by use, as in `Spent.energy_j`. None unless the medium is a radio.
    energy_j: Floats | None
    # Of the nodes that are stuck, the first in the earliest round.
    stuck: Stuck | None
    down: frozenset[int]
    # Whether anything was still to happen at the time limit.
    cut_short: bool
    # Whether a message of the readout reached a node that had given up on it.
    slow_readout: bool
    # The nodes that are `down` because their recorded motion has no position for this tick.
    away: frozenset[int] = frozenset()
    on_links: LinkLoad = field(default_factory=LinkLoad, compare=False)


async def idle() -> None:
    """The main task of a node that takes no part."""


def simulate(bus: Bus, boot: Boot, decided: Callable[[], bool] = lambda: False) -> Ending:
    """Run one inference, from time 0 until the network is quiet or the time limit.

    Once `decided()` holds and the network is quiet, a restart that is still to come is skipped.
    """
    return _Inference(bus, boot, decided).run()


class World(ABC):
    """The hosts on a bus, and the faults that strike them."""

    def __init__(self, bus: Bus, boot: Boot, round: int = 0) -> None:
        self._bus, self._main_for = bus, boot
        self._hosts = [Host(bus, node, 0, round) for node in range(bus.topology.nodes)]
        bus.endpoints = self._hosts
        # How many outages each node and link is in. Those of different ticks can overlap.
        self._outages: Counter[tuple[Callable[[int], None], int]] = Counter()

    def close(self) -> None:
        for host in self._hosts:
            host.stop()

    @abstractmethod
    def _restart(self, node: int) -> None: ...

    @contextmanager
    def _running(self) -> Iterator[None]:
        with np.errstate(over="ignore", invalid="ignore"):
            try:
                yield
            except ProtocolError as error:
                error.inference = self._bus.draws.inference
                raise
            finally:
                if self._bus.journal is not None:
                    self._bus.journal.end_ns = self._bus.clock.now_ns

    def _begin(self, faults: Faults) -> None:
        """Start the nodes that are up. The faults' times count from now."""
        for host in self._hosts:
            if host.alive:
                self._launch(host, faults)
        clock, cut = self._bus.clock, self._bus.cut
        for outages, fail, recover in (
            (faults.crashes, self._crash, self._restart),
            (faults.cuts, cut.add, cut.remove),
        ):
            for place, start_ns, end_ns in outages:
                clock.call(start_ns, FAULT, self._begin_outage, place, fail)
                if end_ns < NEVER:
                    clock.call(end_ns, FAULT, self._end_outage, place, fail, recover)

    def _launch(self, host: Host, faults: Faults) -> None:
        host.slowdown = faults.slowdown.get(host.index, 1.0)
        host.main = self._main_for(host)
        host.start(host.main)

    def _begin_outage(self, place: int, fail: Callable[[int], None]) -> None:
        self._outages[fail, place] += 1
        if self._outages[fail, place] == 1:
            fail(place)

    def _end_outage(
        self, place: int, fail: Callable[[int], None], recover: Callable[[int], None]
    ) -> None:
        self._outages[fail, place] -= 1
        if not self._outages[fail, place]:
            recover(place)

    def _crash(self, node: int) -> None:
        self._hosts[node].stop()
        self._bus.down.add(node)
        self._bus.off.discard(node)
        self._bus.medium.crash(node)
        if (journal := self._bus.journal) is not None:
            journal.note_state(node, ASLEEP, False, self._bus.clock.now_ns)

    def _replace(self, node: int, round: int) -> Host:
        old = self._hosts[node]
        old.count_late()
        self._bus.down.discard(node)
        self._bus.medium.restart(node)
        self._hosts[node] = Host(self._bus, node, old.life + 1, round)
        return self._hosts[node]

    def _run_events(self, limit_ns: int) -> None:
        """Run the events up to a time, and raise a `ProtocolError` on a livelock.

        With no latency a whole inference may take one instant. That is fine while rounds keep
        ending.
        """
        bus, topology = self._bus, self._bus.topology
        most = _IDLE_EVENTS + _MORE_FOR_EACH * (len(topology.links) + topology.nodes)
        progress = 0
        while not bus.clock.run_until_quiet(limit_ns, most):
            before, progress = progress, bus.progress
            if progress == before:
                bus.clock.standstill = (
                    f"time stands still, and no round has ended in {most:,} events; does a loop "
                    "wait with a timeout of 0, or answer every message over links with no latency?"
                )
                # Run on, so that the error is raised at the line that loops.
                bus.clock.run_until_quiet(limit_ns, 3 * most)
                raise ProtocolError(bus.clock.standstill)

    @property
    def _unfinished(self) -> list[Host]:
        return [host for host in self._hosts if host.alive and host.main]

    def _note_stuck(self, journal: Journal, start_ns: int, end_ns: int) -> None:
        """Record each unfinished node in the journal as stuck since its last activity."""
        since_ns = {a.node: a.end_ns for a in sorted(journal.activities, key=lambda a: a.end_ns)}
        for host in self._unfinished:
            stuck_ns = max(start_ns, since_ns.get(host.index, 0))
            journal.note(Activity(host.index, "stuck", stuck_ns, max(stuck_ns, end_ns)))

    def _first_stuck(self, limit_ns: int) -> Stuck | None:
        first = min(self._unfinished, key=lambda host: host.round, default=None)
        return None if first is None else self._why_stuck(first, limit_ns)

    def _why_stuck(self, host: Host, limit_ns: int) -> Stuck:
        wakeup = host.main and host.tasks[host.main].wakeup
        for wait in host.mailbox.waits:
            if wait.wakeup is wakeup:
                tags = None if wait.tags is None else list(wait.tags)
                senders = host.mailbox.lacking(tags[0], wait.senders) if tags else []
                return Stuck(host.round, host.index, senders, tags, host.mailbox.tags)
        if host.awaited is not None:
            board = self._bus.boards.find(host.awaited, host.wiring)
            if board is not None:
                senders = board.missing(host.index, limit_ns)
                return Stuck(host.round, host.index, senders, [host.awaited])
        return Stuck(host.round, host.index, [], [])

    @property
    def _slow_readout(self) -> bool:
        tags = self._bus.wire.readout_tags
        return any(host.alive and host.mailbox.has_ignored(tags) for host in self._hosts)

    def _energy(self, until_ns: int, up_ns: Ints) -> Floats | None:
        spent = self._bus.medium.spent(until_ns, up_ns)
        return None if spent is None else spent.book(self._bus.ledger)


class _Inference(World):
    """A world that runs once, until nothing more can happen."""

    def __init__(self, bus: Bus, boot: Boot, decided: Callable[[], bool]) -> None:
        super().__init__(bus, boot)
        self._decided = decided
        self._faults = bus.network.faults.draw(bus.draws, bus.topology)
        self._limit_ns = to_ns(bus.network.settings.time_limit)

    def run(self) -> Ending:
        with self._running(), closing(self):
            self._begin(self._faults)
            self._run_events(self._limit_ns)
            return self._ending()

    def _restart(self, node: int) -> None:
        """Rejoin at the earliest round that a live neighbor is in, as if it had been overheard."""
        if self._decided() and not self._busy:
            return
        topology, own = self._bus.topology, self._hosts[node].round
        neighbors = [self._hosts[n] for n in (*topology.inward[node][0], *topology.outward[node])]
        round = min((host.round for host in neighbors if host.alive), default=own)
        self._launch(self._replace(node, round), self._faults)

    @property
    def _busy(self) -> bool:
        return self._bus.busy or any(host.will_wake for host in self._hosts)

    def _ending(self) -> Ending:
        bus, stuck = self._bus, self._first_stuck(self._limit_ns)
        load = bus.settle(self._limit_ns)
        if bus.journal is not None:
            self._note_idleness(bus.journal)
        cut_short = bus.ledger.in_flight > 0 or self._busy
        # Every node is up from time 0 until the last thing happens, except while crashed.
        end_ns = self._limit_ns if cut_short else bus.active_ns
        up_ns = np.full(len(self._hosts), end_ns)
        for node, start_ns, stop_ns in self._faults.crashes:
            up_ns[node] -= min(stop_ns, end_ns) - min(start_ns, end_ns)
        bus.medium.close(end_ns)
        energy_j = self._energy(end_ns, up_ns)
        down = frozenset(bus.down)
        is_slow, on_links = self._slow_readout, bus.load.on_links
        return Ending(
            bus.ledger, load, energy_j, stuck, down, cut_short, is_slow, on_links=on_links
        )

    def _note_idleness(self, journal: Journal) -> None:
        last_ns = self._bus.active_ns
        for node, start_ns, end_ns in self._faults.crashes:
            if start_ns <= last_ns:
                journal.note(Activity(node, "crashed", start_ns, min(end_ns, last_ns)))
        self._note_stuck(journal, 0, last_ns)


# Unread mail is discarded after this many whole ticks.
KEPT_TICKS = 8


class Stream(World):
    """A world that runs some `ticks` in a row, with the same hosts on one bus.

    Each tick starts a main task on every node that is up, and cuts it off if it is not done in
    time. Spawned tasks, mail, queues, bursts and outages carry over. A node that restarts waits for
    the next tick, as it has no reading for this one.
    """

    def __init__(self, bus: Bus, boot: Boot, period_ns: int, ticks: range) -> None:
        super().__init__(bus, boot, ticks.start * len(bus.wirings))
        bus.clock.advance_to(ticks.start * period_ns)
        self._period_ns, self._ticks, self._rounds = period_ns, ticks, len(bus.wirings)
        self._limit_ns = min(period_ns, to_ns(bus.network.settings.time_limit))
        self.tick = ticks.start - 1
        # By node, for how long it has been down in this tick; and since when, if it still is.
        self._down_ns = np.zeros(bus.topology.nodes, np.int64)
        self._crashed_ns: dict[int, int] = {}
        self._away = frozenset[int]()

    def advance(self, positions: Floats | None = None) -> Ending:
        """Run the next tick. Its ledger goes on counting the fates of the messages in flight.

        If the nodes move, they stand at `positions` throughout it. One at NaN is down meanwhile.
        """
        bus, start_ns = self._bus, self._bus.clock.now_ns
        if positions is not None:
            self._update_away(frozenset(np.flatnonzero(np.isnan(positions[:, 0])).tolist()))
        self.tick += 1
        if self.tick > self._ticks.start:
            self._reset_for_tick(start_ns)
        if positions is not None:
            bus.move(positions)
        with self._running():
            self._begin(bus.network.faults.draw(bus.draws, bus.topology, planned=not self.tick))
            self._run_until(start_ns + self._limit_ns)
            stuck, down = self._first_stuck(bus.clock.now_ns), frozenset(bus.down)
            if bus.journal is not None:
                self._note_stuck(bus.journal, start_ns, bus.clock.now_ns)
            for host in self._hosts:
                if host.alive:
                    host.cut_off((self.tick + 1) * self._rounds)
            self._run_until(start_ns + self._period_ns)
        load = bus.end_tick()
        if self.tick == self._ticks.stop - 1:
            bus.medium.close(bus.clock.now_ns)
        for node in self._crashed_ns:
            self._count_downtime(node)
        energy_j = self._energy(bus.clock.now_ns, self._period_ns - self._down_ns)
        is_slow, on_links = self._slow_readout, bus.load.on_links
        return Ending(
            bus.ledger, load, energy_j, stuck, down, bool(stuck), is_slow, self._away, on_links
        )

    def _update_away(self, away: frozenset[int]) -> None:
        """Crash the nodes that have gone `away`, and restart those that are back.

        Call it before the tick's number changes, so that a node that is back takes part in the new
        tick.
        """
        for node in sorted(away - self._away):
            self._begin_outage(node, self._crash)
        for node in sorted(self._away - away):
            self._end_outage(node, self._crash, self._restart)
        self._away = away

    def _reset_for_tick(self, start_ns: int) -> None:
        self._bus.begin_tick(self.tick * self._rounds)
        self._down_ns[:] = 0
        oldest = (self.tick - KEPT_TICKS) * self._rounds, start_ns - KEPT_TICKS * self._period_ns
        for host in self._hosts:
            host.forget(*oldest)

    def _run_until(self, time_ns: int) -> None:
        self._run_events(time_ns)
        self._bus.clock.advance_to(time_ns)

    def _crash(self, node: int) -> None:
        super()._crash(node)
        self._crashed_ns[node] = self._bus.clock.now_ns

    def _restart(self, node: int) -> None:
        self._count_downtime(node)
        del self._crashed_ns[node]
        self._replace(node, (self.tick + 1) * self._rounds)

    def _count_downtime(self, node: int) -> None:
        since_ns, now_ns = self._crashed_ns[node], self._bus.clock.now_ns
        self._down_ns[node] += now_ns - since_ns
        self._crashed_ns[node] = now_ns
        if self._bus.journal is not None:
            state = "away" if node in self._away else "crashed"
            self._bus.journal.note(Activity(node, state, since_ns, now_ns))
