"""How a graph's nodes move."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

_MOST_PLACES = 10**8


@dataclass(frozen=True, eq=False)
class Motion:
    """Nodes at most `radius` apart are linked. With no `tracks`, an environment moves them."""

    radius: float
    # For each node, rising times in seconds, and [times, 2 or 3] in meters.
    tracks: Sequence[tuple[Floats, Floats]] = ()
    # Whether the times were dates.
    dated: bool = False

    @property
    def span_s(self) -> tuple[float, float]:
        return min(t[0] for t, _ in self.tracks), max(t[-1] for t, _ in self.tracks)

    def at(self, times_s: Floats) -> Floats:
        """[times, nodes, 2 or 3]. A node goes straight from one record to the next."""
        (first, last), slack = self.span_s, 1e-6
        if times_s.min() < first - slack or times_s.max() > last + slack:
            raise InputError(
                f"graph.path: the motion lasts {last - first:g} s, but the task's ticks lie from "
                f"{times_s.min() - first:g} to {times_s.max() - first:g} s after its start; record "
                "more, or use fewer ticks or a shorter task.period"
            )
        if len(times_s) * len(self.tracks) > _MOST_PLACES:
            raise InputError(f"task: nodes that move allow {_MOST_PLACES:,} ticks times nodes")
        paths = [[np.interp(times_s, t, axis) for axis in places.T] for t, places in self.tracks]
        return np.ascontiguousarray(np.transpose(paths, (2, 0, 1)))
