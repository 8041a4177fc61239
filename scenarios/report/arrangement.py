"""Which of a sweep's points share a line, and which share a figure."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report.chart import COLORS
from aggsim.scenarios.report.wording import Ruler, short_names, written
from aggsim.scenarios.sweeps.axes import Name
from aggsim.scenarios.sweeps.costs import price
from aggsim.scenarios.sweeps.records import Manifest
from aggsim.scenarios.sweeps.sweep_result import PointResult, Sweep, sweep_scoring

MOST_PARTS = 12
_DURATIONS = (
    "compute",
    "downtime",
    "jitter",
    "latency",
    "period",
    "spread",
    "time_limit",
    "timeout",
    "window",
)


@dataclass(frozen=True)
class Curve:
    """The points that one line joins."""

    label: str
    points: list[PointResult]
    # Its color and marker, which are the same in every part.
    style: int


@dataclass(frozen=True)
class Panel:
    """What one figure shows."""

    title: str
    series: list[Curve]
    baselines: list[Curve]
    # All points in the same conditions, here or in other parts. Empty if the part mixes tasks.
    rivals: list[PointResult]


def changes_task(key: str) -> bool:
    return key.startswith(("graph", "task"))


class Arrangement:
    """A sweep's points, sorted into figures and lines."""

    def __init__(self, sweep: Sweep, manifest: Manifest) -> None:
        self.sweep, self.ruler = sweep, Ruler.of(sweep_scoring(sweep))
        self.names = {key: [name for name, _ in axis] for key, axis in manifest.axes.items()}
        self.varied = [key for key, names in self.names.items() if len(names) > 1]
        self.short = short_names(self.varied)
        self._records = manifest.points
        # For each numeric key, the number that each of its values stands for.
        self.numbers = {key: found for key in self.varied if (found := self._numbers(key))}
        self.most_seeds = max(point.n for point in sweep.points + sweep.baselines)

    def _numbers(self, key: str) -> dict[Name, float] | None:
        """A value such as "5ms" is a number among the point's validated settings."""
        found = {}
        for record in self._records:
            if record.baseline is None:
                name = record.values[key]
                value = record.identity.get(key) if isinstance(name, str) else name
                if isinstance(value, bool) or not isinstance(value, int | float):
                    return None
                found[name] = float(value)
        return found

    @property
    def along(self) -> str | None:
        """The key whose values a line joins in the figures of cost."""
        return max(
            self.numbers,
            key=lambda key: (not changes_task(key), key.endswith(".q"), len(self.names[key])),
            default=None,
        )

    def describe(self, point: PointResult, keys: Sequence[str], legend: bool = False) -> str:
        """In a legend a name such as multinode speaks for itself, and a number needs its key."""

        def one(key: str) -> str:
            name = point.values[key]
            bare = isinstance(name, str) and name[:1].isalpha() and key not in self.numbers
            return written(name) if bare and legend else f"{self.short[key]} = {written(name)}"

        return ", ".join(map(one, keys))

    def name(self, point: PointResult, keys: Sequence[str] | None = None) -> str:
        """A point or a baseline, by some of the varied keys or else by all."""
        own = [key for key in (self.varied if keys is None else keys) if key in point.values]
        described = self.describe(point, own, legend=True)
        return ", ".join(filter(None, [point.baseline, described])) or self.sweep.name

    def parts(self, along: str | None, cost: str | None = None) -> list[Panel]:
        """Tasks are kept apart, as scores on two of them do not compete. So are crowds.

        And so are networks where there are baselines, which must meet what the lines meet.
        `cost` names the figure that the score is drawn against, if it is a cost.
        """
        others = [key for key in self.varied if key != along]
        followed = {key for point in self.sweep.baselines for key in point.values}
        conditions = [
            key
            for key in others
            if changes_task(key) or (key.startswith(("network", "change")) and key in followed)
        ]
        lines = [key for key in others if key not in conditions]
        apart = [*conditions]
        while len(lines) > 1 and math.prod(len(self.names[key]) for key in lines) > len(COLORS):
            apart.append(min(lines, key=lambda key: len(self.names[key])))
            lines.remove(apart[-1])

        parts = []
        for points in grouped(self.sweep.points, apart):
            met = _values(points[0], conditions)
            same = [p for p in self.sweep.points if _values(p, conditions) == met]
            rivals = [] if along and changes_task(along) else same
            baselines = list(self._baselines(points[0], apart, lines, along, cost))
            series = [
                Curve(
                    self.describe(group[0], lines, legend=True) or self._own_name,
                    self._ordered(group, along),
                    place % len(COLORS),
                )
                for place, group in enumerate(grouped(points, lines))
            ]
            for start in range(0, len(series), len(COLORS)):
                shown = series[start : start + len(COLORS)]
                if any(point.n for line in shown for point in line.points):
                    parts.append(Panel(self.describe(points[0], apart), shown, baselines, rivals))
        return parts

    @property
    def _own_name(self) -> str:
        """Of a sweep's only line. Beside baselines, it has to say what it is."""
        if not (self.sweep.baselines and self._everywhere):
            return self.sweep.name
        if self.ruler.name != "cost":
            return "local exchange"
        kinds = {r.identity["task.controller"] for r in self._records if r.baseline is None}
        return f"{kinds.pop()} controller" if len(kinds) == 1 else self.sweep.name

    @property
    def _everywhere(self) -> bool:
        return any(t.test.everywhere for p in self.sweep.points for t in p.trials if t.test)

    @property
    def is_crowded(self) -> bool:
        """Whether some figure has more parts than are drawn."""
        sizes = sorted(len(self.names[key]) for key in self.varied)
        counts = [len(self.parts(along)) for along in self.numbers or [None]]
        return max(*counts, math.prod(sizes[:-2])) > MOST_PARTS

    def _ordered(self, points: list[PointResult], along: str | None) -> list[PointResult]:
        if along is None or along not in points[0].values:
            return points
        return sorted(points, key=lambda point: self.numbers[along][point.values[along]])

    def _baselines(
        self,
        example: PointResult,
        apart: list[str],
        lines: list[str],
        along: str | None,
        cost: str | None,
    ) -> Iterator[Curve]:
        """Of each baseline's variants, such as one for each protocol, those that none outdoes."""
        names = dict.fromkeys(point.baseline for point in self.sweep.baselines)
        for place, name in enumerate(names):
            here = [
                point
                for point in self.sweep.baselines
                if point.baseline == name
                and all(point.values.get(k, example.values[k]) == example.values[k] for k in apart)
            ]
            keys = [key for key in lines if key in here[0].values] if here else []
            variants = [self._ordered(v, along) for v in grouped(here, keys) if any(p.n for p in v)]
            for number, variant in enumerate(_unbeaten(variants, cost, self.ruler.sign)):
                label = self._baseline_label(next(point for point in variant if point.n), keys)
                yield Curve(label, variant, place + number * len(names))

    def _baseline_label(self, point: PointResult, keys: list[str]) -> str:
        """A baseline does not follow a varied model, and must not seem to."""
        details = [self.describe(point, keys, legend=True)] if keys else []
        sizes = {_selected(other) for other in [point, *self.sweep.points] if other.n}
        if point.baseline == "no exchange" and len(sizes) > 1 and not self._everywhere:
            details.append(counted(_selected(point), "selected node"))
        details = ["central", *details] if point.baseline == "expert" else details
        return str(point.baseline) + f" ({', '.join(details)})" * bool(details)

    def unit(self, key: str) -> str:
        last = key.rpartition(".")[2]
        if last == "bandwidth":
            return "bit/s"
        # A protocol's own duration shows only by how its values were written.
        timed = key in self.numbers and any(str(name).endswith("s") for name in self.names[key])
        return "s" if timed or last in _DURATIONS else ""


