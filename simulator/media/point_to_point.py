"""Independent links, each with a queue of its own."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.clock import DELIVERY
from aggsim.simulator.media.medium import Medium, MediumSettings, Port
from aggsim.simulator.wire.encoding import Packet


class PointToPointSettings(MediumSettings):
    """The keys of independent links."""

    medium: Literal["point-to-point"] = "point-to-point"

    def open(self, port: Port) -> Medium:
        return PointToPoint(port, self.header_bytes)


@dataclass(slots=True, eq=False)
class _Queue:
    """The queued packets of one link, or of several of a sender's links that have the same ones."""

    links: dict[int, int]
    bandwidth: float
    packets: deque[Packet]
    # Once this queue has been split, the queue of each link.
    parts: Sequence["_Queue"] = ()


@lru_cache(maxsize=256)
def _duration_ns(size: int, bandwidth: float) -> int:
    return to_ns(8 * size / bandwidth)


class PointToPoint(Medium):
    """Independent links. For speed, a broadcast's links share a queue until they differ."""

    def __init__(self, port: Port, header_bytes: int) -> None:
        self._port, self._model = port, port.links
        self._header_bytes = header_bytes
        self._bandwidth, self._one_bandwidth = port.links.bandwidth, port.links.one_bandwidth
        # A sender has one joint queue, or else a queue for each receiver with packets waiting.
        self._joint: dict[int, _Queue] = {}
        self._queues: defaultdict[int, dict[int, _Queue]] = defaultdict(dict)
        self._moves, self._jitters = port.topology.moves, port.links.jitters

    def transmit(self, packet: Packet, links: dict[int, int]) -> None:
        sender, bandwidth = packet.sender, self._one_bandwidth
        if bandwidth == math.inf:
            self._port.load.count_frame(sender, len(packet.payload), len(links))
            self._cross(packet, links)
            return
        self.held += len(links)
        if joint := self._joint.get(sender):
            if joint.links is links:
                joint.packets.append(packet)
                if len(joint.packets) == 1:
                    self._begin(joint)
                return
            self._split(sender)
        if bandwidth and len(links) > 1 and not self._queues[sender]:
            joint = self._joint[sender] = _Queue(links, bandwidth, deque([packet]))
            self._begin(joint)
            return
        for receiver, link in links.items():
            self._enqueue(packet, receiver, link)

    def crash(self, node: int) -> None:
        if node in self._joint:
            self._split(node)
        for receiver, queue in self._queues.pop(node, {}).items():
            while queue.packets:
                self.held -= 1
                self._port.drop(queue.packets.popleft(), receiver, "crash")

    def _enqueue(self, packet: Packet, receiver: int, link: int) -> None:
        queues, bandwidth = self._queues[packet.sender], self._bandwidth.item(link)
        if bandwidth == math.inf:
            self.held -= 1
            self._port.load.count_frame(packet.sender, len(packet.payload))
            self._cross(packet, {receiver: link})
        elif receiver in queues:
            queues[receiver].packets.append(packet)
        else:
            queues[receiver] = _Queue({receiver: link}, bandwidth, deque([packet]))
            self._begin(queues[receiver])

    def _split(self, sender: int) -> None:
        """Split a sender's joint queue into one queue for each link."""
        joint = self._joint.pop(sender)
        if not joint.packets:
            return
        self._queues[sender] = {
            receiver: _Queue({receiver: link}, joint.bandwidth, joint.packets.copy())
            for receiver, link in joint.links.items()
        }
        joint.parts = [*self._queues[sender].values()]

    def _begin(self, queue: _Queue) -> None:
        packet = queue.packets[0]
        size = len(packet.payload)
        self._port.load.count_frame(packet.sender, size, len(queue.links))
        duration_ns = _duration_ns(size + self._header_bytes, queue.bandwidth)
        self._port.clock.call(duration_ns, DELIVERY, self._end, queue)

    def _end(self, queue: _Queue) -> None:
        packets, links = queue.packets, queue.links
        if not packets:  # the sender crashed
            return
        sender = packets[0].sender
        # Without jitter, one packet may arrive just as the next one ends. That goes link by link.
        if len(packets) > 1 and not self._jitters and self._joint.get(sender) is queue:
            self._split(sender)
        if queue.parts:
            for part in queue.parts:
                self._end(part)
            return
        self.held -= len(links)
        self._cross(packets.popleft(), links)
        if packets:
            self._begin(queue)
        elif len(links) == 1:
            del self._queues[sender][next(iter(links))]

    def _cross(self, packet: Packet, links: dict[int, int]) -> None:
        port, model, tag = self._port, self._model, packet.tag
        may_differ = port.cut and len(links) > 1
        if may_differ or (nth := port.uses.note_links(tag, packet.sender, links)) is None:
            for receiver, link in links.items():
                self._cross(packet, {receiver: link})
            return
        if self._moves or model.lossy:
            for receiver, link in links.items():
                if self._moves and receiver not in port.topology.outward[packet.sender]:
                    cause = "out-of-range"
                elif model.lossy and model.loses(link, tag, nth):
                    cause = "loss"
                else:
                    continue
                port.drop(packet, receiver, cause)
                links = links.copy()
                del links[receiver]
        if links:
            port.land(packet, links, nth)
