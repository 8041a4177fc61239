"""Which of a sweep's points share a line, which share a panel, and how each looks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report.chart import COLORS, INK, MARKERS
from aggsim.scenarios.report.wording import Ruler, short_names, written
from aggsim.scenarios.sweeps.axes import Name
from aggsim.scenarios.sweeps.costs import COSTS, Cost, price
from aggsim.scenarios.sweeps.records import Manifest, Trial
from aggsim.scenarios.sweeps.sweep_result import (
    Contest,
    PointResult,
    Sweep,
    by_seed,
    is_condition,
    merit,
    sweep_scoring,
)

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


_MOST_LINES = 8
_PERSISTENCE = "errors.persistence_rmse"
# Baselines are black and open, so that a point in the same place shows through.
_BASELINE_MARKERS = "Dhx*d1p"
_BASELINE_DASHES = ((1, 2), (5, 3), (6, 2, 1, 2), (10, 2), (3, 1.5), (6, 2, 1, 2, 1, 2), (1, 1))


class Style(NamedTuple):
    """A color and a marker, which mean the same in all of a sweep's figures."""

    color: str
    marker: Any
    # The dash pattern, which only a baseline has.
    dashes: tuple[float, ...] = ()

    @property
    def look(self) -> dict[str, Any]:
        """The style as matplotlib's keyword arguments."""
        look = {"color": self.color, "marker": self.marker, "markersize": 5.5}
        if not self.dashes:
            return look
        return look | {"markersize": 8, "mfc": "none", "linestyle": (0, self.dashes), "lw": 0.9}


@dataclass(frozen=True)
class Curve:
    """The points that one line joins. The variants of a baseline share a `name` in the legend."""

    label: str
    name: str
    points: list[PointResult]
    style: Style


@dataclass(frozen=True)
class Panel:
    """What one pair of axes shows."""

    title: str
    series: list[Curve]
    baselines: list[Curve]
    # Whether all its points meet the same graph, task and network.
    is_one_contest: bool
    # The values of the varied keys of its graph and task.
    task: tuple[Name, ...]


