"""The one place where traffic is counted."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from aggsim.simulator.base.arrays import Ints


@dataclass
class Ledger:
    """The counts of one inference. docs/measures.md defines each."""

    messages: int = 0
    frames: int = 0
    payload_bytes: int = 0
    header_bytes: int = 0
    delivered: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    in_flight: int = 0
    late: int = 0
    filled: int = 0
    # What protocols counted for themselves.
    counters: dict[str, float] = field(default_factory=dict)
    # Only a radio has these.
    airtime_s: float | None = None
    energy_j: float | None = None
    worst_node_energy_j: float | None = None

    def drop(self, cause: str, count: int = 1) -> None:
        if count:
            self.dropped[cause] += count

    def check_balance(self) -> None:
        """Each term is counted on its own, so a message that went astray shows up here."""
        if self.messages != self.delivered + self.dropped.total() + self.in_flight:
            raise RuntimeError(f"the ledger does not balance, which is a bug in aggsim: {self}")


class Load:
    """What each node has sent."""

    def __init__(self, nodes: int) -> None:
        # Lists for one frame at a time, which is slow on an array.
        self._frames, self._payload_bytes = [0] * nodes, [0] * nodes
        self._in_bulk = np.zeros((nodes, 2), np.int64)

    def count_frame(self, sender: int, payload_bytes: int, copies: int = 1) -> None:
        self._frames[sender] += copies
        self._payload_bytes[sender] += copies * payload_bytes

    def count_frames(self, frames: Ints, payload_bytes: Ints) -> None:
        """For every node at once: so many frames, of so many bytes each."""
        self._in_bulk += np.column_stack([frames, frames * payload_bytes])

    def settle(self, ledger: Ledger, header_bytes: int) -> Ints:
        """Write the totals. Returns [nodes, 2]: frames, and bytes with their headers."""
        load = self._in_bulk + np.column_stack([self._frames, self._payload_bytes])
        ledger.frames, ledger.payload_bytes = load.sum(axis=0).tolist()
        ledger.header_bytes = ledger.frames * header_bytes
        load[:, 1] += load[:, 0] * header_bytes
        return load
