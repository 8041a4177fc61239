"""The commands `sweep`, `reproduce` and `report`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import aggsim
from aggsim.cli import terminal
from aggsim.cli.terminal import print_table, say
from aggsim.scenarios.report.wording import number, percent, plus_minus, quantity
from aggsim.scenarios.sweeps.costs import COSTS, Cost
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    from aggsim.scenarios.report.wording import Ruler
    from aggsim.scenarios.runs.results import Scoring
    from aggsim.scenarios.sweeps.sweep_result import PointResult, Sweep

_MOST_FAILURES, _MOST_NOTES = 5, 10
_PERSISTENCE = "errors.persistence_rmse"
_LIFETIME_COLUMNS = {"worst_node_bytes": "busiest node", "lifetime_days": "days"}


def sweep(
    scenario: Annotated[str, typer.Argument(help="A built-in name or a file.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,...", help="Values, or a range such as 1..8 or 0..0.3:0.1."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many seeds.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, runs/sweep-NAME.")
    ] = None,
    settings: terminal.Set = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this model instead of training.")
    ] = None,
    workers: terminal.Workers = None,
    cluster: terminal.Cluster = None,
    engine: terminal.Engine = "auto",
    target_accuracy: Annotated[
        float | None, typer.Option(help="Name the cheapest point that reaches this accuracy.")
    ] = None,
    target: Annotated[
        float | None, typer.Option(help="The same for any score, such as an RMSE at most.")
    ] = None,
    by: Annotated[
        Cost,
        typer.Option(
            help="What cheapest means. Rounds include the readout's hops; lifetime is the longest."
        ),
    ] = "rounds",
) -> None:
    """Run a scenario over many settings and seeds, and write a report. Run it again to resume."""
    from aggsim.scenarios.config.overrides import split_assignment
    from aggsim.scenarios.runs.results import Scoring
    from aggsim.scenarios.sweeps.axes import split_values
    from aggsim.scenarios.sweeps.sweep_result import check_target, sweep_scoring

    if None not in (target, target_accuracy):
        raise InputError("give --target or --target-accuracy, not both")
    goal = target if target_accuracy is None else target_accuracy
    check_target(goal or 0, by, Scoring("accuracy", True, is_objective=target is not None))
    if goal is None and by != "rounds":
        raise InputError("--by goes with --target-accuracy or --target")
    varied: dict[str, list[object]] = {}
    for key, text in (split_assignment(text, "--vary") for text in vary or ()):
        varied.setdefault(key, []).extend(split_values(text))
    if goal is not None and (scoring := _scoring(scenario, terminal.overrides(settings))):
        _check_goal(goal, by, scoring, target is None)
    with terminal.results_only(), resumable():
        result = aggsim.sweep(
            scenario,
            varied,
            out=out or Path("runs") / f"sweep-{Path(scenario).stem}",
            seeds=seeds,
            overrides=terminal.overrides(settings),
            model=model,
            engine=engine,
            workers=workers,
            cluster=cluster,
            progress=True,
        )
    _print_points(result)
    say(f"\nResults in {result.folder}; the report is {result.folder / 'report.html'}")
    if goal is not None:
        _check_goal(goal, by, sweep_scoring(result), target is None)
        say(_decision(result, goal, by))
    exit_if_failed(result)


def _scoring(scenario: str, overrides: dict[str, object]) -> "Scoring | None":
    """How the scenario's task is scored, or None if it cannot be built without a varied value."""
    from aggsim.scenarios.config.loading import load
    from aggsim.scenarios.config.scenario import Scenario
    from aggsim.scenarios.runs.problem import Problem, Supplied

    try:
        problem = Problem.of(Scenario.of(load(scenario).changed(overrides).table), Supplied())
    except InputError:
        return None
    return problem.scoring


def _check_goal(goal: float, by: Cost, scoring: "Scoring", as_accuracy: bool) -> None:
    from aggsim.scenarios.sweeps.sweep_result import check_target

    if as_accuracy and not scoring.is_accuracy:
        raise InputError(f"--target-accuracy: this task is scored by {scoring.name}; use --target")
    check_target(goal, by, scoring)


@contextmanager
def resumable() -> Iterator[None]:
    """Turn Ctrl-C into a message that says how to resume, and exit status 130."""
    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. Finished trials are saved, and the same command goes on.", err=True)
        raise typer.Exit(130) from None


def exit_if_failed(result: "Sweep") -> None:
    """Print a sweep's notes and failures, and exit with status 1 if any trial failed."""
    from aggsim.scenarios.sweeps.sweep_result import point_notes

    notes = [f"Note on {where}: {note}" for where, note in point_notes(result)]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"The CSV files have {len(notes) - _MOST_NOTES} more notes."]
    for note in [*(f"Note: {note}" for note in result.notes[:_MOST_NOTES]), *notes]:
        say(note, err=True)
    for point, trial in result.failures[:_MOST_FAILURES]:
        say(f"Failed at {point.title}, seed {trial.seed}: {trial.error}", err=True)
    if result.failures:
        say(f"{len(result.failures)} trials failed; the CSV files have each error.", err=True)
        raise typer.Exit(1)


