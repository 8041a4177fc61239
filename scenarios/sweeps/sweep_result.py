"""A sweep's results, as read from its folder, and the decision that they support."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median, stdev
from typing import TYPE_CHECKING, Any, NamedTuple

from scipy.special import stdtrit

from aggsim.scenarios import migration
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.files.saving import csv_text, data_frame, write_atomically
from aggsim.scenarios.migration import flat
from aggsim.scenarios.runs.results import CENTRAL, Scoring, Summary, scoring_of
from aggsim.scenarios.sweeps.axes import Name
from aggsim.scenarios.sweeps.costs import COSTS, Cost, price
from aggsim.scenarios.sweeps.records import Manifest, PointRecord, Store, Trial, short_digest
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A trial's figures as one flat row, and their means and intervals over seeds.

# Prefixes of figures that count events. If a trial lacks one, the event did not occur there.
TALLIES = ("dropped.", "counters.")


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` seeds, and its 95% interval by Student's t. One seed gives no interval."""

    mean: float
    n: int
    sd: float | None
    low: float | None
    high: float | None

    @property
    def tied(self) -> bool:
        """Whether several seeds all gave the same value, so that the interval means nothing."""
        return self.sd == 0

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        middle, n = float(mean(values)), len(values)
        if n == 1:
            return cls(middle, n, None, None, None)
        sd = stdev(values)
        half = float(stdtrit(n - 1, 0.975)) * sd / math.sqrt(n)
        return cls(middle, n, sd, middle - half, middle + half)


def summary_figures(summary: Summary) -> dict[str, float]:
    """A summary's numbers by dotted name, plus the sums `rounds_with_readout` and `bytes`."""
    figures: dict[str, float] = {}
    if (episodes := summary.episodes) is not None:
        figures = {f"episodes.{name}": median(some) for name, some in episodes.measures.items()}
        figures["episodes.mean_cost"] = mean(episodes.costs)
        figures |= {} if episodes.gain is None else {"episodes.gain": episodes.gain}
    if summary.engine == CENTRAL:  # it has no costs, which is not the same as costs of 0
        return figures | {"score": summary.score.value}
    others = {"format", "stalls", "graph", "score", "central_score", "everywhere", "period_s"}
    others |= {"episodes", "by_objective"}
    values = flat(summary.model_dump(exclude=others))
    figures |= {name: value for name, value in values.items() if isinstance(value, int | float)}
    return figures | {
        "rounds_with_readout": summary.rounds + summary.readout_hops,
        "bytes": summary.payload_bytes + summary.header_bytes,
        "nodes": summary.graph.nodes,
        "links": summary.graph.links,
        "score": summary.score.value,
        "central_score": summary.central_score.value,
    }


def trial_figures(trial: Trial) -> dict[str, float]:
    if trial.test is None or trial.validation is None:
        accuracy = trial.central_accuracy
        return {} if accuracy is None else {"accuracy": accuracy, "score": accuracy}
    valid = trial.validation.score
    is_accuracy = scoring_of(trial.validation).is_accuracy
    names = ["valid_accuracy", "valid_score"] if is_accuracy else ["valid_score"]
    return summary_figures(trial.test) | dict.fromkeys(names, valid.value)


def figure_in(row: dict[str, float], name: str) -> float | None:
    """A figure of a trial's row, or None. A missing tally is zero if the trial had a network."""
    return row.get(name, 0.0 if name.startswith(TALLIES) and "messages" in row else None)


def estimates(rows: Sequence[dict[str, float]]) -> dict[str, Estimate]:
    """Each figure's mean and interval over the rows. One that some lack has a smaller `n`."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [figure_in(row, name) for row in rows] for name in names}
    return {name: Estimate.of([v for v in own if v is not None]) for name, own in columns.items()}


_MOST_NAMED = 4


@dataclass(frozen=True)
class PointResult:
    """One point's trials, and its figures over the seeds."""

    title: str
    # The varied keys' values here, and the baseline's name if it is one.
    values: dict[str, Name]
    baseline: str | None
    # The trials that have ended, failed ones included.
    trials: list[Trial]
    # By the names of results.csv: on the test samples, and on validation samples.
    figures: dict[str, Estimate]
    validation: dict[str, Estimate]

    @property
    def n(self) -> int:
        """How many seeds gave a result."""
        return sum(trial.error is None for trial in self.trials)

    @property
    def notes(self) -> list[str]:
        """The distinct notes of its trials, as a single run would have shown them."""
        return [*dict.fromkeys(n for trial in self.trials if trial.test for n in trial.test.notes)]


@dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `aggsim.sweep`."""

    folder: Path
    name: str
    keys: list[str]
    seeds: list[int]
    points: list[PointResult]
    baselines: list[PointResult]
    notes: list[str]

    @classmethod
    def read(cls, store: Store, manifest: Manifest) -> "Sweep":
        results = [_result(store, point, manifest.seeds) for point in manifest.points]
        points = [result for result in results if result.baseline is None]
        baselines = [*_distinct_baselines(manifest.points, results)]
        notes = [*manifest.notes, *_repeated_baselines(manifest.points, results)]
        if "," in (releases := manifest.versions.get("aggsim", "")):
            notes.append(f"Its trials were run by several versions of aggsim: {releases}.")
        if migration.is_stale(manifest.format):
            notes.append(f"{migration.STALE} The same sweep command runs its trials again.")
        if (own := manifest.scenario.get("format", migration.FORMAT)) < migration.FORMAT:
            notes.append(f"It keeps the defaults of format {own}; CHANGELOG.md lists today's.")
        keys = [*manifest.axes]
        return cls(store.folder, manifest.name, keys, manifest.seeds, points, baselines, notes)

    @property
    def failures(self) -> list[tuple[PointResult, Trial]]:
        every = self.points + self.baselines
        return [(point, trial) for point in every for trial in point.trials if trial.error]

    def cheapest(
        self, target: float, by: Cost = "rounds", *, baselines: bool = False
    ) -> PointResult | None:
        """The cheapest point whose mean score on validation samples reaches a `target`.

        That is at least so much where higher is better, as for accuracy, and else at most.

        The test samples have no say, so the point's test figure is a fair one to report. A point
        counts only if all its seeds gave a result. Of equals, fewer bytes win. With `baselines`,
        those compete too, and the winner's `baseline` says whether it is one.
        """
        check_target(target, by, sweep_scoring(self))
        rivals = self.points + self.baselines if baselines else self.points
        whole = [point for point in rivals if point.validation and point.n == len(self.seeds)]
        sign = 1 if sweep_scoring(self).higher_is_better else -1
        whole = [point for point in whole if "bytes" in point.validation]  # all but an expert
        good = [
            p for p in whole if sign * (p.validation["score"].mean - target) >= -1e-12 * abs(target)
        ]
        priced = [point for point in good if COSTS[by] in point.validation]
        if good and not priced:
            has = {
                "lifetime": "a radio with task.period",
                "worst_node_bytes": "a newer trial",
                "latency": "a point that gives answers",
            }
            raise InputError(f"cannot choose by {by}, which only {has.get(by, 'a radio')} has")
        return min(
            priced,
            key=lambda point: (
                price(COSTS[by], point.validation[COSTS[by]].mean),
                point.validation["bytes"].mean,
            ),
            default=None,
        )

    def difference(self, one: PointResult, other: PointResult, figure: str = "score") -> Estimate:
        """One point's figure less another's, paired by seed, with its 95% interval."""
        is_known = any(figure in point.figures for point in self.points + self.baselines)
        if not (is_known and (paired := paired_differences(one, other, figure))):
            raise InputError(f"these points share no seed that has the figure {figure!r}")
        return Estimate.of(paired)

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each trial, those of the baselines too."""
        return data_frame(trial_rows(self.points + self.baselines, score_name_of(self)))

    def plot(self, name: str | None = None) -> "Figure":
        """A figure of its report, by the name of its file or else the first, to restyle or save."""
        from aggsim.scenarios.report import notebook

        return notebook.plot_of_sweep(self, name)

    def _repr_html_(self) -> str:
        from aggsim.scenarios.report import notebook

        return notebook.sweep_html(self)

    def __repr__(self) -> str:
        return f"Sweep({self.name!r}, points={len(self.points)}, seeds={len(self.seeds)})"


def sweep_scoring(sweep: Sweep) -> Scoring:
    """What the figure `score` is."""
    tests = (t.test for p in sweep.points + sweep.baselines for t in p.trials if t.test)
    return next(map(scoring_of, tests), Scoring("accuracy", True))


def score_name_of(sweep: Sweep) -> str:
    """What the sweep's columns call the score."""
    scoring = sweep_scoring(sweep)
    return "score" if scoring.is_objective else scoring.name


def by_seed(point: PointResult, figure: str = "score") -> dict[int, float]:
    done = (trial for trial in point.trials if trial.error is None)
    values = {trial.seed: figure_in(trial_figures(trial), figure) for trial in done}
    return {seed: value for seed, value in values.items() if value is not None}


def paired_differences(one: PointResult, other: PointResult, figure: str = "score") -> list[float]:
    """One's figure less the other's, for each seed that both have."""
    theirs = by_seed(other, figure)
    return [own - theirs[seed] for seed, own in by_seed(one, figure).items() if seed in theirs]


