"""A timetable of cells: in which slots each node sends and listens."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import Draws


class Cell(NamedTuple):
    """One slot and channel in which a node may send."""

    slot: int
    # Cells of one slot with different offsets are on different channels.
    offset: int
    # None for a cell in which all out-neighbors listen.
    receiver: int | None


class Slotframe(NamedTuple):
    """The numbers of a `Timetable` that say when its slots begin."""

    slot_ns: int
    length: int
    end: int
    period_ns: int
    is_fitted: bool


@dataclass(frozen=True)
class Timetable:
    """When nodes send and listen. Cells repeat every `length` slots of a tick, until slot `end`."""

    slot_ns: int
    channels: int
    # By node, in order of their slots: its own cells, and the slots in which it listens.
    cells: Sequence[Sequence[Cell]]
    listens: Sequence[Sequence[int]]
    length: int
    end: int
    period_ns: int = NEVER
    # Whether the cells are cut to what one inference needs, and so do not repeat.
    is_fitted: bool = False
    # If fitted: by node, the deadline for the values that it passes toward the sink.
    due_ns: Mapping[int, int] = field(default_factory=dict)

    def next_cell(self, node: int, time_ns: int) -> tuple[int, Cell] | None:
        """The start time and cell of a node's first chance to send at or after a time, or None.

        A fitted timetable looks no further than the present tick.
        """
        start_ns, place = next_slot(self.slotframe, self._own_slots[node], time_ns)
        return (start_ns, self.cells[node][place]) if start_ns < NEVER else None

    def listened(self, nodes: Ints, times_ns: Ints) -> Ints:
        """For each node, how many of the slots in which it listens begin before its time."""
        codes, (ticks, slots) = self._listening_codes, slot_from(self.slotframe, times_ns)

        def within_cycle(slot: Ints | int) -> Ints:
            first = nodes * self.length
            return codes.searchsorted(first + slot) - codes.searchsorted(first)

        def before(slot: Ints | int) -> Ints:
            cycles, rest = np.divmod(slot, self.length)
            return cycles * within_cycle(self.length) + within_cycle(rest)

        return ticks * before(self.end) + before(np.minimum(slots, self.end))

    def kept_until_ns(self, quiet_ns: int) -> int:
        """Until when the nodes follow the timetable, if the network is quiet from `quiet_ns` on.

        They follow fitted cells to the last one, as no node can know that all is quiet.
        """
        if self.is_fitted and any(self.cells):
            return max(quiet_ns, self.end * self.slot_ns)
        return quiet_ns

    def first_slot(self, draws: Draws) -> int:
        """The absolute number of the slot in which an inference, or a stream, begins."""
        return int(draws.one("first slot", 0) * self.channels)

    @cached_property
    def slotframe(self) -> Slotframe:
        return Slotframe(self.slot_ns, self.length, self.end, self.period_ns, self.is_fitted)

    @cached_property
    def _own_slots(self) -> list[list[int]]:
        return [[cell.slot for cell in cells] for cells in self.cells]

    @cached_property
    def _listening_codes(self) -> Ints:
        """A sorted search key for each pair of a node and a slot in which it listens."""
        pairs = enumerate(self.listens)
        return np.array([n * self.length + slot for n, slots in pairs for slot in slots], np.int64)


# These three also run compiled by Numba.


def next_slot(frame: Slotframe, slots: Any, time_ns: int) -> tuple[int, int]:
    """The start time and index of the first of `slots` at or after a time, or NEVER and 0."""
    tick, slot = slot_from(frame, time_ns)
    while len(slots):
        laps, place = divmod(bisect_left(slots, slot % frame.length), len(slots))
        found = (slot // frame.length + laps) * frame.length + slots[place]
        if found < frame.end:
            return tick * frame.period_ns + found * frame.slot_ns, place
        if frame.is_fitted or frame.period_ns == NEVER:
            break
        tick, slot = tick + 1, 0
    return NEVER, 0


def slot_number(frame: Slotframe, time_ns: int) -> int:
    """The absolute slot number at a time, which selects the channel.

    Each tick counts as an odd number of slots, so that a cell visits every channel.
    """
    tick, slot = slot_from(frame, time_ns)
    return tick * (frame.period_ns // frame.slot_ns | 1) + slot


def slot_from(frame: Slotframe, time_ns: Any) -> tuple[Any, Any]:
    """A time's tick, and the first slot of that tick that does not begin before it."""
    tick, rest_ns = divmod(time_ns, frame.period_ns)
    return tick, -(-rest_ns // frame.slot_ns)
