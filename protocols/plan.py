"""What a node is told before an inference begins."""

from collections.abc import Mapping
from dataclasses import dataclass

from aggsim.simulator.topology import Label


@dataclass(frozen=True, slots=True)
class StagePlan:
    rounds: range
    # How long the selected nodes compute after these rounds.
    compute_s: float


@dataclass(frozen=True, slots=True)
class Plan:
    stages: tuple[StagePlan, ...]
    # The longest route from a selected node to the sink.
    readout_hops: int
    # This node's own distance to the sink and first step there; None if it has no route.
    distance: int | None
    next_hop: Label | None
    # The tag under which its own features travel; None if it has none to send.
    readout_tag: str | None
    # By tag, the other nodes whose features pass through this node or end here.
    origins: Mapping[str, Label]

    @property
    def is_sink(self) -> bool:
        return self.distance == 0

    @property
    def rounds(self) -> int:
        return self.stages[-1].rounds.stop

    def begins_stage(self, round: int) -> bool:
        return any(stage.rounds.start == round for stage in self.stages)

    def deadline(self, round: int, period: float) -> float:
        """When a round ends on a fixed grid of `period` seconds a round.

        The grid is the same for all nodes. If each timed a round from its own start, early nodes
        would give up on neighbors that are merely waiting, and misses would cascade.
        """
        computed = sum(stage.compute_s for stage in self.stages if stage.rounds.stop <= round)
        return _on_the_clock((round + 1) * period + computed)

    def readout_deadline(self, period: float, hop_period: float | None = None) -> float:
        """When the readout ends on that grid, allowing `hop_period` (or `period`) for each hop."""
        computed = sum(stage.compute_s for stage in self.stages)
        hops = self.readout_hops * (hop_period or period)
        return _on_the_clock(self.rounds * period + computed + hops)


def _on_the_clock(time_s: float) -> float:
    """In whole nanoseconds, so that it is the same instant whenever a node begins to wait."""
    return round(time_s, 9)
