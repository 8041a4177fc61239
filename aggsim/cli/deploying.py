"""The commands `export` and `node`."""

import csv
import json
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

import aggsim
from aggsim.cli import terminal
from aggsim.cli.terminal import say


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    c: Annotated[bool, typer.Option("--c", help="Add each node in plain C.")] = False,
) -> None:
    """Write a folder for each node, with its briefing, weights, keys and test vectors."""
    with terminal.results_only():
        aggsim.export(run, out, c=c)
    if c:
        _print_footprints(out)
    say(f"Exported to {out}. Give each node its own folder, and all of them {out / 'peers.toml'}.")


def _print_footprints(out: Path) -> None:
    from aggsim.scenarios.export.exporting import FOOTPRINTS

    _, *lines = csv.reader((out / FOOTPRINTS).read_text("utf-8-sig").splitlines())
    rows = [(folder, int(weights), int(ram)) for folder, weights, ram in lines]
    cells = [[folder, f"{weights:,}", f"{ram:,}"] for folder, weights, ram in rows]
    terminal.print_table(cells, ["folder", "weights (bytes)", "RAM (bytes)"])
    folder, weights, ram = max(rows, key=lambda row: row[1] + row[2])
    say(f"The largest is {folder}, with {weights:,} bytes of weights and {ram:,} of RAM.")


def node(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="One node's, from an export.")],
    peers: Annotated[Path, typer.Option(metavar="FILE", help="The addresses and the start.")],
    readings: Annotated[
        str, typer.Option(metavar="SOURCE", help="A file, file.py:function, or - for the input.")
    ] = "-",
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="In place of the peers file's.")
    ] = None,
    ledger: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file, in place of standard error.")
    ] = None,
    cnn: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="The factory of a CNN of your own.")
    ] = None,
) -> None:
    """Run one exported node over UDP, and print its outputs as JSON lines."""
    from aggsim.protocols import plugins
    from aggsim.scenarios.export.node_folder import NodeFolder
    from aggsim.scenarios.export.readings import sensor
    from aggsim.scenarios.export.serving import Peers, RealNode, TooLateError
    from aggsim.scenarios.files.saving import check_new_file, write_atomically

    if ledger is not None:
        check_new_file(ledger)
    outputs, known = sys.stdout, Peers.read(peers, start)
    with terminal.results_only():
        own = NodeFolder.read(folder, None if cnn is None else plugins.function(cnn, "--cnn"))
        source = sensor(readings, own.part, known.readings, lambda text: say(text, err=True))
        node = RealNode(own, known, lambda line: print(json.dumps(line), file=outputs, flush=True))

        def announce(first: int) -> None:
            say(f"Node {own.part.label!r} begins with inference {first}.", err=True)

        def leave_ledger() -> None:
            if ledger is None:
                say(json.dumps(node.ledger), err=True)
            else:
                write_atomically(ledger, json.dumps(node.ledger, indent=2) + "\n")

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with ExitStack() as ending, suppress(KeyboardInterrupt):
            ending.callback(leave_ledger)
            try:
                node.run(source, announce)
            except TooLateError:
                ending.pop_all()  # it took part in nothing, and a file would block the next try
                raise
