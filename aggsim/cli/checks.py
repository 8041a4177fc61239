"""The commands that check a user's input: `graph` and `check-protocol`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import aggsim
from aggsim.cli import terminal
from aggsim.cli.terminal import print_table, say
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    from aggsim.scenarios.graphs.describe import GraphDescription

_UNITS = {"latency": " s", "loss": "", "bandwidth": " bit/s"}


def graph(
    file: Annotated[Path, typer.Argument(help="A graph in any format that a scenario can read.")],
    settings: terminal.Set = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw it to a new PNG, SVG or PDF file.")
    ] = None,
    as_json: terminal.Json = False,
) -> None:
    """Show how a graph file is understood. --set takes the keys of a scenario's graph table."""
    from aggsim.scenarios.graphs.describe import GraphDescription, load_graph

    keys = {
        key.removeprefix("graph."): value for key, value in terminal.overrides(settings).items()
    }
    if "path" in keys:
        raise InputError("graph.path: the file is this command's argument, and cannot be set")
    format, graph = load_graph(file, **keys)
    if draw is not None:
        from aggsim.scenarios.graphs.drawing import draw_graph

        draw_graph(graph, draw)
    description = GraphDescription.of(graph, format)
    if as_json:
        print(json.dumps(description.model_dump()))
    else:
        print_table(_rows(description))
        for note in description.notes:
            say(f"Note: {note}")
    if draw is not None:
        say(f"Drawn in {draw}", err=as_json)


def _rows(d: "GraphDescription") -> Iterator[tuple[str, str]]:
    labels = ", ".join(map(repr, d.first_labels))
    if d.nodes > len(d.first_labels):
        labels += ", ..."
    yield "Format", d.format
    yield "Nodes", f"{d.nodes:,}, {'labeled' if d.labeled else 'unlabeled, so numbered'} {labels}"
    if d.directed:
        yield "Links", f"{d.links:,}, directed; {d.one_way_links:,} are one-way"
    else:
        yield "Links", f"{d.links:,}, two for each of {d.links // 2:,} undirected edges"
    largest = f"; the largest has {d.largest_component:,} nodes" if d.components > 1 else ""
    strongly = ", strongly connected" if d.directed else ""
    yield "Components", f"{d.components:,}{strongly}{largest}"
    yield "Neighbors heard", f"{_span(d.degree_range)}, {d.links / d.nodes:.3g} on average"
    yield "Weights", "none" if d.weight_range == (1, 1) else _span(d.weight_range)
    for name, span in d.link_values.items():
        yield name.capitalize(), _span(span) + _UNITS[name]
    if d.communities:
        yield "Communities", f"{d.communities:,}"
    if d.trace_rows:
        yield "Trace", f"{d.trace_rows:,} measurements"


def _span(span: tuple[float, float]) -> str:
    low, high = span
    return f"{low:,g}" if low == high else f"{low:,g} to {high:,g}"


def check_protocol(
    name: Annotated[str, typer.Argument(help="A registered name, file.py:Class or module:Class.")],
    settings: terminal.Set = None,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page that replays the first failure."),
    ] = None,
) -> None:
    """Check that a protocol finishes, is deterministic and is exact. Status 1 if it fails."""
    from aggsim.scenarios.files.saving import check_new_file

    if replay is not None:
        check_new_file(replay)
    given = terminal.overrides(settings)
    parameters = {key.removeprefix("protocol."): value for key, value in given.items()}
    with terminal.results_only():
        result = aggsim.check_protocol(name, **parameters)
    say(result)
    if result.failures and replay is not None:
        with terminal.results_only():
            page = result.failures[0].replay(replay)
        say(f"Replay in {page}")
    elif result.failures:
        say("# To watch it, check again with --replay FILE.html")
    raise typer.Exit(0 if result else 1)
