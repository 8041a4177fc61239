"""A radio is a channel and a MAC. It queues each node's packets, and sends them as fragments."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import DELIVERY
from aggsim.simulator.media.medium import Medium, Port, Spent
from aggsim.simulator.media.radio.channel import Channel, Frame
from aggsim.simulator.media.radio.settings import RadioSettings
from aggsim.simulator.wire.encoding import Packet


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


class Mac(Protocol):
    def contend(self, radio: "Radio", transfer: Transfer) -> None:
        """Arrange for the radio to `begin` the next fragment later, or else to `give_up`."""


class Radio(Medium):
    def __init__(self, port: Port, settings: RadioSettings, mac: Mac) -> None:
        self._port, self._clock, self._settings, self._mac = port, port.clock, settings, mac
        self._channel = Channel(port.topology, settings.bandwidth, port.down)
        self._queues: list[deque[Transfer]] = [deque() for _ in range(port.topology.nodes)]
        self.turnaround_ns = to_ns(settings.turnaround)

    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        self.held += len(links)
        queue = self._queues[packet.sender]
        queue.append(
            Transfer(packet, dict(links), self._port.use("node", packet.tag, packet.sender))
        )
        if len(queue) == 1:
            self._mac.contend(self, queue[0])

    def crash(self, node: int) -> None:
        now_ns = self._clock.now_ns
        if self._channel.break_off(node, now_ns):
            self._port.note_activity()
        while self._queues[node]:
            self._abandon(self._queues[node].popleft(), "crash")
        self._channel.deafen(node, now_ns, now_ns, "crash")

    @property
    def busy(self) -> bool:
        return any(self._queues)

    def close(self, end_ns: int) -> None:
        for node in range(len(self._queues)):
            self._channel.break_off(node, end_ns)

    def spent(self, up_ns: Ints) -> Spent:
        channel = self._channel
        transmit_ns, receive_ns = np.array(channel.transmit_ns), np.array(channel.receive_ns)
        channel.transmit_ns, channel.receive_ns = [0] * len(up_ns), [0] * len(up_ns)
        joules = self._settings.energy.joules(up_ns, transmit_ns, receive_ns)
        return Spent(int(transmit_ns.sum()) / 1e9, joules)

    # What a MAC calls.

    def ready_in_ns(self, node: int) -> int:
        """How long the node has yet to transmit and turn around."""
        return max(0, self._channel.listening_ns[node] - self._clock.now_ns)

    def was_clear(self, node: int, for_ns: int) -> bool:
        return self._channel.quiet_ns[node] <= self._clock.now_ns - for_ns

    def turn_to_transmit(self, transfer: Transfer, delay_ns: int) -> None:
        """The sender is deaf from now until it has sent the fragment and turned around again."""
        now_ns, airtime_ns = self._clock.now_ns, self._settings.airtime_ns(self._size(transfer))
        until_ns = now_ns + delay_ns + airtime_ns + self.turnaround_ns
        self._channel.deafen(transfer.packet.sender, now_ns, until_ns, "half-duplex")

    def begin(self, transfer: Transfer) -> None:
        if transfer.abandoned:
            return
        sender, size, now_ns = transfer.packet.sender, self._size(transfer), self._clock.now_ns
        airtime_ns = self._settings.airtime_ns(size)
        self._port.load.count_frame(sender, size)
        self._channel.begin(Frame(sender, now_ns, now_ns + airtime_ns))
        self._clock.call(airtime_ns, DELIVERY, self._end, transfer)

    def give_up(self, transfer: Transfer) -> None:
        self._port.note_activity()
        self._abandon(transfer, "channel-access")
        self._next(transfer.packet.sender)

    def _size(self, transfer: Transfer) -> int:
        most = self._settings.max_payload
        return min(most, len(transfer.packet.payload) - transfer.fragment * most)

    def _end(self, transfer: Transfer) -> None:
        """Settle who got the fragment, and go on to the next."""
        if transfer.abandoned:
            return
        port, packet = self._port, transfer.packet
        port.note_activity()
        self._judge(transfer, self._channel.end(packet.sender, self._clock.now_ns))
        transfer.fragment += 1
        if self._size(transfer) > 0:
            # The sender cannot know that nobody is left, so it sends on regardless.
            self._mac.contend(self, transfer)
            return
        self._next(packet.sender)
        self.held -= len(transfer.links)
        port.land_all(packet, transfer.links, transfer.nth)

    def _judge(self, transfer: Transfer, frame: Frame) -> None:
        port, packet, nth, fragment = self._port, transfer.packet, transfer.nth, transfer.fragment
        tag, lossy, capture = packet.tag, port.links.lossy, f"capture {fragment}"
        damages, survivors = self._channel.damage, {}
        for node, link in transfer.links.items():
            cause = frame.missed.get(node)
            if cause is None:
                damage = damages[node]
                if damage and port.draws.one(capture, link, tag, nth) >= math.exp(-damage):
                    cause = "collision"
                elif lossy and port.links.loses(link, tag, nth, fragment):
                    cause = "loss"
            if cause is not None:
                self.held -= 1
                port.drop(packet, node, cause)
            else:
                survivors[node] = link
        transfer.links = survivors

    def _abandon(self, transfer: Transfer, cause: str) -> None:
        transfer.abandoned = True
        self.held -= len(transfer.links)
        for node in transfer.links:
            self._port.drop(transfer.packet, node, cause)

    def _next(self, sender: int) -> None:
        queue = self._queues[sender]
        queue.popleft()
        if queue:
            self._mac.contend(self, queue[0])
