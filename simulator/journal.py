"""Everything that happened in one inference, kept only when a trace is wanted."""

from dataclasses import dataclass, field
from typing import NamedTuple

from aggsim.simulator.wire.encoding import Packet


class Activity(NamedTuple):
    node: int
    name: str
    start_ns: int
    end_ns: int


class Fate(NamedTuple):
    """What became of one message. `cause` is None if it was delivered."""

    packet: Packet
    receiver: int
    time_ns: int
    cause: str | None


@dataclass
class Journal:
    activities: list[Activity] = field(default_factory=list)
    fates: list[Fate] = field(default_factory=list)
