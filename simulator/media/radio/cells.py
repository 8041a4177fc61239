"""Assigning TDMA slots and TSCH cells so that none conflicts with another."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import count

import numpy as np

from aggsim.simulator.clock import NEVER
from aggsim.simulator.media.medium import Demand, Hop
from aggsim.simulator.media.timetable import Cell, Timetable
from aggsim.simulator.topology import Topology


@lru_cache(maxsize=1)  # every inference of a run asks again
def two_hop_coloring(topology: Topology) -> list[int]:
    """A color, or slot, for each node, such that nodes within two hops of each other differ.

    Colors count from 0, and the direction of links is ignored. Nodes that move may all meet, so
    each gets a color of its own.

    Greedy, by falling degree. It tracks the colors around each node rather than squaring the graph,
    which a hub would make quadratic in memory.
    """
    if topology.moves:
        return [*range(topology.nodes)]
    around = [
        {node, *senders, *topology.outward[node]}
        for node, (senders, _, _) in enumerate(topology.inward)
    ]
    seen_at: list[set[int]] = [set() for _ in around]
    colors = [0] * topology.nodes
    for node in sorted(range(topology.nodes), key=lambda node: -len(around[node])):
        taken = set().union(*(seen_at[other] for other in around[node]))
        colors[node] = next(color for color in count() if color not in taken)
        for other in around[node]:
            seen_at[other].add(colors[node])
    return colors


# Maps a sender, a receiver and the sizes of their messages to the number of cells needed.
Needs = Callable[[int, int, Sequence[int]], int]


class Cells:
    """Builds a TSCH timetable, cell by cell.

    A node does one thing in a slot, and cells within range of each other differ in channel.
    """

    def __init__(self, topology: Topology, channels: int, slot_ns: int) -> None:
        self._topology, self._channels, self.slot_ns = topology, channels, slot_ns
        self._colors = two_hop_coloring(topology)
        self.frame = max(self._colors) + 1
        self._cells: list[list[Cell]] = [[] for _ in range(topology.nodes)]
        self._listens: list[list[int]] = [[] for _ in range(topology.nodes)]
        # By node and slot, the offset of the link's cell that it takes part in.
        self._offsets: defaultdict[int, dict[int, int]] = defaultdict(dict)

    def slots_in(self, time_ns: int) -> int:
        return -(-time_ns // self.slot_ns)

    def for_everyone(self, start: int) -> int:
        """Give each node a broadcast cell, from slot `start` on. Returns the slot after them."""
        for node, receivers in enumerate(self._topology.outward):
            if receivers:
                slot = start + self._colors[node]
                self._cells[node].append(Cell(slot, node % self._channels, None))
                for receiver in receivers:
                    self._listens[receiver].append(slot)
        return start + self.frame

    def for_link(self, sender: int, receiver: int, start: int, number: int) -> range:
        """Give a link the `number` earliest free cells from `start`. Returns the slots spanned."""
        topology, offsets, taken = self._topology, self._offsets, list[int]()
        near = {
            n
            for end in (sender, receiver)
            for n in (*topology.outward[end], *topology.inward[end][0])
        }
        # Each link begins its search elsewhere, which also spreads interference from afar.
        order = [(sender + k) % self._channels for k in range(self._channels)]
        for slot in count(start):
            if slot in offsets[sender] or slot in offsets[receiver]:
                continue
            used = {offsets[node].get(slot) for node in near}
            if (offset := next((o for o in order if o not in used), None)) is not None:
                offsets[sender][slot] = offsets[receiver][slot] = offset
                self._cells[sender].append(Cell(slot, offset, receiver))
                self._listens[receiver].append(slot)
                taken.append(slot)
                if len(taken) == number:
                    break
        return range(taken[0], taken[-1] + 1)

    def timetable(
        self, length: int, end: int, demand: Demand, due_ns: Mapping[int, int] | None
    ) -> Timetable:
        cells, listens = [*map(sorted, self._cells)], [*map(sorted, self._listens)]
        period_ns = demand.period_ns or NEVER
        return Timetable(
            self.slot_ns,
            self._channels,
            cells,
            listens,
            length,
            end,
            period_ns,
            due_ns is not None,
            due_ns or {},
        )


def fitted(
    cells: Cells,
    demand: Demand,
    fragments: Callable[[int], int],
    needs: Needs,
    round_delay_ns: int,
    hop_delay_ns: int,
) -> Timetable:
    """A timetable of just the cells that an inference needs: rounds, readout and returned outputs.

    The delays are the times allowed from the end of a frame to its delivery.
    """
    slots_in, slot_ns = cells.slots_in, cells.slot_ns
    lead, lag = slots_in(demand.spread_ns), slots_in(hop_delay_ns)
    ready_ns = grid_ns = demand.first_compute_ns
    end = 0
    for messages, size, compute_ns in demand.rounds or ():
        end = slots_in(ready_ns) + lead
        for _ in range(messages * fragments(size)):
            end = cells.for_everyone(end)
        # A node that misses a value goes on only at the round's deadline.
        grid_ns += demand.round_ns
        ready_ns = max((end + slots_in(round_delay_ns)) * slot_ns, grid_ns) + compute_ns
        grid_ns += compute_ns
    hops = demand.hops
    # By node, the slot from which it has what it is to pass on.
    has: defaultdict[int, int] = defaultdict(lambda: slots_in(ready_ns))
    due_ns = {}
    for node in sorted(hops, key=lambda node: -hops[node].depth):
        parent, _, sizes, _ = hops[node]
        slots = cells.for_link(node, parent, has[node] + lead, needs(node, parent, sizes))
        due_ns[node] = (slots.start - lead) * slot_ns
        end = max(end, slots.stop)
        has[parent] = max(has[parent], slots.stop + lag)
    for sink in {hop.parent for hop in hops.values()} - hops.keys():
        due_ns[sink] = has[sink] * slot_ns
        has[sink] += slots_in(demand.sink_compute_ns)
    for node in sorted((n for n in hops if hops[n].down), key=lambda node: _urgency(hops[node])):
        parent, _, _, sizes = hops[node]
        slots = cells.for_link(parent, node, has[parent] + lead, needs(parent, node, sizes))
        has[node] = slots.stop + lag
        end = max(end, slots.stop)
    return cells.timetable(max(end, 1), max(end, 1), demand, due_ns)


@cache
def cells_for(frames: int, there: float, back: float, chance: float, attempts: int) -> int:
    """The fewest cells in which all `frames` arrive with this `chance`, at most `attempts` each.

    `there` and `back` are the loss rates of frames and acknowledgments. Each frame is repeated
    until it is acknowledged, but the last one only has to arrive.
    """
    passes = (1 - there) * (1 - back)
    # Entry k is the chance that k frames are acknowledged. The last is that all have arrived.
    done = np.zeros(frames + 1)
    done[0] = 1
    steps = np.r_[np.full(frames - 1, passes), 1 - there]
    for cells in range(1, frames * attempts):
        moving = done[:-1] * steps
        done[:-1] -= moving
        done[1:] += moving
        if done[-1] >= chance:
            return cells
    return frames * attempts


def _urgency(hop: Hop) -> tuple[int, int]:
    """The sort key of hops away from the sink: parents first, then the most bytes first."""
    return hop.depth, -sum(hop.down)
