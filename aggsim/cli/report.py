from pathlib import Path
from typing import Annotated

import typer

import aggsim
from aggsim.cli.display import say


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a sweep or a run.")],
) -> None:
    """Write report.html and its figures from stored results."""
    say(f"Report in {aggsim.report(folder)}")
