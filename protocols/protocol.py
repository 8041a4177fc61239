"""The interface that every protocol implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Literal

from pydantic import Field

from aggsim.protocols.carrier import Carrier
from aggsim.protocols.plan import Plan, readout_start
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import PositiveDuration, Settings
from aggsim.simulator.node import Node
from aggsim.simulator.topology import Label


class Protocol(ABC):
    """How neighbors carry out one exchange, and how features reach the sink.

    Each node has its own instance for each inference or stream, and can reach only `self.node`.
    Annotated class attributes are parameters, which a scenario sets and validates. The
    properties below are declarations; a subclass overrides them with plain class attributes.
    """

    node: Node[Plan]
    # Sends the readout's messages, with their retries and detours.
    _readout_carrier: Carrier

    @property
    def approximate(self) -> bool:
        """Whether its results differ from the central model's even on a perfect network."""
        return False

    @property
    def tolerates_loss(self) -> bool:
        """Whether it is meant to finish when messages are lost."""
        return True

    @property
    def fill(self) -> str | None:
        """The fill rule that it depends on, if it depends on one."""
        return None

    @property
    def acknowledges(self) -> Literal["nothing", "readout", "everything"]:
        """Which messages it acknowledges. The links that carry them must be two-way."""
        return "nothing"

    @cached_property
    def round_duration(self) -> float | None:
        """The seconds that a round waits for a neighbor: by default `timeout`, if there is one."""
        timeout = getattr(self, "timeout", None)
        return timeout if isinstance(timeout, int | float) else None

    @cached_property
    def messages_per_round(self) -> int | None:
        """The most messages that a node sends in a round, each the value's size. None: unknown."""
        return None

    def start(self) -> None:  # noqa: B027
        """Called when the node boots: the place to set up state, listen and spawn."""

    @abstractmethod
    async def exchange(self, round: int, value: Floats) -> Mapping[Label, Floats]:
        """Offer `value` to the out-neighbors, and return the in-neighbors' values by sender.

        The agent weights them, and its fill rule stands in for any that are missing.
        """

    async def readout(self, features: Floats | None) -> Mapping[Label, Floats]:
        """Pass features toward the sink, and there return the others' features by origin.

        It runs on every node after the last stage. `features` is None on a node that has none.
        """
        node, plan = self.node, self.node.plan
        if features is not None and plan.readout_tag is not None and not plan.is_sink:
            self.forward(plan.readout_tag, features)
        deadline = gives_up_at(self)
        heard: dict[Label, Floats] = {}
        while len(heard) < len(plan.origins):
            message = await node.recv(plan.origins, deadline - node.now)
            if message is None:
                break
            origin = plan.origins[str(message.tag)]
            if origin not in heard:
                heard[origin] = message.body
                if not plan.is_sink:
                    self.forward(str(message.tag), message.body)
        return heard

    def forward(self, tag: str, features: Floats) -> None:
        """Carry one origin's features one hop toward the sink."""
        self._readout_carrier.up(tag, features)

    def readout_deadline(self) -> float:
        """When the readout gives up. By default, a hop may take as long as a round could."""
        node, plan = self.node, self.node.plan
        period = node.patience if plan.rounds else self.round_duration
        if period is None or period == math.inf:
            return math.inf
        # A protocol that sleeps or polls takes longer over a round than any one of its timeouts.
        computed = sum(stage.compute_s for stage in plan.stages)
        pace = (node.now - plan.start - computed) / plan.rounds if plan.rounds else 0
        return plan.readout_deadline(max(period, pace))

    async def return_outputs(self, outputs: Mapping[str, Floats]) -> Floats | None:
        """Carry the sink's `outputs` back to their nodes, and return this node's own.

        It runs on every node after the readout, if a sink has computed the outputs of all nodes.
        `outputs` is by tag, and empty except on the sink. The result is None on the sink.
        """
        node, plan = self.node, self.node.plan
        for tag, output in outputs.items():
            self.forward_output(plan.returns[tag], tag, output)
        if plan.is_sink:
            return None
        if plan.returns:  # on the side, as its own output need not wait for the others'
            self._readout_carrier.chore(lambda: _pass_outputs_on(self, dict(plan.returns)))
        message = await node.recv(plan.return_tag)
        return None if message is None else message.body

    def forward_output(self, to: Label, tag: str, output: Floats) -> None:
        """Carry one node's output one hop away from the sink."""
        self._readout_carrier.back(to, tag, output)