def _print_points(result: "Sweep") -> None:
    from aggsim.scenarios.report.wording import written

    ruler = _ruler(result)
    header = ["n", ruler.noun, "answered", "rounds", "hops", "messages", "bytes", "latency"]
    radio = any("energy_j.total" in point.figures for point in result.points)
    lasts = any("lifetime_days" in point.figures for point in result.points)
    rows = []
    for point in result.points + result.baselines:
        names = [written(point.values.get(key, "")) for key in result.keys] or [""]
        names[0] = " ".join(filter(None, [point.baseline and f"({point.baseline})", names[0]]))
        means = {name: estimate.mean for name, estimate in point.figures.items()}
        cells = [*names, point.n]
        if point.n:
            cells.append(ruler.with_margin(point.figures["score"]))
        if "answered" in means:
            cells.append(percent(means["answered"]))
            cells += [
                number(means[name]) for name in ("rounds", "readout_hops", "messages", "bytes")
            ]
            units = {"latency_s.mean": "s"}
            if radio:
                units["energy_j.total"] = "J"
            for name, unit in units.items():
                cells.append(quantity(means[name], unit) if name in means else "")
            if lasts:
                cells += [
                    number(means[name]) if name in means else "" for name in _LIFETIME_COLUMNS
                ]
        rows.append(cells)
    columns = [*(result.keys or [""]), *header]
    if radio:
        columns.append("energy")
    if lasts:
        columns += _LIFETIME_COLUMNS.values()
    print_table(rows, columns)
    one = len(result.seeds) == 1
    for value in {p.figures[_PERSISTENCE].mean for p in result.points if _PERSISTENCE in p.figures}:
        say(f"Persistence, the forecast that nothing changes, has an RMSE of {number(value)}.")
    say("With one seed there is no interval." if one else "± is the 95% interval over seeds.")
    if any(p.figures["score"].tied for p in result.points + result.baselines if p.n):
        say("Equal seeds give no interval, and no certainty: the CSV files have each trial's own.")


def _ruler(result: "Sweep") -> "Ruler":
    from aggsim.scenarios.report.wording import Ruler
    from aggsim.scenarios.sweeps.sweep_result import sweep_scoring

    return Ruler.of(sweep_scoring(result))


def _decision(result: "Sweep", target: float, by: Cost) -> str:
    """The text that names the cheapest point or baseline to reach the target."""
    winner, own = (result.cheapest(target, by, baselines=both) for both in (True, False))
    ruler = _ruler(result)
    goal = (
        ruler.text(target)
        if ruler.is_share
        else f"{'an' if ruler.name == 'rmse' else 'a'} {ruler.noun} of {ruler.text(target)}"
    )
    if winner is None:
        return f"No point or baseline reaches {goal} on the validation samples."
    kind = "the baseline " if winner.baseline else ""
    verdict = f"Cheapest by {by} to reach {goal}: {kind}{_choice(winner, by, ruler)}"
    if winner is own:
        return verdict
    if own is None:
        return f"{verdict}\nNo point of the sweep itself reaches it."
    return f"{verdict}\nOf the sweep's own points: {_choice(own, by, ruler)}"


def _choice(point: "PointResult", by: Cost, ruler: "Ruler") -> str:
    cost = point.figures.get(COSTS[by], point.validation[COSTS[by]]).mean
    return (
        f"{point.title}. It was chosen for {ruler.text(point.validation['score'].mean)} on "
        f"validation samples, and scores {ruler.with_margin(point.figures['score'])} on the "
        f"test samples, with {COSTS[by]} = {number(cost)}."
    )


if TYPE_CHECKING:
    from aggsim.scenarios.studies.reproduction import Row
    from aggsim.scenarios.sweeps.sweep_result import Estimate

_COUNTS = ("rounds", "readout_hops", "messages", "bytes")


def reproduce(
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
    settings: terminal.Set = None,
    workers: terminal.Workers = None,
    cluster: terminal.Cluster = None,
) -> None:
    """Print one of the paper's tables beside ours, with its cost. Run it again to resume."""
    name = f"{experiment}-full" if full else experiment
    with terminal.results_only(), resumable():
        result = aggsim.reproduce(
            experiment,
            out=out or Path("runs") / f"reproduce-{name}",
            data=data,
            full=full,
            seeds=seeds,
            overrides=terminal.overrides(settings),
            workers=workers,
            cluster=cluster,
            progress=True,
        )
    both = experiment == "sbm"
    header = ["model", "published", "ours", "n"]
    if both:
        header.append("authors' settings")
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
        *([_plus_minus(row.authors_settings)] if both else []),
    ]
    if "latency_s.mean" not in row.figures:
        return cells
    latency = quantity(row.figures["latency_s.mean"].mean, "s")
    return [*cells, *(number(row.figures[name].mean) for name in _COUNTS), latency]


def _plus_minus(estimate: "Estimate | None") -> str:
    return "" if estimate is None else plus_minus(estimate.mean, estimate.sd)


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a sweep or a run.")],
) -> None:
    """Write report.html and its figures from stored results."""
    say(f"Report in {aggsim.report(folder)}")
