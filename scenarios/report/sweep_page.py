"""The page of a sweep."""

from collections.abc import Iterator
from pathlib import Path

from aggsim.scenarios import migration
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report.answer import answer
from aggsim.scenarios.report.arrangement import MOST_PARTS, Arrangement
from aggsim.scenarios.report.page import Listing, Page
from aggsim.scenarios.report.sweep_charts import sweep_charts
from aggsim.scenarios.report.wording import (
    dotted,
    number,
    percent,
    quantity,
    written,
)
from aggsim.scenarios.runs.run_folder import read_record
from aggsim.scenarios.sweeps.records import MANIFEST, Manifest, Store
from aggsim.scenarios.sweeps.sweep_result import PointResult, Sweep, point_notes

_MOST_ROWS, _MOST_OPEN = 2000, 30
# The table's further columns: a figure, its heading and its unit.
_COLUMNS = (
    ("errors.mae", "MAE", ""),
    ("errors.persistence_rmse", "Persistence's RMSE", ""),
    ("episodes.gain", "Gain", ""),
    ("answered", "Answered", "%"),
    ("rounds", "Rounds", ""),
    ("readout_hops", "Hops", ""),
    ("messages", "Messages", ""),
    ("frames", "Frames", ""),
    ("bytes", "Bytes", ""),
    ("latency_s.mean", "Latency", "s"),
    ("airtime_s", "Airtime", "s"),
    ("energy_j.total", "Energy", "J"),
    ("worst_node_bytes", "Busiest node's bytes", ""),
    ("lifetime_days", "Lifetime (days)", ""),
)
_TUNED = "In each condition, a figure has the one that does best on the validation samples."
_BASELINES = {
    "no exchange": "In “no exchange” every q is 1, so nothing travels but any readout.",
    "collect": "In “collect” the readings travel to the sink, which runs the whole model. Where "
    "every node has an output, those travel back.",
    "merged collect": "In “merged collect” each relay sends one message for its whole branch, and "
    "the deadlines allow for queues.",
    "tuned no exchange": "“Tuned no exchange” takes the exchanges out of each point's model. "
    + _TUNED,
    "tuned collect": "“Tuned collect” is merged collect with each point's model at the sink. "
    + _TUNED,
    "central ridge": "In “central ridge” the readings travel as in merged collect, and the sink "
    "runs a ridge regression on all of them, tuned on the validation samples.",
    "expert": "The “expert” is central: it sees every node at once, and has no network to pay for.",
    "local controller": "The “local controller” is the environment's hand-made rule, on the same "
    "network, with the gain that does best on the validation episodes.",
    "coarsening": "“Coarsening” is a central model with no network, so it has only an accuracy.",
}


def sweep_page(folder: Path) -> Page:
    manifest = read_record(Manifest, folder / MANIFEST, migration.manifest)
    sweep = Sweep.read(Store(folder), manifest)
    arrangement = Arrangement(sweep, manifest)
    varied = [
        [key, written(name), "" if value == name else written(value)]
        for key, axis in manifest.axes.items()
        for name, value in axis
    ]
    first, *others = (point.identity for point in manifest.points if point.baseline is None)
    shared = {key: v for key, v in first.items() if all(o.get(key) == v for o in others)}
    return Page(
        title=f"Sweep: {sweep.name}",
        subtitle=f"{counted(len(sweep.points), 'point')}, each with "
        f"{counted(len(sweep.seeds), 'seed')}. Varied: {', '.join(sweep.keys) or 'nothing'}.",
        notices=list(_notices(arrangement)),
        answer=[*answer(arrangement)],
        charts=sweep_charts(arrangement),
        legend=list(_legend(arrangement)),
        below=[
            _points(arrangement),
            Listing("Notes", point_notes(sweep)[:_MOST_ROWS], ["Points", "Note"]),
            _failures(sweep),
            Listing(
                "The scenario as written",
                [*dotted(manifest.scenario), ("seeds", ", ".join(map(str, sweep.seeds)))],
                folded=True,
            ),
            Listing("Varied values", varied, text_columns=3, folded=True),
            Listing(
                "Settings that all points share, with defaults", [*dotted(shared)], folded=True
            ),
            Listing("Versions", [*manifest.versions.items()], folded=True),
        ],
    )