def _unbeaten(
    variants: list[list[PointResult]], cost: str | None, sign: int
) -> list[list[PointResult]]:
    """Without those that another matches in score and cost all along. Of equals, the first."""

    def demerits(point: PointResult) -> tuple[float, float]:
        score, spent = point.figures.get("score"), point.figures.get(cost or "")
        return -sign * score.mean if score else math.inf, price(
            cost or "", spent.mean
        ) if spent else math.inf

    def matches(one: list[PointResult], other: list[PointResult]) -> bool:
        pairs = zip(map(demerits, one), map(demerits, other), strict=False)
        return len(one) >= len(other) and all(a[0] <= b[0] and a[1] <= b[1] for a, b in pairs)

    kept: list[list[PointResult]] = []
    for variant in variants:
        if not any(matches(other, variant) for other in kept):
            kept = [*(other for other in kept if not matches(variant, other)), variant]
    return kept


def grouped(points: Iterable[PointResult], keys: Sequence[str]) -> list[list[PointResult]]:
    groups: dict[tuple[Name, ...], list[PointResult]] = {}
    for point in points:
        groups.setdefault(_values(point, keys), []).append(point)
    return list(groups.values())


def _values(point: PointResult, keys: Sequence[str]) -> tuple[Name, ...]:
    return tuple(point.values[key] for key in keys)


def _selected(point: PointResult) -> int:
    return next((len(trial.test.selected) for trial in point.trials if trial.test), 0)
