"""The page of a sweep."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from aggsim.scenarios import migration
from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report import curves
from aggsim.scenarios.report.arrangement import MOST_PARTS, Arrangement
from aggsim.scenarios.report.chart import Chart
from aggsim.scenarios.report.curves import (
    Abscissa,
    draw_curves,
    draw_tradeoffs,
    heat_maps,
    paired_figures,
)
from aggsim.scenarios.report.page import Listing, Page
from aggsim.scenarios.report.wording import (
    dotted,
    fitted,
    number,
    percent,
    prefixed,
    quantity,
    written,
)
from aggsim.scenarios.runs.run_folder import read_record
from aggsim.scenarios.sweeps.costs import COSTS, Cost
from aggsim.scenarios.sweeps.records import MANIFEST, Manifest, Store
from aggsim.scenarios.sweeps.sweep_result import Estimate, PointResult, Sweep, point_notes

# Which figures a sweep gets.

# Each cost's label, unit and caption.
_COSTS: dict[Cost, tuple[str, str, str]] = {
    "rounds": (
        "Rounds of exchange + readout hops",
        "",
        "A stage with registers of length q takes q - 1 rounds, and a streaming model one. The "
        "hops are those of the longest route to the sink, and back if the outputs return.",
    ),
    "frames": (
        "Frames per inference",
        "",
        "Transmissions by all nodes, with the readout, acknowledgments and retries.",
    ),
    "bytes": ("Bytes per inference", "", "Payload and headers, over all frames."),
    "latency": (
        "Mean latency of answered inferences",
        "s",
        "The time until the last output that came. An unanswered inference has no latency.",
    ),
    "airtime": ("Airtime per inference", "s", "The time spent transmitting, summed over nodes."),
    "energy": (
        "Energy per inference, all nodes",
        "J",
        "For transmitting, receiving, idle listening, sleeping and upkeep.",
    ),
    "worst_node_bytes": (
        "Bytes per inference from the busiest node",
        "",
        "Payload and headers. The busiest may be the sink.",
    ),
    "lifetime": ("Lifetime (days)", "", "Until the first battery is empty. More is better."),
}
_KEY_LABELS = {"q": "Register length q", "loss": "Link loss probability"}
_KEY_LABELS |= {
    "remove": "Share of links removed",
    "add": "Links added, as a share",
    "reweight": "Share of links reweighted",
}


def sweep_charts(arrangement: Arrangement) -> Iterator[Chart]:
    """Costs lead where the rounds vary. Otherwise the varied keys say the most."""
    costs = (chart for cost in _COSTS for chart in _cost_charts(arrangement, cost))
    keys = _key_charts(arrangement)
    rounds = {p.figures["rounds"].mean for p in arrangement.sweep.points if "rounds" in p.figures}
    for charts in (costs, keys) if len(rounds) > 1 else (keys, costs):
        yield from charts
    ruler = arrangement.ruler
    caption = (
        "Each point's score less that of the best one in the same conditions, seed by seed. The "
        "best was chosen on the validation samples."
    )
    yield from _numbered("differences", "Paired differences", caption, paired_figures(arrangement))
    caption = f"The colors span {'0% to 100%' if ruler.is_share else 'one range'} in every map."
    yield from _numbered("heat-map", f"{ruler.title} by setting", caption, heat_maps(arrangement))
    currents = curves.sweep_currents(arrangement)
    yield from _numbered("current", curves.TITLE, curves.CAPTION, currents)


def _cost_charts(arrangement: Arrangement, cost: Cost) -> Iterator[Chart]:
    label, unit, caption = _COSTS[cost]
    name, size = COSTS[cost], 1.0
    means = [
        point.figures[name].mean for point in arrangement.sweep.points if name in point.figures
    ]
    if not means:
        return
    if unit:
        unit, size = prefixed(max(means), unit)
        label = f"{label} ({unit})"

    def place(point: PointResult) -> Estimate | None:
        at = point.figures.get(name)
        if at is None:
            return None
        low, high = (None if end is None else end / size for end in (at.low, at.high))
        return replace(at, mean=at.mean / size, low=low, high=high)

    x, ruler = Abscissa(label, place, arrangement.along, name), arrangement.ruler
    yield from _numbered(
        f"{ruler.name}-{cost}".replace("_", "-"),
        f"{ruler.title} against {cost}".replace("_", " "),
        caption,
        _parts(arrangement, x),
    )


def _key_charts(arrangement: Arrangement) -> Iterator[Chart]:
    for place, key in enumerate(arrangement.numbers):
        # A protocol's parameter can be any identifier, and not every file system takes those.
        name = re.sub(r"\W", "-", key) if key.isascii() else f"key-{place}"
        title = f"{arrangement.ruler.title} against {arrangement.short[key]}"
        caption = f"Each line joins points that differ only in {key}."
        figures = _parts(arrangement, _key_axis(arrangement, key))
        if any("lifetime_days" in point.figures for point in arrangement.sweep.points):
            x = _key_axis(arrangement, key)
            parts = [
                (p.title, draw_tradeoffs(arrangement, p, x))
                for p in arrangement.parts(key)[:MOST_PARTS]
            ]
            yield from _numbered(
                f"tradeoffs-by-{name}",
                f"Quality and cost against {arrangement.short[key]}",
                caption,
                parts,
            )
        yield from _numbered(f"{arrangement.ruler.name}-by-{name}", title, caption, figures)


def _key_axis(arrangement: Arrangement, key: str) -> Abscissa:
    numbers, short, size = arrangement.numbers[key], arrangement.short[key], 1.0
    label = _KEY_LABELS.get(short, "") if key.startswith(("model", "network", "change")) else ""
    label = "Nodes" if key == "graph.nodes" else label
    label = label or fitted(key, 50)
    if unit := arrangement.unit(key):
        unit, size = prefixed(max(numbers.values()), unit)
        label = f"{label} ({unit})"

    def place(point: PointResult) -> Estimate | None:
        if key not in point.values:
            return None
        return Estimate(numbers[point.values[key]] / size, point.n, None, None, None)

    return Abscissa(label, place, key)


def _parts(arrangement: Arrangement, x: Abscissa) -> Iterator[tuple[str, Figure]]:
    for part in arrangement.parts(x.along, x.cost)[:MOST_PARTS]:
        if any(x.of(point) for line in part.series for point in line.points):
            yield part.title, draw_curves(arrangement, part, x)


def _numbered(
    name: str, title: str, caption: str, parts: Iterable[tuple[str, Figure]]
) -> Iterator[Chart]:
    figures = list(parts)
    for place, (subtitle, figure) in enumerate(figures, 1):
        suffix = f"-part{place}" if len(figures) > 1 else ""
        yield Chart(name + suffix, f"{title}: {subtitle}" if subtitle else title, caption, figure)


_MOST_ROWS = 2000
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
_BASELINES = {
    "no exchange": "In “no exchange” every q is 1, so nothing travels but any readout.",
    "collect": "In “collect” the readings travel to the sink, which runs the whole model. Where "
    "every node has an output, those travel back.",
    "merged collect": "In “merged collect” each relay sends one message for its whole branch, and "
    "the deadlines allow for queues.",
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
        above=[Listing("Notes", point_notes(sweep)[:_MOST_ROWS], ["Points", "Note"])],
        charts=sweep_charts(arrangement),
        legend=list(_legend(arrangement)),
        below=[
            _points(arrangement),
            _failures(sweep),
            Listing(
                "The scenario as written",
                [*dotted(manifest.scenario), ("seeds", ", ".join(map(str, sweep.seeds)))],
            ),
            Listing("Varied values", varied, text_columns=3, folded=True),
            Listing(
                "Settings that all points share, with defaults", [*dotted(shared)], folded=True
            ),
            Listing("Versions", [*manifest.versions.items()]),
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
    if not any("latency_s.mean" in point.figures for point in done):
        yield "No inference was answered at any point, so there is no figure of latency."
    overlaps = [point.figures["overlap"].mean for point in done if "overlap" in point.figures]
    if overlap := max(overlaps, default=0):
        yield (
            f"Up to {percent(overlap)} of the test samples also occur in training, so these "
            "scores may not hold for new signals."
        )
    if arrangement.is_crowded:
        yield f"Only the first {MOST_PARTS} parts of a figure are drawn; see points.csv."


def _legend(arrangement: Arrangement) -> Iterator[str]:
    sweep, ruler = arrangement.sweep, arrangement.ruler
    cut = f", and are cut off at {'0% and 100%' if ruler.is_share else '0'}" * (not ruler.is_signed)
    yield (
        f"{ruler.title} is on the test samples. An output that did not come {ruler.if_missed}. "
        f"Intervals are by Student's t over seeds{cut}. The Pareto front is the best mean "
        f"{ruler.noun} that any point reaches at or below each cost, on the same graph and task. "
        "It leaves the baselines out."
    )
    names = dict.fromkeys(str(point.baseline) for point in sweep.baselines)
    if names:
        yield " ".join(
            [
                "Baselines keep the scenario's model and follow the other varied keys. A figure "
                "shows them on the network of its lines, and leaves out only a variant that "
                f"another matches in both {ruler.noun} and cost.",
                *(_BASELINES.get(name, "") for name in names),
            ]
        )


def _points(arrangement: Arrangement) -> Listing:
    sweep, ruler = arrangement.sweep, arrangement.ruler
    shown = sweep.points[:_MOST_ROWS] + sweep.baselines[:_MOST_ROWS]
    columns = [column for column in _COLUMNS if any(column[0] in p.figures for p in shown)]
    names = [arrangement.short.get(key, key) for key in sweep.keys]
    leading = [*names, *["Baseline"] * bool(sweep.baselines)]

    def row(point: PointResult) -> list[str]:
        cells = [written(point.values.get(key, "")) for key in sweep.keys]
        cells += [point.baseline or ""] * bool(sweep.baselines)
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
    return Listing("Points", [*map(row, shown)], header, len(leading), note)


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
