"""Independent links, each with a queue of its own."""

import math
from collections import defaultdict, deque
from typing import Literal

from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import DELIVERY
from aggsim.simulator.media.medium import Medium, MediumSettings, Port
from aggsim.simulator.wire.encoding import Packet


class PointToPointSettings(MediumSettings):
    medium: Literal["point-to-point"] = "point-to-point"

    def open(self, port: Port) -> Medium:
        return PointToPoint(port, self.header_bytes)


class PointToPoint(Medium):
    def __init__(self, port: Port, header_bytes: int) -> None:
        self._port = port
        self._header_bytes = header_bytes
        self._bandwidth = port.links.bandwidth
        # By sender and receiver, while they hold anything.
        self._queues: defaultdict[int, dict[int, deque[Packet]]] = defaultdict(dict)
        self._moves = port.topology.moves

    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        for receiver, link in links.items():
            if self._bandwidth.item(link) == math.inf:
                self._port.load.count_frame(packet.sender, len(packet.payload))
                self._cross(packet, receiver, link)
                continue
            self.held += 1
            queue = self._queues[packet.sender].setdefault(receiver, deque())
            queue.append(packet)
            if len(queue) == 1:
                self._begin(queue, receiver, link)

    def crash(self, node: int) -> None:
        for receiver, queue in self._queues.pop(node, {}).items():
            while queue:
                self.held -= 1
                self._port.drop(queue.popleft(), receiver, "crash")

    def _begin(self, queue: deque[Packet], receiver: int, link: int) -> None:
        size = len(queue[0].payload)
        self._port.load.count_frame(queue[0].sender, size)
        duration_ns = to_ns(8 * (size + self._header_bytes) / self._bandwidth.item(link))
        self._port.clock.call(duration_ns, DELIVERY, self._end, queue, receiver, link)

    def _end(self, queue: deque[Packet], receiver: int, link: int) -> None:
        if not queue:  # the sender crashed
            return
        self.held -= 1
        self._cross(packet := queue.popleft(), receiver, link)
        if queue:
            self._begin(queue, receiver, link)
        else:
            del self._queues[packet.sender][receiver]

    def _cross(self, packet: Packet, receiver: int, link: int) -> None:
        port = self._port
        nth = port.use("link", packet.tag, link)
        if self._moves and receiver not in port.topology.outward[packet.sender]:
            port.drop(packet, receiver, "out-of-range")
        elif port.links.lossy and port.links.loses(link, packet.tag, nth):
            port.drop(packet, receiver, "loss")
        else:
            port.land(packet, receiver, link, nth)
