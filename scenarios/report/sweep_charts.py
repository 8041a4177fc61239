"""Which figures a sweep gets, and which few of them come first."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from aggsim.scenarios.report import currents
from aggsim.scenarios.report.arrangement import MOST_PARTS, Arrangement, Panel
from aggsim.scenarios.report.chart import Chart, Drawing
from aggsim.scenarios.report.curves import Abscissa, draw_curves, draw_tradeoffs
from aggsim.scenarios.report.heat_map import heat_maps
from aggsim.scenarios.report.rows import paired_rows, score_rows
from aggsim.scenarios.report.wording import fitted, prefixed
from aggsim.scenarios.sweeps.costs import COSTS, Cost
from aggsim.scenarios.sweeps.sweep_result import Estimate, PointResult, is_condition

_MOST_PANELS = 9
# Of the costs that vary, the first three of these lead.
_LEADING_COSTS: tuple[Cost, ...] = "bytes", "latency", "lifetime", "energy"
_TRADEOFF_COSTS: dict[Cost, str] = {
    "latency": "Latency (s)",
    "worst_node_bytes": "Busiest node's bytes",
    "lifetime": "Lifetime (days)",
}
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


def sweep_charts(arrangement: Arrangement) -> list[Chart]:
    """All of a sweep's charts, not yet drawn. Up to six lead, and the others are folded."""
    if not any(point.validation for point in arrangement.sweep.points):
        return []
    ruler, keys = arrangement.ruler, [*arrangement.numbers]
    keys.sort(key=lambda key: -len(arrangement.names[key]))
    tradeoffs, by_key = (
        [[*make(arrangement, key)] for key in keys] for make in (_tradeoffs, _by_key)
    )
    by_name = [*_by_name(arrangement)]
    by_cost = {cost: [*_by_cost(arrangement, cost)] for cost in _COSTS}
    caption = (
        "Each score less that of the best point in the same conditions, seed by seed. The best was "
        "chosen on the validation samples."
    )
    paired = [*_parts("differences", "Paired differences", caption, paired_rows(arrangement))]
    caption = f"The colors span {'0% to 100%' if ruler.is_share else 'one range'} in every map."
    maps = _parts("heat-map", f"{ruler.title} by setting", caption, heat_maps(arrangement))
    drawn = _parts(
        "current", currents.TITLE, currents.CAPTION, currents.sweep_currents(arrangement)
    )

    # Through two values, a line says less than a row for each name does.
    has_curves = any(len(arrangement.names[key]) > 2 for key in keys)
    scores, costs = [by_name], [by_cost[cost] for cost in _LEADING_COSTS if by_cost[cost]][:3]
    if has_curves or (keys and not by_name):
        scores = [tradeoffs[0] or by_key[0], *by_key[1:2]]
        # The trade-offs show the costs already, and a condition's costs are nobody's choice.
        if tradeoffs[0] or is_condition(arrangement.along or ""):
            costs = []
    leading = [parts[0] for parts in (*scores, *costs, paired) if parts]
    every = chain(*tradeoffs, *by_key, by_name, *by_cost.values(), paired, maps, drawn)
    return leading + [replace(chart, is_folded=True) for chart in every if chart not in leading]


def _varies(panels: Iterable[Panel], cost: Cost) -> bool:
    """Whether a cost varies by over 1% in a panel. Baselines count only beside a lone point."""
    for panel in panels:
        points = [point for line in panel.series for point in line.points]
        if len(points) == 1 and COSTS[cost] in points[0].figures:
            points += [point for line in panel.baselines for point in line.points]
        means = [p.figures[COSTS[cost]].mean for p in points if COSTS[cost] in p.figures]
        if means and min(means) < 0.99 * max(means):
            return True
    return False


