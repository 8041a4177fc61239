"""Crashes, cut links and slow nodes: their settings, and the faults drawn for one inference."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Duration, PositiveDuration, Probability, Settings, to_ns
from aggsim.simulator.clock import NEVER
from aggsim.simulator.draws import Draws
from aggsim.simulator.topology import Label, Topology

Factor = Annotated[float, Field(ge=1, le=1e6)]


class Crash(Settings):
    """A planned crash of one node."""

    node: Label
    at: Duration = 0.0
    restart: Duration | None = None

    @model_validator(mode="after")
    def _restart_later(self) -> Self:
        if self.restart is not None and self.restart <= self.at:
            raise ValueError("restart is a time, and must come after at")
        return self


class Cut(Settings):
    """A planned cut of both directions between two nodes."""

    link: Annotated[list[Label], Field(min_length=2, max_length=2)]
    at: Duration = 0.0
    repair: Duration | None = None

    @model_validator(mode="after")
    def _repair_later(self) -> Self:
        if self.repair is not None and self.repair <= self.at:
            raise ValueError("repair is a time, and must come after at")
        return self


class Slow(Settings):
    """A node that computes more slowly."""

    node: Label
    factor: Factor


class FaultSettings(Settings):
    """The `[network.faults]` table."""

    crashes: list[Crash] = Field(default_factory=list)
    cuts: list[Cut] = Field(default_factory=list)
    slow: list[Slow] = Field(default_factory=list)
    # Random faults, drawn anew for each inference. One begins at a uniform time within `window`
    # and lasts for `downtime`, or for good.
    crash_probability: Probability = 0.0
    cut_probability: Probability = 0.0
    window: Duration = 0.0
    downtime: PositiveDuration | None = None
    slow_probability: Probability = 0.0
    slow_factor: Factor = 10.0

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        given, random = self.model_fields_set, {"crash_probability", "cut_probability"}
        if given & {"window", "downtime"} and not given & random:
            raise ValueError("window and downtime go with crash_probability or cut_probability")
        if "slow_factor" in given and "slow_probability" not in given:
            raise ValueError("slow_factor goes with slow_probability")
        return self

    @property
    def breaks_things(self) -> bool:
        return bool(self.crashes or self.cuts or self.crash_probability or self.cut_probability)

    @property
    def slows_things(self) -> bool:
        return bool(self.slow or self.slow_probability)


class Outage(NamedTuple):
    """A node or link is out from `start_ns` until `end_ns`."""

    place: int
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class Faults:
    """The outages and slow nodes of one inference."""

    crashes: list[Outage]
    cuts: list[Outage]
    slowdown: dict[int, float]


class FaultModel:
    """Draws faults from settings that it has checked against a topology.

    `roles` lets a setting name a node by its role, such as "sink".
    """

    def __init__(self, settings: FaultSettings, topology: Topology, roles: dict[str, int]) -> None:
        def find(label: Label, key: str) -> int:
            if label in roles and label not in topology.index:
                return roles[str(label)]
            return topology.find(label, f"network.faults.{key}")

        self._settings = settings
        self._crashes = [
            _outage(find(crash.node, "crashes"), crash.at, crash.restart)
            for crash in settings.crashes
        ]
        self.slowdown = {find(slow.node, "slow"): slow.factor for slow in settings.slow}
        self._cuts: list[Outage] = []
        for cut in settings.cuts:
            ends = np.array([find(label, "cuts") for label in cut.link])
            links = [link for link in topology.link_numbers(ends, ends[::-1]).tolist() if link >= 0]
            if not links or ends[0] == ends[1]:
                raise InputError(f"network.faults.cuts: the graph has no link {cut.link}")
            self._cuts += [_outage(link, cut.at, cut.repair) for link in links]

    def draw(self, draws: Draws, topology: Topology, planned: bool = True) -> Faults:
        """The faults of one inference: the random ones and, if `planned`, the planned ones."""
        settings, nodes = self._settings, np.arange(topology.nodes)
        crashes = list(self._crashes) if planned else []
        cuts = list(self._cuts) if planned else []
        slowdown: dict[int, float] = {}
        if settings.crash_probability:
            crashes += self._random(draws, "crash", nodes, nodes, settings.crash_probability)
        if settings.cut_probability:
            # The two directions of an edge share their draws.
            back = topology.reverse
            edges = np.where(back < 0, topology.links, np.minimum(topology.links, back))
            cuts += self._random(draws, "cut", topology.links, edges, settings.cut_probability)
        if settings.slow_probability:
            struck = np.flatnonzero(draws.block("slow", nodes) < settings.slow_probability)
            slowdown = dict.fromkeys(struck.tolist(), settings.slow_factor)
        return Faults(_merged(crashes), _merged(cuts), slowdown | self.slowdown)

    def _random(
        self, draws: Draws, purpose: str, places: Ints, keys: Ints, chance: float
    ) -> list[Outage]:
        struck = np.flatnonzero(draws.block(purpose, keys) < chance)
        starts = draws.block(f"{purpose} time", keys[struck]) * self._settings.window
        downtime = self._settings.downtime
        return [
            _outage(place, start, None if downtime is None else start + downtime)
            for place, start in zip(places[struck].tolist(), starts.tolist(), strict=True)
        ]


def _outage(place: int, start_s: float, end_s: float | None) -> Outage:
    return Outage(place, to_ns(start_s), NEVER if end_s is None else to_ns(end_s))


def _merged(outages: list[Outage]) -> list[Outage]:
    """Join outages of one place that touch, so that each begins while the place is up."""
    merged: list[Outage] = []
    for outage in sorted(outages):
        if merged and merged[-1].place == outage.place and outage.start_ns <= merged[-1].end_ns:
            merged[-1] = merged[-1]._replace(end_ns=max(merged[-1].end_ns, outage.end_ns))
        else:
            merged.append(outage)
    return merged
