"""The node handle where neighbors change, and where a late message is still of use."""

from collections.abc import Collection, Iterable, MutableMapping
from typing import Any

from aggsim.simulator.base.errors import ProtocolError
from aggsim.simulator.gathered import Gathered
from aggsim.simulator.host import Host
from aggsim.simulator.node import Node, P
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import Packet
from aggsim.simulator.wire.tags import Tag


class Roaming(Node[P]):
    """Its neighbors are those whose messages it has read, in this tick or the one before.

    It cannot know when it has heard them all, so a gather runs to its timeout.
    """

    def __init__(self, host: Host, plan: P, reserved: Collection[Tag] = ()) -> None:
        super().__init__(host, plan, reserved)
        self._met: set[Label] = set()
        self._met_before: set[Label] = set()

    def _begin_tick(self) -> None:
        super()._begin_tick()
        self._met, self._met_before = set(), self._met
        self._links.clear()  # or it would come to hold every node that it ever met

    @property
    def in_neighbors(self) -> tuple[Label, ...]:
        index = self._bus.network.topology.index
        return tuple(sorted(self._met | self._met_before, key=index.__getitem__))

    @property
    def out_neighbors(self) -> tuple[Label, ...]:
        return self.in_neighbors

    async def gather(self, tag: Tag, timeout: float | None = None) -> MutableMapping[Label, Any]:
        if timeout is None:
            raise ProtocolError(
                "gather needs a timeout, as a node that moves cannot know when it has heard all"
            )
        heard = await super().gather(tag, timeout)
        self._met.update(_senders(heard))
        return heard

    def _take(
        self, tag: Tag, senders: list[int], labels: tuple[Label, ...]
    ) -> MutableMapping[Label, Any]:
        self._met.update(labels)
        return super()._take(tag, senders, labels)

    def _meet(self, packet: Packet) -> Label:
        self._met.add(sender := super()._meet(packet))
        return sender

    def _link_to(self, to: Label) -> dict[int, int]:
        """Whether the other is in range shows only when the message leaves."""
        topology: Any = self._bus.network.topology
        if to not in topology.index or to == self.id:
            raise ProtocolError(f"there is no other node {to!r} to send to")
        return {topology.index[to]: topology.link_numbers(self._host.index, topology.index[to])}


class UsingLate(Node[P]):
    """For a sender that it has not heard in a round, it takes what came too late a tick ago."""

    def __init__(self, host: Host, plan: P, reserved: Collection[Tag] = ()) -> None:
        super().__init__(host, plan, reserved)
        # By round, who was heard in time: in this tick, and in the one before.
        self._timely: dict[Tag, set[Label]] = {}
        self._timely_before: dict[Tag, set[Label]] = {}

    def _begin_tick(self) -> None:
        super()._begin_tick()
        self._timely, self._timely_before = {}, self._timely

    async def gather(self, tag: Tag, timeout: float | None = None) -> MutableMapping[Label, Any]:
        host, round = self._host, self._host.round
        heard = await super().gather(tag, timeout)
        if tag != round:
            return heard
        earlier, timely = round - len(self._bus.wirings), self._timely.setdefault(round, set())
        timely.update(_senders(heard))
        # A second copy of a message that came in time is nothing new.
        known = timely.union(self._timely_before.get(earlier, ()))
        late = [n for n in sorted(host.mailbox.senders(earlier)) if self._labels[n] not in known]
        if not late:
            return heard
        self.count("used_late", len(late))
        return {**heard, **self._take(earlier, late, tuple([self._labels[n] for n in late]))}


class _Both(UsingLate[P], Roaming[P]):
    pass


def node_kind(moves: bool, uses_late: bool) -> type[Node[Any]]:
    if uses_late:
        return _Both if moves else UsingLate
    return Roaming if moves else Node


def _senders(heard: MutableMapping[Label, Any]) -> Iterable[Label]:
    """Without making a dict of what came, if that can be avoided."""
    return heard.senders if type(heard) is Gathered and heard.arrived is None else heard
