"""One shared channel. A node hears its in-neighbors at equal power, and nobody else at all.

A receiver locks on the first frame that begins while it is listening. That frame survives
interference by the bit error rate at a signal-to-interference ratio of 1/k, for as long as k
other frames overlap it. Frames that begin meanwhile are lost to that receiver. When a node may
transmit is left to a subclass.
"""

import math
from abc import abstractmethod
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import DELIVERY
from aggsim.simulator.media.kinds import RadioSettings
from aggsim.simulator.media.medium import Medium
from aggsim.simulator.wire.encoding import Packet

if TYPE_CHECKING:
    from aggsim.simulator.bus import Bus


def bit_error_rate(ratio: float) -> float:
    """Of O-QPSK at a signal-to-interference ratio: IEEE Std 802.15.4-2006, E.4.1.7."""
    terms = (
        (-1) ** k * math.comb(16, k) * math.exp(20 * ratio * (1 / k - 1)) for k in range(2, 17)
    )
    return math.fsum(terms) / 30


@cache
def _damage_per_bit(interferers: int) -> float:
    """Minus the log of a bit's chance to survive."""
    return -math.log1p(-bit_error_rate(1 / interferers))


@dataclass(slots=True, eq=False)
class Transfer:
    """A packet on its way out, one fragment at a time."""

    packet: Packet
    # The receivers that have had every fragment so far, each with its link.
    links: dict[int, int]
    # How often the sender used this tag before.
    nth: int
    fragment: int = 0
    abandoned: bool = False
    # When the fragment that is on the air began, and when it will end.
    on_air_ns: tuple[int, int] | None = None
    # Why a receiver is not getting the fragment on the air.
    missed: dict[int, str] = field(default_factory=dict)


