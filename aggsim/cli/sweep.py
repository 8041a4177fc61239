from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import aggsim
from aggsim.cli import options
from aggsim.cli.display import print_table
from aggsim.scenarios.numerals import number, percent, quantity
from aggsim.simulator.errors import InputError

if TYPE_CHECKING:
    from aggsim.scenarios.sweeps.outcome import Cost, PointResult, Sweep

_MOST_FAILURES = 5


def command(
    scenario: Annotated[str, typer.Argument(help="A built-in name or a file.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,...", help="Values, or a range such as 1..8 or 0..0.3:0.1."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many seeds.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, runs/sweep-NAME.")
    ] = None,
    settings: options.Set = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    engine: options.Engine = "auto",
    target_accuracy: Annotated[
        float | None, typer.Option(help="Name the cheapest point that reaches this accuracy.")
    ] = None,
    by: Annotated[
        Literal["rounds", "messages", "frames", "bytes", "latency", "airtime", "energy"],
        typer.Option(help="What cheapest means. Rounds include the readout's hops."),
    ] = "rounds",
) -> None:
    """Run a scenario over many settings and seeds, and write a report. Run it again to resume."""
    from aggsim.scenarios.overrides import split_assignment
    from aggsim.scenarios.sweeps.axes import split_values
    from aggsim.scenarios.sweeps.outcome import check_target

    check_target(target_accuracy or 0, by)
    if target_accuracy is None and by != "rounds":
        raise InputError("--by goes with --target-accuracy")
    varied: dict[str, list[object]] = {}
    for key, text in (split_assignment(text, "--vary") for text in vary or ()):
        varied.setdefault(key, []).extend(split_values(text))
    with options.results_only(), resumable():
        result = aggsim.sweep(
            scenario,
            varied,
            out=out or Path("runs") / f"sweep-{Path(scenario).stem}",
            seeds=seeds,
            overrides=options.overrides(settings),
            engine=engine,
            workers=workers,
            cluster=cluster,
            progress=True,
        )
    _print_points(result)
    print(f"\nResults in {result.folder}; the report is {result.folder / 'report.html'}")
    if target_accuracy is not None:
        print(_decision(result, target_accuracy, by))
    exit_if_failed(result)


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Stopped. Finished trials are saved, and the same command goes on.", err=True)
        raise typer.Exit(130) from None


def exit_if_failed(result: "Sweep") -> None:
    for note in result.notes[:_MOST_FAILURES]:
        typer.echo(f"Note: {note}", err=True)
    for point, trial in result.failures[:_MOST_FAILURES]:
        typer.echo(f"Failed at {point.title}, seed {trial.seed}: {trial.error}", err=True)
    if result.failures:
        typer.echo(
            f"{len(result.failures)} trials failed; the CSV files have each error.", err=True
        )
        raise typer.Exit(1)


def _print_points(result: "Sweep") -> None:
    from aggsim.scenarios.report.wording import written

    header = ["n", "accuracy", "answered", "rounds", "hops", "messages", "bytes", "latency"]
    radio = any("energy_j.total" in point.figures for point in result.points)
    rows = []
    for point in result.points + result.baselines:
        names = [written(point.values.get(key, "")) for key in result.keys] or [""]
        names[0] = " ".join(filter(None, [point.baseline and f"({point.baseline})", names[0]]))
        means = {name: estimate.mean for name, estimate in point.figures.items()}
        cells = [*names, point.n]
        if point.n:
            cells += [_accuracy(point), percent(means["answered"])]
            cells += [
                number(means[name]) for name in ("rounds", "readout_hops", "messages", "bytes")
            ]
            for name, unit in (("latency_s.mean", "s"), ("energy_j.total", "J"))[: 1 + radio]:
                cells.append(quantity(means[name], unit) if name in means else "")
        rows.append(cells)
    print_table(rows, [*(result.keys or [""]), *header, *["energy"] * radio])
    one = len(result.seeds) == 1
    print("With one seed there is no interval." if one else "± is the 95% interval over seeds.")


def _accuracy(point: "PointResult") -> str:
    estimate = point.figures["accuracy"]
    spread = "" if estimate.high is None else f" ± {100 * (estimate.high - estimate.mean):.1f}"
    return f"{percent(estimate.mean)}{spread}"


def _decision(result: "Sweep", target: float, by: "Cost") -> str:
    from aggsim.scenarios.sweeps.outcome import COSTS

    point = result.cheapest(target, by)
    if point is None:
        return f"No point reaches {percent(target)} on the validation samples."
    cost = point.figures.get(COSTS[by], point.validation[COSTS[by]]).mean
    return (
        f"Cheapest by {by} to reach {percent(target)}: {point.title}. It was chosen for "
        f"{percent(point.validation['accuracy'].mean)} on validation samples, and scores "
        f"{_accuracy(point)} on the test samples, with {COSTS[by]} = {number(cost)}."
    )
