"""The record behind a replay and a trace: a few inferences, message by message.

A node is its place in `Replay.labels`. Times are nanoseconds from the start of their scene.
"""

import gzip
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

from pydantic import Field, model_validator

from aggsim.scenarios.migration import FORMAT
from aggsim.scenarios.runs.results import Backdrop, Record
from aggsim.simulator.journal import Activity, Loss
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import Tag

REPLAY = "replay.json.gz"
# The fates of a message that was not dropped. Any other is the cause of its drop.
DELIVERED, LATE, IN_FLIGHT = "delivered", "late", "in flight"

# None stands for a number that is not finite.
Values = list[float | None]


class Sending(NamedTuple):
    """One call of `send` or `broadcast`."""

    sender: int
    tag: Tag
    bytes: int
    # The round that the sender was in.
    round: int
    sent_ns: int
    # When its first frame went on the air, on a radio.
    left_ns: int


class Message(NamedTuple):
    """A sending's way to one receiver."""

    sending: int
    receiver: int
    fate: str
    end_ns: int | None
    interferers: list[int]


class Frame(NamedTuple):
    """A frame on a radio. The MAC's acknowledgment has no tag."""

    sender: int
    tag: Tag | None
    start_ns: int
    end_ns: int
    # Under TSCH, by its place among the channels in use.
    channel: int | None
    heard: list[int]
    losses: list[Loss]


class Round(NamedTuple):
    """What a node sent in one round, and whose values its protocol returned."""

    node: int
    round: int
    sent: Values
    heard: list[int]
    missed: list[int]
    # The heard nodes whose value came from an earlier round, each with that round.
    stale: list[tuple[int, int]]


class Register(NamedTuple):
    """A node's register in one stage, by entry. An entry that never came has no time."""

    node: int
    stage: int
    times_ns: list[int | None]
    entries: list[Values]


class Output(NamedTuple):
    """A node's output. For classes, it has the one that it chose and the true one."""

    node: int
    time_ns: int
    values: Values
    choice: Label | None
    truth: Label | None


class Scene(Record):
    """One inference or tick. A message belongs to the one in which it was sent."""

    # Its row of inferences.csv. The ticks of a warm-up count up to 0.
    inference: int
    start_ns: int
    # From the start to the scene's last event.
    duration_ns: int
    # Where nodes move. One that is away has no position.
    positions: list[tuple[float, float] | None] | None
    edges: list[tuple[int, int]] | None
    activities: list[Activity]
    radio: list[Activity]
    sendings: list[Sending]
    messages: list[Message]
    frames: list[Frame]
    rounds: list[Round]
    registers: list[Register]
    outputs: list[Output]
    # The whole network's counts, unless the protocol raised.
    ledger: dict[str, Any] | None
    # Why an output did not come, or what the protocol raised.
    trouble: str | None

    def named_nodes(self) -> Iterator[int]:
        """Every node that the scene refers to, with repeats."""
        yield from chain(*self.edges or ())
        for activity in self.activities + self.radio:
            yield activity.node
        yield from (sending.sender for sending in self.sendings)
        for message in self.messages:
            yield from (message.receiver, *message.interferers)
        for frame in self.frames:
            yield from (frame.sender, *frame.heard)
            for loss in frame.losses:
                yield from (loss.node, *loss.interferers)
        for round in self.rounds:
            yield from (round.node, *round.heard, *round.missed)
        yield from (register.node for register in self.registers)
        yield from (output.node for output in self.outputs)


class Cells(Record):
    """TSCH's timetable: by node, its slots. They repeat every `length` slots, until slot `end`."""

    slot_ns: int
    length: int
    end: int
    sends: list[list[int]]
    listens: list[list[int]]


class Replay(Record):
    """What a run stores of some inferences. With no scenes, its notes say why."""

    format: int = FORMAT
    notes: list[str]
    scenes: list[Scene] = Field(default_factory=list)
    # The first `shown` nodes are shown in full. The others only send to them, or hear them.
    labels: list[Label] = Field(default_factory=list)
    shown: int = 0
    sinks: list[int] = Field(default_factory=list)
    # The nodes whose values make the sink's answer. Empty if every node has its own output.
    selected: list[int] = Field(default_factory=list)
    positions: list[tuple[float, float]] | None = None
    edges: list[tuple[int, int]] = Field(default_factory=list)
    is_stream: bool = False
    cells: Cells | None = None
    backdrop: Backdrop | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse a stored record that the page could not play."""
        nodes = [*self.sinks, *self.selected, *chain(*self.edges)]
        for scene in self.scenes:
            nodes += scene.named_nodes()
            if any(not 0 <= message.sending < len(scene.sendings) for message in scene.messages):
                raise ValueError(f"a message of inference {scene.inference} was never sent")
        count = len(self.labels)
        if not (0 <= self.shown <= count and all(0 <= node < count for node in nodes)):
            raise ValueError(f"it names a node that is not among its {count:,} labels")
        if self.positions is not None and len(self.positions) != count:
            raise ValueError(f"it has {len(self.positions):,} positions for {count:,} labels")
        self._json()  # which raises if a number is not finite
        return self

    def _json(self) -> str:
        return json.dumps(self, default=dict, separators=(",", ":"), allow_nan=False)

    def packed(self) -> bytes:
        """The record as gzipped JSON. The same record gives the same bytes."""
        return gzip.compress(self._json().encode(), compresslevel=3, mtime=0)
