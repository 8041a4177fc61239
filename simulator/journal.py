"""The journal: a record of all that happens on a bus, for a replay or a trace."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from aggsim.simulator.wire.encoding import Packet, Tag

ASLEEP = "asleep"


class Activity(NamedTuple):
    """A stretch of time in which a node, or its radio, did one thing."""

    node: int
    name: str
    start_ns: int
    end_ns: int


class Fate(NamedTuple):
    """What became of one message. `cause` is None if it was delivered."""

    packet: Packet
    receiver: int
    time_ns: int
    cause: str | None


class Loss(NamedTuple):
    """Why a node did not get a frame and, in a collision, who else was sending."""

    node: int
    cause: str
    interferers: list[int]


@dataclass(slots=True, eq=False)
class Transmission:
    """A frame on a radio. Under TSCH it lasts for its whole slot."""

    sender: int
    # None for the MAC's acknowledgment.
    packet: Packet | None
    start_ns: int
    end_ns: int
    receivers: Collection[int]
    channel: int | None = None
    losses: list[Loss] = field(default_factory=list)


class Journal:
    """What the `watched` nodes did, sent and received, from `first_tick` of a stream on.

    By default it watches all nodes. Keeping one slows the bus down, and changes no result.
    """

    def __init__(self, watched: Container[int] | None = None, first_tick: int = 0) -> None:
        self._watched, self.first_tick = watched, first_tick
        # How far the bus has run.
        self.end_ns = 0
        # What the nodes' programs did, and what their radios did.
        self.activities: list[Activity] = []
        self._radio_activities: list[Activity] = []
        # By node and state, when the radio entered each state that it is still in.
        self._since_ns: dict[tuple[int, str], int] = {}
        # Each packet with its receivers. A duplicate is a further entry.
        self.sent: list[tuple[Packet, list[int]]] = []
        self.fates: list[Fate] = []
        # Of each delivery that came late: the receiver, the tag, the sender's round and the time.
        self.late: set[tuple[int, Tag, int, int]] = set()
        self.transmissions: list[Transmission] = []
        # Each sender's latest frame, whether the sender is watched or not.
        self.latest: dict[int, Transmission] = {}

    def watches(self, *nodes: int) -> bool:
        """Whether any of these nodes is watched."""
        return self._watched is None or any(node in self._watched for node in nodes)

    def note(self, activity: Activity) -> None:
        if self.watches(activity.node):
            self.activities.append(activity)

    def note_sent(self, packet: Packet, receivers: Iterable[int]) -> None:
        if kept := self._among(packet.sender, receivers):
            self.sent.append((packet, kept))

    def note_fate(self, fate: Fate) -> None:
        if self._watched is None or self.watches(fate.packet.sender, fate.receiver):
            self.fates.append(fate)

    def note_transmission(self, frame: Transmission) -> None:
        self.latest[frame.sender] = frame
        frame.receivers = self._among(frame.sender, frame.receivers)
        if frame.receivers or self.watches(frame.sender):
            self.transmissions.append(frame)

    def note_state(self, node: int, name: str, holds: bool, now_ns: int) -> None:
        """Record that a radio enters (`holds`) or leaves a state, such as asleep."""
        if holds and self.watches(node):
            self._since_ns.setdefault((node, name), now_ns)
        elif (since_ns := self._since_ns.pop((node, name), now_ns)) < now_ns:
            self._radio_activities.append(Activity(node, name, since_ns, now_ns))

    def radio_activities(self) -> Iterator[Activity]:
        """The radios' activities, including those still going on at the end."""
        yield from self._radio_activities
        for (node, name), since_ns in self._since_ns.items():
            yield Activity(node, name, since_ns, max(since_ns, self.end_ns))

    def _among(self, sender: int, receivers: Iterable[int]) -> list[int]:
        """The receivers to record: all if the sender is watched, or else the watched ones."""
        return [*receivers] if self.watches(sender) else [*filter(self.watches, receivers)]
