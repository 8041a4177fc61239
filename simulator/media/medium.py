"""The interface between the bus and the medium that carries its frames."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from pydantic import Field, model_validator

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import Duration, PositiveDuration, Settings
from aggsim.simulator.clock import Clock
from aggsim.simulator.draws import Draws
from aggsim.simulator.faults import FaultSettings
from aggsim.simulator.journal import Journal
from aggsim.simulator.ledger import Ledger, Load
from aggsim.simulator.links import LinkModel, Links, LinkSettings
from aggsim.simulator.media.timetable import Timetable
from aggsim.simulator.topology import Topology
from aggsim.simulator.wire.encoding import Packet, Tag


class Uses:
    """How often each tag has been used at a node or on a link. That `nth` keys the use's draws."""

    def __init__(self) -> None:
        self._counts: defaultdict[tuple[str, Tag], dict[int, int]] = defaultdict(dict)
        # By tag and sender, the links whose first use was a broadcast. `_counts` omits that use.
        self._firsts: dict[Tag, dict[int, dict[int, int]]] = {}

    def note(self, scope: str, tag: Tag, place: int) -> int:
        """Count one use of a tag on a link or at a node. Returns how many came before it."""
        counts = self._counts[scope, tag]
        nth = counts.get(place, 0)
        counts[place] = nth + 1
        return nth

    def note_links(self, tag: Tag, sender: int, links: dict[int, int]) -> int | None:
        """Count one use of a tag on each of a sender's `links`. Returns their common `nth`.

        If the links might differ in `nth`, it counts nothing and returns None.
        """
        firsts = self._firsts.get(tag)
        if len(links) == 1:
            ((receiver, link),) = links.items()
            nth = self.note("link", tag, link)
            return nth + (receiver in firsts.get(sender, ())) if firsts else nth
        if firsts is None:
            firsts = self._firsts[tag] = {}
        others = self._counts.get(("link", tag))
        if sender in firsts or (others and not others.keys().isdisjoint(links.values())):
            return None
        firsts[sender] = links
        return 0

    def places(self, tags: Container[Tag]) -> int:
        """The number of nodes and links at which `note` has counted each of these tags, in all."""
        return sum(len(counts) for (_, tag), counts in self._counts.items() if tag in tags)

    def clear(self) -> None:
        self._counts.clear()
        self._firsts.clear()


class RoundDemand(NamedTuple):
    """A round's traffic: each node's messages, their largest size, and the compute time after."""

    messages: int
    size: int
    compute_ns: int


class Hop(NamedTuple):
    """A node's hop toward a sink: its parent, its depth, and the most bytes of each message."""

    parent: int
    depth: int
    up: Sequence[int]
    down: Sequence[int]


@dataclass(frozen=True)
class Demand:
    """The traffic of one inference, for a medium that plans its slots beforehand."""

    # None if nobody can tell what the protocol will send. The rest is then of no use.
    rounds: Sequence[RoundDemand] | None = None
    # A round may take this long at a node, whenever its messages come.
    round_ns: int = 0
    # Each node's hop in the readout.
    hops: Mapping[int, Hop] = field(default_factory=dict)
    # Computing before the first round, and at a sink before outputs go back.
    first_compute_ns: int = 0
    sink_compute_ns: int = 0
    # By how much the protocol may put off a send.
    spread_ns: int = 0
    period_ns: int | None = None


class TimeTree(NamedTuple):
    """The time synchronization tree, in which each node sets its clock by its parent's."""

    # By node: its parent, or -1 for a root; and its hops to that root.
    parents: Ints
    depths: Floats
    # By node, the chance that a frame reaches its parent, and that one comes back.
    there: Floats
    back: Floats
    # By node, whether it hears its parent in each tick through the model's own messages.
    in_touch: Mask
    period_s: float


Bytes = Annotated[int, Field(ge=0, le=10**6)]
# What a node's energy is spent on.
USES = "transmit", "receive", "idle", "sleep", "upkeep"


