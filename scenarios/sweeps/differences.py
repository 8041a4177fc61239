"""Paired differences. One seed gives every point the same graph, samples and losses."""

from typing import NamedTuple

from aggsim.scenarios.sweeps.statistics import Estimate
from aggsim.scenarios.sweeps.sweep_result import (
    PointResult,
    Sweep,
    paired_differences,
    score_name_of,
)

# What a point meets, as opposed to what it chooses.
_CONDITIONS = ("graph", "task", "network", "change")
_CHOICES = ("task.controller", "task.gain")


class Difference(NamedTuple):
    point: PointResult
    reference: PointResult
    by_seed: list[float]

    @property
    def estimate(self) -> Estimate:
        return Estimate.of(self.by_seed)


def differences(sweep: Sweep) -> list[list[Difference]]:
    """Among the points and baselines that meet the same conditions, each against the best point.

    That one is chosen on the validation samples. Where only conditions vary, it is the best of all.
    """
    keys = [key for key in sweep.keys if key.startswith(_CONDITIONS) and key not in _CHOICES]
    sign, done = (
        1 if score_name_of(sweep) == "accuracy" else -1,
        [p for p in sweep.points if p.validation],
    )
    if (
        len({str([point.values[key] for key in keys]) for point in done}) == len(done)
        and not sweep.baselines
    ):
        keys = [key for key in keys if key.startswith(("graph", "task"))]
    groups: dict[str, list[PointResult]] = {}
    for point in done + sweep.baselines:
        groups.setdefault(str([point.values.get(key) for key in keys]), []).append(point)
    found = []
    for group in groups.values():
        if own := [point for point in group if point.baseline is None]:
            best = max(own, key=lambda point: sign * point.validation["score"].mean)
            pairs = (
                Difference(p, best, paired_differences(p, best)) for p in group if p is not best
            )
            found.append([difference for difference in pairs if difference.by_seed])
    return [group for group in found if group]
