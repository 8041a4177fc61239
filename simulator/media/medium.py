"""The seam between the bus and whatever carries its frames."""

from abc import ABC, abstractmethod
from typing import Annotated, ClassVar, NamedTuple, Protocol, Self

from pydantic import Field, model_validator

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.settings import Duration, PositiveDuration
from aggsim.simulator.clock import Clock
from aggsim.simulator.draws import Draws
from aggsim.simulator.faults import FaultSettings
from aggsim.simulator.ledger import Load
from aggsim.simulator.links.model import Links
from aggsim.simulator.links.settings import LinkSettings
from aggsim.simulator.topology import Topology
from aggsim.simulator.wire.encoding import Packet
from aggsim.simulator.wire.tags import Tag

Bytes = Annotated[int, Field(ge=0, le=10**6)]


class Port(Protocol):
    """All that a medium sees of the bus. `nth` counts earlier uses of a tag, and keys its draws."""

    clock: Clock
    draws: Draws
    topology: Topology
    links: Links
    load: Load
    # The nodes that have crashed.
    down: set[int]

    def use(self, scope: str, tag: Tag, place: int) -> int:
        """Note a use of a tag on a link or at a node, and return its `nth`."""

    def note_activity(self) -> None:
        """Something has happened, though it may have reached nobody."""

    def drop(self, packet: Packet, receiver: int, cause: str) -> None: ...

    def land(self, packet: Packet, receiver: int, link: int, nth: int) -> None:
        """A message has crossed the medium, and now has the link's latency ahead of it."""

    def land_all(self, packet: Packet, links: dict[int, int], nth: int) -> None:
        """`land` for each receiver of a frame, without an event apiece where nothing delays it."""


class Spent(NamedTuple):
    airtime_s: float
    # [nodes, 3]: for transmitting, receiving and idle listening.
    energy_j: Floats


class Medium(ABC):
    """Takes packets, and sooner or later tells its port to `land` or `drop` each message."""

    # The number of messages whose fate it has yet to tell.
    held = 0

    @abstractmethod
    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        """Carry a packet to each receiver in `links`, a mapping from receiver to link."""

    @abstractmethod
    def crash(self, node: int) -> None:
        """Drop what a node has not yet finished sending."""

    @property
    def busy(self) -> bool:
        return self.held > 0

    def close(self, end_ns: int) -> None:  # noqa: B027
        """Nothing more will happen."""

    def spent(self, up_ns: Ints) -> Spent | None:
        """The cost since it was last asked, if the medium counts that. `up_ns` is by node."""
        return None


class MediumSettings(LinkSettings):
    """The `[network]` table of a scenario. Each medium has a subclass, which opens it."""

    # What to call the medium, if it makes one message's fate depend on another's.
    shared_as: ClassVar[str | None] = None
    collides: ClassVar[bool] = False

    header_bytes: Bytes = 0
    compute: Duration = 0.0
    time_limit: PositiveDuration = 300.0
    faults: FaultSettings = FaultSettings()

    @abstractmethod
    def open(self, port: Port) -> Medium:
        """The medium for one inference or stream."""

    def check_round(self, topology: Topology, duration_s: float, key: str) -> None:
        """Raise if some nodes could never be heard in a round so short. `key` sets its length."""

    @model_validator(mode="after")
    def _slowness_applies(self) -> Self:
        if self.faults.slows_things and not self.compute:
            raise ValueError("slow nodes change nothing while compute is 0; set network.compute")
        return self
