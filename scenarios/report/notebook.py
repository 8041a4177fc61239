"""Runs and sweeps in a notebook, and their figures for a user to restyle."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from aggsim.scenarios.report.chart import Chart, house_style
from aggsim.scenarios.report.page import Page, Shown, render
from aggsim.scenarios.report.run_charts import Answer
from aggsim.scenarios.report.run_page import all_charts, notices, summary_listings
from aggsim.scenarios.report.sweep_page import sweep_page
from aggsim.scenarios.runs.results import Details
from aggsim.scenarios.sweeps.sweep_result import Sweep
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:  # it needs torch, and a sweep's figures do not
    from aggsim.scenarios.runs.run import Run


def run_html(run: "Run") -> str:
    where = "" if run.folder is None else f"Saved in {run.folder}."
    page = Page("Run", where, [*notices(run.summary)], [])
    listings = summary_listings(run.summary, run.derived)
    return render("notebook.html", page=page, listings=listings, chart=None, names=[])


def sweep_html(sweep: Sweep) -> str:
    page = sweep_page(sweep.folder)
    charts = [*page.charts]
    with house_style():
        first = Shown.of(charts[0], charts[0].files()) if charts else None
    names = [chart.name for chart in charts]
    return render("notebook.html", page=page, listings=page.below[:3], chart=first, names=names)


def plot_of_run(run: "Run", details: Details, name: str | None) -> Figure:
    rows = run.inferences
    answers = [
        Answer(row.latency_s, row.correct)
        for row in rows
        if row.latency_s is not None and row.correct is not None
    ]
    scores = [float("nan") if row.score is None else row.score for row in rows]
    return _chosen(all_charts(run.summary, details, answers, scores), name)


def plot_of_sweep(sweep: Sweep, name: str | None) -> Figure:
    return _chosen(sweep_page(sweep.folder).charts, name)


def _chosen(charts: Iterable[Chart], name: str | None) -> Figure:
    names = []
    with house_style():
        for chart in charts:
            if name in (None, chart.name):
                # So that it makes room for whatever the user changes.
                chart.figure.set_layout_engine("constrained")
                return chart.figure
            names.append(chart.name)
    raise InputError(f"plot: there is no figure {name!r}; there are {', '.join(names) or 'none'}")
