"""Acknowledgments and retransmission."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from aggsim.protocols.plan import Plan
from aggsim.simulator.node import Node
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import Packet
from aggsim.simulator.wire.tags import BACK, UP, Prefixes, Tag

_ACK = "!"


@lru_cache(maxsize=256)
def ack_tag(tag: Tag) -> str:
    return f"{_ACK}{tag}"


READOUT = Prefixes([UP, BACK, ack_tag(UP), ack_tag(BACK)])


@dataclass(slots=True)
class _Answers:
    by: set[Label] = field(default_factory=set)
    # The tasks that are waiting for them.
    tasks: int = 0


class Courier:
    """Acknowledges every copy that arrives, of the readout or of everything, and repeats sends.

    It answers from a listener, so it goes on answering while the node computes and after the node
    has finished. Otherwise a neighbor whose acknowledgment was lost would repeat itself in vain.
    """

    def __init__(self, node: Node[Plan], everything: bool) -> None:
        self._node = node
        # By the acknowledgments' tag, for as long as a task is waiting for one.
        self._acknowledged: dict[Tag, _Answers] = {}
        node._overhear(self._hear, None if everything else READOUT)

    async def insist(
        self, receivers: Iterable[Any], tag: Tag, body: Any, retries: int, to_the_end: bool = False
    ) -> bool:
        """Repeat what was just sent to whoever has not acknowledged it. Returns whether all have.

        Only `to_the_end` does it wait to learn that of the last attempt.
        """
        node, answers = self._node, self._acknowledged.setdefault(ack_tag(tag), _Answers())
        answers.tasks += 1
        try:
            for waited in range(retries + to_the_end):
                await node.sleep(node.plan.relaying.retry_s)
                receivers = [*filterfalse(answers.by.__contains__, receivers)]
                if not receivers:
                    return True
                for to in receivers if waited < retries else ():
                    node.send(to, tag, body)
                    node.count("retries")
            return False
        finally:
            answers.tasks -= 1
            if not answers.tasks:
                del self._acknowledged[ack_tag(tag)]

    def _hear(self, packet: Packet) -> None:
        node, tag = self._node, packet.tag
        sender = node._meet(packet)
        if type(tag) is not str or tag[:1] != _ACK:
            node.send(sender, ack_tag(tag), None)
            node.count("acks")
        elif tag in self._acknowledged:
            self._acknowledged[tag].by.add(sender)