class Upkeep(Protocol):
    """The cost of keeping a network formed and synchronized, apart from the model's messages."""

    def charges_uc(self, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        """Each node's charge for a tick, from its time up, its time asleep and its `naps`.

        `naps` is how often the node fell asleep.
        """


class Port(Protocol):
    """All that a medium sees of the bus. `nth` counts earlier uses of a tag, and keys its draws."""

    clock: Clock
    draws: Draws
    topology: Topology
    links: Links
    # Each is None unless the medium needs it. `meters` has the positions, [nodes, 2 or 3].
    meters: Floats | None
    timetable: Timetable | None
    upkeep: Upkeep | None
    load: Load
    journal: Journal | None
    uses: Uses
    # The nodes that have crashed, the links that are cut, and the nodes whose radio is off.
    down: set[int]
    cut: set[int]
    off: set[int]

    def note_activity(self) -> None:
        """Record that the network was active just now, even if no message was delivered."""

    def count(self, name: str, amount: float = 1) -> None: ...

    def drop(self, packet: Packet, receiver: int, cause: str) -> None: ...

    def land(self, packet: Packet, links: dict[int, int], nth: int) -> None:
        """Deliver a packet that has crossed the medium to `links`, after each link's delay.

        On a shared medium with no delay, the receivers get it, and may act, before this returns.
        """


class NetworkView(Protocol):
    """All that a medium's settings see of the network, to plan for it."""

    topology: Topology
    links: LinkModel
    # By link, minus the log of a bit's chance to survive the noise, where the medium has any.
    damage: Floats | None

    @property
    def degree(self) -> float: ...


class Spent(NamedTuple):
    """The airtime and energy that a medium has used."""

    airtime_s: float
    # A row for each node, and a column for each of `USES`.
    energy_j: Floats

    def book(self, ledger: Ledger) -> Floats:
        """Write the totals into a ledger. Returns `energy_j`."""
        ledger.airtime_s, energy_j = self
        # In this order, as another would change the last digit of stored results.
        ledger.energy_j = float(energy_j[:, :3].ravel().sum() + sum(map(np.sum, energy_j.T[3:])))
        ledger.worst_node_energy_j = float(energy_j.sum(axis=1).max())
        return energy_j


class Medium(ABC):
    """Takes packets, and sooner or later tells its port to `land` or `drop` each message."""

    # The number of messages that it has taken, and not yet landed or dropped.
    held = 0

    @abstractmethod
    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        """Carry a packet to each receiver in `links`, a mapping from receiver to link.

        Neither the medium nor the port may change such a mapping.
        """

    @abstractmethod
    def crash(self, node: int) -> None:
        """Drop what a node has not yet finished sending."""

    def restart(self, node: int) -> None:  # noqa: B027
        """Called when a node is up again, with its radio on."""

    def switch(self, node: int) -> None:  # noqa: B027
        """Called when a node has joined or left the port's `off`. What it sends still goes out."""

    def move(self) -> None:  # noqa: B027
        """Called when the port's `topology` and `meters` have changed."""

    @property
    def busy(self) -> bool:
        return self.held > 0

    def close(self, end_ns: int) -> None:  # noqa: B027
        """Called when the inference or stream ends, before the last call of `spent`."""

    def spent(self, until_ns: int, up_ns: Ints) -> Spent | None:
        """The airtime and energy since the last call, or None if the medium counts neither.

        `up_ns` is how long each node was up in that time.
        """
        return None


class MediumSettings(LinkSettings):
    """The `[network]` table of a scenario. Each medium has a subclass, which opens it."""

    # What to call the medium, if it makes one message's fate depend on another's.
    shared_as: ClassVar[str | None] = None

    header_bytes: Bytes = 0
    compute: Duration = 0.0
    time_limit: PositiveDuration = 300.0
    faults: FaultSettings = FaultSettings()
    # What alters the values of messages. The agents apply it, as the simulator knows no tensors.
    channel: Settings | None = None

    @abstractmethod
    def open(self, port: Port) -> Medium:
        """The medium for one inference or stream."""

    @property
    def drops(self) -> bool:
        """Whether the medium itself can lose a message, apart from link loss and faults."""
        return False

    @property
    def acknowledges(self) -> bool:
        return False

    def meters(self, positions: Floats | None, known: Floats | None) -> Floats | None:
        """The nodes' positions in meters, or None if the medium needs none.

        `known` has the graph's positions in meters, if it gives their unit.
        """
        return None

    def damage(self, topology: Topology, meters: Floats | None, seed: int) -> Floats | None:
        """By link, minus the log of a bit's chance to survive noise. None if there is no noise."""
        return None

    def frame_loss(self, site: NetworkView, size: int | None = None) -> Floats:
        """By link, the mean chance to lose a frame with a payload of `size`, or a full one."""
        return site.links.mean_loss

    def timetable(self, site: NetworkView, ask: Callable[[], Demand]) -> Timetable | None:
        """The timetable for the demand that `ask` returns, or None if the medium needs none."""
        return None

    def turn_s(self, topology: Topology, links: LinkModel, size: int) -> float:
        """How long a queued message of `size` bytes may hold up the node's next one."""
        return 8 * (size + self.header_bytes) / float(links.bandwidth.min(initial=np.inf))

    @property
    def plans_readout(self) -> bool:
        """Whether the timetable can set the readout's deadlines, if only the MAC acknowledges."""
        return False

    def round_s(self, site: NetworkView, size: int, messages: int) -> float:
        """How long all nodes take to send `messages` messages each, of `size` bytes."""
        return self.turn_s(site.topology, site.links, size)

    def spread_s(self, site: NetworkView, sizes: Sequence[int], colliding: float) -> float:
        """The time to spread sends over, so that only the share `colliding` of them collides.

        Each node sends one message of each of the `sizes`.
        """
        return 0.0

    def whole_slots(self, time_s: float) -> float:
        """A time rounded up to whole slots, if the medium plans in slots."""
        return time_s

    def has_queues(self, site: NetworkView) -> bool:
        return bool(np.isfinite(site.links.bandwidth).any())

    def sharing(self, site: NetworkView) -> int:
        """The most neighbors whose messages from one node share a queue."""
        return 1

    def check_round(self, topology: Topology, duration_s: float, key: str) -> None:
        """Raise if a round is too short for every node to be heard. `key` names its setting."""

    @model_validator(mode="after")
    def _slowness_applies(self) -> Self:
        if self.faults.slows_things and not self.compute:
            raise ValueError("slow nodes change nothing while compute is 0; set network.compute")
        return self
