"""Independent links, each with a queue of its own."""

import math
from collections import defaultdict, deque
from typing import TYPE_CHECKING

from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import DELIVERY
from aggsim.simulator.media.medium import Medium
from aggsim.simulator.wire.encoding import Packet

if TYPE_CHECKING:
    from aggsim.simulator.bus import Bus


class PointToPoint(Medium):
    def __init__(self, bus: "Bus") -> None:
        super().__init__(bus)
        self._header_bytes = bus.network.settings.header_bytes
        self._bandwidth = bus.network.links.bandwidth
        self._queues: defaultdict[int, deque[Packet]] = defaultdict(deque)

    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        for receiver, link in links.items():
            if self._bandwidth.item(link) == math.inf:
                self.bus.count_frame(packet.sender, len(packet.payload))
                self._cross(packet, receiver, link)
                continue
            self.held += 1
            queue = self._queues[link]
            queue.append(packet)
            if len(queue) == 1:
                self._begin(queue, receiver, link)

    def crash(self, node: int) -> None:
        for receiver, link in self.bus.network.topology.outward[node].items():
            queue = self._queues.pop(link, deque())
            while queue:
                self.held -= 1
                self.bus.drop(queue.popleft(), receiver, "crash")

    def _begin(self, queue: deque[Packet], receiver: int, link: int) -> None:
        size = len(queue[0].payload)
        self.bus.count_frame(queue[0].sender, size)
        duration_ns = to_ns(8 * (size + self._header_bytes) / self._bandwidth.item(link))
        self.bus.clock.call(duration_ns, DELIVERY, self._end, queue, receiver, link)

    def _end(self, queue: deque[Packet], receiver: int, link: int) -> None:
        if not queue:  # the sender crashed
            return
        self.held -= 1
        self._cross(queue.popleft(), receiver, link)
        if queue:
            self._begin(queue, receiver, link)

    def _cross(self, packet: Packet, receiver: int, link: int) -> None:
        bus = self.bus
        nth = bus.use("link", packet.tag, link)
        if bus.links.lossy and bus.links.loses(link, packet.tag, nth):
            bus.drop(packet, receiver, "loss")
        else:
            bus.land(packet, receiver, link, nth)
