"""The one place where traffic is counted."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.topology import Topology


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
    # For the audit, which thus sees how two engines share the energy out among the nodes.
    worst_node_energy_j: float | None = None

    def drop(self, cause: str, count: int = 1) -> None:
        if count:
            self.dropped[cause] += count

    def check_balance(self) -> None:
        """Raise unless every message is delivered, dropped or in flight. Each is counted apart."""
        if self.messages != self.delivered + self.dropped.total() + self.in_flight:
            raise RuntimeError(f"the ledger does not balance, which is a bug in aggsim: {self}")


class LinkLoad:
    """The messages sent and dropped on each link. They are added up only on request."""

    def __init__(self) -> None:
        # For each packet, its links by receiver. For each drop, a sender and then a receiver.
        self.sent: list[dict[int, int]] = []
        self.dropped: list[int] = []
        self._rounds: list[tuple[Ints, Mask, Mask]] = []
        self._between: list[tuple[Ints, Ints, Mask]] = []

    def count_round(self, links: Ints, sent: Mask, dropped: Mask) -> None:
        """Count one round, which has at most one message on each of `links`."""
        self._rounds.append((links, sent, dropped))

    def count_between(self, senders: Ints, receivers: Ints, dropped: Mask) -> None:
        """Count one message from each sender to its receiver."""
        self._between.append((senders, receivers, dropped))

    def totals(self, topology: Topology) -> Ints:
        """[links, 2]: the messages sent and dropped on each link. The topology must be fixed."""
        sent = [np.fromiter(chain.from_iterable(map(dict.values, self.sent)), np.int64)]
        dropped = [topology.link_numbers(*np.array(self.dropped, np.int64).reshape(-1, 2).T)]
        for links, is_sent, is_dropped in self._rounds:
            sent.append(links[is_sent])
            dropped.append(links[is_dropped])
        for senders, receivers, is_dropped in self._between:
            sent.append(topology.link_numbers(senders, receivers))
            dropped.append(sent[-1][is_dropped])
        count = len(topology.links)
        return np.column_stack(
            [np.bincount(np.concatenate(links), minlength=count) for links in (sent, dropped)]
        )


# A map with more links than this would be unreadable.
MOST_COUNTED_LINKS = 100_000


def link_totals(topology: Topology) -> Ints:
    """A table of zeros to add `LinkLoad.totals` to. Empty if the links move or are too many."""
    is_counted = not topology.moves and len(topology.links) <= MOST_COUNTED_LINKS
    return np.zeros((len(topology.links) if is_counted else 0, 2), np.int64)


class Load:
    """The frames and bytes that each node has sent."""

    def __init__(self, nodes: int) -> None:
        self.on_links = LinkLoad()
        # Lists, as counting one frame at a time is slow on an array.
        self._frames, self._payload_bytes = [0] * nodes, [0] * nodes
        self._in_bulk = np.zeros((nodes, 2), np.int64)

    def count_frame(self, sender: int, payload_bytes: int, copies: int = 1) -> None:
        self._frames[sender] += copies
        self._payload_bytes[sender] += copies * payload_bytes

    def count_frames(self, frames: Ints, payload_bytes: Ints) -> None:
        """Count frames for all nodes at once: by node, how many, and the payload of each."""
        self._in_bulk += np.column_stack([frames, frames * payload_bytes])

    def settle(self, ledger: Ledger, header_bytes: int) -> Ints:
        """Write the totals to a ledger. Returns [nodes, 2]: frames, and bytes with headers."""
        load = self._in_bulk + np.column_stack([self._frames, self._payload_bytes])
        ledger.frames, ledger.payload_bytes = load.sum(axis=0).tolist()
        ledger.header_bytes = ledger.frames * header_bytes
        load[:, 1] += load[:, 0] * header_bytes
        return load
