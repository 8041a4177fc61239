from pathlib import Path
from typing import Annotated

import typer

import aggsim
from aggsim.cli import options
from aggsim.cli.display import say


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write a folder for each node, with its briefing, weights, keys and test vectors."""
    with options.results_only():
        aggsim.export(run, out)
    say(f"Exported to {out}. Give each node its own folder, and all of them {out / 'peers.toml'}.")
