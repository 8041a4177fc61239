"""How a graph's nodes move."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import InputError

_MOST_PLACES = 10**8
_SLACK_S = 1e-6

# Rising times in seconds, and a node's place at each: [times, 2 or 3] in meters.
Track = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False)
class Motion:
    """Nodes at most `radius` apart are linked. With no `tracks`, an environment moves them."""

    radius: float
    tracks: Sequence[Track] = ()
    # When the recording begins and ends, and whether those times count from 1970.
    span_s: tuple[float, float] = (0.0, 0.0)
    dated: bool = False
    # Whether a node is on the network also before its first record, and after its last.
    stays: bool = False

    def times_of(self, ticks: Ints, period_s: float, dates_s: Floats | None = None) -> Floats:
        """When these ticks are in the recording: by their dates if both have any."""
        if self.dated and dates_s is not None:
            return dates_s[ticks]
        return self.span_s[0] + ticks * period_s

    def at(self, times_s: Floats) -> Floats:
        """[times, nodes, 2 or 3]. A node goes straight from one record to the next."""
        first, last = self.span_s
        if times_s.min() < first - _SLACK_S or times_s.max() > last + _SLACK_S:
            unit = "" if self.dated else "; if its times are not in seconds, set graph.time_unit"
            raise InputError(
                f"graph.path: the motion lasts {last - first:g} s, but the task's ticks lie from "
                f"{times_s.min() - first:g} to {times_s.max() - first:g} s after its start; record "
                f"more, or use fewer ticks or a shorter task.period{unit}"
            )
        self._check_size(times_s)
        paths = [[np.interp(times_s, t, axis) for axis in places.T] for t, places in self.tracks]
        return np.ascontiguousarray(np.transpose(paths, (2, 0, 1)))

    def away(self, times_s: Floats) -> Mask:
        """[times, nodes]: who has not yet entered, or has left. One record makes a fixed node."""
        self._check_size(times_s)
        firsts, lasts = np.array([times[[0, -1]] for times, _ in self.tracks]).T
        is_outside = (times_s[:, None] < firsts - _SLACK_S) | (times_s[:, None] > lasts + _SLACK_S)
        return np.asarray(is_outside & (firsts < lasts) & (not self.stays))

    def on_network(self, times_s: Floats) -> Floats:
        """`at`, with NaN for a node that is away."""
        return np.where(self.away(times_s)[..., None], np.nan, self.at(times_s))

    def _check_size(self, times_s: Floats) -> None:
        if len(times_s) * len(self.tracks) > _MOST_PLACES:
            raise InputError(f"task: nodes that move allow {_MOST_PLACES:,} ticks times nodes")
