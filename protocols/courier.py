"""Retransmission, until a message is acknowledged."""

from collections.abc import Iterable
from typing import Any

from aggsim.protocols.plan import Plan
from aggsim.simulator.acknowledging import Acknowledger
from aggsim.simulator.node import Node, pause
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.tags import BACK, UP, Prefixes, Tag, ack_tag

READOUT = Prefixes([UP, BACK, ack_tag(UP), ack_tag(BACK)])


class Courier:
    """Has its node acknowledge the readout's messages, or everything, and repeats its sends."""

    def __init__(self, node: Node[Plan], everything: bool, private: bool) -> None:
        self._node, self._acks = node, Acknowledger(node, None if everything else READOUT, private)

    async def insist(
        self,
        receivers: Iterable[Label],
        tag: Tag,
        body: Any,
        retries: int,
        to_the_end: bool = False,
    ) -> bool:
        """Repeat what was just sent to whoever has not acknowledged it. Returns whether all have.

        Only `to_the_end` does it wait to learn that of the last attempt.
        """
        node = self._node
        self._acks.expect(tag)
        try:
            for waited in range(retries + to_the_end):
                await pause(node, node.plan.relaying.retry_s)
                if not (receivers := self._acks.silent(tag, receivers)):
                    return True
                for to in receivers if waited < retries else ():
                    node.send(to, tag, body)
                    node.count("retries")
            return False
        finally:
            self._acks.forget(tag)
