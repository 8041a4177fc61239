"""A node's side of acknowledgments: it answers what comes, and learns who has answered it."""

from collections.abc import Iterable
from typing import Any

from aggsim.simulator.clock import NEVER
from aggsim.simulator.node import Node
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import Packet
from aggsim.simulator.wire.tags import ACK, Tag, TagFamily, ack_tag


class Acknowledger:
    """Acknowledges every copy that arrives under some tags, or under all.

    It answers from a listener, so it goes on answering while the node computes and after the node
    has finished. Otherwise a neighbor whose acknowledgment was lost would repeat itself in vain.

    If nobody else can be looking for them, those of a round are `private`, and need no packets.
    """

    def __init__(self, node: Node[Any], tags: TagFamily | None, private: bool) -> None:
        self._node, self._bus, self._index = node, node._bus, node._host.index
        self._expected, self._private = self._bus.receipts.expected, private
        # By the acknowledgments' tag, how many tasks are waiting for them.
        self._tasks: dict[Tag, int] = {}
        self._bus.boards.close(tags)
        node._host.listeners.append((tags, self._hear))

    def expect(self, tag: Tag) -> None:
        """Take note of who acknowledges a tag, until as many calls of `forget`."""
        tag = ack_tag(tag)
        self._tasks[tag] = self._tasks.get(tag, 0) + 1
        self._expected.setdefault((self._index, tag), {})

    def forget(self, tag: Tag) -> None:
        tag = ack_tag(tag)
        self._tasks[tag] -= 1
        if not self._tasks[tag]:
            del self._tasks[tag], self._expected[self._index, tag]

    def silent(self, tag: Tag, among: Iterable[Label]) -> list[Label]:
        """Those whose acknowledgment has not come."""
        known, now_ns = self._expected[self._index, ack_tag(tag)], self._bus.clock.now_ns
        index = self._bus.network.topology.index
        return [label for label in among if known.get(index[label], NEVER) > now_ns]

    def _hear(self, packet: Packet) -> None:
        bus, tag, sender = self._bus, packet.tag, packet.sender
        if type(tag) is int and self._private and bus.foresees_receipts:
            link = bus.topology.outward[self._index][sender]
            bus.receipts.send(self._index, sender, link, ack_tag(tag))
            bus.count("acks")
            return
        label = self._node._meet(packet)
        if type(tag) is not str or not tag.startswith(ACK):
            self._node.send(label, ack_tag(tag), None)
            bus.count("acks")
        elif (known := self._expected.get((self._index, tag))) is not None:
            known[sender] = 0