class Arrangement:
    """A sweep's points, sorted into panels and lines."""

    def __init__(self, sweep: Sweep, manifest: Manifest) -> None:
        self.sweep, self.ruler = sweep, Ruler.of(sweep_scoring(sweep))
        self.names = {key: [name for name, _ in axis] for key, axis in manifest.axes.items()}
        self.varied = [key for key, names in self.names.items() if len(names) > 1]
        self.short = short_names(self.varied)
        self._records = manifest.points
        # For each numeric key, the number that each of its values stands for.
        self.numbers = {key: found for key in self.varied if (found := self._numbers(key))}
        self.most_seeds = max(point.n for point in sweep.points + sweep.baselines)
        # Each line of any figure has a place of its own, by the values that it stands for.
        lines = (
            self._identity(point, self._line_keys(along))
            for along in [self.along, *self.numbers]
            for point in sweep.points
        )
        self._places = {line: place for place, line in enumerate(dict.fromkeys(lines))}

    def _numbers(self, key: str) -> dict[Name, float] | None:
        """The number that each value of a key stands for, or None if any is no number.

        A value such as "5ms" is looked up in the point's validated settings.
        """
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
        """The numeric key that lines follow in the figures of cost.

        It is a condition, such as the loss rate, only if no other kind of key is varied.
        """
        keys = [key for key in self.varied if not is_condition(key)] or self.varied
        return max(
            (key for key in keys if key in self.numbers),
            key=lambda key: (key.endswith(".q"), len(self.names[key])),
            default=None,
        )

    def _line_keys(self, along: str | None) -> list[str]:
        """The keys that tell lines apart. Each of the others splits a figure into panels.

        Scores on two tasks do not compete, and baselines must meet the network that lines meet.
        """
        followed = {key for point in self.sweep.baselines for key in point.values}
        free = [
            key
            for key in self.varied
            if key != along
            and not (is_condition(key) and (key in followed or key.startswith(("graph", "task"))))
        ]
        free.sort(key=lambda key: len(self.names[key]))
        keys = [key for key in free if key not in self.numbers] or free[:1]
        while len(keys) > 1 and math.prod(len(self.names[key]) for key in keys) > _MOST_LINES:
            del keys[0]
        return [key for key in self.varied if key in keys]

    def _identity(self, point: PointResult, keys: Sequence[str]) -> tuple[object, ...]:
        return tuple(zip(keys, _values(point, keys), strict=True))

    def style(self, point: PointResult, keys: Sequence[str] | None = None) -> Style:
        """The style of a point's line. A baseline that follows all its keys shares its color."""
        keys = self._line_keys(self.along) if keys is None else keys
        follows = all(key in point.values for key in keys)
        place = self._places.get(self._identity(point, keys), 0) % len(COLORS) if follows else 0
        if point.baseline is None:
            return Style(COLORS[place], MARKERS[place])
        names = [*dict.fromkeys(other.baseline for other in self.sweep.baselines), point.baseline]
        kind = names.index(point.baseline) % len(_BASELINE_MARKERS)
        color = COLORS[place] if keys and follows else INK
        return Style(color, _BASELINE_MARKERS[kind], _BASELINE_DASHES[kind])

    def describe(self, point: PointResult, keys: Sequence[str], legend: bool = False) -> str:
        """A point's values for these keys, as "q = 4, selection = degree".

        In a `legend`, a word such as "degree" goes without its key.
        """

        def one(key: str) -> str:
            name = point.values[key]
            bare = isinstance(name, str) and name[:1].isalpha() and key not in self.numbers
            return written(name) if bare and legend else f"{self.short[key]} = {written(name)}"

        return ", ".join(map(one, keys))

    def name(
        self, point: PointResult, keys: Sequence[str] | None = None, kind: str | None = None
    ) -> str:
        """A point's label, from its values for `keys` (by default all varied keys).

        A baseline's label begins with `kind`, or else with its own name.
        """
        own = [key for key in (self.varied if keys is None else keys) if key in point.values]
        described = self.describe(point, own, legend=True)
        if point.baseline is None:
            return described or self._own_name
        details = ["central"] if point.baseline == "expert" else []
        if described:
            details.append(described)
        # A baseline does not follow a varied model, and must not seem to.
        sizes = {_selected(other) for other in [point, *self.sweep.points] if other.n}
        if point.baseline == "no exchange" and len(sizes) > 1 and not self._everywhere:
            details.append(counted(_selected(point), "selected node"))
        name = kind or point.baseline
        return f"{name} ({', '.join(details)})" if details else name

    def kinds(self, *costs: Cost) -> dict[str | None, str]:
        """The baselines to show, each with its label.

        Baselines with the same score and `costs` at every point are shown once, as "a = b".
        """
        equals: dict[str, list[str]] = {}
        for name in dict.fromkeys(str(point.baseline) for point in self.sweep.baselines):
            points = [point for point in self.sweep.baselines if point.baseline == name]
            equals.setdefault(str([self._signed_figures(p, costs) for p in points]), []).append(
                name
            )
        return {names[0]: " = ".join(names) for names in equals.values()}

    def persistence(self, point: PointResult) -> PointResult | None:
        """The forecast that nothing changes, on a point's samples, as a baseline."""
        if _PERSISTENCE not in point.figures:
            return None
        trials = [
            Trial(point="", seed=seed, central_accuracy=rmse)
            for seed, rmse in by_seed(point, _PERSISTENCE).items()
        ]
        values = {k: name for k, name in point.values.items() if k.startswith(("graph", "task"))}
        figures = {"score": point.figures[_PERSISTENCE]}
        return PointResult("persistence", values, "persistence", trials, figures, {})

    def rivals(self, contest: Contest, *costs: Cost) -> list[tuple[str, PointResult]]:
        """The best variant of each baseline in a contest, and any persistence, with their names."""
        found = []
        for name, kind in self.kinds(*costs).items():
            variants = [point for point in contest.baselines if point.baseline == name and point.n]
            if variants:
                best = self._chosen(variants)
                is_any = len({self._signed_figures(point, ()) for point in variants}) == 1
                keys = [] if is_any else differing(self.varied, variants)
                found.append((self.name(best, keys, kind), best))
        level = self.persistence(contest.points[0])
        return [*found, ("persistence", level)] if level else found

    def panels(self, along: str | None, *costs: Cost, by_cost: bool = False) -> list[Panel]:
        """The panels of a figure of the score and these costs, whose lines run `along` a key.

        The horizontal axis is that key, unless it is `by_cost`.
        """
        lines = self._line_keys(along)
        apart = [key for key in self.varied if key != along and key not in lines]
        is_one_contest = not any(map(is_condition, [along or "", *lines]))
        panels = []
        for points in grouped(self.sweep.points, apart):
            series = [
                Curve(label, label, self._ordered(group, along), self.style(group[0], lines))
                for group in grouped(points, lines)
                for label in [self.name(group[0], lines)]
            ]
            baselines = [*self._baselines(points[0], apart, lines, along, costs, by_cost)]
            if levels := [*filter(None, map(self.persistence, series[0].points))]:
                baselines.append(
                    Curve("persistence", "persistence", levels, self.style(levels[0], []))
                )
            title = self.describe(points[0], apart)
            task = _values(points[0], [key for key in apart if key.startswith(("graph", "task"))])
            for start in range(0, len(series), _MOST_LINES):
                shown = series[start : start + _MOST_LINES]
                if any(point.n for line in shown for point in line.points):
                    panels.append(Panel(title, shown, baselines, is_one_contest, task))
        return panels

    @property
    def _own_name(self) -> str:
        """The label of a sweep's only line: the sweep's name, or beside baselines, what it is."""
        if not (self.sweep.baselines and self._everywhere):
            return self.sweep.name
        if self.ruler.name != "cost":
            return "local exchange"
        kinds = {r.identity["task.controller"] for r in self._records if r.baseline is None}
        return f"{kinds.pop()} controller" if len(kinds) == 1 else self.sweep.name

    @property
    def _everywhere(self) -> bool:
        return any(t.test.everywhere for p in self.sweep.points for t in p.trials if t.test)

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
        costs: Sequence[Cost],
        by_cost: bool,
    ) -> Iterator[Curve]:
        """A panel's baseline curves, leaving out each variant that another dominates.

        A baseline has a variant for each value of a key that it follows, such as the protocol.
        """
        for name, kind in self.kinds(*costs).items():
            here = [
                point
                for point in self.sweep.baselines
                if point.baseline == name
                and all(point.values.get(k, example.values[k]) == example.values[k] for k in apart)
            ]
            followed = [key for key in self.varied if here and key in here[0].values]
            # Only against such a key itself is there a place for each of its values.
            tuned = [k for k in followed if _is_tuning(k) and (by_cost or k != along)]
            others = [key for key in followed if key not in tuned]
            here = [self._chosen(models) for models in grouped(here, others)]
            keys = [key for key in lines if key in followed and key not in tuned]
            variants = [self._ordered(v, along) for v in grouped(here, keys) if any(p.n for p in v)]
            # One that fails is cheap, and no rival where another works.
            variants = [v for v in variants if not any(map(has_failed, v))] or variants
            signed_figures = [[self._signed_figures(point, costs) for point in v] for v in variants]
            if all(own == signed_figures[0] for own in signed_figures):
                keys = []
            for variant in (variants[k] for k in _unbeaten(signed_figures)):
                point = next(point for point in variant if point.n)
                style = self.style(point, lines if keys else [])
                # All panels share a legend, so it names a model only if that holds throughout.
                chosen = [] if apart or differing(tuned, variant) else tuned
                label = self.name(point, [*keys, *chosen], kind)
                shared = label if style.color == INK else self.name(point, [], kind)
                yield Curve(label, shared, variant, style)

    def _chosen(self, variants: list[PointResult]) -> PointResult:
        """The variant that does best on the validation samples, of those with the most seeds."""
        done = [point for point in variants if point.n]
        return max(
            done,
            key=lambda p: (p.n, merit(p.validation or p.figures, self.ruler.sign)),
            default=variants[0],
        )

    def _signed_figures(self, point: PointResult, costs: Sequence[Cost]) -> tuple[float, ...]:
        """A point's score and costs, signed so that less is better, and without rounding errors."""
        score, spent = point.figures.get("score"), [point.figures.get(COSTS[c]) for c in costs]
        values = [-self.ruler.sign * score.mean if score else math.inf]
        values += [
            price(COSTS[c], e.mean) if e else math.inf for c, e in zip(costs, spent, strict=True)
        ]
        return tuple(float(f"{value:.7g}") for value in values)

    def unit(self, key: str) -> str:
        last = key.rpartition(".")[2]
        if last == "bandwidth":
            return "bit/s"
        # A protocol's own duration shows only by how its values were written.
        timed = key in self.numbers and any(str(name).endswith("s") for name in self.names[key])
        return "s" if timed or last in _DURATIONS else ""


