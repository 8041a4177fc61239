"""The seam between the bus and whatever carries its frames."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from aggsim.simulator.wire.encoding import Packet

if TYPE_CHECKING:
    from aggsim.simulator.bus import Bus


class Medium(ABC):
    """Takes packets, and sooner or later tells the bus to `land` or `drop` each message.

    `held` is the number of messages whose fate it has yet to tell.
    """

    def __init__(self, bus: "Bus") -> None:
        self.bus = bus
        self.held = 0

    @property
    def busy(self) -> bool:
        return self.held > 0

    def stop(self, end_ns: int) -> None:  # noqa: B027
        """The inference is over, whatever is still being sent."""

    @abstractmethod
    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        """Carry a packet to each receiver in `links`, a mapping from receiver to link."""

    @abstractmethod
    def crash(self, node: int) -> None:
        """Drop what a node has not yet finished sending."""
