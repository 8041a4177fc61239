"""One figure of what decides a deployment: the score, latency, load and lifetime against a key."""

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from aggsim.scenarios.report import chart
from aggsim.scenarios.report.arrangement import Arrangement, Part
from aggsim.scenarios.report.curves import Abscissa, Pen, seeds_note
from aggsim.scenarios.report.rulers import Ruler
from aggsim.scenarios.report.scales import scale_x
from aggsim.scenarios.report.wording import fitted

_COSTS = {
    "latency_s.mean": "Latency (s)",
    "worst_node_bytes": "Bytes from the busiest node",
    "lifetime_days": "Lifetime (days)",
}
_AMOUNT = Ruler("cost", "cost", "Cost", is_share=False)


def draw_tradeoffs(arrangement: Arrangement, part: Part, x: Abscissa) -> Figure:
    figure, ruler = chart.new_figure(5.4, 7.4), arrangement.ruler
    panels = figure.subplots(2, 2, sharex=True).ravel()
    labels = {"score": f"Test {ruler.noun}" + " (%)" * ruler.is_share} | _COSTS
    places = [at.mean for line in part.series for point in line.points if (at := x.of(point))]
    entries: list[tuple[Artist, str]] = []
    for axes, name in zip(panels, labels, strict=True):
        pen = Pen(axes, x, name, ruler if name == "score" else _AMOUNT, arrangement.most_seeds)
        entries = [(pen.series(line, 5), line.label) for line in part.series]
        entries += [(pen.baseline(line), line.label) for line in part.baselines]
        scale_x(axes, x.label, places, from_zero=False)
        top = axes.get_ylim()[1]
        axes.set_ylim(-0.05 * top, 1.03 * top)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.set_ylabel(labels[name])
        axes.grid(axis="y")
    for axes in panels[:2]:
        axes.set_xlabel("")
    panels[0].set_title(fitted(part.title, 70, 2), loc="left")
    figure.align_ylabels()
    chart.add_legend(figure, entries)
    counts = (point.n for line in (*part.series, *part.baselines) for point in line.points)
    chart.add_footnote(figure, [seeds_note(counts, "bars")])
    return figure