def _is_tuning(key: str) -> bool:
    return key.startswith(("model", "training")) and key != "model.sink"


def _unbeaten(variants: list[list[tuple[float, ...]]]) -> list[int]:
    """The indices of the variants that no other dominates. Of equal ones, the first is kept."""

    def matches(one: int, other: int) -> bool:
        pairs = zip(chain(*variants[one]), chain(*variants[other]), strict=False)
        return len(variants[one]) >= len(variants[other]) and all(a <= b for a, b in pairs)

    kept: list[int] = []
    for place in range(len(variants)):
        if not any(matches(other, place) for other in kept):
            kept = [*(other for other in kept if not matches(place, other)), place]
    return kept


def has_failed(point: PointResult) -> bool:
    """Whether most of a point's outputs never came."""
    return "answered" in point.figures and point.figures["answered"].mean < 0.5


def differing(keys: Sequence[str], points: Sequence[PointResult]) -> list[str]:
    """The keys in which some of these points differ."""
    return [key for key in keys if len({str(point.values.get(key)) for point in points}) > 1]


def grouped(points: Iterable[PointResult], keys: Sequence[str]) -> list[list[PointResult]]:
    groups: dict[tuple[Name, ...], list[PointResult]] = {}
    for point in points:
        groups.setdefault(_values(point, keys), []).append(point)
    return list(groups.values())


def _values(point: PointResult, keys: Sequence[str]) -> tuple[Name, ...]:
    return tuple(point.values[key] for key in keys)


def _selected(point: PointResult) -> int:
    return next((len(trial.test.selected) for trial in point.trials if trial.test), 0)
