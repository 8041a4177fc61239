"""The seam between the bus and whatever carries its frames."""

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
        # By tag and sender, the links whose first use was a broadcast. The counts leave that out.
        self._firsts: dict[Tag, dict[int, dict[int, int]]] = {}

    def note(self, scope: str, tag: Tag, place: int) -> int:
        """A use on a link or at a node. Returns its `nth`."""
        counts = self._counts[scope, tag]
        nth = counts.get(place, 0)
        counts[place] = nth + 1
        return nth

    def note_links(self, tag: Tag, sender: int, links: dict[int, int]) -> int | None:
        """The same on some of a sender's links. None, and nothing noted, if `nth` may differ."""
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
        """At how many nodes and single links these have been used."""
        return sum(len(counts) for (_, tag), counts in self._counts.items() if tag in tags)

    def clear(self) -> None:
        self._counts.clear()
        self._firsts.clear()


class RoundDemand(NamedTuple):
    """Each node sends so many `messages`, of at most `size` bytes. Then some compute."""

    messages: int
    size: int
    compute_ns: int


class Hop(NamedTuple):
    """The messages between a node and its parent on the way to a sink, by their bytes at most."""

    parent: int
    depth: int
    up: Sequence[int]
    down: Sequence[int]


@dataclass(frozen=True)
class Demand:
    """What an inference will ask of the medium, for one that plans beforehand."""

    # None if nobody can tell what the protocol will send. The rest is then of no use.
    rounds: Sequence[RoundDemand] | None = None
    # A round may take this long at a node, whenever its messages come.
    round_ns: int = 0
    # By node.
    hops: Mapping[int, Hop] = field(default_factory=dict)
    # Computing before the first round, and at a sink before outputs go back.
    first_compute_ns: int = 0
    sink_compute_ns: int = 0
    # By how much the protocol may put off a send.
    spread_ns: int = 0
    period_ns: int | None = None


class TimeTree(NamedTuple):
    """From whom each node has its time, for a medium that must keep its nodes in step."""

    # By node: its parent, or -1 for a root; and its hops to that root.
    parents: Ints
    depths: Floats
    # By node, the chance that a frame reaches its parent, and that one comes back.
    there: Floats
    back: Floats
    # Whether a tick's own messages bring it word from its parent.
    in_touch: Mask
    period_s: float


Bytes = Annotated[int, Field(ge=0, le=10**6)]
# What a node's energy is spent on.
USES = "transmit", "receive", "idle", "sleep", "upkeep"


class Upkeep(Protocol):
    """What it takes to keep a network formed and in step, beside its messages."""

    def charges_uc(self, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        """By node, for a tick in which it was up and asleep so long, and fell asleep so often."""


class Port(Protocol):
    """All that a medium sees of the bus. `nth` counts earlier uses of a tag, and keys its draws."""

    clock: Clock
    draws: Draws
    topology: Topology
    links: Links
    # Set where the medium has asked for them: [nodes, 2 or 3] in meters, its slots, its upkeep.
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
        """Something has happened, though it may have reached nobody."""

    def count(self, name: str, amount: float = 1) -> None: ...

    def drop(self, packet: Packet, receiver: int, cause: str) -> None: ...

    def land(self, packet: Packet, links: dict[int, int], nth: int) -> None:
        """A frame has crossed the medium to some receivers, and has their links' latency ahead.

        If there is none on a shared medium, they have it, and may act, before this returns.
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

    # The number of messages whose fate it has yet to tell.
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
        """A node is up again, with its radio on."""

    def switch(self, node: int) -> None:  # noqa: B027
        """A node has just joined or left the port's `off`. What it sends still goes out."""

    def move(self) -> None:  # noqa: B027
        """The port's `topology` and `meters` have just changed."""

    @property
    def busy(self) -> bool:
        return self.held > 0

    def close(self, end_ns: int) -> None:  # noqa: B027
        """Nothing more will happen."""

    def spent(self, until_ns: int, up_ns: Ints) -> Spent | None:
        """The cost since it was last asked, if the medium counts that. `up_ns` is by node."""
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
        """Whether it can lose a message of its own accord."""
        return False

    @property
    def acknowledges(self) -> bool:
        return False

    def meters(self, positions: Floats | None, known: Floats | None) -> Floats | None:
        """Where the nodes are, if it needs that. `known` are the graph's positions in meters."""
        return None

    def damage(self, topology: Topology, meters: Floats | None, seed: int) -> Floats | None:
        """For `NetworkView.damage`."""
        return None

    def frame_loss(self, site: NetworkView, size: int | None = None) -> Floats:
        """By link, the mean chance to lose a frame of so many bytes, or else of the most."""
        return site.links.mean_loss

    def timetable(self, site: NetworkView, ask: Callable[[], Demand]) -> Timetable | None:
        """Its slots, if it gives them out by what an inference needs."""
        return None

    def turn_s(self, topology: Topology, links: LinkModel, size: int) -> float:
        """How long one more message of so many bytes in a node's queue may hold up the next."""
        return 8 * (size + self.header_bytes) / float(links.bandwidth.min(initial=np.inf))

    @property
    def plans_readout(self) -> bool:
        """Whether its timetable can set the deadlines of a readout that it alone acknowledges."""
        return False

    def round_s(self, site: NetworkView, size: int, messages: int) -> float:
        """How long it takes until all nodes have sent so many messages, of so many bytes each."""
        return self.turn_s(site.topology, site.links, size)

    def spread_s(self, site: NetworkView, sizes: Sequence[int], colliding: float) -> float:
        """Over how long each node must spread such messages for only this share to collide."""
        return 0.0

    def whole_slots(self, time_s: float) -> float:
        """A time rounded up to what the medium can make use of."""
        return time_s

    def has_queues(self, site: NetworkView) -> bool:
        return bool(np.isfinite(site.links.bandwidth).any())

    def sharing(self, site: NetworkView) -> int:
        """The most neighbors whose messages from one node share a queue."""
        return 1

    def check_round(self, topology: Topology, duration_s: float, key: str) -> None:
        """Raise if some nodes could never be heard in a round so short. `key` sets its length."""

    @model_validator(mode="after")
    def _slowness_applies(self) -> Self:
        if self.faults.slows_things and not self.compute:
            raise ValueError("slow nodes change nothing while compute is 0; set network.compute")
        return self
