from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import aggsim
from aggsim.cli import options
from aggsim.cli.display import print_table, say
from aggsim.cli.sweep import exit_if_failed, resumable
from aggsim.scenarios.report.numerals import number, percent, plus_minus, quantity

if TYPE_CHECKING:
    from aggsim.scenarios.studies.reproduction import Row
    from aggsim.scenarios.sweeps.statistics import Estimate

_COUNTS = ("rounds", "readout_hops", "messages", "bytes")


def command(
    experiment: Annotated[Literal["sbm", "facebook", "authorship"], typer.Argument()],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take the data from here, not a download.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="As many realizations as the paper.")
    ] = False,
    seeds: Annotated[int | None, typer.Option(min=1, help="So many realizations instead.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, runs/reproduce-NAME.")
    ] = None,
    settings: options.Set = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
) -> None:
    """Print one of the paper's tables beside ours, with its cost. Run it again to resume."""
    with options.results_only(), resumable():
        result = aggsim.reproduce(
            experiment,
            out=out or Path("runs") / f"reproduce-{experiment}{'-full' * full}",
            data=data,
            full=full,
            seeds=seeds,
            overrides=options.overrides(settings),
            workers=workers,
            cluster=cluster,
            progress=True,
        )
    both = experiment == "sbm"
    header = ["model", "published", "ours", "n", *["authors' settings"] * both]
    costs = ["rounds", "hops", "messages", "bytes", "latency"]
    print_table((_cells(row, both) for row in result.rows), header + costs)
    say("± is the standard deviation over n realizations. Costs are means per inference.")
    if overlap := result.rows[0].figures.get("overlap"):
        say(f"{percent(overlap.mean)} of the test samples also occur in training.")
    if experiment == "authorship":
        say("The corpus is not the paper's, so the two accuracies are not like for like.")
    if settings:
        say(f"Not the paper's settings: {', '.join(settings)}.")
    say(f"Results in {result.sweep.folder}")
    exit_if_failed(result.sweep)


def _cells(row: "Row", both: bool) -> list[object]:
    accuracy = row.figures.get("accuracy")
    cells = [
        f"{row.architecture}, {row.selection or 'run centrally'}",
        f"{percent(row.published)} ± {100 * row.published_spread:.1f}",
        _plus_minus(accuracy),
        accuracy.n if accuracy else 0,
        *[_plus_minus(row.authors_settings)] * both,
    ]
    if "latency_s.mean" not in row.figures:
        return cells
    latency = quantity(row.figures["latency_s.mean"].mean, "s")
    return [*cells, *(number(row.figures[name].mean) for name in _COUNTS), latency]


def _plus_minus(estimate: "Estimate | None") -> str:
    return "" if estimate is None else plus_minus(estimate.mean, estimate.sd)
