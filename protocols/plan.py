"""What a node is told before an inference begins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import MappingProxyType
from typing import Annotated

from pydantic import AfterValidator, GetPydanticSchema, PlainSerializer

from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import in_tick

# A plan is exported as JSON, so these records' fields are stored format.
Range = Annotated[
    range,
    GetPydanticSchema(lambda _, schema_of: schema_of(tuple[int, int])),
    AfterValidator(lambda ends: range(*ends)),
    PlainSerializer(lambda numbers: [numbers.start, numbers.stop]),
]
ByTag = Annotated[
    Mapping[str, Label],
    AfterValidator(lambda own: MappingProxyType(own)),
    PlainSerializer(lambda view: {**view}),
]


@dataclass(frozen=True, slots=True)
class StagePlan:
    """A stage's rounds, and the time that a selected node then computes."""

    rounds: Range
    # How long the selected nodes compute after these rounds.
    compute_s: float


@dataclass(frozen=True, slots=True)
class Ticks:
    """What a stream adds to a plan."""

    period_s: float
    # Each round of a tick has its own held value. Only ports read this, from an export.
    holds_by_round: bool = True


@dataclass(frozen=True, slots=True)
class Branch:
    """A node's part of a merged readout. Values are in an order that keeps each branch together."""

    # The places of all the values that it passes on. Its own comes first, if it has one.
    places: Range
    has_own: bool
    # By tag, without the tick, the places in each message that it may take in.
    below: Mapping[str, Range]
    children: frozenset[str]
    # Whether values are added up, and not packed side by side.
    adds: bool
    # On a sink, the node at each place.
    labels: Sequence[Label] = ()


@dataclass(frozen=True, slots=True)
class Relaying:
    """How a node takes part in the readout. Deadlines count from a tick's start."""

    # How often a hop is repeated, and how soon; None if it is not acknowledged.
    retries: int | None = None
    retry_s: float = 0.0
    acknowledges_all: bool = False
    # The neighbors to try if the next hop fails; None without `reroute`.
    detours: tuple[Label, ...] | None = None
    branch: Branch | None = None
    # Time added to the node's deadline.
    slack_s: float = 0.0
    # The deadline that the medium's timetable sets instead, if it does.
    due_s: float | None = None
    # When the node switches its radio off at the latest; None without `sleep`.
    rest_s: float | None = None

    @property
    def hop_s(self) -> float:
        """How long all the attempts at one hop take."""
        return 0.0 if self.retries is None else (self.retries + 1) * self.retry_s


_NOTHING: Mapping[str, Label] = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Plan:
    """What a protocol knows of an inference. In a stream, that is always the present tick."""

    stages: tuple[StagePlan, ...]
    # The longest route from a selected node to the sink.
    readout_hops: int
    # This node's own distance to the sink and first step there; None if it has no route.
    distance: int | None
    next_hop: Label | None
    # The tag under which its own features travel; None if it has none to send.
    readout_tag: str | None
    # By tag, the other nodes whose features pass through this node or end here.
    origins: ByTag
    # Where outputs travel back from the sink: the tag of its own, and by tag the next hop of
    # those that it passes on.
    return_tag: str | None = None
    returns: ByTag = field(default_factory=lambda: _NOTHING)
    relaying: Relaying = Relaying()
    ticks: Ticks | None = None
    tick: int = 0

    @property
    def is_sink(self) -> bool:
        return self.distance == 0

    @property
    def rounds(self) -> int:
        """The number of rounds in one inference, or tick."""
        return self.stages[-1].rounds.stop - self.stages[0].rounds.start

    @property
    def start(self) -> float:
        """When the present tick began."""
        return self.tick * self.ticks.period_s if self.ticks else 0.0

    def begins_stage(self, round: int) -> bool:
        """Whether a round is the first of a stage. A stream of one round a tick is one stage."""
        if self.ticks and self.rounds == 1:
            return round == 0
        return any(stage.rounds.start == round for stage in self.stages)

    def slot(self, round: int) -> int:
        """Under the fill rule `hold`, which of a neighbor's held values a round uses and replaces.

        In a stream, each round of a tick has its own. Otherwise there is one, number 0.
        """
        return round % self.rounds if self.ticks else 0

    def holds_zero(self, round: int) -> bool:
        """Whether nothing is held yet in this round's `slot`, so that a missing value is zero."""
        if self.ticks:
            return round < self.rounds
        return self.begins_stage(round)

    def deadline(self, round: int, period: float) -> float:
        """When a round ends on a fixed grid of `period` seconds a round, from its tick's start.

        The grid is the same for all nodes. If each timed a round from its own start, early nodes
        would give up on neighbors that are merely waiting, and misses would cascade.
        """
        start = computed = 0.0
        if self.ticks and self.rounds:
            tick, round = divmod(round, self.rounds)
            start = tick * self.ticks.period_s
        for stage in self.stages:
            if stage.compute_s and stage.rounds.stop - self.stages[0].rounds.start <= round:
                computed += stage.compute_s
        return start + _rounded_to_ns((round + 1) * period + computed)

    def readout_deadline(self, period: float, hop_period: float | None = None) -> float:
        """When the readout ends on that grid, allowing `hop_period` (or `period`) for each hop."""
        computed = sum(stage.compute_s for stage in self.stages)
        hops = self.readout_hops * (hop_period or period)
        return self.start + _rounded_to_ns(self.rounds * period + computed + hops)


def readout_start(plan: Plan, period: float) -> float:
    """When the last stage ends on the grid of `Plan.deadline`."""
    computed = sum(stage.compute_s for stage in plan.stages)
    return plan.start + _rounded_to_ns(plan.rounds * period + computed)


@lru_cache(maxsize=1024)  # rounding to decimals is slow, and all nodes ask for the same
def _rounded_to_ns(time_s: float) -> float:
    """A time rounded to nanoseconds, so that it is one instant whenever a node begins to wait."""
    return round(time_s, 9)


class Calendar:
    """Updates a node's `plan` for each tick. It does so in place, as a protocol may keep it."""

    __slots__ = ("_first", "_origins", "_returns", "_stages", "plan")

    def __init__(self, first: Plan) -> None:
        self._first = first
        self._stages = tuple((stage.rounds, stage.compute_s) for stage in first.stages)
        self._origins: dict[str, Label] = {}
        self._returns: dict[str, Label] = {}
        views = MappingProxyType(self._origins), MappingProxyType(self._returns)
        self.plan = replace(first, origins=views[0], returns=views[1])

    def turn_to(self, tick: int) -> None:
        first, plan, change = self._first, self.plan, object.__setattr__
        change(plan, "tick", tick)
        change(plan, "stages", _stages_of_tick(self._stages, tick))
        if first.readout_tag:
            change(plan, "readout_tag", in_tick(first.readout_tag, tick))
        if first.return_tag:
            change(plan, "return_tag", in_tick(first.return_tag, tick))
        for now, once in (self._origins, first.origins), (self._returns, first.returns):
            if once:
                now.clear()
                now.update({in_tick(tag, tick): node for tag, node in once.items()})


@lru_cache(maxsize=1)  # all nodes ask for the same
def _stages_of_tick(stages: tuple[tuple[range, float], ...], tick: int) -> tuple[StagePlan, ...]:
    """The stages of a tick, from each stage's rounds and compute time in tick 0."""
    by = tick * (stages[-1][0].stop - stages[0][0].start)
    return tuple(StagePlan(range(r.start + by, r.stop + by), time_s) for r, time_s in stages)
