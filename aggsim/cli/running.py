"""The commands `run` and `scenarios`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import aggsim
from aggsim.cli import terminal
from aggsim.cli.terminal import print_table, say
from aggsim.simulator.base.errors import InputError

_MOST_CLASSES = 10


def run(
    scenario: Annotated[
        str | None, typer.Argument(help="A built-in name or a file. By default, sbm.")
    ] = None,
    settings: terminal.Set = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder under runs/.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this model instead of training.")
    ] = None,
    engine: Annotated[
        Literal["agents", "batch", "auto", "sockets"],
        typer.Option(help=f"{terminal.ON_AUTO} sockets starts a process for each node."),
    ] = "agents",
    workers: Annotated[
        int, typer.Option(min=1, help="Processes that share the inferences or episodes.")
    ] = 1,
    replay: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write the replay as a page, even if the protocol raises."
        ),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the same for Perfetto.")
    ] = None,
    replay_from: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Record from this inference on.")
    ] = None,
    as_json: terminal.Json = False,
) -> None:
    """Train or load a model, run it on the network, and report its score and cost."""
    from aggsim.scenarios.config.loading import DEFAULT
    from aggsim.scenarios.files.saving import new_run_folder
    from aggsim.scenarios.runs.run_folder import NotSavedError

    try:
        with terminal.results_only():
            result = aggsim.run(
                scenario,
                terminal.overrides(settings),
                model=model,
                engine=engine,
                workers=workers,
                out=out or new_run_folder(Path(scenario or DEFAULT).stem),
                replay=replay,
                trace=trace,
                replay_from=replay_from,
                progress=True,
            )
    except NotSavedError as error:
        _print_run(error.run, as_json)
        raise
    _print_run(result, as_json)


def _print_run(result: "aggsim.Run", as_json: bool) -> None:
    from aggsim.scenarios.report.summary_rows import derived_rows, summary_rows

    summary = result.summary
    if as_json:
        print(json.dumps(summary.model_dump()))
    else:
        print_table([*summary_rows(summary), *derived_rows(result.derived)])
        if (
            result.scenario["task"]["kind"] == "signals"
            and 0 < len(summary.classes) <= _MOST_CLASSES
        ):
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


def scenarios(
    name: Annotated[str | None, typer.Argument(help="The scenario to print.")] = None,
) -> None:
    """List the built-in scenarios, or print one as TOML to start from."""
    from aggsim.scenarios.config.loading import built_in

    texts = built_in()
    if name is None:
        print_table((name, text.splitlines()[0].removeprefix("# ")) for name, text in texts.items())
    elif name in texts:
        print(texts[name], end="")
    else:
        raise InputError(f"there is no scenario {name!r}; the built-in ones are {', '.join(texts)}")
