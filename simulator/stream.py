"""A stream: the same hosts on one bus, through tick after tick.

Each tick starts a main task on every node that is up, and cuts it off if it is not done in time.
Tasks on the side, mail, queues, bursts and outages go on. A node that restarts waits for the next
tick, as it has no reading for this one.
"""

import numpy as np

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.bus import Bus
from aggsim.simulator.journal import Activity
from aggsim.simulator.world import Boot, Ending, World

# Mail that nobody reads is discarded once it has lain through so many whole ticks.
KEPT_TICKS = 8


class Stream(World):
    """It runs some `ticks` in a row, or as many of them as it is asked to."""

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
            self._come_and_go(frozenset(np.flatnonzero(np.isnan(positions[:, 0])).tolist()))
        self.tick += 1
        if self.tick > self._ticks.start:
            self._turn_over(start_ns)
        if positions is not None:
            bus.move(positions)
        with self._running():
            self._begin(bus.network.faults.draw(bus.draws, bus.topology, planned=not self.tick))
            self._run_until(start_ns + self._limit_ns)
            stuck, down = self._first_stuck(bus.clock.now_ns), frozenset(bus.down)
            for host in self._hosts:
                if host.alive:
                    if host.main:
                        host.note("cut off", bus.clock.now_ns)
                    host.cut_off((self.tick + 1) * self._rounds)
            self._run_until(start_ns + self._period_ns)
        load = bus.end_tick()
        if self.tick == self._ticks.stop - 1:
            bus.medium.close(bus.clock.now_ns)
        for node in self._crashed_ns:
            self._count_downtime(node)
        energy_j = self._energy(bus.clock.now_ns, self._period_ns - self._down_ns)
        is_slow = self._slow_readout
        return Ending(bus.ledger, load, energy_j, stuck, down, bool(stuck), is_slow, self._away)

    def _come_and_go(self, away: frozenset[int]) -> None:
        """Before the tick's number changes, so that a node that comes takes part in it."""
        for node in sorted(away - self._away):
            self._begin_outage(node, self._crash)
        for node in sorted(self._away - away):
            self._end_outage(node, self._crash, self._restart)
        self._away = away

    def _turn_over(self, start_ns: int) -> None:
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
            self._bus.journal.activities.append(Activity(node, state, since_ns, now_ns))
