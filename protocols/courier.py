"""Acknowledgments and retransmission, for the protocols that want them."""

from collections.abc import Iterable
from typing import Annotated, Any
from weakref import WeakValueDictionary

from pydantic import Field

from aggsim.protocols.plan import Plan
from aggsim.simulator.node import Message, Node
from aggsim.simulator.wire.tags import EveryTick, Tag

Retries = Annotated[int, Field(ge=0, le=1000)]

_ACK = "!"


def ack_tag(tag: Tag) -> str:
    return f"{_ACK}{tag}"


class Courier:
    """Acknowledges every copy that arrives under `tags` (by default, any), and repeats sends.

    It answers from a listener, so it goes on answering while the node computes and after the node
    has finished. Otherwise a neighbor whose acknowledgment was lost would repeat itself in vain.
    """

    def __init__(
        self, node: Node[Plan], timeout: float, retries: int, tags: list[str] | None = None
    ) -> None:
        self._node = node
        self._timeout = timeout
        self._retries = retries
        # Who has sent an acknowledgment, by its tag, for as long as a task is waiting for one.
        self._acknowledged: WeakValueDictionary[Tag, set[object]] = WeakValueDictionary()
        node.listen(self._hear, None if tags is None else EveryTick([*tags, *map(ack_tag, tags)]))

    def insist(self, receivers: Iterable[Any], tag: Tag, body: Any) -> None:
        """Repeat what was just sent, every `timeout`, to whoever has not acknowledged it."""
        acknowledged = self._acknowledged.setdefault(ack_tag(tag), set())
        self._node.spawn(self._repeat(list(receivers), tag, body, acknowledged))

    async def _repeat(self, receivers: list[Any], tag: Tag, body: Any, done: set[object]) -> None:
        for _ in range(self._retries):
            await self._node.sleep(self._timeout)
            receivers = [to for to in receivers if to not in done]
            if not receivers:
                return
            for to in receivers:
                self._node.send(to, tag, body)
                self._node.count("retries")

    def _hear(self, message: Message) -> None:
        if str(message.tag).startswith(_ACK):
            self._acknowledged.get(message.tag, set()).add(message.sender)
        else:
            self._node.send(message.sender, ack_tag(message.tag), None)
            self._node.count("acks")