def trial_rows(points: Sequence[PointResult], score: str) -> list[dict[str, object]]:
    ends = [f"{score}_ci95.low", f"{score}_ci95.high"]
    rows = []
    zeros = {name: 0.0 for point in points for name in point.figures if name.startswith(TALLIES)}
    for point in points:
        for trial in point.trials:
            row: dict[str, object] = {
                "seed": trial.seed,
                "baseline": point.baseline,
                **point.values,
            }
            if trial.test is not None:
                row |= dict(zip(ends, trial.test.score.ci95 or (), strict=False))
                row |= zeros | {"engine": trial.test.engine, "notes": " ".join(trial.test.notes)}
            rows.append(row | trial_figures(trial) | {"error": trial.error})
    return rows


def point_notes(sweep: Sweep) -> list[tuple[str, str]]:
    """The trials' notes as (points that have it, note), with the rarest notes first."""
    every = sweep.points + sweep.baselines
    titles: dict[str, list[str]] = {}
    for point in every:
        for note in point.notes:
            titles.setdefault(note, []).append(point.title)

    def where(found: list[str]) -> str:
        if len(found) == len(every):
            return "every point"
        more = len(found) - _MOST_NAMED
        return "; ".join(found[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")

    return [(where(titles[note]), note) for note in sorted(titles, key=lambda n: len(titles[n]))]


def check_target(target: float, by: Cost, scoring: Scoring) -> None:
    if scoring.is_accuracy and not 0 <= target <= 1:
        raise InputError(f"a target accuracy is a share such as 0.95, not {target}")
    if not (target >= 0 or (scoring.is_objective and math.isfinite(target))):
        raise InputError(f"a target is a number from 0 up, not {target}")
    if by not in COSTS:
        raise InputError(f"cannot choose by {by!r}; use one of {', '.join(COSTS)}")


def _distinct_baselines(
    records: Sequence[PointRecord], results: Sequence[PointResult]
) -> Iterator[PointResult]:
    """The baselines. One whose settings are the same for every varied model is given once."""
    for name in dict.fromkeys(record.baseline for record in records if record.baseline):
        own = [pair for pair in zip(records, results, strict=True) if pair[0].baseline == name]
        by_condition: dict[str, list[tuple[PointRecord, PointResult]]] = {}
        for record, result in own:
            values = {k: v for k, v in record.values.items() if not k.startswith("model")}
            bare = record.model_copy(update={"values": values})
            once = replace(result, title=bare.title, values=values)
            by_condition.setdefault(bare.id, []).append((record, once))
        groups = by_condition.values()
        are_alike = all(r.identity == group[0][0].identity for group in groups for r, _ in group)
        listed = [group[0] for group in groups] if are_alike and len(groups) < len(own) else own
        yield from (result for _, result in listed)


def _repeated_baselines(
    records: Sequence[PointRecord], results: Sequence[PointResult]
) -> Iterator[str]:
    """A note for each baseline that has a point's very settings, and so is no second result."""
    by_settings = [(short_digest(r.identity), p) for r, p in zip(records, results, strict=True)]
    points = {settings: point for settings, point in by_settings if point.baseline is None}
    twins: dict[str, list[str]] = {}
    for settings, result in by_settings:
        point = points.get(settings)
        # The coarsening baseline has a point's settings, but runs another model.
        if result.baseline and result.n and point and point.figures == result.figures:
            twins.setdefault(result.baseline, []).append(point.title)
    for baseline, (first, *others) in twins.items():
        more = f" (and {counted(len(others), 'other point')})" if others else ""
        yield f"The {baseline} baseline repeats {first}{more}: their settings are the same."


def _result(store: Store, point: PointRecord, seeds: list[int]) -> PointResult:
    trials = [trial for seed in seeds if (trial := store.trial(point.id, seed))]
    figures = estimates([trial_figures(trial) for trial in trials if trial.error is None])
    validation = estimates([summary_figures(t.validation) for t in trials if t.validation])
    return PointResult(point.title, point.values, point.baseline, trials, figures, validation)


# Paired differences. One seed gives every point the same graph, samples and losses.


def is_condition(key: str) -> bool:
    """Whether a key sets a condition (graph, task, network, change), and not a design choice."""
    is_choice = key in ("task.controller", "task.gain")
    return key.startswith(("graph", "task", "network", "change")) and not is_choice


def merit(figures: dict[str, Estimate], sign: int) -> tuple[float, float]:
    """A sort key in which more is better: the rounded score, and then fewer bytes."""
    spent = figures["bytes"].mean if "bytes" in figures else 0
    return float(f"{sign * figures['score'].mean:.6g}"), -spent


class Contest(NamedTuple):
    """The points and baselines that meet the same conditions, which are the values of `keys`."""

    keys: list[str]
    points: list[PointResult]
    baselines: list[PointResult]
    # The points, from best to worst on the validation samples. Those with fewer seeds come last.
    ranking: list[PointResult]


def contests(sweep: Sweep) -> list[Contest]:
    """The sweep's points and baselines, grouped by the conditions that they meet.

    If that leaves each point alone and there are no baselines, only graph and task keys group.
    """
    keys, done = [*filter(is_condition, sweep.keys)], [p for p in sweep.points if p.validation]
    sign = 1 if sweep_scoring(sweep).higher_is_better else -1

    def met(point: PointResult) -> str:
        return str([point.values.get(key) for key in keys])

    if len({*map(met, done)}) == len(done) and not sweep.baselines:
        keys = [key for key in keys if key.startswith(("graph", "task"))]
    groups: dict[str, Contest] = {}
    for point in done:
        groups.setdefault(met(point), Contest(keys, [], [], [])).points.append(point)
    for point in sweep.baselines:
        if met(point) in groups:
            groups[met(point)].baselines.append(point)
    for group in groups.values():
        # One that lacks seeds may have had just the easy ones.
        ranked = sorted(group.points, key=lambda p: (p.n, merit(p.validation, sign)), reverse=True)
        group.ranking.extend(ranked)
    return [*groups.values()]


class Difference(NamedTuple):
    """A point's score less that of a reference point, for each seed that both have."""

    point: PointResult
    reference: PointResult
    by_seed: list[float]

    @property
    def estimate(self) -> Estimate:
        return Estimate.of(self.by_seed)


def differences(sweep: Sweep) -> Iterator[Difference]:
    """In each contest, every other point and baseline against the best point."""
    for _, points, baselines, (best, *_) in contests(sweep):
        for point in points + baselines:
            if point is not best and (paired := paired_differences(point, best)):
                yield Difference(point, best, paired)


def write_tables(sweep: Sweep) -> None:
    """Write results.csv, points.csv, differences.csv and, with baselines, baselines.csv."""
    results = _trials(sweep.points, ["seed", *sweep.keys], score_name_of(sweep))
    write_atomically(sweep.folder / "results.csv", results)
    if sweep.baselines:
        followed = dict.fromkeys(key for point in sweep.baselines for key in point.values)
        leading = ["seed", "baseline", *followed]
        baselines = _trials(sweep.baselines, leading, score_name_of(sweep))
        write_atomically(sweep.folder / "baselines.csv", baselines)
    write_atomically(sweep.folder / "points.csv", _points(sweep))
    write_atomically(sweep.folder / "differences.csv", _differences(sweep))


def _figure_names(points: Sequence[PointResult]) -> list[str]:
    names = dict.fromkeys(name for point in points for name in point.figures)
    return sorted(names, key=lambda name: name if name.startswith(TALLIES) else "")


def _trials(points: Sequence[PointResult], leading: list[str], score: str) -> str:
    trailing = [f"{score}_ci95.low", f"{score}_ci95.high", "engine", "error", "notes"]
    return csv_text([*leading, *_figure_names(points), *trailing], trial_rows(points, score))


def _differences(sweep: Sweep) -> str:
    rows = [
        {"point": d.point.title, "less": d.reference.title, **vars(d.estimate)}
        for d in differences(sweep)
    ]
    return csv_text(["point", "less", "n", "mean", "low", "high"], rows)


def _interval(point: PointResult, score: str) -> str:
    if point.n < 2:
        return "none: fewer than two seeds"
    if point.figures["score"].tied:
        return f"95% over seeds; none for {score}: equal seeds"
    return "95% over seeds"


def _points(sweep: Sweep) -> str:
    points = sweep.points + sweep.baselines
    rows = []
    for point in points:
        row: dict[str, object] = {
            **point.values,
            "baseline": point.baseline,
            "n": point.n,
            "failed": len(point.trials) - point.n,
            "interval": _interval(point, score_name_of(sweep)),
        }
        for name, estimate in point.figures.items():
            row |= {name: estimate.mean, f"{name}.low": estimate.low, f"{name}.high": estimate.high}
        row["latency_s.n"] = getattr(point.figures.get("latency_s.mean"), "n", 0)
        rows.append(row)
    figures = [f"{name}{end}" for name in _figure_names(points) for end in ("", ".low", ".high")]
    return csv_text(
        [*sweep.keys, "baseline", "n", "failed", "interval", *figures, "latency_s.n"], rows
    )