def _notices(arrangement: Arrangement) -> Iterator[str]:
    sweep = arrangement.sweep
    every, done = sweep.points + sweep.baselines, [point for point in sweep.points if point.n]
    planned, ended = len(every) * len(sweep.seeds), sum(len(point.trials) for point in every)
    yield from sweep.notes[:MOST_PARTS]
    if ended < planned:
        yield f"This sweep is unfinished: {ended:,} of {planned:,} trials have ended."
    if sweep.failures:
        yield f"{counted(len(sweep.failures), 'trial')} failed. Means leave failed trials out."
    if not done:
        yield "No point has a result, so there are no figures."
        return
    if arrangement.most_seeds == 1:
        yield "With one seed there is no interval, and a difference between points may be chance."
    if notes := point_notes(sweep):
        yield f"Read the trials' {counted(len(notes), 'note')} below before you quote a figure."
    if not any("latency_s.mean" in point.figures for point in done):
        yield "No inference was answered at any point, so there is no figure of latency."
    overlaps = [point.figures["overlap"].mean for point in done if "overlap" in point.figures]
    if overlap := max(overlaps, default=0):
        yield (
            f"Up to {percent(overlap)} of the test samples also occur in training, so these "
            "scores may not hold for new signals."
        )


def _legend(arrangement: Arrangement) -> Iterator[str]:
    sweep, ruler = arrangement.sweep, arrangement.ruler
    bounds = "0% and 100%" if ruler.is_share else "0"
    cut = "" if ruler.is_signed else f", and are cut off at {bounds}"
    yield (
        f"{ruler.title} is on the test samples. An output that did not come {ruler.if_missed}. "
        f"Intervals are by Student's t over seeds{cut}. The Pareto front is the best mean "
        f"{ruler.noun} that any point reaches at or below each cost, in the same conditions. "
        "It leaves the baselines out. Axes fit the sweep's own points, and an arrow at an edge "
        "marks what lies beyond it. A cost that does not vary has no figure."
    )
    names = dict.fromkeys(str(point.baseline) for point in sweep.baselines)
    if names:
        yield " ".join(
            [
                "A baseline runs the scenario's model, unless it is said otherwise here. A figure "
                "shows it on the network of its lines, and leaves out a variant that "
                f"another matches in both {ruler.noun} and cost. Equal ones are joined by “=”.",
                *(_BASELINES.get(name, "") for name in names),
            ]
        )


def _points(arrangement: Arrangement) -> Listing:
    sweep, ruler = arrangement.sweep, arrangement.ruler
    shown = sweep.points[:_MOST_ROWS] + sweep.baselines[:_MOST_ROWS]
    columns = [column for column in _COLUMNS if any(column[0] in p.figures for p in shown)]
    names = [arrangement.short.get(key, key) for key in sweep.keys]
    leading = [*names, "Baseline"] if sweep.baselines else names

    def row(point: PointResult) -> list[str]:
        cells = [written(point.values.get(key, "")) for key in sweep.keys]
        if sweep.baselines:
            cells.append(point.baseline or "")
        score = point.figures.get("score")
        interval = ruler.interval(score) if score else None
        cells += [str(point.n), ruler.text(score.mean) if score else ""]
        lacking = "none: equal seeds" if score and score.tied else "none"
        cells.append(" to ".join(map(ruler.text, interval)) if interval else lacking)
        return cells + [_mean(point, name, unit) for name, _, unit in columns]

    note = "Means over n seeds. Costs are per inference. points.csv has every figure and interval."
    if len(sweep.points) > _MOST_ROWS:
        note += f" These are the first {_MOST_ROWS:,} points."
    header = [*leading, "n", ruler.title, "95% interval", *(column[1] for column in columns)]
    return Listing(
        "Points", [*map(row, shown)], header, len(leading), note, folded=len(shown) > _MOST_OPEN
    )


def _mean(point: PointResult, name: str, unit: str) -> str:
    estimate = point.figures.get(name)
    if estimate is None:
        return ""
    if unit == "%":
        return percent(estimate.mean)
    text = quantity(estimate.mean, unit) if unit else number(estimate.mean)
    return text if estimate.n == point.n else f"{text} (n = {estimate.n})"


def _failures(sweep: Sweep) -> Listing:
    seeds: dict[tuple[str, str], list[int]] = {}
    for point, trial in sweep.failures:
        seeds.setdefault((point.title, str(trial.error)), []).append(trial.seed)
    rows = [[title, ", ".join(map(str, found)), error] for (title, error), found in seeds.items()]
    return Listing("Failed trials", rows[:_MOST_ROWS], ["Point", "Seeds", "Error"], 3)