class Radio(Medium):
    def __init__(self, bus: "Bus", settings: RadioSettings) -> None:
        super().__init__(bus)
        nodes = bus.network.topology.nodes
        self._radio = settings
        self._audience = bus.network.topology.outward
        self._queues: list[deque[Transfer]] = [deque() for _ in range(nodes)]
        self._turnaround_ns = to_ns(settings.turnaround)
        # Per node: how many frames it can hear, the one that it is locked on, the damage done
        # to that frame, and when the damage was last added up.
        self._audible = [0] * nodes
        self._locked: list[Transfer | None] = [None] * nodes
        self._damage = [0.0] * nodes
        self._assessed_ns = [0] * nodes
        # Per node: when the last frame that it can hear ends, and when it is listening again.
        self._quiet_ns = [0] * nodes
        self._listening_ns = [0] * nodes
        self.transmit_ns = [0] * nodes
        self.receive_ns = [0] * nodes

    @abstractmethod
    def _contend(self, transfer: Transfer) -> None:
        """Arrange for a later call of `_begin` or `_give_up` for the next fragment."""

    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        self.held += len(links)
        nth = self.bus.use("node", packet.tag, packet.sender)
        queue = self._queues[packet.sender]
        queue.append(Transfer(packet, dict(links), nth))
        if len(queue) == 1:
            self._contend(queue[0])

    @property
    def busy(self) -> bool:
        return any(self._queues)

    def crash(self, node: int) -> None:
        """A frame that the node is sending breaks off."""
        queue, now_ns = self._queues[node], self.bus.clock.now_ns
        if queue and queue[0].on_air_ns:
            self.bus.active_ns = now_ns
            self._leave_air(queue[0], now_ns)
            for hearer in self._audience[node]:
                self._quiet_ns[hearer] = max([now_ns, *self._audible_ends_ns(hearer)])
        while queue:
            self._abandon(queue.popleft(), "crash")
        self._unlock(node, "crash")
        self._listening_ns[node] = now_ns

    def stop(self, end_ns: int) -> None:
        for queue in self._queues:
            if queue and queue[0].on_air_ns:
                self._leave_air(queue[0], end_ns)

    def _audible_ends_ns(self, node: int) -> list[int]:
        queues = (self._queues[sender] for sender in self.bus.network.topology.inward[node][0])
        return [queue[0].on_air_ns[1] for queue in queues if queue and queue[0].on_air_ns]

    def _unlock(self, node: int, cause: str) -> None:
        transfer = self._locked[node]
        if transfer is not None and transfer.on_air_ns:
            self.receive_ns[node] += self.bus.clock.now_ns - transfer.on_air_ns[0]
            transfer.missed[node] = cause
            self._locked[node] = None

    def _fragment_bytes(self, transfer: Transfer) -> int:
        most = self._radio.max_payload
        return min(most, len(transfer.packet.payload) - transfer.fragment * most)

    def _turn_to_transmit(self, transfer: Transfer, delay_ns: int) -> None:
        """The sender is deaf from now until it has sent the fragment and turned around again."""
        sender = transfer.packet.sender
        airtime_ns = self._radio.airtime_ns(self._fragment_bytes(transfer))
        now_ns = self.bus.clock.now_ns
        self._listening_ns[sender] = now_ns + delay_ns + airtime_ns + self._turnaround_ns
        self._unlock(sender, "half-duplex")

    def _begin(self, transfer: Transfer) -> None:
        if transfer.abandoned:
            return
        bus, sender, size = self.bus, transfer.packet.sender, self._fragment_bytes(transfer)
        now_ns, airtime_ns = bus.clock.now_ns, self._radio.airtime_ns(size)
        end_ns = now_ns + airtime_ns
        transfer.on_air_ns = now_ns, end_ns
        bus.count_frame(sender, size)
        audible, locked, quiet_ns, down = self._audible, self._locked, self._quiet_ns, bus.down
        missed = transfer.missed = {}
        for node in self._audience[sender]:
            if locked[node] is not None:
                self._assess(node, now_ns)
                missed[node] = "collision"
            elif node in down:
                missed[node] = "crash"
            elif now_ns < self._listening_ns[node]:
                missed[node] = "half-duplex"
            else:
                locked[node] = transfer
                self._damage[node] = 0.0
                self._assessed_ns[node] = now_ns
            audible[node] += 1
            if quiet_ns[node] < end_ns:
                quiet_ns[node] = end_ns
        bus.clock.call(airtime_ns, DELIVERY, self._end, transfer)

    def _assess(self, node: int, now_ns: int) -> None:
        """Add up the damage to a node's frame, before the number of interferers changes."""
        if self._audible[node] > 1:
            bits = (now_ns - self._assessed_ns[node]) * self._radio.bandwidth / 1e9
            self._damage[node] += bits * _damage_per_bit(self._audible[node] - 1)
        self._assessed_ns[node] = now_ns

    def _end(self, transfer: Transfer) -> None:
        if not transfer.abandoned:
            now_ns = self.bus.active_ns = self.bus.clock.now_ns
            self._leave_air(transfer, now_ns)
            self._judge(transfer)

    def _leave_air(self, transfer: Transfer, now_ns: int) -> None:
        assert transfer.on_air_ns
        sender, audible, locked = transfer.packet.sender, self._audible, self._locked
        airtime_ns, transfer.on_air_ns = now_ns - transfer.on_air_ns[0], None
        self.transmit_ns[sender] += airtime_ns
        for node in self._audience[sender]:
            if audible[node] > 1 and locked[node] is not None:
                self._assess(node, now_ns)
            audible[node] -= 1
            if locked[node] is transfer:
                locked[node] = None
                self.receive_ns[node] += airtime_ns

    def _judge(self, transfer: Transfer) -> None:
        """Settle who got the fragment that just ended, and go on to the next."""
        bus, packet, nth, fragment = self.bus, transfer.packet, transfer.nth, transfer.fragment
        tag, lossy, capture = packet.tag, bus.links.lossy, f"capture {fragment}"
        last = (fragment + 1) * self._radio.max_payload >= len(packet.payload)
        survivors = {}
        for node, link in transfer.links.items():
            cause = transfer.missed.get(node)
            if cause is None:
                damage = self._damage[node]
                if damage and bus.draws.one(capture, link, tag, nth) >= math.exp(-damage):
                    cause = "collision"
                elif lossy and bus.links.loses(link, tag, nth, fragment):
                    cause = "loss"
            if cause is not None:
                self.held -= 1
                bus.drop(packet, node, cause)
            else:
                survivors[node] = link
        transfer.links = survivors
        if last:
            self._next(packet.sender)
            self.held -= len(survivors)
            bus.land_all(packet, survivors, nth)
        else:
            # The sender cannot know that nobody is left, so it sends on regardless.
            transfer.fragment += 1
            self._contend(transfer)

    def _give_up(self, transfer: Transfer) -> None:
        self.bus.active_ns = self.bus.clock.now_ns
        self._abandon(transfer, "channel-access")
        self._next(transfer.packet.sender)

    def _abandon(self, transfer: Transfer, cause: str) -> None:
        transfer.abandoned = True
        self.held -= len(transfer.links)
        for node in transfer.links:
            self.bus.drop(transfer.packet, node, cause)

    def _next(self, sender: int) -> None:
        queue = self._queues[sender]
        queue.popleft()
        if queue:
            self._contend(queue[0])
