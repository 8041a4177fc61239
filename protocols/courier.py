"""Acknowledgments and retransmission."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from aggsim.protocols.plan import Plan
from aggsim.simulator.node import Message, Node
from aggsim.simulator.wire.tags import BACK, UP, Prefixes, Tag

_ACK = "!"


def ack_tag(tag: Tag) -> str:
    return f"{_ACK}{tag}"


READOUT = Prefixes([UP, BACK, ack_tag(UP), ack_tag(BACK)])


class Courier:
    """Acknowledges every copy that arrives, of the readout or of everything, and repeats sends.

    It answers from a listener, so it goes on answering while the node computes and after the node
    has finished. Otherwise a neighbor whose acknowledgment was lost would repeat itself in vain.
    """

    def __init__(self, node: Node[Plan], everything: bool) -> None:
        self._node = node
        # Who has sent an acknowledgment, by its tag, for as long as a task is waiting for one.
        self._acknowledged: WeakValueDictionary[Tag, set[object]] = WeakValueDictionary()
        node.listen(self._hear, None if everything else READOUT)

    async def insist(
        self, receivers: Iterable[Any], tag: Tag, body: Any, retries: int, to_the_end: bool = False
    ) -> bool:
        """Repeat what was just sent to whoever has not acknowledged it. Returns whether all have.

        Only `to_the_end` does it wait to learn that of the last attempt.
        """
        done = self._acknowledged.setdefault(ack_tag(tag), set())
        for waited in range(retries + to_the_end):
            await self._node.sleep(self._node.plan.relaying.retry_s)
            receivers = [to for to in receivers if to not in done]
            if not receivers:
                return True
            for to in receivers if waited < retries else ():
                self._node.send(to, tag, body)
                self._node.count("retries")
        return False

    def _hear(self, message: Message) -> None:
        if str(message.tag).startswith(_ACK):
            self._acknowledged.get(message.tag, set()).add(message.sender)
        else:
            self._node.send(message.sender, ack_tag(message.tag), None)
            self._node.count("acks")
