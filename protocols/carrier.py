"""What aggsim does for a node under any protocol: the readout's retries and detours, and sleep."""

from collections.abc import Callable, Iterable
from typing import Any

from aggsim.protocols.plan import Plan
from aggsim.simulator.host import Routine
from aggsim.simulator.node import Acknowledger, Message, Node, pause
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import BACK, UP, Prefixes, Tag, ack_tag, tick_of

READOUT = Prefixes([UP, BACK, ack_tag(UP), ack_tag(BACK)])


class Courier:
    """Acknowledges incoming messages, and repeats outgoing ones until they are acknowledged."""

    def __init__(self, node: Node[Plan], everything: bool, private: bool) -> None:
        self._node = node
        self._acks = Acknowledger(node, None if everything else READOUT, private)

    async def insist(
        self,
        receivers: Iterable[Label],
        tag: Tag,
        body: Any,
        retries: int,
        to_the_end: bool = False,
    ) -> bool:
        """Repeat a message just sent, up to `retries` times, to whoever has not acknowledged it.

        Returns whether all are known to have. Only with `to_the_end` does it wait for the
        acknowledgments of the last attempt.
        """
        node = self._node
        self._acks.expect(tag)
        try:
            for waited in range(retries + 1 if to_the_end else retries):
                await pause(node, node.plan.relaying.retry_s)
                if not (receivers := self._acks.silent(tag, receivers)):
                    return True
                if waited < retries:
                    for to in receivers:
                        node.send(to, tag, body)
                        node.count("retries")
            return False
        finally:
            self._acks.forget(tag)


class Carrier:
    """Sends a node's readout messages, with retries and detours, and puts its radio to sleep."""

    def __init__(self, node: Node[Plan], is_built_in: bool) -> None:
        self._node, self._rules = node, node.plan.relaying
        self._courier = None
        if self._rules.retries is not None:
            # A user's protocol may listen for the acknowledgments.
            self._courier = Courier(node, self._rules.acknowledges_all, private=is_built_in)
        # In this tick, from whom each tag first came, where messages can take detours.
        self.came_from: dict[str, Label] = {}
        # How many tasks need the radio, and whether to switch it off once they are done.
        self._chores, self._wants_sleep = 0, False
        if self._rules.detours is not None:
            node.listen(self._hear, Prefixes([UP, BACK]))

    def up(self, tag: str, body: Any) -> None:
        """Send a message one hop toward the sink."""
        if (to := self._node.plan.next_hop) is None:
            return
        self._node.send(to, tag, body)
        if (courier := self._courier) is not None and self._rules.detours:
            self.chore(lambda: self._retry_with_detours(courier, to, tag, body))
        else:
            self.insist([to], tag, body, self._rules.retries)

    def back(self, to: Label, tag: str, body: Any) -> None:
        """Send a message one hop away from the sink, along any detour that the reading took."""
        to = self.came_from.get(UP + tag[1:], to)
        self._node.send(to, tag, body)
        self.insist([to], tag, body, self._rules.retries)

    def insist(self, receivers: Iterable[Label], tag: Tag, body: Any, retries: int | None) -> None:
        if (courier := self._courier) is not None and retries is not None:
            self.chore(lambda: courier.insist(receivers, tag, body, retries))

    def chore(self, task: Callable[[], Routine]) -> None:
        """Spawn a task, and keep the radio on until it is done."""
        self._chores += 1
        self._node.spawn(self._run_chore(task))

    def wake(self) -> None:
        """Start an inference or tick. If the node sleeps between them, switch its radio on."""
        self.came_from.clear()
        self._wants_sleep = False
        if self._rules.rest_s is not None:
            self._node.radio_on()
            self._node.spawn(self._radio_off_after(self._rules.rest_s))

    def rest(self) -> None:
        """End the node's own part. If it is to sleep, switch the radio off once no chore is left.

        With detours it stays awake, as a neighbor may yet need it as a relay.
        """
        self._wants_sleep = self._rules.rest_s is not None and self._rules.detours is None
        if self._wants_sleep and not self._chores:
            self._node.radio_off()

    async def _radio_off_after(self, after_s: float) -> None:
        """In a stream, switch the radio off after a time, whatever is still to do."""
        node, ticks = self._node, self._node.plan.ticks
        # A lone inference ends with its last message, and this timer must not keep it going.
        if ticks and after_s < ticks.period_s:
            await node.sleep(after_s)
            node.radio_off()

    async def _run_chore(self, task: Callable[[], Routine]) -> None:
        await task()
        self._chores -= 1
        if self._wants_sleep:
            self.rest()

    async def _retry_with_detours(
        self, courier: Courier, first: Label, tag: str, body: Any
    ) -> None:
        """Retry the next hop, and then each detour in turn, until one acknowledges."""
        retries = self._rules.retries or 0
        if await courier.insist([first], tag, body, retries, to_the_end=True):
            return
        for to in self._rules.detours or ():
            self._node.send(to, tag, body)
            self._node.count("detours")
            if await courier.insist([to], tag, body, retries, to_the_end=True):
                return

    def _hear(self, message: Message) -> None:
        """Note who sent a readout message, and relay it unchanged if it is here on a detour."""
        plan, tag = self._node.plan, str(message.tag)
        if tag in self.came_from or tick_of(tag) != plan.tick:
            return
        self.came_from[tag] = message.sender
        if tag in plan.origins or tag in plan.returns or tag in (plan.readout_tag, plan.return_tag):
            return
        self._node.spawn(self._node.recv(tag, 0))
        if tag.startswith(UP):
            self.up(tag, message.body)
        elif UP + tag[1:] in self.came_from:
            self.back(message.sender, tag, message.body)
