"""A packet on its way out, one fragment at a time, and what becomes of its messages."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.media.medium import Medium, Port
from aggsim.simulator.media.radio.channel import Harm
from aggsim.simulator.media.radio.path_loss import Powers
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.wire.encoding import Packet


@dataclass(slots=True, eq=False)
class Transfer:
    packet: Packet
    # The receivers that have had every fragment so far, and not yet the whole, with their links.
    links: dict[int, int]
    # How often the sender used this tag before.
    nth: int
    # The one receiver that it was sent to, if it was not broadcast.
    to: int | None
    # That receiver and its link, if it is to be acknowledged.
    addressee: tuple[int, int] | None
    # The bytes of its present fragment, and of those after that.
    size: int
    rest: int
    fragment: int = 0
    # How often this fragment has gone unacknowledged, and why it last did not arrive.
    failures: int = 0
    cause: str = "loss"
    abandoned: bool = False
    # Counts up whenever what was planned for it no longer holds. And whether it awaits the MAC.
    turn: int = 0
    contending: bool = False

    @property
    def part(self) -> int | str:
        """What keys this frame's draws."""
        return f"{self.fragment} {self.failures}" if self.failures else self.fragment

    def advance(self) -> bool:
        """On to its next fragment. False if there is none."""
        self.fragment, self.failures = self.fragment + 1, 0
        if not self.rest:
            return False
        self.size = min(self.size, self.rest)
        self.rest -= self.size
        return True


class Fragmenting(Medium):
    """What every radio does with a frame, however it shares the channel."""

    def __init__(self, port: Port, settings: RadioSettings) -> None:
        self._port, self._clock, self._settings = port, port.clock, settings
        self._max_payload, self._airtime_ns = settings.max_payload, cache(settings.airtime_ns)
        self._captures = port.draws.lots(port.links.count)
        self._powers = None
        if settings.path_loss is not None and port.meters is not None:
            self._powers = Powers(settings.path_loss, port.meters, port.draws)

    def move(self) -> None:
        if self._powers is not None and self._port.meters is not None:
            self._powers.move_to(self._port.meters)

    def _upkeep_j(self, up_ns: Ints, asleep_ns: Ints, naps: Ints) -> Floats:
        if (upkeep := self._port.upkeep) is None:
            return np.zeros(len(up_ns))
        return upkeep.charges_uc(up_ns, asleep_ns, naps) * self._settings.energy.volts / 1e6

    def _take(self, packet: Packet, links: dict[int, int]) -> Transfer:
        self.held += len(links)
        to = addressee = None
        if packet.addressed:
            (to,) = links
            addressee = (to, links[to]) if self._settings.acknowledges else None
        nth, size = self._port.uses.note("node", packet.tag, packet.sender), len(packet.payload)
        rest = size - self._max_payload if size > self._max_payload else 0
        return Transfer(packet, links, nth, to, addressee, size - rest, rest)

    def _fate(
        self,
        transfer: Transfer,
        link: int,
        part: int | str,
        harm: Harm,
        channel: int | None = None,
    ) -> str | None:
        """Why a frame that a receiver was locked on is lost all the same; None if it is not."""
        port, tag, (damage, cause) = self._port, transfer.packet.tag, harm
        chance = math.exp(-damage)
        if chance < 1 and self._captures[f"capture {part}", tag, transfer.nth][link] >= chance:
            return cause
        if port.links.lossy and port.links.loses(link, tag, transfer.nth, part, channel):
            return "loss"
        return "cut" if transfer.addressee and link in port.cut else None

    def _miss(self, transfer: Transfer, node: int, cause: str) -> None:
        transfer.links = transfer.links.copy()  # it began as the topology's own
        del transfer.links[node]
        self.held -= 1
        self._port.drop(transfer.packet, node, cause)

    def _hand_up(self, transfer: Transfer) -> None:
        """Once, however often the last fragment comes."""
        links, transfer.links = transfer.links, {}
        self.held -= len(links)
        if links:
            self._port.land(transfer.packet, links, transfer.nth)

    def _abandon(self, transfer: Transfer, cause: str) -> None:
        transfer.abandoned = True
        links, transfer.links = transfer.links, {}
        self.held -= len(links)
        for node in links:
            self._port.drop(transfer.packet, node, cause)