def boot(protocol: Protocol, node: Node[Plan]) -> Carrier:
    is_built_in = type(protocol).__module__.startswith("aggsim.")
    protocol._readout_carrier = Carrier(node, is_built_in)
    protocol.node = node
    protocol.start()
    return protocol._readout_carrier


def overrides(protocol: Protocol, *methods: str) -> bool:
    """Whether a protocol has its own version of any of these methods."""
    return any(getattr(type(protocol), name) is not getattr(Protocol, name) for name in methods)


def gives_up_at(protocol: Protocol) -> float:
    """The time at which this node stops waiting in the readout."""
    node = protocol.node
    return readout_due(node.plan, protocol.readout_deadline(), node.patience, node.now)


def readout_due(plan: Plan, end: float, patience: float | None, now: float) -> float:
    """A node's readout deadline: the protocol's `end`, with room for retries and queues.

    `now` is when the node begins its readout, and `patience` is `Node.patience`. In a merged
    readout, the deadline is one hop's time earlier for each hop from the sink.
    """
    rules, hops = plan.relaying, plan.readout_hops
    if end == math.inf or not hops:
        return end
    if rules.due_s is not None:
        return plan.start + rules.due_s
    period = patience if plan.rounds else 0.0
    on_grid = period is not None and period < math.inf
    begin = min(end, readout_start(plan, period or 0.0) if on_grid else now)
    end = max(end, begin + hops * rules.hop_s - 1e-10)  # less, so that rounding never decides
    if rules.branch is not None:
        end -= (plan.distance or 0) * (end - begin) / hops
    return end + rules.slack_s


def last_deadline(plan: Plan, protocol: Protocol) -> float:
    """The seconds after which a node gives up on a lone inference; 0 if its protocol never does."""
    rules, round_s = plan.relaying, protocol.round_duration
    if round_s is None:
        return 0.0
    hop_s = max(round_s, rules.hop_s)
    rounds_s = readout_start(plan, hop_s if rules.acknowledges_all else round_s)
    if rules.due_s is not None:
        return max(rounds_s, rules.due_s)
    return rounds_s + plan.readout_hops * hop_s + rules.slack_s


async def _pass_outputs_on(protocol: Protocol, hops: dict[str, Label]) -> None:
    node, plan = protocol.node, protocol.node.plan
    end = plan.start + plan.ticks.period_s if plan.ticks else math.inf
    waiting = MappingProxyType(hops)
    while hops and (message := await node.recv(waiting, end - node.now)):
        protocol.forward_output(hops.pop(str(message.tag)), str(message.tag), message.body)


Retries = Annotated[int, Field(ge=0, le=1000)]


class Options(Settings):
    """The keys of `[protocol]` that shape the readout, lateness and sleep, under any protocol."""

    # A relay waits for its children, and sends one message.
    merge: bool = False
    # Acknowledge each hop of the readout, and repeat it so often, every `retry_after`.
    readout_retries: Retries | None = None
    retry_after: PositiveDuration | None = None
    # Try other neighbors when a hop is never acknowledged.
    reroute: bool = False
    # Lengthen the readout's timers by what its messages may have to wait in queues.
    queues: bool = False
    # In a stream, a message that misses its round may stand in for its sender's next one.
    use_late: bool = False
    # Switch the radio off once the node's part in an inference is done.
    sleep: bool = False
