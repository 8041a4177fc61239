"""When each node may send, and has to listen, on a medium with slots."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aggsim.simulator.clock import NEVER


class Cell(NamedTuple):
    slot: int
    # Cells of one slot with different offsets are on different channels.
    offset: int
    # None for a cell in which all out-neighbors listen.
    receiver: int | None


@dataclass(frozen=True)
class Timetable:
    """Cells repeat every `length` slots until slot `end`, counted from the start of each tick."""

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
    # If so, by when a node must have what it passes toward the sink.
    due_ns: Mapping[int, int] = field(default_factory=dict)

    def next_cell(self, node: int, time_ns: int) -> tuple[int, Cell] | None:
        """The first that begins at or after a time, and when. If fitted, only in this tick."""
        tick, slot = self._slot_from(time_ns)
        cells, (cycle, within) = self.cells[node], divmod(slot, self.length)
        if not cells:
            return None
        laps, place = divmod(bisect_left(cells, (within,)), len(cells))
        slot = (cycle + laps) * self.length + cells[place].slot
        if slot < self.end:
            return tick * self.period_ns + slot * self.slot_ns, cells[place]
        if self.is_fitted or self.period_ns == NEVER:
            return None
        return self.next_cell(node, (tick + 1) * self.period_ns)

    def listened(self, node: int, time_ns: int) -> int:
        """How many of the slots in which it listens begin before a time."""
        slots, (tick, slot) = self.listens[node], self._slot_from(time_ns)

        def before(slot: int) -> int:
            return slot // self.length * len(slots) + bisect_left(slots, slot % self.length)

        return tick * before(self.end) + before(min(slot, self.end))

    def slot_number(self, time_ns: int) -> int:
        """The absolute one. A tick counts as an odd number, so that a cell visits every channel."""
        tick, slot = self._slot_from(time_ns)
        return tick * (self.period_ns // self.slot_ns | 1) + slot

    def _slot_from(self, time_ns: int) -> tuple[int, int]:
        tick, rest_ns = divmod(time_ns, self.period_ns)
        return tick, -(-rest_ns // self.slot_ns)