def _by_cost(arrangement: Arrangement, cost: Cost) -> Iterator[Chart]:
    label, unit, caption = _COSTS[cost]
    name = COSTS[cost]
    size = 1.0
    panels = arrangement.panels(arrangement.along, cost, by_cost=True)
    if not _varies(panels, cost):
        return
    if unit:
        points = (point for point in arrangement.sweep.points if name in point.figures)
        unit, size = prefixed(max(point.figures[name].mean for point in points), unit)
        label = f"{label} ({unit})"

    def place(point: PointResult) -> Estimate | None:
        at = point.figures.get(name)
        if at is None:
            return None
        low, high = (None if end is None else end / size for end in (at.low, at.high))
        return replace(at, mean=at.mean / size, low=low, high=high)

    x, ruler = Abscissa(label, place, arrangement.along, cost, unit), arrangement.ruler
    yield from _parts(
        f"{ruler.name}-{cost}".replace("_", "-"),
        f"{ruler.title} against {cost}".replace("_", " "),
        caption,
        _curves(arrangement, panels, x),
    )


def _by_key(arrangement: Arrangement, key: str) -> Iterator[Chart]:
    ruler = arrangement.ruler
    return _parts(
        f"{ruler.name}-by-{_file_name(arrangement, key)}",
        f"{ruler.title} against {arrangement.short[key]}",
        f"Each line joins points that differ only in {key}.",
        _curves(arrangement, arrangement.panels(key), _key_axis(arrangement, key)),
    )


def _tradeoffs(arrangement: Arrangement, key: str) -> Iterator[Chart]:
    panels, x = arrangement.panels(key, *_TRADEOFF_COSTS), _key_axis(arrangement, key)
    costs = {cost: label for cost, label in _TRADEOFF_COSTS.items() if _varies(panels, cost)}
    if costs and any("lifetime_days" in point.figures for point in arrangement.sweep.points):
        yield from _parts(
            f"tradeoffs-by-{_file_name(arrangement, key)}",
            f"Quality and cost against {arrangement.short[key]}",
            f"Each line joins points that differ only in {key}.",
            ((p.title, partial(draw_tradeoffs, arrangement, p, x, costs)) for p in panels),
        )


def _by_name(arrangement: Arrangement) -> Iterator[Chart]:
    """The charts for keys whose values are names or tables, or for a lone point."""
    named = [key for key in arrangement.varied if key not in arrangement.numbers]
    ruler = arrangement.ruler
    if named or not arrangement.varied:
        name = f"-by-{_file_name(arrangement, named[0])}" if named else ""
        title = (" by " if named else "") + " and ".join(arrangement.short[key] for key in named)
        caption = ""
        if arrangement.sweep.baselines:
            caption = (
                "A baseline has the settings with which it does best on the validation samples."
            )
        yield from _parts(ruler.name + name, ruler.title + title, caption, score_rows(arrangement))


def _file_name(arrangement: Arrangement, key: str) -> str:
    """A key as part of a file's name. A protocol's parameter can be any Unicode identifier."""
    return re.sub(r"\W", "-", key) if key.isascii() else f"key-{arrangement.varied.index(key)}"


def _key_axis(arrangement: Arrangement, key: str) -> Abscissa:
    numbers = arrangement.numbers[key]
    short = arrangement.short[key]
    size = 1.0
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


def _curves(
    arrangement: Arrangement, panels: list[Panel], x: Abscissa
) -> Iterator[tuple[str, Drawing]]:
    panels = [
        p
        for p in panels
        if any(x.of(point) for line in p.series for point in line.points if point.n)
    ]
    for start in range(0, len(panels), _MOST_PANELS):
        yield "", partial(draw_curves, arrangement, panels[start : start + _MOST_PANELS], x)


def _parts(
    name: str, title: str, caption: str, parts: Iterable[tuple[str, Drawing]]
) -> Iterator[Chart]:
    """A chart for each part of a figure, up to `MOST_PARTS`, numbered if there are several."""
    every = [*parts]
    if len(every) > MOST_PARTS:
        caption += f" Only {MOST_PARTS} of its {len(every)} parts are drawn; see points.csv."
    for place, (subtitle, draw) in enumerate(every[:MOST_PARTS], 1):
        suffix = f"-part{place}" if len(every) > 1 else ""
        yield Chart(name + suffix, f"{title}: {subtitle}" if subtitle else title, caption, draw)
