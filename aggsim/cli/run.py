import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import aggsim
from aggsim.cli import options
from aggsim.cli.display import print_table, say
from aggsim.scenarios.report.numerals import number, percent, quantity

if TYPE_CHECKING:
    from aggsim.scenarios.runs.results import Summary

_MOST_CLASSES = 10


def command(
    scenario: Annotated[
        str | None, typer.Argument(help="A built-in name or a file. By default, sbm-multinode.")
    ] = None,
    settings: options.Set = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this model instead of training.")
    ] = None,
    engine: options.Engine = "agents",
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an inference for Perfetto.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train or load a model, run it on the network, and report accuracy and cost."""
    from aggsim.scenarios.config.loading import DEFAULT
    from aggsim.scenarios.files.saving import new_run_folder
    from aggsim.scenarios.runs.run_folder import NotSavedError

    try:
        with options.results_only():
            result = aggsim.run(
                scenario,
                options.overrides(settings),
                model=model,
                engine=engine,
                out=out or new_run_folder(Path(scenario or DEFAULT).stem),
                trace=trace,
                progress=True,
            )
    except NotSavedError as error:
        _print_run(error.run, as_json)
        raise
    _print_run(result, as_json)


def _print_run(result: "aggsim.Run", as_json: bool) -> None:
    summary = result.summary
    if as_json:
        print(json.dumps(summary.model_dump()))
    else:
        print_table(_rows(summary))
        if result.scenario["task"]["kind"] == "signals" and len(summary.classes) <= _MOST_CLASSES:
            say()
            rows = [
                [name, *row] for name, row in zip(summary.classes, summary.confusion, strict=True)
            ]
            print_table(rows, ["true \\ decided", *map(str, summary.classes), "no answer"])
    for note in summary.notes:
        say(f"Note: {note}", err=as_json)
    for stall, times in summary.stalls.items():
        say(f"Stalled in {times} of {summary.inferences}: {stall}", err=as_json)
    if result.folder is not None:
        say(f"Saved in {result.folder}", err=as_json)


def _rows(s: "Summary") -> Iterator[tuple[str, str]]:
    low, high = s.accuracy_ci95
    error = (
        "" if s.max_logit_error is None else f" (logits differ by {s.max_logit_error:.2g} at most)"
    )
    yield "Graph", f"{s.graph.nodes:,} nodes, {s.graph.links:,} links, sink {s.selected[0]}"
    yield "Inferences", f"{s.inferences:,} on the {s.engine} engine, {percent(s.answered)} answered"
    yield "Accuracy", f"{percent(s.accuracy)} (95% interval {percent(low)} to {percent(high)})"
    yield (
        "  balanced",
        f"{percent(s.balanced_accuracy)}; the largest class is {percent(s.majority_rate)}",
    )
    yield "  run centrally", f"{percent(s.central_accuracy)}{error}"
    if s.overlap is not None:
        yield "  overlap", f"{percent(s.overlap)} of the test samples also occur in training"
    yield (
        "Rounds",
        f"{s.rounds}, then {s.readout_hops} hop{'s' * (s.readout_hops != 1)} to the sink",
    )
    yield "Messages", f"{number(s.messages)} an inference, in {number(s.frames)} frames"
    fates = {f"dropped: {cause}": amount for cause, amount in s.dropped.items()}
    fates |= {"in flight": s.in_flight, "late": s.late, "filled in": s.filled} | s.counters
    yield from ((f"  {name}", number(amount)) for name, amount in fates.items() if amount)
    if s.readout_complete < 1:
        yield "  whole readout", f"in {percent(s.readout_complete)} of inferences"
    yield "Bytes", f"{number(s.payload_bytes)} of payload, {number(s.header_bytes)} of headers"
    times = (f"{name} {quantity(time_s, 's')}" for name, time_s in s.latency_s or ())
    yield "Latency", ", ".join(times) or "none answered"
    if s.airtime_s is not None and s.energy_j is not None:
        total, worst = quantity(s.energy_j.total, "J"), quantity(s.energy_j.worst_node, "J")
        yield "Airtime", quantity(s.airtime_s, "s")
        yield "Energy", f"{total} in all, {worst} at the worst node"
