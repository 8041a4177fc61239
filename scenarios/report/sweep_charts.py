"""Which figures a sweep gets."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from matplotlib.figure import Figure

from aggsim.scenarios.report import current_chart
from aggsim.scenarios.report.arrangement import MOST_PARTS, Arrangement
from aggsim.scenarios.report.chart import Chart
from aggsim.scenarios.report.curves import Abscissa, draw_curves
from aggsim.scenarios.report.heat_map import heat_maps
from aggsim.scenarios.report.numerals import prefixed
from aggsim.scenarios.report.paired import paired_figures
from aggsim.scenarios.report.tradeoffs import draw_tradeoffs
from aggsim.scenarios.report.wording import fitted
from aggsim.scenarios.sweeps.costs import COSTS, Cost
from aggsim.scenarios.sweeps.statistics import Estimate
from aggsim.scenarios.sweeps.sweep_result import PointResult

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
    currents = current_chart.sweep_currents(arrangement)
    yield from _numbered("current", current_chart.TITLE, current_chart.CAPTION, currents)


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
    for number, key in enumerate(arrangement.numbers):
        # A protocol's parameter can be any identifier, and not every file system takes those.
        name = re.sub(r"\W", "-", key) if key.isascii() else f"key-{number}"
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
    for number, (subtitle, figure) in enumerate(figures, 1):
        suffix = f"-part{number}" if len(figures) > 1 else ""
        yield Chart(name + suffix, f"{title}: {subtitle}" if subtitle else title, caption, figure)
